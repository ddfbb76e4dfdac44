//! A timeline as a Perfetto trace: a track of states for each thread, an arrow for each wake-up,
//! and the spans under their threads.

mod message;

mod writer;

use std::io::{self, Write};

use analysis::path::{Lanes, Spell, State};
use analysis::text::printable;
use analysis::{Profile, StackId};
use rustc_hash::FxHashMap;

use self::message::{Annotation, Event, Process, Thread, Track};
use self::writer::{Writer, event, number};
use crate::about;

struct Trace<'a, Out> {
    lanes: &'a Lanes<'a>,
    profile: &'a Profile,
    writer: Writer<Out>,
    /// By lane.
    tracks: FxHashMap<usize, u64>,
    stacks: FxHashMap<StackId, Annotation>,
    arrows: u64,
}

pub fn write(lanes: &Lanes, profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let (writer, (tracks, stacks)) = (Writer::new(out), Default::default());
    let mut trace = Trace { lanes, profile, writer, tracks, stacks, arrows: 0 };
    trace.threads()?;
    for &lane in &lanes.chosen {
        lanes.spells(lane).try_for_each(|spell| trace.spell(lane, &spell))?;
    }
    trace.spans()?;
    trace.notices()
}

impl<Out: Write> Trace<'_, Out> {
    fn threads(&mut self) -> io::Result<()> {
        let mut processes = self.lanes.recording.process_names();
        for &lane in &self.lanes.chosen {
            let thread = self.lanes.thread(lane);
            let (pid, tid) = (thread.pid as i32, thread.tid as i32);
            if let Some(name) = processes.remove(&thread.pid) {
                let process = Some(Process { pid, name: printable(name).into() });
                self.writer.track(Track { process, ..Track::default() })?;
            }
            let thread = Some(Thread { pid, tid, name: printable(&thread.comm).into() });
            self.tracks.insert(lane, self.writer.track(Track { thread, ..Track::default() })?);
        }
        Ok(())
    }

    fn spell(&mut self, lane: usize, spell: &Spell) -> io::Result<()> {
        let name = match spell.state {
            State::Running => "running",
            State::Runnable(_) => "runnable",
            State::Blocked(_) => "blocked",
        };
        let mut slice = event(self.tracks[&lane], "state", name);
        slice.annotations.extend(spell.cpu.map(|cpu| number("cpu", cpu.into())));
        if let State::Blocked(pause) = spell.state {
            slice
                .annotations
                .push(self.writer.text("waker", &self.lanes.waker(self.profile, lane, pause)));
        }
        slice.annotations.extend(spell.stack.map(|stack| self.stack(stack)));
        if let Some(&waker) = spell.woken_by.and_then(|waker| self.tracks.get(&waker)) {
            self.arrows += 1;
            slice.ends_arrow = Some(self.arrows);
            let name = format!("wakes {}", self.lanes.thread(lane).comm);
            let wake = Event { starts_arrow: slice.ends_arrow, ..event(waker, "wake-up", &name) };
            self.writer.instant(spell.time.start, wake)?;
        }
        self.writer.slice(spell.time.clone(), slice)
    }

    fn stack(&mut self, stack: StackId) -> Annotation {
        let new = || {
            let locations = self.profile.stack(stack).iter();
            let frames: Vec<_> = locations.map(|&at| self.lanes.recording.function(at)).collect();
            let names: Vec<_> = frames.iter().map(|frame| frame.name()).collect();
            self.writer.text("stack", &names.join(" <- "))
        };
        self.stacks.entry(stack).or_insert_with(new).clone()
    }

    fn spans(&mut self) -> io::Result<()> {
        let schedule = &self.lanes.recording.about.schedule;
        // Slices of a track must nest, but a goroutine's span may overlap others on its thread. So
        // each track has the time until which it is taken.
        let mut tracks = FxHashMap::<_, Vec<(u64, u64)>>::default();
        for (id, span, lane) in self.lanes.spans() {
            let name = schedule.name_of(span).unwrap_or(analysis::UNKNOWN);
            let own = tracks.entry((lane, span.name)).or_default();
            let free = own.iter().position(|&(_, until)| until <= span.start).unwrap_or(own.len());
            if free == own.len() {
                let (name, parent) = (Some(printable(name).into()), Some(self.tracks[&lane]));
                own.push((self.writer.track(Track { name, parent, ..Track::default() })?, 0));
            }
            own[free].1 = span.end();
            let mut slice = event(own[free].0, "span", name);
            slice.annotations.push(number("id", id as u64));
            slice.annotations.extend(schedule.has_loss(span).then(|| number("records_lost", 1)));
            self.writer.slice(span.start..span.end(), slice)?;
        }
        Ok(())
    }

    fn notices(&mut self) -> io::Result<()> {
        let name = Some("Warnings and notes".into());
        let (recording, track) =
            (self.lanes.recording, self.writer.track(Track { name, ..Track::default() })?);
        analysis::Shown::everything(recording).notices(recording).iter().try_for_each(|notice| {
            let line = event(track, "notice", &about::notice_line(notice));
            self.writer.instant(recording.about.span().0, line)
        })
    }
}

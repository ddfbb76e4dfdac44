//! Turns the pieces of spans into a profile's rows, whose periods add up to the spans' lengths.

use std::cmp::Reverse;
use std::ops::Range;

use perfdata::extension::{Span, Waker, wait_flag};
use perfdata::sample::ABSENT;
use rustc_hash::FxHashMap;

use super::chains::{Chains, End, NO_CHAIN};
use super::threads::Threads;
use super::walk::{Piece, State, Visitor, Walker};
use crate::filter::stretches;
use crate::profile::{Charge, Interrupt, Moment, ThreadTotals, WaitClass};
use crate::sample::Kind;
use crate::selection::View;
use crate::split_event::cpu_events;
use crate::{
    Error, LocationId, Marker, Notice, NoticeCode, Profile, Recording, Row, Selection, StackId,
    ThreadId, slot,
};

/// A thread that outlives its process's first by less than this was only killed with it.
const LAST_GASP_NS: u64 = 50_000_000;

pub struct Paths<'a> {
    pub recording: &'a Recording<'a>,
    pub threads: Threads,
    /// Those of running, runnable and blocked time.
    events: [u16; 3],
    cpu_events: Vec<usize>,
}

impl<'a> Paths<'a> {
    /// The profile must have been told to [`Profile::keep_moments`].
    pub fn new(recording: &'a Recording<'a>, profile: &Profile) -> Result<Self, Error> {
        let threads = Threads::new(recording, profile)?;
        if !profile.filter.cpus.is_empty() {
            let text = "a span is on no one CPU; leave out --cpu, or choose --view events";
            return Err(Error::Options(text.into()));
        }
        let (all, cpu_events) = (recording.events(), cpu_events(recording.events()));
        let find = |kind| all.iter().position(|event| Kind::of(event) == kind);
        // Without an event for the CPU, any that is not about waits can carry the running time.
        let running = cpu_events.first().copied().or(find(None));
        let (Some(running), Some(runnable), Some(blocked)) =
            (running, find(Some(Kind::Runnable)), find(Some(Kind::Blocked)))
        else {
            return Err(Error::Options("the timeline lacks its events; record it again".into()));
        };
        let events = [running, runnable, blocked].map(|event| event as u16);
        Ok(Self { recording, threads, events, cpu_events })
    }

    /// The spans that the profile's filter chooses. Without any, the command is one.
    pub fn chosen_spans(&self, profile: &Profile) -> Result<Vec<Span>, Error> {
        let (schedule, choice) = (&self.recording.about.schedule, &profile.filter.spans);
        if choice.is_given() || !schedule.span_names().is_empty() {
            return choice.spans(schedule);
        }
        let text = "a critical path needs an end to start from; record a command, or use --span";
        self.command().map(|span| vec![span]).ok_or_else(|| Error::Options(text.into()))
    }

    fn command(&self) -> Option<Span> {
        let pid = self.recording.about.schedule.start.as_ref()?.command;
        let threads =
            self.threads.all.iter().map(|it| (self.recording.thread(it.thread), &it.life));
        let own = threads.filter(|(thread, _)| thread.pid == pid);
        let start = own.clone().map(|(_, life)| life.start).min()?;
        let head_start = |tid| if tid == pid { LAST_GASP_NS } else { 0 };
        let (last, life) =
            own.max_by_key(|(it, life)| life.end.saturating_add(head_start(it.tid)))?;
        Some(Span {
            name: u16::MAX,
            pid,
            tid: last.tid,
            start,
            length: life.end.saturating_sub(start),
        })
    }

    /// Warns of spans whose paths may be wrong.
    pub fn report_losses(&self, spans: &[Span]) {
        let about = self.recording.about;
        let touched = spans.iter().filter(|span| about.schedule.has_loss(span)).count();
        if touched > 0 {
            let text = format!(
                "records are missing for {touched} of {} spans, which are marked; their paths may \
                 be wrong, so record with a larger -m",
                spans.len()
            );
            about.add_notice(Notice::warning(NoticeCode::SpansTouched, text));
        }
    }

    /// Replaces the profile's rows by those of these spans. Any view but the critical path has
    /// only the spans' own threads.
    pub fn select(&self, profile: &mut Profile, view: View, spans: &[Span]) -> Selection {
        profile.clear_rows();
        let mut ledger = Ledger::new(self, profile, view);
        let roots = ledger.roots(spans);
        let mut walker = Walker::new(self.recording, &self.threads);
        for is_charging in [false, true] {
            ledger.is_charging = is_charging;
            for (life, time, chain) in &roots {
                walker.follows_wakers =
                    *chain != NO_CHAIN && !ledger.goroutines.contains_key(chain);
                walker.walk(*life, time.clone(), *chain, &mut ledger);
            }
        }
        let mut threads: Vec<_> = ledger.totals.into_values().collect();
        let tid = |totals: &ThreadTotals| self.recording.thread(totals.thread).tid;
        threads.sort_by_key(|it| (Reverse(it.total), tid(it)));
        threads.retain(|it| profile.filter.has_thread(self.recording.thread(it.thread)));
        profile.waits.threads = threads;
        profile.charged_spans = spans.iter().filter(|span| span.name != u16::MAX).count();

        let mut events: Vec<usize> = self.cpu_events.clone();
        events
            .extend(self.events.map(usize::from).iter().filter(|it| !self.cpu_events.contains(it)));
        events.retain(|&event| view.has(Kind::of(&self.recording.events()[event])));
        Selection::of_view(view, events, profile)
    }
}

/// The running time that one thread spent for one chain. Most pieces are too short for a sample,
/// so the samples of all of them share the time of all of them.
#[derive(Default)]
struct Pool {
    time: u64,
    period: u128,
    charged_period: u128,
}

impl Pool {
    /// The time of the next sample. Rounding their running sum keeps the total exact.
    fn share(&mut self, period: u64) -> u64 {
        let upto = |period: u128| (u128::from(self.time) * period / self.period) as u64;
        let (before, after) = (self.charged_period, self.charged_period + u128::from(period));
        let share = upto(after) - upto(before);
        self.charged_period = after;
        share
    }
}

/// It sees each piece twice: first to fill the pools, and then to charge it.
struct Ledger<'a> {
    paths: &'a Paths<'a>,
    profile: &'a mut Profile,
    view: View,
    is_charging: bool,
    chains: Chains,
    pools: FxHashMap<(u32, usize), Pool>,
    /// By thread.
    thread_markers: Vec<Option<LocationId>>,
    more_threads: LocationId,
    /// By the root of a chain: the Go function that its spans are calls of.
    goroutines: FxHashMap<u32, &'a str>,
    totals: FxHashMap<usize, ThreadTotals>,
}

impl<'a> Ledger<'a> {
    fn new(paths: &'a Paths<'a>, profile: &'a mut Profile, view: View) -> Self {
        let more_threads = paths.recording.ids.marker(Marker::MoreThreads);
        let (chains, pools, thread_markers, goroutines, totals) = Default::default();
        let is_charging = false;
        Self {
            paths,
            profile,
            view,
            is_charging,
            chains,
            pools,
            thread_markers,
            more_threads,
            goroutines,
            totals,
        }
    }

    /// Each walk's thread, time and first chain.
    fn roots(&mut self, spans: &[Span]) -> Vec<(usize, Range<u64>, u32)> {
        let (recording, schedule) = (self.paths.recording, &self.paths.recording.about.schedule);
        let root =
            |tid, time: Range<u64>, chain| Some((schedule.life_at(tid, time.end)?, time, chain));
        if self.view != View::CriticalPath {
            let mut by_tid: Vec<_> = stretches(spans).into_iter().collect();
            by_tid.sort_unstable_by_key(|&(tid, _)| tid);
            let all =
                by_tid.into_iter().flat_map(|(tid, all)| all.into_iter().map(move |it| (tid, it)));
            return all.filter_map(|(tid, time)| root(tid, time, NO_CHAIN)).collect();
        }
        let roots = spans.iter().filter_map(|span| {
            let marker =
                Marker::Span { name: schedule.name_of(span), has_loss: schedule.has_loss(span) };
            let chain = self.chains.root(recording.ids.marker(marker));
            let function = schedule.name_of(span).filter(|_| schedule.is_goroutine(span));
            self.goroutines.extend(function.map(|function| (chain, function)));
            root(span.tid, span.start..span.end(), chain)
        });
        roots.collect()
    }

    fn marker_of(&mut self, thread: ThreadId) -> LocationId {
        let recording = self.paths.recording;
        let new = || recording.ids.marker(Marker::Thread(&recording.thread(thread).comm));
        *slot(&mut self.thread_markers, thread.index()).get_or_insert_with(new)
    }

    /// A row for time that has no sample.
    fn blank(&self, life: usize, event: u16, period: u64) -> Row {
        let (followed, wait) = (&self.paths.threads.all[life], WaitClass::default());
        let (thread, cgroup) = (followed.thread, followed.cgroup);
        Row {
            event,
            thread,
            cpu: ABSENT,
            cgroup,
            time: None,
            stack: StackId::NONE,
            wait,
            samples: 0,
            period,
        }
    }

    fn run(&mut self, Piece { life, time, chain, .. }: Piece, length: u64) {
        let paths = self.paths;
        let is_chosen = |moment: &&Moment| {
            paths.cpu_events.contains(&moment.row.event.into())
                && self.profile.filter.times.contains(moment.time)
        };
        let samples: Vec<_> = paths.threads.samples(life, &time).filter(is_chosen).collect();
        let weight = |moment: &Moment| moment.row.period.clamp(1, u32::MAX.into());
        let pool = self.pools.entry((chain, life)).or_default();
        if !self.is_charging {
            pool.time = pool.time.saturating_add(length);
            pool.period += samples.iter().map(|it| u128::from(weight(it))).sum::<u128>();
            return;
        }
        if pool.period == 0 {
            let row = self.blank(life, paths.events[0], length);
            let leaf = Some(paths.recording.ids.marker(Marker::NotSampled));
            self.add(Charge { row, start: None, time: time.end }, chain, leaf, None);
        }
        for moment in samples {
            let period = self.pools.entry((chain, life)).or_default().share(weight(moment));
            let charge =
                Charge { row: Row { period, ..moment.row }, start: None, time: moment.time };
            self.add(charge, chain, None, Some(moment));
        }
    }

    fn pause(&mut self, Piece { life, state, time, chain }: Piece, index: usize, period: u64) {
        let (paths, is_runnable) = (self.paths, matches!(state, State::Runnable(_)));
        let pause = paths.recording.about.schedule.lives[life].pauses[index];
        let length =
            if is_runnable { pause.resumed - pause.woken } else { pause.woken - pause.left };
        if length < self.profile.waits.min_wait {
            return;
        }
        let samples = paths.threads.waits(life, index);
        let (own, any) = (samples[usize::from(is_runnable)], samples[0].or(samples[1]));
        let event = paths.events[if is_runnable { 1 } else { 2 }];
        let mut row = any.map_or_else(|| self.blank(life, event, 0), |moment| moment.row);
        let wait = own.map(|moment| moment.row.wait).unwrap_or_default();
        row = Row { event, wait, samples: 1, period, ..row };
        let mut leaf = None;
        if !is_runnable {
            row.wait.interrupt = Interrupt::of(pause.waker).or(wait.interrupt);
            leaf = (chain != NO_CHAIN).then(|| self.cause(pause.waker, wait));
        }
        if any.is_none() {
            row.wait.flags |= wait_flag::REST as u8;
            leaf = leaf.or_else(|| Some(paths.recording.ids.marker(Marker::ShortWaits)));
        }
        let charge = Charge { row, start: Some(time.start), time: time.end };
        if let Some(row) = self.add(charge, chain, leaf, any) {
            self.profile.waits.add_wait(&row, length.max(period), period);
        }
    }

    /// Why a sleep stays with its thread.
    fn cause(&self, waker: Waker, wait: WaitClass) -> LocationId {
        let recording = self.paths.recording;
        let name = self.profile.waits.cause(wait).map(|it| &*recording.thread(it.thread).comm);
        recording.ids.marker(match (Interrupt::of(waker), waker) {
            (Some(interrupt), _) => Marker::Interrupt(interrupt.name()),
            (None, Waker::StillWaiting) => Marker::StillWaiting,
            (None, Waker::Outsider(_)) => Marker::WokenBy(name.unwrap_or("a thread outside")),
            (None, _) => Marker::WokenBy(name.unwrap_or("an unknown waker")),
        })
    }

    /// Returns the row, if it passes the filter.
    fn add(
        &mut self,
        mut charge: Charge,
        chain: u32,
        leaf: Option<LocationId>,
        moment: Option<&Moment>,
    ) -> Option<Row> {
        let recording = self.paths.recording;
        let (mut leaf, mut stack) = (leaf, moment.map(|moment| moment.row.stack));
        if let Some((&function, own)) = self.goroutines.get(&chain).zip(stack) {
            let is_call =
                |&at: &LocationId| recording.symbol(at).is_some_and(|it| *it.name == *function);
            if !self.profile.stack(own).iter().any(is_call) {
                (leaf, stack) = (Some(recording.ids.marker(Marker::Parked)), None);
            }
        }
        let end = End { leaf, stack, thread: self.marker_of(charge.row.thread) };
        charge.row.stack = self.chains.stack(recording, self.profile, chain, end);
        self.profile.charge(recording, charge, moment).then_some(charge.row)
    }

    fn add_to_totals(&mut self, piece: &Piece, length: u64) {
        let Row { thread, cgroup, .. } = self.blank(piece.life, 0, 0);
        let new = ThreadTotals { thread, cgroup, running: 0, blocked: 0, runnable: 0, total: 0 };
        let totals = self.totals.entry(piece.life).or_insert(new);
        totals.total = totals.total.saturating_add(length);
        let sum = match piece.state {
            State::Running => &mut totals.running,
            State::Runnable(_) => &mut totals.runnable,
            State::Blocked(_) => &mut totals.blocked,
        };
        *sum = sum.saturating_add(length);
    }
}

impl Visitor for Ledger<'_> {
    fn wait(&mut self, chain: u32, life: usize, pause: Option<usize>) -> u32 {
        let threads = &self.paths.threads;
        let row = pause.and_then(|pause| threads.row_of(life, pause));
        let marker = self.marker_of(row.map_or(threads.all[life].thread, |row| row.thread));
        self.chains.extend(chain, (marker, row.map(|row| row.stack)), self.more_threads)
    }

    fn piece(&mut self, piece: Piece) {
        let length = self.profile.filter.times.overlap(piece.time.clone());
        if length == 0 {
            return;
        }
        if self.is_charging {
            self.add_to_totals(&piece, length);
        }
        match piece.state {
            State::Running if self.view.has(None) && self.profile.waits.min_wait == 0 => {
                self.run(piece, length);
            }
            State::Runnable(index) | State::Blocked(index)
                if self.is_charging && self.view.has(Some(Kind::Blocked)) =>
            {
                self.pause(piece, index, length);
            }
            _ => {}
        }
    }
}

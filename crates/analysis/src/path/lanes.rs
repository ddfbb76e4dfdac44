//! A timeline as it is drawn: each thread's states in turn, and its spans.

use std::ops::Range;

use perfdata::extension::{Span, Waker};

use super::threads::Threads;
use super::walk::State;
use crate::marker::STILL_WAITING;
use crate::profile::Interrupt;
use crate::{Error, Filter, Profile, Recording, StackId, Thread, ThreadId, UNKNOWN, waits};

/// A lane is an index into [`super::Schedule::lives`].
pub struct Lanes<'a> {
    pub recording: &'a Recording<'a>,
    /// Those whose threads pass the filter.
    pub chosen: Vec<usize>,
    threads: Threads,
    filter: &'a Filter,
    /// When a chosen span lasted, if spans were chosen.
    during: Option<Vec<Range<u64>>>,
}

/// A stretch of one state.
pub struct Spell {
    pub time: Range<u64>,
    pub state: State,
    /// Where it ran, if that is known.
    pub cpu: Option<u32>,
    /// That of a wait, if it was taken.
    pub stack: Option<StackId>,
    /// The lane whose wake-up or fork began it.
    pub woken_by: Option<usize>,
}

impl<'a> Lanes<'a> {
    /// The profile must have been told to [`Profile::keep_moments`].
    pub fn new(recording: &'a Recording<'a>, profile: &'a Profile) -> Result<Self, Error> {
        let (threads, filter) = (Threads::new(recording, profile)?, &profile.filter);
        let is_chosen =
            |&lane: &usize| filter.has_thread(recording.thread(threads.all[lane].thread));
        let chosen = (0..threads.all.len()).filter(is_chosen).collect();
        let mut lanes = Self { recording, chosen, threads, filter, during: None };
        if filter.spans.is_given() {
            let spans = filter.spans.spans(&recording.about.schedule)?;
            let times = spans.iter().map(|span| span.start..span.end()).collect();
            crate::about::join(lanes.during.insert(times));
        }
        Ok(lanes)
    }

    pub fn thread_id(&self, lane: usize) -> ThreadId {
        self.threads.all[lane].thread
    }

    pub fn thread(&self, lane: usize) -> &'a Thread {
        self.recording.thread(self.thread_id(lane))
    }

    fn is_shown(&self, time: &Range<u64>) -> bool {
        let touches = |all: &Vec<Range<u64>>| {
            all.get(all.partition_point(|it| it.end < time.start))
                .is_some_and(|it| it.start <= time.end)
        };
        self.filter.times.overlap(time.clone()) > 0 && self.during.as_ref().is_none_or(touches)
    }

    /// The chosen spans of the chosen lanes, by their start. Each has its id and its lane.
    pub fn spans(&self) -> impl Iterator<Item = (usize, &'a Span, usize)> {
        let schedule = &self.recording.about.schedule;
        schedule.spans.iter().zip(1..).filter_map(move |(span, id)| {
            let lane = schedule.life_at(span.tid, span.end())?;
            let is_chosen =
                self.filter.spans.has(id, span) && self.chosen.binary_search(&lane).is_ok();
            (is_chosen && self.is_shown(&(span.start..span.end()))).then_some((id, span, lane))
        })
    }

    /// Those that touch the chosen time, in order.
    pub fn spells(&self, lane: usize) -> impl Iterator<Item = Spell> {
        let schedule = &self.recording.about.schedule;
        let (pauses, life) = (&schedule.lives[lane].pauses, &self.threads.all[lane].life);
        let spell = |time, state| Spell { time, state, cpu: None, stack: None, woken_by: None };
        let first =
            spell(life.start..pauses.first().map_or(life.end, |it| it.left), State::Running);
        let later = pauses.iter().enumerate().flat_map(move |(index, pause)| {
            let stack = self.threads.row_of(lane, index).map(|row| row.stack);
            let woken_by = pause.waker.thread().and_then(|tid| schedule.life_at(tid, pause.woken));
            let is_queued = pause.woken < pause.resumed;
            let next = pauses.get(index + 1).map_or(life.end, |next| next.left);
            let (cpu, ran) = (Some(pause.cpu), pause.resumed..next);
            [
                Spell { stack, ..spell(pause.left..pause.woken, State::Blocked(index)) },
                Spell {
                    stack,
                    woken_by,
                    ..spell(pause.woken..pause.resumed, State::Runnable(index))
                },
                Spell {
                    cpu,
                    woken_by: woken_by.filter(|_| !is_queued),
                    ..spell(ran, State::Running)
                },
            ]
        });
        let all = std::iter::once(first).chain(later).filter(|it| self.is_shown(&it.time));
        all.flat_map(|spell| self.known_parts(spell))
    }

    /// Between the slow spans of a partial recording, nothing is known.
    fn known_parts(&self, spell: Spell) -> Vec<Spell> {
        if !self.recording.about.schedule.is_partial() || spell.state != State::Running {
            return vec![spell];
        }
        let Spell { time, state, cpu, stack, woken_by } = spell;
        let parts = self.recording.about.schedule.in_spans(time.clone());
        let part = |it: Range<u64>| {
            let begins = it.start == time.start;
            Spell {
                time: it,
                state,
                cpu: cpu.filter(|_| begins),
                stack,
                woken_by: woken_by.filter(|_| begins),
            }
        };
        parts.map(part).collect()
    }

    /// As `--sort waker` names it.
    pub fn waker(&self, profile: &Profile, lane: usize, index: usize) -> String {
        let schedule = &self.recording.about.schedule;
        let pause = schedule.lives[lane].pauses[index];
        let followed = pause.waker.thread().and_then(|tid| schedule.life_at(tid, pause.woken));
        let interrupt = Interrupt::of(pause.waker).filter(|&it| it != Interrupt::Other);
        match (followed, interrupt, self.threads.waits(lane, index)[0]) {
            (Some(waker), ..) => format!("{}:{}", self.thread(waker).tid, self.thread(waker).comm),
            (_, Some(source), _) => format!("[interrupt] {}", source.name()),
            (.., Some(sample)) => waits::waker(self.recording, profile, &sample.row),
            _ if pause.waker == Waker::StillWaiting => STILL_WAITING.into(),
            _ => UNKNOWN.into(),
        }
    }
}

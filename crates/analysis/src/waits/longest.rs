//! The longest single waits of a recording.

use std::collections::BTreeMap;

use super::causes::{preemptor, state, waker, waker_functions};
use super::site::own_frames;
use super::{Kind, reason};
use crate::{Profile, Recording, Replay, Row, Thread};

pub struct Longest {
    most: usize,
    /// By length, and among equals the earliest last.
    waits: BTreeMap<(u64, u64), LongWait>,
}

pub struct LongWait {
    pub length: u64,
    start: u64,
    row: Row,
}

/// Its stacks have the innermost function first.
pub struct DescribedWait<'a> {
    pub length: u64,
    pub start: u64,
    pub thread: &'a Thread,
    pub state: &'static str,
    pub reason: &'static str,
    pub stack: Vec<&'a str>,
    /// Those of the program itself, if it has any there.
    pub own_functions: Vec<&'a str>,
    /// For a sleep, if wakers were recorded.
    pub waker: Option<String>,
    pub waker_stack: Vec<String>,
    pub preemptor: Option<String>,
}

impl Longest {
    pub fn new(most: usize) -> Self {
        Self { most, waits: BTreeMap::new() }
    }

    /// In place of [`Profile::add_step`].
    pub fn add_step(&mut self, profile: &mut Profile, replay: &mut Replay) -> bool {
        replay.keep_schedule();
        replay.step(|recording, sample| {
            let Some((row, wait)) = profile.add(recording, sample).zip(sample.wait) else { return };
            let (length, start) = (wait.length, wait.end.saturating_sub(wait.length));
            self.waits.insert((length, !sample.number), LongWait { length, start, row });
            if self.waits.len() > self.most {
                self.waits.pop_first();
            }
        })
    }

    /// The longest comes first.
    pub fn into_waits(self) -> Vec<LongWait> {
        self.waits.into_values().rev().collect()
    }
}

impl LongWait {
    pub fn describe<'a>(&self, recording: &Recording<'a>, profile: &Profile) -> DescribedWait<'a> {
        let &Self { length, start, ref row } = self;
        let locations = profile.stack(row.stack).iter();
        let stack: Vec<_> =
            locations.clone().flat_map(|&at| recording.frames(at)).map(|it| it.name()).collect();
        let own: Vec<_> =
            locations.flat_map(|&at| own_frames(recording, at)).map(|it| it.name()).collect();
        let is_blocked =
            Kind::of(&recording.events()[usize::from(row.event)]) == Some(Kind::Blocked);
        let has_wakers = recording.events().iter().any(|it| Kind::of(it) == Some(Kind::Waker));
        DescribedWait {
            length,
            start,
            thread: recording.thread(row.thread),
            state: state(recording, row),
            reason: reason(recording, profile, row),
            own_functions: if own.is_empty() { stack.clone() } else { own },
            stack,
            waker: (is_blocked && has_wakers).then(|| waker(recording, profile, row)),
            waker_stack: waker_functions(recording, profile, row).unwrap_or_default(),
            preemptor: (!is_blocked).then(|| preemptor(recording, profile, row).0),
        }
    }
}

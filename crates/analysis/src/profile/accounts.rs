//! What a profile keeps about waits, beside its rows.

use perfdata::extension::wait_flag;
use rustc_hash::FxHashMap;

use super::lengths::Lengths;
use super::row::{Row, RowKey, WaitClass};
use super::stacks::StackId;
use crate::location::slot;
use crate::sample::Kind;
use crate::split_event::cpu_events;
use crate::{Filter, Recording, Sample, ThreadId};

/// Wakers and preemptors whose waits have not come. More than this, and their waits were lost.
const MOST_UNCLAIMED: usize = 1 << 20;

/// One line of the table of threads, in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ThreadTotals {
    pub thread: ThreadId,
    pub cgroup: u64,
    pub running: u64,
    pub blocked: u64,
    pub runnable: u64,
    /// Its life inside the recording.
    pub total: u64,
}

impl ThreadTotals {
    pub fn unaccounted(&self) -> u64 {
        self.total
            .saturating_sub(self.running)
            .saturating_sub(self.blocked)
            .saturating_sub(self.runnable)
    }
}

/// What a profile has seen of one thread, whatever its filter let pass.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Seen {
    /// The times of its first and last samples, if it has any.
    pub span: Option<(u64, u64)>,
    /// The period of its CPU samples in the chosen time, and of those on the chosen CPUs.
    pub cpu_period: u64,
    pub covered_period: u64,
    /// Its waits in the chosen time.
    pub blocked: u64,
    pub runnable: u64,
}

impl Seen {
    fn see(&mut self, time: u64) {
        self.span = Some((self.span.map_or(time, |(first, _)| first), time));
    }

    fn add_wait(&mut self, kind: Kind, period: u64) {
        let sum = if kind == Kind::Blocked { &mut self.blocked } else { &mut self.runnable };
        *sum = sum.saturating_add(period);
    }

    pub fn merge(&mut self, other: &Self) {
        self.cpu_period = self.cpu_period.saturating_add(other.cpu_period);
        self.covered_period = self.covered_period.saturating_add(other.covered_period);
        self.add_wait(Kind::Blocked, other.blocked);
        self.add_wait(Kind::Runnable, other.runnable);
    }
}

/// A waker or a preemptor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Cause {
    pub thread: ThreadId,
    pub stack: StackId,
    pub cgroup: u64,
}

#[derive(Default, Clone)]
pub struct Accounts {
    /// Shorter waits are left out. Set it before the first sample.
    pub min_wait: u64,
    /// Filled by [`crate::waits::View::apply`], the busiest thread first.
    pub threads: Vec<ThreadTotals>,
    /// By thread.
    pub(crate) seen: Vec<Seen>,
    /// Whether the recording has every switch, and its events for the CPU. Found at the first sample.
    running: Option<(bool, Vec<usize>)>,
    lengths: FxHashMap<RowKey, Lengths>,
    causes: Vec<Cause>,
    cause_numbers: FxHashMap<Cause, u32>,
    /// By whether it is a waker, and by cookie.
    unclaimed: FxHashMap<(bool, u64), u32>,
}

fn cookie(kind: Kind, sample: &Sample<'_>) -> (bool, u64) {
    (matches!(kind, Kind::Blocked | Kind::Waker), sample.addr >> wait_flag::COOKIE_SHIFT)
}

impl Accounts {
    /// How long the row's waits took. `None` for time that is running, or was only summed.
    pub fn lengths(&self, row: &Row) -> Option<&Lengths> {
        self.lengths.get(&row.key())
    }

    pub(crate) fn cause(&self, wait: WaitClass) -> Option<Cause> {
        self.causes.get(wait.cause.checked_sub(1)? as usize).copied()
    }

    /// Adds a wait of the row that stands for `period` nanoseconds of waits like it.
    pub(crate) fn add_wait(&mut self, row: &Row, length: u64, period: u64) {
        self.lengths.entry(row.key()).or_default().add(length, period);
    }

    pub(super) fn forget_lengths(&mut self) {
        self.lengths = FxHashMap::default();
    }

    pub(super) fn class_of(&self, kind: Kind, sample: &Sample<'_>) -> WaitClass {
        let cookie = cookie(kind, sample);
        // A sleep that only the recording's start cut has had a waker.
        let is_open = kind == Kind::Blocked && cookie.1 == 0;
        let flags = (sample.addr & !if is_open { 0 } else { wait_flag::CUT }) as u8;
        WaitClass {
            flags,
            interrupt: None,
            cause: self.unclaimed.get(&cookie).copied().unwrap_or(0),
        }
    }

    /// Keeps a waker or a preemptor until its wait comes.
    pub(super) fn add_cause(&mut self, kind: Kind, sample: &Sample<'_>, stack: StackId) {
        let cause = Cause { thread: sample.thread, stack, cgroup: sample.cgroup };
        let number = *self.cause_numbers.entry(cause).or_insert_with(|| {
            self.causes.push(cause);
            self.causes.len() as u32
        });
        if self.unclaimed.len() >= MOST_UNCLAIMED {
            self.unclaimed.clear();
        }
        self.unclaimed.insert(cookie(kind, sample), number);
    }

    /// What sets the sample's row apart, and how much of its period lies in the chosen time. `None`
    /// if it makes no row, and counts in no total.
    #[inline]
    pub(super) fn admit(
        &mut self,
        recording: &Recording,
        filter: &Filter,
        sample: &Sample<'_>,
    ) -> Option<(WaitClass, u64)> {
        match Kind::of(&recording.events()[sample.event]) {
            Some(kind @ (Kind::Blocked | Kind::Runnable)) => self.admit_wait(filter, kind, sample),
            Some(Kind::Waker | Kind::Preemptor) => None,
            None => {
                if !matches!(self.running, Some((false, _))) {
                    self.add_running(recording, filter, sample);
                }
                filter.covers(sample).then_some((WaitClass::default(), sample.period))
            }
        }
    }

    fn admit_wait(
        &mut self,
        filter: &Filter,
        kind: Kind,
        sample: &Sample<'_>,
    ) -> Option<(WaitClass, u64)> {
        let class = self.class_of(kind, sample);
        self.unclaimed.remove(&cookie(kind, sample));
        let period = match sample.wait_interval() {
            Some(interval) => filter.times.overlap(interval),
            None if filter.times.contains(sample.time) => sample.period,
            None => 0,
        };
        let seen = slot(&mut self.seen, sample.thread.index());
        seen.see(sample.time);
        seen.add_wait(kind, period);
        let is_chosen = period > 0
            && sample.wait.map_or(0, |wait| wait.length) >= self.min_wait
            && (filter.cpus.is_empty() || filter.cpus.contains(&sample.cpu));
        is_chosen.then_some((class, period))
    }

    fn add_running(&mut self, recording: &Recording, filter: &Filter, sample: &Sample<'_>) {
        let find = || (recording.has_switches(), cpu_events(recording.events()));
        let (_, events) = self.running.get_or_insert_with(find);
        let seen = slot(&mut self.seen, sample.thread.index());
        seen.see(sample.time);
        if events.contains(&sample.event) && filter.times.contains(sample.time) {
            seen.cpu_period = seen.cpu_period.saturating_add(sample.period);
            if filter.covers(sample) {
                seen.covered_period = seen.covered_period.saturating_add(sample.period);
            }
        }
    }
}

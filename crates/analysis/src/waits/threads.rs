//! How each thread's time divides into running, blocked and runnable.

use std::collections::BTreeMap;

use perfdata::extension::ThreadTime;
use rustc_hash::FxHashMap;

use super::Kind;
use crate::{Profile, Recording, Thread, ThreadId, TimeRanges};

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

/// The recorder's totals, joined into one stretch for each time that it followed a thread.
#[derive(Default)]
pub(super) struct Stretches(BTreeMap<(u32, u64), ThreadTime>);

impl Stretches {
    pub fn add(&mut self, times: Vec<ThreadTime>) {
        for mut time in times {
            let key = (time.tid, time.first_seen);
            if let Some(before) = self.0.get(&key) {
                time.start = time.start.min(before.start);
                time.end = time.end.max(before.end);
                time.running = time.running.saturating_add(before.running);
                time.blocked = time.blocked.saturating_add(before.blocked);
                time.runnable = time.runnable.saturating_add(before.runnable);
            }
            self.0.insert(key, time);
        }
    }
}

/// What a profile has seen of one thread, whatever its filter let pass.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    /// The times of its first and last samples, if it has any.
    pub seen: Option<(u64, u64)>,
    /// The period of its CPU samples in the chosen time, and of those on the chosen CPUs.
    pub cpu_period: u64,
    pub covered_period: u64,
    /// Its waits in the chosen time.
    pub blocked: u64,
    pub runnable: u64,
}

impl Tally {
    pub fn see(&mut self, time: u64) {
        self.seen = Some((self.seen.map_or(time, |(first, _)| first), time));
    }

    pub fn add_wait(&mut self, kind: Kind, period: u64) {
        let sum = if kind == Kind::Blocked { &mut self.blocked } else { &mut self.runnable };
        *sum = sum.saturating_add(period);
    }

    fn merge(&mut self, other: &Self) {
        self.cpu_period = self.cpu_period.saturating_add(other.cpu_period);
        self.covered_period = self.covered_period.saturating_add(other.covered_period);
        self.add_wait(Kind::Blocked, other.blocked);
        self.add_wait(Kind::Runnable, other.runnable);
    }
}

/// A thread under all of its names.
pub(super) struct Life {
    pub totals: ThreadTotals,
    pub tally: Tally,
}

/// The threads that were followed in the chosen time, by [`Thread::life`].
pub(super) fn lives(recording: &mut Recording, profile: &Profile) -> BTreeMap<u64, Life> {
    let mut tallies: FxHashMap<u64, Tally> = FxHashMap::default();
    let mut by_tid: FxHashMap<u32, Vec<_>> = FxHashMap::default();
    for (index, tally) in profile.waits.tallies.iter().enumerate() {
        let id = ThreadId(index as u32);
        if let Some(seen) = tally.seen {
            let thread = recording.thread(id);
            tallies.entry(thread.life).or_default().merge(tally);
            by_tid.entry(thread.tid).or_default().push((id, seen));
        }
    }
    let times = &profile.filter.times;
    let mut lives = BTreeMap::new();
    for stretch in recording.waits.stretches.0.values() {
        let total = times.overlap(stretch.start..stretch.end);
        if total == 0 {
            continue;
        }
        // An id may have had several owners. A thread's samples fall within its own stretch.
        let owners = by_tid.get(&stretch.tid).into_iter().flatten();
        let owners = owners.filter(|(_, seen)| seen.0 <= stretch.end && seen.1 >= stretch.start);
        let sampled = owners.max_by_key(|(_, seen)| seen.0).map(|(id, _)| *id);
        // It may have had no sample at all, or none under its last name.
        let is_named = |id: &ThreadId| *recording.threads[id.index()].comm == *stretch.comm;
        let thread = sampled.filter(is_named).unwrap_or_else(|| {
            let unused_life = !(recording.threads.len() as u64);
            let life = sampled.map_or(unused_life, |id| recording.threads[id.index()].life);
            let comm = stretch.comm.as_str().into();
            recording.threads.push(Thread { pid: stretch.pid, tid: stretch.tid, comm, life });
            ThreadId(recording.threads.len() as u32 - 1)
        });
        let life = recording.threads[thread.index()].life;
        let Life { totals, .. } = lives.entry(life).or_insert(Life {
            totals: ThreadTotals {
                thread,
                cgroup: 0,
                running: 0,
                blocked: 0,
                runnable: 0,
                total: 0,
            },
            tally: tallies.get(&life).copied().unwrap_or_default(),
        });
        (totals.thread, totals.cgroup) = (thread, stretch.cgroup);
        totals.running = totals.running.saturating_add(stretch.running);
        totals.blocked = totals.blocked.saturating_add(stretch.blocked);
        totals.runnable = totals.runnable.saturating_add(stretch.runnable);
        totals.total = totals.total.saturating_add(total);
    }
    if *times != TimeRanges::default() {
        lives.values_mut().for_each(Life::estimate_from_samples);
    }
    lives
}

impl Life {
    /// The recorder's totals cannot be cut at a time, but the samples of waits can.
    fn estimate_from_samples(&mut self) {
        let totals = &mut self.totals;
        totals.blocked = self.tally.blocked.min(totals.total);
        totals.runnable = self.tally.runnable.min(totals.total - totals.blocked);
        totals.running = totals.running.min(totals.total - totals.blocked - totals.runnable);
    }
}

impl TimeRanges {
    /// How much of `span` is in the chosen time.
    pub(crate) fn overlap(&self, span: std::ops::Range<u64>) -> u64 {
        let whole = span.end.saturating_sub(span.start);
        let parts = self.0.iter().map(|range| {
            span.end
                .min(range.end().saturating_add(1))
                .saturating_sub(span.start.max(*range.start()))
        });
        if self.0.is_empty() { whole } else { parts.fold(0, u64::saturating_add).min(whole) }
    }
}

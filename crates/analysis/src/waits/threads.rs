//! How each thread's time divides into running, blocked and runnable.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::profile::{Seen, ThreadTotals};
use crate::{Profile, Recording, Thread, ThreadId, TimeRanges};

/// A thread under all of its names.
pub(crate) struct Life {
    pub totals: ThreadTotals,
    pub seen: Seen,
    /// When it was followed.
    pub stretches: Vec<Range<u64>>,
}

/// The threads that were followed in the chosen time, by [`Thread::life`].
pub(crate) fn lives(recording: &Recording, profile: &Profile) -> BTreeMap<u64, Life> {
    let mut by_life: FxHashMap<u64, Seen> = FxHashMap::default();
    let mut by_tid: FxHashMap<u32, Vec<_>> = FxHashMap::default();
    for (index, seen) in profile.waits.seen.iter().enumerate() {
        let id = ThreadId(index as u32);
        if let Some(span) = seen.span {
            let thread = recording.thread(id);
            by_life.entry(thread.life).or_default().merge(seen);
            by_tid.entry(thread.tid).or_default().push((id, span));
        }
    }
    let times = &profile.filter.times;
    let mut lives = BTreeMap::new();
    for stretch in recording.about.waits.thread_times() {
        let total = times.overlap(stretch.start..stretch.end);
        if total == 0 {
            continue;
        }
        // An id may have had several owners. A thread's samples fall within its own stretch.
        let owners = by_tid.get(&stretch.tid).into_iter().flatten();
        let owners = owners.filter(|(_, seen)| seen.0 <= stretch.end && seen.1 >= stretch.start);
        let sampled = owners.max_by_key(|(_, seen)| seen.0).map(|(id, _)| *id);
        // It may have had no sample at all, or none under its last name.
        let is_named = |id: &ThreadId| *recording.thread(*id).comm == *stretch.comm;
        let thread = sampled.filter(is_named).unwrap_or_else(|| {
            let unused_life = !(recording.ids.thread_count() as u64);
            let life = sampled.map_or(unused_life, |id| recording.thread(id).life);
            let comm = stretch.comm.as_str().into();
            recording.ids.add_thread(Thread { pid: stretch.pid, tid: stretch.tid, comm, life })
        });
        let life = recording.thread(thread).life;
        let Life { totals, stretches, .. } = lives.entry(life).or_insert(Life {
            totals: ThreadTotals {
                thread,
                cgroup: 0,
                running: 0,
                blocked: 0,
                runnable: 0,
                total: 0,
            },
            seen: by_life.get(&life).copied().unwrap_or_default(),
            stretches: Vec::new(),
        });
        stretches.push(stretch.start..stretch.end);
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
        totals.blocked = self.seen.blocked.min(totals.total);
        totals.runnable = self.seen.runnable.min(totals.total - totals.blocked);
        totals.running = totals.running.min(totals.total - totals.blocked - totals.runnable);
    }
}

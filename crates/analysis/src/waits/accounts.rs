//! What a profile keeps about waits, beside its rows.

use perfdata::extension::wait_flag;
use rustc_hash::FxHashMap;

use super::threads::Tally;
use super::view::cpu_events;
use super::{Kind, Lengths, ThreadTotals, View};
use crate::location::slot;
use crate::{Profile, Recording, Row, Sample, StackId, ThreadId};

/// Wakers and preemptors whose waits have not come. More than this, and their waits were lost.
const MOST_UNCLAIMED: usize = 1 << 20;

/// What sets a row of waits apart, besides its thread and its stack.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Wait {
    /// Bits of [`wait_flag`], without `CUT`.
    flags: u8,
    /// 0, or one more than the index of the waker or preemptor in its profile.
    cause: u32,
}

impl Wait {
    pub(super) fn has(self, flag: u64) -> bool {
        u64::from(self.flags) & flag != 0
    }
}

/// A waker or a preemptor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Cause {
    pub thread: ThreadId,
    pub stack: StackId,
    pub cgroup: u64,
}

#[derive(Default, Clone)]
pub struct Accounts {
    /// Shorter waits are left out. Set it before the first sample.
    pub min_wait: u64,
    /// Filled by [`super::View::apply`], the busiest thread first.
    pub threads: Vec<ThreadTotals>,
    /// By thread.
    pub(super) tallies: Vec<Tally>,
    /// Whether the recording has every switch, and its events for the CPU. Found at the first sample.
    running: Option<(bool, Vec<usize>)>,
    lengths: FxHashMap<Site, Lengths>,
    causes: Vec<Cause>,
    cause_numbers: FxHashMap<Cause, u32>,
    /// By whether it is a waker, and by cookie.
    unclaimed: FxHashMap<(bool, u64), u32>,
}

type Site = (u16, ThreadId, u32, u64, StackId, Wait);

fn site(row: &Row) -> Site {
    (row.event, row.thread, row.cpu, row.cgroup, row.stack, row.wait)
}

fn cookie(kind: Kind, sample: &Sample<'_>) -> (bool, u64) {
    (matches!(kind, Kind::Blocked | Kind::Waker), sample.addr >> wait_flag::COOKIE_SHIFT)
}

impl Accounts {
    /// How long the row's waits took. `None` for time that is running, or was only summed.
    pub fn lengths(&self, row: &Row) -> Option<&Lengths> {
        self.lengths.get(&site(row))
    }

    pub(super) fn cause(&self, wait: Wait) -> Option<Cause> {
        self.causes.get(wait.cause.checked_sub(1)? as usize).copied()
    }

    /// `row` is that of the sample being delivered.
    #[inline]
    pub(crate) fn add_length(&mut self, recording: &Recording, row: &Row, sample: &Sample<'_>) {
        if let Some(length) = recording.waits.length() {
            self.lengths.entry(site(row)).or_default().add(length, sample.period);
        }
    }

    fn add_cause(&mut self, cookie: (bool, u64), cause: Cause) {
        let number = *self.cause_numbers.entry(cause).or_insert_with(|| {
            self.causes.push(cause);
            self.causes.len() as u32
        });
        if self.unclaimed.len() >= MOST_UNCLAIMED {
            self.unclaimed.clear();
        }
        self.unclaimed.insert(cookie, number);
    }
}

/// What sets the sample's row apart, and how much of its period lies in the chosen time. `None` if
/// it makes no row, and counts in no total.
#[inline]
pub(crate) fn admit(
    profile: &mut Profile,
    recording: &mut Recording,
    sample: &Sample<'_>,
) -> Option<(Wait, u64)> {
    match Kind::of(&recording.events()[sample.event]) {
        Some(kind @ (Kind::Blocked | Kind::Runnable)) => {
            admit_wait(profile, recording, kind, sample)
        }
        Some(kind) => {
            let mut locations = Vec::new();
            sample.push_locations(recording, &mut locations);
            let (thread, cgroup, stack) =
                (sample.thread, sample.cgroup, profile.intern(&locations));
            profile.waits.add_cause(cookie(kind, sample), Cause { thread, stack, cgroup });
            None
        }
        None => {
            if !matches!(profile.waits.running, Some((false, _))) {
                tally_running(profile, recording, sample);
            }
            profile.filter.covers(sample).then_some((Wait::default(), sample.period))
        }
    }
}

fn admit_wait(
    profile: &mut Profile,
    recording: &Recording,
    kind: Kind,
    sample: &Sample<'_>,
) -> Option<(Wait, u64)> {
    let Profile { filter, waits: accounts, .. } = profile;
    let cause = accounts.unclaimed.remove(&cookie(kind, sample)).unwrap_or(0);
    let period = match recording.waits.interval(sample) {
        Some(interval) => filter.times.overlap(interval),
        None if filter.times.contains(sample.time) => sample.period,
        None => 0,
    };
    let tally = slot(&mut accounts.tallies, sample.thread.index());
    tally.see(sample.time);
    tally.add_wait(kind, period);
    let is_chosen = period > 0
        && recording.waits.length().unwrap_or(0) >= accounts.min_wait
        && (filter.cpus.is_empty() || filter.cpus.contains(&sample.cpu));
    is_chosen.then_some((Wait { flags: (sample.addr & !wait_flag::CUT) as u8, cause }, period))
}

fn tally_running(profile: &mut Profile, recording: &Recording, sample: &Sample<'_>) {
    let Profile { filter, waits: accounts, .. } = profile;
    let find = || (View::default_for(recording).is_some(), cpu_events(recording.events()));
    let (_, events) = accounts.running.get_or_insert_with(find);
    let tally = slot(&mut accounts.tallies, sample.thread.index());
    tally.see(sample.time);
    if events.contains(&sample.event) && filter.times.contains(sample.time) {
        tally.cpu_period = tally.cpu_period.saturating_add(sample.period);
        if filter.covers(sample) {
            tally.covered_period = tally.covered_period.saturating_add(sample.period);
        }
    }
}

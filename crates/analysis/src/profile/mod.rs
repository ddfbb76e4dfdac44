//! Samples summed by stack, so that memory follows distinct stacks and not samples.

mod accounts;
mod lengths;
mod row;
mod stacks;

use std::hash::BuildHasher;
use std::time::Duration;

use hashbrown::HashTable;
use perfdata::sample::ABSENT;
use rustc_hash::FxBuildHasher;

pub use self::accounts::{Accounts, ThreadTotals};
pub(crate) use self::accounts::{Cause, Seen};
pub use self::lengths::Lengths;
pub use self::row::{Cost, Row, Total, WaitClass};
pub use self::stacks::StackId;
use self::stacks::{StackHash, Stacks};
use crate::location::slot;
use crate::sample::Kind;
use crate::{Filter, LocationId, Recording, Replay, Sample, Samples};

#[derive(Default, Clone)]
pub struct Profile {
    pub rows: Vec<Row>,
    /// For each event: all samples in the chosen time, whether or not the filter let them pass.
    pub totals: Vec<Total>,
    pub filter: Filter,
    pub keeps_cpus: bool,
    pub waits: Accounts,
    stacks: Stacks,
    /// By stack: the index of its first row. Most stacks have no other.
    first_rows: Vec<Option<u32>>,
    later_rows: HashTable<u32>,
    scratch: Vec<LocationId>,
}

impl Profile {
    pub fn new(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }

    /// Adds the samples of the replay's next step. Returns false once the recording has ended.
    pub fn add_step(&mut self, replay: &mut Replay) -> bool {
        replay.step_in_parallel(
            Duration::MAX,
            (&mut Vec::new(), || ()),
            |(), recording, samples| Part::of(recording, samples),
            |recording, part| {
                let mut start = 0;
                for (sample, end, hash) in &part.samples {
                    self.add_hashed(recording, sample, &part.locations[start..*end], *hash);
                    start = *end;
                }
            },
        )
    }

    /// Returns what the sample added to its row.
    #[inline]
    pub fn add(&mut self, recording: &Recording, sample: &Sample<'_>) -> Option<Row> {
        let mut stack = std::mem::take(&mut self.scratch);
        stack.clear();
        stack.extend(recording.locations_of(sample));
        let row = self.add_hashed(recording, sample, &stack, StackHash::of(&stack));
        self.scratch = stack;
        row
    }

    #[inline]
    fn add_hashed(
        &mut self,
        recording: &Recording,
        sample: &Sample<'_>,
        stack: &[LocationId],
        hash: StackHash,
    ) -> Option<Row> {
        if let Some(kind @ (Kind::Waker | Kind::Preemptor)) =
            Kind::of(&recording.events()[sample.event])
        {
            self.waits.add_cause(kind, sample, self.stacks.intern(stack, hash));
            return None;
        }
        let row = self.count(recording, sample)?;
        let row = Row { stack: self.stacks.intern(stack, hash), ..row };
        self.waits.add_length(&row, sample);
        self.add_row(row);
        Some(row)
    }

    /// Adds the sample to the totals alone. If it passes the filter, returns it as a row that has
    /// no stack.
    #[inline]
    pub(crate) fn count(&mut self, recording: &Recording, sample: &Sample<'_>) -> Option<Row> {
        let (wait, period) = self.waits.admit(recording, &self.filter, sample)?;
        slot(&mut self.totals, sample.event).add(1, period);
        self.filter.matches(recording, sample).then(|| {
            let cpu = if self.keeps_cpus { sample.cpu } else { ABSENT };
            let (event, thread, cgroup) = (sample.event as u16, sample.thread, sample.cgroup);
            Row { event, thread, cpu, cgroup, stack: StackId::NONE, wait, samples: 1, period }
        })
    }

    pub(crate) fn retain_rows(&mut self, mut keep: impl FnMut(&Row) -> bool) {
        self.first_rows.clear();
        self.later_rows.clear();
        let rows = std::mem::take(&mut self.rows);
        rows.into_iter().filter(|row| keep(row)).for_each(|row| self.add_row(row));
    }

    #[inline]
    pub(crate) fn add_row(&mut self, row: Row) {
        let (next, rows) = (self.rows.len() as u32, &mut self.rows);
        let first = *slot(&mut self.first_rows, row.stack.index()).get_or_insert(next);
        let is_same = |&index: &u32| rows[index as usize].key() == row.key();
        let index = if first == next || is_same(&first) {
            first
        } else {
            let rehash = |&index: &u32| FxBuildHasher.hash_one(rows[index as usize].key());
            let entry = self.later_rows.entry(FxBuildHasher.hash_one(row.key()), is_same, rehash);
            *entry.or_insert(next).get()
        };
        match rows.get_mut(index as usize) {
            Some(known) => {
                known.samples += row.samples;
                known.period = known.period.saturating_add(row.period);
            }
            None => rows.push(row),
        }
    }

    #[inline]
    pub(crate) fn intern(&mut self, stack: &[LocationId]) -> StackId {
        self.stacks.intern(stack, StackHash::of(stack))
    }

    /// Takes over what another thread has passed to [`Profile::count`].
    pub(crate) fn add_counted(&mut self, other: &Self) {
        for (event, &total) in other.totals.iter().enumerate() {
            *slot(&mut self.totals, event) += total;
        }
        self.filter.add_met(&other.filter);
    }

    /// The leaf comes first. A stack is never empty.
    #[inline]
    pub fn stack(&self, id: StackId) -> &[LocationId] {
        self.stacks.get(id)
    }

    /// The sum for one event, of rows that the filter dropped too.
    pub fn total(&self, event: usize) -> Total {
        self.totals.get(event).copied().unwrap_or_default()
    }
}

/// All that another thread can do for samples before they enter a profile.
struct Part {
    /// Each with where its stack ends in `locations`.
    samples: Vec<(Sample<'static>, usize, StackHash)>,
    locations: Vec<LocationId>,
}

impl Part {
    fn of(recording: &Recording, samples: Samples<'_>) -> Self {
        let mut part = Self { samples: Vec::with_capacity(samples.most()), locations: Vec::new() };
        samples.for_each(|sample| {
            let start = part.locations.len();
            part.locations.extend(recording.locations_of(sample));
            let (end, hash) = (part.locations.len(), StackHash::of(&part.locations[start..]));
            part.samples.push((Sample { stack: &[], raw: &[], ..*sample }, end, hash));
        });
        part
    }
}

//! Samples summed by stack, so that memory follows distinct stacks and not samples.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use perfdata::sample::ABSENT;
use rustc_hash::FxBuildHasher;

use crate::location::slot;
use crate::stacks::{StackHash, Stacks};
use crate::waits::{self, Wait};
use crate::{Filter, LocationId, Recording, Sample, StackId, ThreadId};

/// The samples that agree in everything but their time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Row {
    /// An index into [`Recording::events`].
    pub event: u16,
    pub thread: ThreadId,
    /// [`ABSENT`] unless the profile keeps CPUs apart.
    pub cpu: u32,
    /// 0 if it was not recorded.
    pub cgroup: u64,
    pub stack: StackId,
    pub wait: Wait,
    pub samples: u64,
    pub period: u64,
}

impl Row {
    fn key(&self) -> impl std::hash::Hash + Eq + use<> {
        (self.event, self.thread, self.cpu, self.cgroup, self.stack, self.wait)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Total {
    pub samples: u64,
    pub period: u64,
}

impl Total {
    #[inline]
    pub fn add(&mut self, samples: u64, period: u64) {
        self.samples += samples;
        self.period = self.period.saturating_add(period);
    }
}

#[derive(Default, Clone)]
pub struct Profile {
    pub rows: Vec<Row>,
    /// For each event: all samples in the chosen time, whether or not the filter let them pass.
    pub totals: Vec<Total>,
    pub filter: Filter,
    pub keeps_cpus: bool,
    pub waits: waits::Accounts,
    pub(crate) stacks: Stacks,
    /// By stack: the index of its first row. Most stacks have no other.
    first_rows: Vec<Option<u32>>,
    later_rows: HashTable<u32>,
    scratch: Vec<LocationId>,
}

impl Profile {
    pub fn new(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, recording: &mut Recording, sample: &Sample<'_>) {
        self.take(recording, sample);
    }

    /// Like [`Profile::add`], and returns what the sample added to its row.
    #[inline]
    pub fn take(&mut self, recording: &mut Recording, sample: &Sample<'_>) -> Option<Row> {
        let row = self.count(recording, sample)?;
        let mut locations = std::mem::take(&mut self.scratch);
        locations.clear();
        sample.push_locations(recording, &mut locations);
        let row = Row { stack: self.intern(&locations), ..row };
        self.scratch = locations;
        self.waits.add_length(recording, &row, sample);
        self.add_row(row);
        Some(row)
    }

    /// Adds the sample to the totals alone. If it passes the filter, returns it as a row that has
    /// no stack.
    #[inline]
    pub fn count(&mut self, recording: &mut Recording, sample: &Sample<'_>) -> Option<Row> {
        let (wait, period) = waits::admit(self, recording, sample)?;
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
    pub(crate) fn first_row(&self, stack: StackId) -> Option<&Row> {
        self.rows.get((*self.first_rows.get(stack.index())?)? as usize)
    }

    #[inline]
    pub(crate) fn intern(&mut self, stack: &[LocationId]) -> StackId {
        self.stacks.intern(stack, StackHash::of(stack))
    }

    /// Frees the rows and their stacks, for a reader that has summed them. The totals stay.
    pub fn forget_rows(&mut self) {
        self.rows.clear();
        self.first_rows.clear();
        self.later_rows.clear();
        self.stacks.clear();
    }

    /// The leaf comes first. A stack is never empty.
    #[inline]
    pub fn stack(&self, id: StackId) -> &[LocationId] {
        self.stacks.get(id)
    }

    /// In all stacks together.
    pub fn frame_count(&self) -> usize {
        self.stacks.frame_count()
    }

    /// The sum for one event, of rows that the filter dropped too.
    pub fn total(&self, event: usize) -> Total {
        self.totals.get(event).copied().unwrap_or_default()
    }
}

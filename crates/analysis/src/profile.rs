//! Samples summed by stack, so that memory follows distinct stacks and not samples.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use perfdata::sample::ABSENT;
use rustc_hash::FxBuildHasher;

use crate::location::slot;
use crate::waits::{self, Wait};
use crate::{Filter, LocationId, Recording, Sample, ThreadId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(u32);

impl StackId {
    /// Ids count up from 0, so a vector can hold something for each.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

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
    row_index: HashTable<u32>,
    /// The locations of every stack, one stack after another.
    locations: Vec<LocationId>,
    stack_ends: Vec<usize>,
    stack_index: HashTable<StackId>,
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
        let (wait, period) = waits::admit(self, recording, sample)?;
        let mut locations = std::mem::take(&mut self.scratch);
        sample.locations(recording, &mut locations);
        let stack = self.intern(&locations);
        self.scratch = locations;
        slot(&mut self.totals, sample.event).add(1, period);
        self.filter.matches(recording, sample).then(|| {
            let cpu = if self.keeps_cpus { sample.cpu } else { ABSENT };
            let (event, thread, cgroup) = (sample.event as u16, sample.thread, sample.cgroup);
            let row = Row { event, thread, cpu, cgroup, stack, wait, samples: 1, period };
            self.waits.add_length(recording, &row, sample);
            self.add_row(row);
            row
        })
    }

    pub(crate) fn retain_rows(&mut self, mut keep: impl FnMut(&Row) -> bool) {
        self.row_index.clear();
        let rows = std::mem::take(&mut self.rows);
        rows.into_iter().filter(|row| keep(row)).for_each(|row| self.add_row(row));
    }

    #[inline]
    pub(crate) fn add_row(&mut self, row: Row) {
        let hash = FxBuildHasher.hash_one(row.key());
        let rows = &mut self.rows;
        if let Some(&index) =
            self.row_index.find(hash, |&index| rows[index as usize].key() == row.key())
        {
            let known = &mut rows[index as usize];
            known.samples += row.samples;
            known.period = known.period.saturating_add(row.period);
        } else {
            rows.push(row);
            let rehash = |&index: &u32| FxBuildHasher.hash_one(rows[index as usize].key());
            self.row_index.insert_unique(hash, rows.len() as u32 - 1, rehash);
        }
    }

    #[inline]
    pub(crate) fn intern(&mut self, stack: &[LocationId]) -> StackId {
        let hash = FxBuildHasher.hash_one(stack);
        if let Some(&id) = self.stack_index.find(hash, |&id| self.stack(id) == stack) {
            return id;
        }
        let id = StackId(self.stack_ends.len() as u32);
        self.locations.extend_from_slice(stack);
        self.stack_ends.push(self.locations.len());
        let rehash =
            |&id: &StackId| FxBuildHasher.hash_one(stack_in(&self.locations, &self.stack_ends, id));
        self.stack_index.insert_unique(hash, id, rehash);
        id
    }

    /// Frees the rows and their stacks, for a reader that has summed them. The totals stay.
    pub fn forget_rows(&mut self) {
        self.rows.clear();
        self.row_index.clear();
        self.locations.clear();
        self.stack_ends.clear();
        self.stack_index.clear();
    }

    /// The leaf comes first. A stack is never empty.
    #[inline]
    pub fn stack(&self, id: StackId) -> &[LocationId] {
        stack_in(&self.locations, &self.stack_ends, id)
    }

    /// In all stacks together.
    pub fn frame_count(&self) -> usize {
        self.locations.len()
    }

    pub fn stack_count(&self) -> usize {
        self.stack_ends.len()
    }

    /// The sum for one event, of rows that the filter dropped too.
    pub fn total(&self, event: usize) -> Total {
        self.totals.get(event).copied().unwrap_or_default()
    }
}

#[inline]
fn stack_in<'a>(locations: &'a [LocationId], ends: &[usize], id: StackId) -> &'a [LocationId] {
    let start = id.index().checked_sub(1).map_or(0, |before| ends[before]);
    &locations[start..ends[id.index()]]
}

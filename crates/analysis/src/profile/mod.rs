//! Samples summed by stack, so that memory follows distinct stacks and not samples.

mod accounts;
mod lengths;
mod row;
mod stacks;

use std::time::Duration;

use hashbrown::HashTable;
use perfdata::sample::ABSENT;

pub use self::accounts::{Accounts, ThreadTotals};
pub(crate) use self::accounts::{Cause, Seen};
pub use self::lengths::Lengths;
pub use self::row::{Cost, Row, Total, WaitClass};
pub use self::stacks::StackId;
use self::stacks::{StackHash, Stacks};
use crate::ids::widened;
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
    /// The hash of each row's key, and its index.
    row_indexes: HashTable<(u32, u32)>,
    scratch: Vec<LocationId>,
}

impl Profile {
    pub fn new(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }

    /// Adds the samples of the replay's next step. Returns false once the recording has ended.
    pub fn add_step(&mut self, replay: &mut Replay) -> bool {
        self.add_step_with(replay, &mut Vec::new(), |(), _, leaf| leaf)
    }

    /// Like [`Profile::add_step`], but each stack starts at the location that `stand_in` gives for
    /// its leaf. Each thread has one of `workers`.
    pub(crate) fn add_step_with<Worker: Default + Send>(
        &mut self,
        replay: &mut Replay,
        workers: &mut Vec<Worker>,
        stand_in: impl Fn(&mut Worker, &Recording, LocationId) -> LocationId + Sync,
    ) -> bool {
        replay.step_in_parallel(
            Duration::MAX,
            (workers, Worker::default),
            |worker, recording, samples| {
                Part::of(recording, samples, |leaf| stand_in(worker, recording, leaf))
            },
            |recording, part| self.add_part(recording, &part),
        )
    }

    fn add_part(&mut self, recording: &Recording, part: &Part) {
        let stacks = part.samples.iter().scan(0, |start, &(_, end, hash)| {
            Some((&part.locations[std::mem::replace(start, end)..end], hash))
        });
        let stacks: Vec<_> = stacks.collect();
        let known = self.stacks.find_all(&stacks);
        let mut rows = Vec::with_capacity(stacks.len());
        for (((sample, ..), (stack, hash)), known) in part.samples.iter().zip(stacks).zip(known) {
            let id = |stacks: &mut Stacks| known.unwrap_or_else(|| stacks.intern(stack, hash));
            rows.extend(self.row_of(recording, sample, id));
        }
        let guess =
            |hash| Some(self.row_indexes.find(widened(hash), |it| it.0 == hash)?.1 as usize);
        let guesses: Vec<_> = rows.iter().map(|row| guess(row.key_hash())).collect();
        for (row, guess) in rows.into_iter().zip(guesses) {
            match guess.map(|index| &mut self.rows[index]) {
                Some(known) if known.key() == row.key() => known.absorb(&row),
                _ => self.add_row(row),
            }
        }
    }

    /// Returns what the sample added to its row.
    #[inline]
    pub fn add(&mut self, recording: &Recording, sample: &Sample<'_>) -> Option<Row> {
        let mut stack = std::mem::take(&mut self.scratch);
        stack.clear();
        stack.extend(recording.locations_of(sample));
        let row = self.row_of(recording, sample, |all| all.intern(&stack, StackHash::of(&stack)));
        self.scratch = stack;
        row.inspect(|&row| self.add_row(row))
    }

    /// Does all but add the row.
    #[inline]
    fn row_of(
        &mut self,
        recording: &Recording,
        sample: &Sample<'_>,
        stack: impl FnOnce(&mut Stacks) -> StackId,
    ) -> Option<Row> {
        if let Some(kind @ (Kind::Waker | Kind::Preemptor)) =
            Kind::of(&recording.events()[sample.event])
        {
            self.waits.add_cause(kind, sample, stack(&mut self.stacks));
            return None;
        }
        let row = self.count(recording, sample)?;
        let row = Row { stack: stack(&mut self.stacks), ..row };
        self.waits.add_length(&row, sample);
        Some(row)
    }

    /// Adds the sample to the totals alone. If it passes the filter, returns it as a row that has
    /// no stack.
    #[inline(always)]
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
        self.row_indexes.clear();
        let rows = std::mem::take(&mut self.rows);
        rows.into_iter().filter(|row| keep(row)).for_each(|row| self.add_row(row));
    }

    #[inline]
    pub(crate) fn add_row(&mut self, row: Row) {
        let (hash, next) = (row.key_hash(), self.rows.len() as u32);
        let is_same = |it: &(u32, u32)| it.0 == hash && self.rows[it.1 as usize].key() == row.key();
        let entry = self.row_indexes.entry(widened(hash), is_same, |it| widened(it.0));
        match self.rows.get_mut(entry.or_insert((hash, next)).get().1 as usize) {
            Some(known) => known.absorb(&row),
            None => self.rows.push(row),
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
    fn of(
        recording: &Recording,
        samples: Samples<'_>,
        mut stand_in: impl FnMut(LocationId) -> LocationId,
    ) -> Self {
        let mut part = Self { samples: Vec::with_capacity(samples.most()), locations: Vec::new() };
        samples.for_each(|sample| {
            let start = part.locations.len();
            part.locations.extend(recording.locations_of(sample));
            part.locations[start] = stand_in(sample.leaf);
            let (end, hash) = (part.locations.len(), StackHash::of(&part.locations[start..]));
            part.samples.push((Sample { stack: &[], raw: &[], ..*sample }, end, hash));
        });
        part
    }
}

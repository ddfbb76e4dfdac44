//! Samples summed by stack, so that memory follows distinct stacks and not samples.

mod accounts;
mod lengths;
mod row;
mod stacks;

mod moments;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashTable;
use perfdata::sample::ABSENT;

pub use self::accounts::{Accounts, ThreadTotals};
pub(crate) use self::accounts::{Cause, Seen};
pub use self::lengths::Lengths;
pub(crate) use self::moments::{Charge, Moment};
pub(crate) use self::row::Interrupt;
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
    /// Keeps stretches of so many nanoseconds apart.
    pub time_quantum: Option<NonZeroU64>,
    pub waits: Accounts,
    /// How many spans its rows are the time of, if they were made from spans.
    pub charged_spans: usize,
    /// Every sample of a timeline, whatever the filter says.
    pub(crate) moments: Option<Arc<Vec<Moment>>>,
    /// What rows were made of, if they were made from spans and this was asked for.
    pub(crate) charges: Option<Vec<Charge>>,
    stacks: Stacks,
    /// The hash of each row's key, and its index.
    row_indexes: HashTable<(u32, u32)>,
    scratch: Vec<LocationId>,
}

impl Profile {
    pub fn new(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }

    /// Makes it keep what [`crate::path`] needs, if the recording has a timeline. Call it before
    /// the first sample.
    pub fn keep_moments(&mut self) {
        self.moments.get_or_insert_default();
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
        if self.moments.is_some() {
            replay.keep_schedule();
        }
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
            rows.extend(self.row_of(recording, (sample, stack), id));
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
        let id = |all: &mut Stacks| all.intern(&stack, StackHash::of(&stack));
        let row = self.row_of(recording, (sample, &stack), id);
        self.scratch = stack;
        row.inspect(|&row| self.add_row(row))
    }

    /// Does all but add the row.
    #[inline]
    fn row_of(
        &mut self,
        recording: &Recording,
        (sample, locations): (&Sample<'_>, &[LocationId]),
        stack: impl Fn(&mut Stacks) -> StackId,
    ) -> Option<Row> {
        let kind = Kind::of(&recording.events()[sample.event]);
        if let Some(kind @ (Kind::Waker | Kind::Preemptor)) = kind {
            self.waits.add_cause(kind, sample, stack(&mut self.stacks));
            return None;
        }
        let schedule = &recording.about.schedule;
        if self.moments.is_some() && schedule.start.is_some() || schedule.is_partial() {
            let wait = kind.map(|kind| self.waits.class_of(kind, sample)).unwrap_or_default();
            let row = Row {
                stack: stack(&mut self.stacks),
                ..self.bare_row(sample, wait, sample.period)
            };
            let began = sample.wait.map_or(sample.time, |it| it.end.saturating_sub(it.length));
            let moment = Moment { time: sample.time, began, row, gap: sample.gap };
            Arc::make_mut(self.moments.get_or_insert_default()).push(moment);
        }
        let row = self.count(recording, sample, || locations.iter().copied())?;
        let row = Row { stack: stack(&mut self.stacks), ..row };
        sample.wait.inspect(|wait| self.waits.add_wait(&row, wait.length, sample.period));
        Some(row)
    }

    /// Adds the sample to the totals alone. If it passes the filter, returns it as a row that has
    /// no stack.
    #[inline(always)]
    pub(crate) fn count<Stack: Iterator<Item = LocationId>>(
        &mut self,
        recording: &Recording,
        sample: &Sample<'_>,
        stack: impl FnOnce() -> Stack,
    ) -> Option<Row> {
        let (wait, period) = self.waits.admit(recording, &self.filter, sample)?;
        if !self.filter.is_in_spans(recording, sample) {
            return None;
        }
        slot(&mut self.totals, sample.event).add(1, period);
        self.filter.matches(recording, sample, stack).then(|| self.bare_row(sample, wait, period))
    }

    #[inline(always)]
    fn bare_row(&self, sample: &Sample<'_>, wait: WaitClass, period: u64) -> Row {
        let cpu = if self.keeps_cpus { sample.cpu } else { ABSENT };
        let (event, thread, cgroup) = (sample.event as u16, sample.thread, sample.cgroup);
        let start = |quantum: NonZeroU64| {
            NonZeroU64::MIN.saturating_add(sample.time - sample.time % quantum)
        };
        let time = self.time_quantum.map(start);
        Row { event, thread, cpu, cgroup, time, stack: StackId::NONE, wait, samples: 1, period }
    }

    /// Leaves the stacks and the moments, to make other rows from.
    pub(crate) fn clear_rows(&mut self) {
        (self.rows, self.totals, self.row_indexes) = Default::default();
        self.filter.gaps = Default::default();
        self.waits.forget_lengths();
        self.charges.iter_mut().for_each(Vec::clear);
    }

    /// Adds time of a span, whose stack ends in that of `moment`. Returns whether it passes the filter.
    pub(crate) fn charge(
        &mut self,
        recording: &Recording,
        charge: Charge,
        moment: Option<&Moment>,
    ) -> bool {
        let (row, stack) = (charge.row, self.stacks.get(charge.row.stack));
        *slot(&mut self.totals, row.event.into()) += row.total();
        let sample = Moment {
            time: charge.time,
            began: charge.time,
            row,
            gap: moment.and_then(|it| it.gap),
        };
        let passes = row.period > 0
            && self.filter.matches(recording, &sample.sample(stack[0]), || stack.iter().copied());
        if passes {
            self.add_row(row);
            self.charges.iter_mut().for_each(|charges| charges.push(charge));
        }
        passes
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

//! The sums of entries, as one thread adds to them.

use rustc_hash::FxHashMap;

use super::entries::Example;
use super::numbers::{CellNumbers, Job};
use crate::{LocationId, Row, Total, slot};

/// The bits of [`Sum::rank`] that count frames.
const FRAME_BITS: u32 = 24;

/// An event's index, or a table's, and a number that [`CellNumbers::group`] gave.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Group {
    pub table: u32,
    pub cells: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Sum {
    pub group: Group,
    pub place: u32,
    pub own: Total,
    pub whole: Total,
    /// Orders entries by the row and the frame that first had them, whichever thread saw those.
    pub rank: u64,
    pub example: Example,
}

/// The entry that a place was last seen in. Most places have no other. This is all that a frame
/// touches, so that thousands of places fit in the processor's cache.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Latest {
    group: Group,
    /// Counts from 1.
    entry: u32,
    /// A recursive function counts once for each stack.
    last_visit: u32,
    /// What the entry's `whole` still lacks.
    whole: Total,
}

#[derive(Default)]
pub(super) struct Sums {
    all: Vec<Sum>,
    /// By place.
    latest: Vec<Latest>,
    others: FxHashMap<(Group, u32), u32>,
    visits: u32,
}

/// A row with its stack, which need not be in a profile.
pub(super) struct Stacked<'a> {
    pub row: &'a Row,
    pub stack: &'a [LocationId],
    pub group: Group,
    /// How many came before it.
    pub number: u64,
}

impl Sums {
    /// By entry.
    pub fn all(&mut self) -> &[Sum] {
        for latest in self.latest.iter_mut().filter(|latest| latest.entry > 0) {
            self.all[latest.entry as usize - 1].whole += std::mem::take(&mut latest.whole);
        }
        &self.all
    }

    #[inline]
    pub fn add(&mut self, job: &Job<'_>, places: &mut CellNumbers, stacked: &Stacked<'_>) {
        let total = stacked.row.total();
        let leaf = self.visit(job, places, stacked, total, |_, _| ());
        self.all[leaf].own += total;
    }

    /// Adds `whole` to every entry that the row counts for. Calls `each` once for each of them, with
    /// the index of the frame that led to it. The entry of the sampled code comes first, with no
    /// index, and is returned.
    #[inline]
    pub fn visit(
        &mut self,
        job: &Job<'_>,
        places: &mut CellNumbers,
        &Stacked { row, stack, group, number }: &Stacked<'_>,
        whole: Total,
        mut each: impl FnMut(usize, Option<usize>),
    ) -> usize {
        if self.visits == u32::MAX {
            self.latest.iter_mut().for_each(|latest| latest.last_visit = 0);
            self.visits = 0;
        }
        self.visits += 1;
        let (visit, rank) = (self.visits, number << FRAME_BITS);
        let example = |location| Example { stack: row.stack, location };
        let latest = self.entry(group, places.of_leaf(job, stack[0]), rank, example(stack[0]));
        (latest.last_visit, latest.whole) = (visit, [latest.whole, whole].into_iter().sum());
        let leaf = latest.entry as usize - 1;
        each(leaf, None);
        let mut frame = 0;
        for &at in if job.query.children { job.query.cut(stack) } else { &[] } {
            for &place in places.of_frames(job, at) {
                let latest = self.entry(group, place, rank + 1 + frame as u64, example(at));
                if std::mem::replace(&mut latest.last_visit, visit) != visit {
                    latest.whole += whole;
                    each(latest.entry as usize - 1, Some(frame));
                }
                frame += 1;
            }
        }
        leaf
    }

    /// Adds samples that are charged to one place, the first of which has this `number`.
    pub fn add_own(&mut self, group: Group, place: u32, own: Total, number: u64, example: Example) {
        let rank = number << FRAME_BITS;
        self.merge(&Sum { group, place, own, whole: own, rank, example }, group.table);
    }

    /// Adds another thread's sum to the entry that it has in `table`.
    pub fn merge(&mut self, other: &Sum, table: u32) {
        let group = Group { table, ..other.group };
        let entry = self.entry(group, other.place, other.rank, other.example).entry;
        let sum = &mut self.all[entry as usize - 1];
        sum.own += other.own;
        sum.whole += other.whole;
        if other.rank < sum.rank {
            (sum.rank, sum.example) = (other.rank, other.example);
        }
    }

    /// `rank` and `example` are for an entry that is new.
    #[inline(always)]
    fn entry(&mut self, group: Group, place: u32, rank: u64, example: Example) -> &mut Latest {
        if !self.latest.get(place as usize).is_some_and(|it| it.group == group && it.entry > 0) {
            let (own, whole) = Default::default();
            self.turn_to(Sum { group, place, own, whole, rank, example });
        }
        &mut self.latest[place as usize]
    }

    /// Makes the entry of this group the latest of its place.
    #[inline(never)]
    fn turn_to(&mut self, empty @ Sum { group, place, .. }: Sum) {
        let (latest, next) = (slot(&mut self.latest, place as usize), self.all.len() as u32 + 1);
        let mut entry = next;
        if latest.entry > 0 {
            self.all[latest.entry as usize - 1].whole += latest.whole;
            entry = self.others.get(&(group, place)).copied().unwrap_or_else(|| {
                self.others.extend([((latest.group, place), latest.entry), ((group, place), next)]);
                next
            });
        }
        *latest = Latest { group, entry, ..Latest::default() };
        self.all.extend((entry == next).then_some(empty));
    }
}

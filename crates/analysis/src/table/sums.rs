//! The sums of entries, as one thread adds to them.

use rustc_hash::FxHashMap;

use super::entries::Example;
use super::places::{Job, Places};
use crate::{LocationId, Row, Total, slot};

/// The bits of [`Sum::rank`] that count frames.
const FRAME_BITS: u32 = 24;

/// An event's index, or a table's, and a number that [`Places::group`] gave.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Group {
    pub table: u32,
    pub cells: u32,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Sum {
    pub group: Group,
    pub place: u32,
    /// A recursive function counts once for each stack.
    last_visit: u32,
    pub own: Total,
    pub whole: Total,
    /// Orders entries by the row and the frame that first had them, whichever thread saw those.
    pub rank: u64,
    pub example: Example,
}

#[derive(Default)]
pub(super) struct Sums {
    pub all: Vec<Sum>,
    /// By place: the entry that it was last seen in. Most places have no other.
    latest: Vec<Option<u32>>,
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
    #[inline]
    pub fn add(&mut self, job: &Job<'_>, places: &mut Places, stacked: &Stacked<'_>) {
        let total = stacked.row.total();
        self.visit(job, places, stacked, |_, sum, frame| {
            sum.whole += total;
            if frame.is_none() {
                sum.own += total;
            }
        });
    }

    /// Calls `each` once for every entry that the row counts for, with the entry's number and the
    /// index of the frame that led to it. The entry of the sampled code comes first, with no index.
    #[inline]
    pub fn visit(
        &mut self,
        job: &Job<'_>,
        places: &mut Places,
        &Stacked { row, stack, group, number }: &Stacked<'_>,
        mut each: impl FnMut(usize, &mut Sum, Option<usize>),
    ) {
        if self.visits == u32::MAX {
            self.all.iter_mut().for_each(|sum| sum.last_visit = 0);
            self.visits = 0;
        }
        self.visits += 1;
        let mut count = |place, location, frame: Option<usize>| {
            let index = self.entry(group, place, || {
                let rank = (number << FRAME_BITS) + frame.map_or(0, |frame| frame as u64 + 1);
                (rank, Example { stack: row.stack, location })
            });
            let sum = &mut self.all[index];
            if std::mem::replace(&mut sum.last_visit, self.visits) != self.visits {
                each(index, sum, frame);
            }
        };
        count(places.of_leaf(job, stack[0]), stack[0], None);
        if !job.query.children {
            return;
        }
        let mut frame = 0;
        for &at in job.query.cut(stack) {
            for &place in places.of_frames(job, at) {
                count(place, at, Some(frame));
                frame += 1;
            }
        }
    }

    /// Adds another thread's sum to the entry that it has in `table`.
    pub fn merge(&mut self, other: &Sum, table: u32) {
        let first = (other.rank, other.example);
        let index = self.entry(Group { table, ..other.group }, other.place, || first);
        let sum = &mut self.all[index];
        sum.own += other.own;
        sum.whole += other.whole;
        if other.rank < sum.rank {
            (sum.rank, sum.example) = first;
        }
    }

    #[inline(always)]
    fn entry(&mut self, group: Group, place: u32, first: impl FnOnce() -> (u64, Example)) -> usize {
        match *slot(&mut self.latest, place as usize) {
            Some(index) if self.all[index as usize].group == group => index as usize,
            _ => self.other_entry(group, place, first()),
        }
    }

    #[inline(never)]
    fn other_entry(&mut self, group: Group, place: u32, (rank, example): (u64, Example)) -> usize {
        let (latest, next) = (&mut self.latest[place as usize], self.all.len() as u32);
        let index = match *latest {
            None => next,
            Some(latest) => self.others.get(&(group, place)).copied().unwrap_or_else(|| {
                let known = (self.all[latest as usize].group, place);
                self.others.extend([(known, latest), ((group, place), next)]);
                next
            }),
        };
        *latest = Some(index);
        if index == next {
            let (own, whole) = Default::default();
            self.all.push(Sum { group, place, last_visit: 0, own, whole, rank, example });
        }
        index as usize
    }
}

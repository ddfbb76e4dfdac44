//! Samples counted by their sampled address, for a table that needs no more of their stacks. Each
//! address is then named once, by one thread.

use rustc_hash::FxHashMap;

use super::entries::Example;
use super::numbers::{CellNumbers, Job};
use super::sums::{Group, Sums};
use crate::{Location, LocationId, Numbering, StackId, Total, parallel, slot};

/// Few enough that one thread can do the others' parts while one reads a large table of symbols.
const PARTS_A_THREAD: usize = 4;
const SHORTEST_PART: usize = 1024;

/// One thread's counts.
#[derive(Default)]
pub(super) struct Leaves {
    /// By location. Most have samples of one group, and the rest are in `others`.
    first: Vec<Count>,
    others: FxHashMap<(LocationId, u32), (Total, u64)>,
    groups: Numbering<Group>,
    latest: Option<(Group, u32)>,
    /// Counted in a loop of their own, whose misses of the processor's cache overlap.
    pending: Vec<(LocationId, Count)>,
}

#[derive(Default, Clone, Copy)]
struct Count {
    /// Its number in [`Leaves::groups`].
    group: u32,
    samples: u32,
    period: u64,
    /// The number of its first sample.
    first: u64,
}

impl Count {
    /// With the number of its first sample.
    fn widened(&self) -> (Total, u64) {
        (Total { samples: self.samples.into(), period: self.period }, self.first)
    }
}

impl Leaves {
    /// Call [`Leaves::count`] before the next part.
    #[inline]
    pub fn add(&mut self, at: LocationId, group: Group, period: u64, number: u64) {
        let known = self.latest.filter(|latest| latest.0 == group);
        let (_, group) =
            known.unwrap_or_else(|| *self.latest.insert((group, self.groups.index_of(&group))));
        self.pending.push((at, Count { group, samples: 1, period, first: number }));
    }

    pub fn count(&mut self) {
        for (at, new) in self.pending.drain(..) {
            match slot(&mut self.first, at.index()) {
                unused if unused.samples == 0 => *unused = new,
                known if known.group == new.group && known.samples < u32::MAX => {
                    known.samples += 1;
                    known.period = known.period.saturating_add(new.period);
                }
                _ => {
                    let entry = self.others.entry((at, new.group));
                    entry.and_modify(|known| known.0.add(1, new.period)).or_insert(new.widened());
                }
            }
        }
    }

    fn all(&self) -> impl Iterator<Item = ((LocationId, u32), (Total, u64))> {
        let first = (0..).map(LocationId).zip(&self.first).filter(|it| it.1.samples > 0);
        let first = first.map(|(at, count)| ((at, count.group), count.widened()));
        first.chain(self.others.iter().map(|(&key, &count)| (key, count)))
    }
}

/// Names all that the threads counted, and adds it to `sums`.
pub(super) fn add_to_sums(job: &Job<'_>, leaves: &[Leaves], sums: &mut Sums) {
    let is_counted = |at: &LocationId| {
        leaves.iter().any(|it| it.first.get(at.index()).is_some_and(|it| it.samples > 0))
    };
    // Neighbours are in one function, and in the same lines of a symbol table. The kernel's takes
    // longest to read, so it comes first.
    let key = |it: &Location| {
        let image = it.module.image.filter(|_| it.module.kind.is_user());
        (image.map_or(0, |image| image.0), it.offset as u32)
    };
    let locations = job.recording.ids.locations().filter(|(at, _)| is_counted(at));
    let mut order: Vec<_> = locations.map(|(at, it)| (key(it), at)).collect();
    order.sort_unstable_by_key(|it| it.0);

    let len = order.len().div_ceil(PARTS_A_THREAD * parallel::threads(order.len()));
    let parts: Vec<_> = order.chunks(len.max(SHORTEST_PART)).collect();
    let mut workers: Vec<_> =
        (0..parallel::threads(parts.len())).map(|_| CellNumbers::default()).collect();
    let name = |places: &mut CellNumbers, part: usize| {
        Vec::from_iter(parts[part].iter().map(|&(_, at)| (at, places.find_leaf(job, at))))
    };
    let mut places = vec![0; job.recording.ids.location_count()];
    parallel::in_order(parts.len(), &mut workers, name, |named| {
        named.into_iter().for_each(|(at, place)| places[at.index()] = place);
    });
    for leaves in leaves {
        for ((location, group), (total, first)) in leaves.all() {
            let (group, example) =
                (leaves.groups.values[group as usize], Example { stack: StackId::NONE, location });
            sums.add_own(group, places[location.index()], total, first, example);
        }
    }
}

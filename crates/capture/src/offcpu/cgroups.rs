//! Blocked time and run-queue latency for each cgroup, summed in the kernel.

use std::mem::MaybeUninit;
use std::ptr;

use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{MapCore, MapFlags};
use rustc_hash::FxHashMap;

use self::skeleton::types::{
    follow as Follow, open_wait as OpenWait, shard as Shard, sums as Sums,
};
use self::skeleton::{CgroupWaitsSkel, CgroupWaitsSkelBuilder};
use super::tasks;
use crate::sys::{Cause, Plain, cpus, load};
use crate::target::Scope;

crate::sys::include_skeleton!(skeleton, "cgroup_waits");

// SAFETY: it holds only integers.
unsafe impl Plain for OpenWait {}
// SAFETY: it holds only integers.
unsafe impl Plain for Shard {}
// SAFETY: it holds only integers.
unsafe impl Plain for Sums {}

const MOST_CGROUPS: u32 = 4096;
/// As in `cgroup_waits.bpf.c`.
const SHARDS: u32 = 8;

/// The upper bounds of the buckets of run-queue waits, in nanoseconds: 1 µs, 4 µs and so on to 4 s.
pub const LATENCY_BOUNDS: [u64; 12] = {
    let (mut bounds, mut index) = ([0; 12], 0);
    while index < bounds.len() {
        bounds[index] = 1000 << (2 * index);
        index += 1;
    }
    bounds
};

/// The waits of the threads that are directly in one cgroup, in nanoseconds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CgroupWaited {
    /// The cgroup, and then its ancestors.
    pub ids: Vec<u64>,
    /// Sleeps that are still going on count too.
    pub blocked: u64,
    pub runnable: u64,
    /// The number of run-queue waits in each bucket. The last has no bound.
    pub latencies: [u64; LATENCY_BOUNDS.len() + 1],
}

#[derive(Debug, Clone, Default)]
pub struct Accrued {
    pub cgroups: Vec<CgroupWaited>,
    /// How often a thread or a cgroup found its table full, so that its waits are missing.
    pub missed: u64,
}

pub struct CgroupWaits {
    skeleton: CgroupWaitsSkel<'static>,
    /// With any, only these cgroups and those below them are told.
    chosen: Vec<u64>,
    told: FxHashMap<u64, CgroupWaited>,
    told_missed: u64,
}

impl CgroupWaits {
    pub fn start(scope: &Scope, inherit: bool) -> Result<Self, Cause> {
        Self::try_start(scope, inherit).map_err(|error| error.context("cannot count waits"))
    }

    fn try_start(scope: &Scope, inherit: bool) -> Result<Self, Cause> {
        load::prepare()?;
        let (follow, ids) = tasks::targets(scope)?;
        let (follow, targets, chosen) = match Follow(follow.0) {
            Follow::FOLLOW_CGROUPS => (Follow::FOLLOW_ALL, Vec::new(), ids),
            Follow::FOLLOW_COMMAND => (Follow::FOLLOW_PROCESSES, ids, Vec::new()),
            follow => (follow, ids, Vec::new()),
        };
        // The skeleton borrows a place for one pointer.
        let place = Box::leak(Box::new(MaybeUninit::uninit()));
        let mut open = CgroupWaitsSkelBuilder::default().open(place)?;
        let shards = (cpus::possible()?.len() as u32).min(SHARDS);
        open.maps.shards.set_max_entries(MOST_CGROUPS * shards)?;
        open.maps.waiters.set_max_entries(tasks::table_size())?;
        open.maps.targets.set_max_entries(tasks::table_size())?;
        open.maps.rodata_data.iter_mut().for_each(|constants| constants.inherit = inherit);
        open.maps.bss_data.iter_mut().for_each(|globals| globals.follow = follow);
        let mut skeleton = open.load()?;
        skeleton.attach()?;
        let has_family = inherit && matches!(scope, Scope::Processes(_));
        let iterator = skeleton.links.perfbee_cg_iter.as_ref();
        tasks::adopt(&skeleton.maps.targets, iterator, &targets, has_family)?;
        skeleton.maps.bss_data.iter_mut().for_each(|globals| globals.adopted = true);
        Ok(Self { skeleton, chosen, told: FxHashMap::default(), told_missed: 0 })
    }

    /// What has accrued since the last call. It visits every task of the machine.
    pub fn take(&mut self) -> Result<Accrued, Cause> {
        // In this order, a sleep that ends in between is counted late, and never twice.
        let mut totals = self.finished_waits()?;
        let output = tasks::visit(self.skeleton.links.perfbee_cg_iter.as_ref())?;
        let mut rest = output.as_slice();
        let mut open: FxHashMap<u64, u64> = FxHashMap::default();
        while let Some(wait) = OpenWait::take(&mut rest) {
            *open.entry(wait.cgroup).or_default() += wait.blocked;
        }

        let mut cgroups = Vec::new();
        for (id, total) in &mut totals {
            total.blocked += open.get(id).unwrap_or(&0);
            let more = self.told.entry(*id).or_default().catch_up(total);
            let is_news = more.blocked > 0 || more.latencies.iter().any(|&count| count > 0);
            if !is_news && !open.contains_key(id) {
                self.forget(*id);
            }
            if is_news
                && (self.chosen.is_empty() || more.ids.iter().any(|id| self.chosen.contains(id)))
            {
                cgroups.push(more);
            }
        }
        let globals = self.skeleton.maps.bss_data.as_deref();
        // SAFETY: it is a reference, read as volatile because the kernel writes there too.
        let missed = globals.map_or(0, |globals| unsafe { ptr::read_volatile(&globals.missed) });
        Ok(Accrued { cgroups, missed: missed - std::mem::replace(&mut self.told_missed, missed) })
    }

    fn finished_waits(&self) -> Result<FxHashMap<u64, CgroupWaited>, Cause> {
        let mut totals: FxHashMap<u64, CgroupWaited> = FxHashMap::default();
        let shards = self.skeleton.maps.shards.lookup_batch(256, MapFlags::ANY, MapFlags::ANY)?;
        for (key, value) in shards {
            let read = Shard::take(&mut key.as_slice()).zip(Sums::take(&mut value.as_slice()));
            let Some((shard, sums)) = read else { continue };
            let total = totals.entry(shard.cgroup).or_default();
            let depth = sums.ids.iter().take_while(|&&id| id != 0).count();
            if depth > total.ids.len() {
                total.ids = sums.ids[..depth].to_vec();
            }
            total.blocked += sums.blocked;
            total.runnable += sums.runnable;
            total.latencies.iter_mut().zip(sums.latencies).for_each(|(sum, count)| *sum += count);
        }
        Ok(totals)
    }

    /// Makes room, once a cgroup has no threads and nothing left to tell.
    fn forget(&mut self, cgroup: u64) {
        self.told.remove(&cgroup);
        for number in 0..u64::from(SHARDS) {
            // Most shards were never made.
            let _ = self
                .skeleton
                .maps
                .shards
                .delete([cgroup, number].map(u64::to_ne_bytes).as_flattened());
        }
    }
}

impl CgroupWaited {
    /// Raises each figure to that of `total`, and returns by how much.
    fn catch_up(&mut self, total: &Self) -> Self {
        let raise = |told: &mut u64, total: u64| {
            let more = total.saturating_sub(*told);
            *told += more;
            more
        };
        Self {
            ids: total.ids.clone(),
            blocked: raise(&mut self.blocked, total.blocked),
            runnable: raise(&mut self.runnable, total.runnable),
            latencies: std::array::from_fn(|at| {
                raise(&mut self.latencies[at], total.latencies[at])
            }),
        }
    }
}

//! How long the waits of each row took, and which slices they touched.

use rustc_hash::FxHashMap;

use crate::profile::Lengths;

/// With more groups than this, they forget when they were.
const MOST_GROUPS: usize = 250_000;

/// Waits of one row that touch the same slices, and that [`Lengths`] does not tell apart.
#[derive(Debug, Clone, Copy)]
pub struct WaitGroup {
    pub row: u32,
    /// The first and the last.
    pub slices: (i64, i64),
    pub longest: u64,
    /// A sampled wait counts for all that it stands for.
    pub count: f64,
}

#[derive(Default)]
pub(super) struct WaitGroups {
    pub all: FxHashMap<(u32, (i64, i64), u64), WaitGroup>,
    pub forgot_times: bool,
}

impl WaitGroups {
    pub fn add(&mut self, mut group: WaitGroup) {
        if self.forgot_times {
            group.slices = (0, 0);
        }
        let key = (group.row, group.slices, Lengths::bucket(group.longest));
        let known = self.all.entry(key).or_insert(WaitGroup { count: 0.0, ..group });
        known.longest = known.longest.max(group.longest);
        known.count += group.count;
        if self.all.len() > MOST_GROUPS && !self.forgot_times {
            self.forgot_times = true;
            self.widen(0);
        }
    }

    pub fn widen(&mut self, doublings: u32) {
        for group in std::mem::take(&mut self.all).into_values() {
            let slices = (group.slices.0 >> doublings, group.slices.1 >> doublings);
            self.add(WaitGroup { slices, ..group });
        }
    }
}

//! Drops the entries of a table whose end no record announces.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

/// A table this small is not worth a look at the machine.
const SMALL: usize = 4096;

#[derive(Default)]
pub struct Sweeper<K> {
    /// These were gone at the time `checked`, and may have samples until then.
    gone: Vec<K>,
    checked: u64,
}

impl<K: Copy + Eq + Hash> Sweeper<K> {
    /// Called as the past reaches `time`. `existing` lists what is there `now`.
    pub fn sweep<V>(
        &mut self,
        table: &mut FxHashMap<K, V>,
        (time, now): (u64, u64),
        existing: impl FnOnce() -> Option<FxHashSet<K>>,
    ) {
        if time <= self.checked {
            return;
        }
        for key in self.gone.drain(..) {
            table.remove(&key);
        }
        if table.len() > SMALL {
            self.checked = now;
            if let Some(existing) = existing() {
                self.gone.extend(table.keys().filter(|key| !existing.contains(key)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_stays_until_the_past_has_reached_its_end() {
        let mut table: FxHashMap<u32, ()> = (0..5000).map(|key| (key, ())).collect();
        let mut sweeper = Sweeper::default();
        for (time, left) in [(10, 5000), (100, 5000), (101, 1)] {
            sweeper.sweep(&mut table, (time, time + 90), || Some([7].into_iter().collect()));
            assert_eq!(table.len(), left);
        }
        assert!(table.contains_key(&7));
    }
}

//! A hash table of locations that keeps a key and its value in one place. A look-up misses the
//! processor's cache once, and [`LocationTable::touch`] takes that miss ahead of time.

use std::hash::{BuildHasher, Hash, RandomState};
use std::hint::black_box;

use rustc_hash::FxBuildHasher;

use crate::LocationId;

const FEWEST_SLOTS: usize = 16;

#[derive(Default)]
pub(crate) struct LocationTable<Key> {
    /// A power of two of them, at most three quarters full. A key is in the first slot from its
    /// home on that was free.
    slots: Vec<(Key, LocationId)>,
    len: usize,
    /// An odd number, chosen at random so that no file can pile its addresses on one slot.
    spread: u64,
}

impl<Key: Copy + Default + Eq + Hash> LocationTable<Key> {
    #[inline]
    fn home(&self, key: Key) -> usize {
        let hash = FxBuildHasher.hash_one(key).wrapping_mul(self.spread);
        ((u128::from(hash) * self.slots.len() as u128) >> 64) as usize
    }

    /// The index of the key's slot, or of the free one that it would take.
    #[inline]
    fn find(&self, key: Key) -> usize {
        let mut at = self.home(key);
        while self.slots.get(at).is_some_and(|slot| slot.0 != key && slot.1 != LocationId::NONE) {
            at = (at + 1) & (self.slots.len() - 1);
        }
        at
    }

    #[inline]
    pub fn touch(&self, key: Key) {
        black_box(self.slots.get(self.home(key)).map(|slot| slot.1));
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<LocationId> {
        self.slots.get(self.find(key)).map(|slot| slot.1).filter(|&id| id != LocationId::NONE)
    }

    /// The key must not be there yet.
    pub fn insert(&mut self, key: Key, id: LocationId) {
        self.len += 1;
        if 4 * self.len > 3 * self.slots.len() {
            if self.slots.is_empty() {
                self.spread = RandomState::new().hash_one(0) | 1;
            }
            let free =
                vec![(Key::default(), LocationId::NONE); FEWEST_SLOTS.max(2 * self.slots.len())];
            let old = std::mem::replace(&mut self.slots, free);
            for slot in old.into_iter().filter(|slot| slot.1 != LocationId::NONE) {
                let at = self.find(slot.0);
                self.slots[at] = slot;
            }
        }
        let at = self.find(key);
        self.slots[at] = (key, id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_keeps_its_value_as_the_table_grows() {
        let (mut table, keys) = (LocationTable::default(), 0..10_000_u32);
        assert_eq!(table.get(0), None);
        keys.clone().for_each(|key| table.insert(u64::from(key) << 12, LocationId(key)));
        for key in keys {
            assert_eq!(table.get(u64::from(key) << 12), Some(LocationId(key)));
            assert_eq!(table.get((u64::from(key) << 12) + 1), None);
        }
    }
}

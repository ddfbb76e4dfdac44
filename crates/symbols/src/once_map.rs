//! A cache that threads read without a lock, and in which each value is made once.

use std::sync::OnceLock;

const BRANCH_BITS: u32 = 2;

/// A tree by the bits of a hash. A key takes the first free slot on its way down, and never moves.
pub struct OnceMap<V> {
    root_bits: u32,
    root: OnceLock<Box<[Slot<V>]>>,
}

struct Slot<V> {
    key: OnceLock<u64>,
    value: OnceLock<V>,
    below: OnceLock<Box<[Self]>>,
}

impl<V> Default for OnceMap<V> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl<V> OnceMap<V> {
    /// It holds any number of keys, and finds about this many in one step.
    pub fn with_capacity(keys: usize) -> Self {
        Self { root_bits: keys.clamp(16, 1 << 15).ilog2(), root: OnceLock::new() }
    }

    #[inline]
    pub fn get_or_init(&self, key: u64, make: impl FnOnce() -> V) -> &V {
        // No two keys have one hash, which bounds the depth.
        let mut hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (mut level, mut bits) = (&self.root, self.root_bits);
        loop {
            let slot = &level.get_or_init(|| slots(bits))[(hash >> (64 - bits)) as usize];
            if *slot.key.get_or_init(|| key) == key {
                return slot.value.get_or_init(make);
            }
            (hash, level, bits) = (hash << bits, &slot.below, BRANCH_BITS);
        }
    }

    /// In no particular order.
    pub fn values(&self) -> Vec<&V> {
        let (mut values, mut levels) = (Vec::new(), Vec::from_iter(self.root.get()));
        while let Some(level) = levels.pop() {
            values.extend(level.iter().filter_map(|slot| slot.value.get()));
            levels.extend(level.iter().filter_map(|slot| slot.below.get()));
        }
        values
    }

    pub fn into_values(self) -> Vec<V> {
        let (mut values, mut levels) = (Vec::new(), Vec::from_iter(self.root.into_inner()));
        while let Some(level) = levels.pop() {
            for slot in level {
                values.extend(slot.value.into_inner());
                levels.extend(slot.below.into_inner());
            }
        }
        values
    }
}

#[cold]
fn slots<V>(bits: u32) -> Box<[Slot<V>]> {
    let empty = |_| Slot { key: OnceLock::new(), value: OnceLock::new(), below: OnceLock::new() };
    (0..1 << bits).map(empty).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    #[test]
    fn threads_make_each_value_once() {
        let (map, made) = (super::OnceMap::default(), AtomicUsize::new(0));
        let fill = || {
            for key in (0..5000).flat_map(|n: u64| [n, !n.reverse_bits()]) {
                let make = || (key, made.fetch_add(1, Ordering::Relaxed));
                assert_eq!(map.get_or_init(key, make).0, key);
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(fill))));
        assert_eq!((map.values().len(), made.into_inner()), (10_000, 10_000));
    }
}

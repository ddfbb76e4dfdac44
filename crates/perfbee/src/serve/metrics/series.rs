//! A bounded set of label sets.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Limits {
    pub most: usize,
    /// A label set keeps its place this long after it was last seen. Its last value then gets
    /// scraped, and a store sees at most `most` new label sets in this time.
    pub linger: Duration,
}

pub struct Series<K, V> {
    limits: Limits,
    entries: BTreeMap<K, (Instant, V)>,
    now: Instant,
}

impl<K: Ord + Clone, V: Default> Series<K, V> {
    pub fn new(limits: Limits) -> Self {
        Self { limits, entries: BTreeMap::new(), now: Instant::now() }
    }

    /// Begins a pass in which everything that exists is seen, the oldest first.
    pub fn begin_pass(&mut self, now: Instant) {
        let last_pass = std::mem::replace(&mut self.now, now);
        let linger = self.limits.linger;
        self.entries.retain(|_, (seen, _)| last_pass.duration_since(*seen) <= linger);
    }

    /// `None` if there is no room for it.
    pub fn see(&mut self, key: &K) -> Option<&mut V> {
        if self.entries.len() < self.limits.most && !self.entries.contains_key(key) {
            self.entries.insert(key.clone(), (self.now, V::default()));
        }
        let (seen, value) = self.entries.get_mut(key)?;
        *seen = self.now;
        Some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> + Clone {
        self.entries.iter().map(|(key, (_, value))| (key, value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.values_mut().map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_free_only_once_its_owner_has_lingered() {
        let mut series = Series::<_, u32>::new(Limits { most: 2, linger: Duration::from_secs(10) });
        let start = Instant::now();
        let mut pass = |second, keys: &[char]| {
            series.begin_pass(start + Duration::from_secs(second));
            keys.iter().copied().filter(|key| series.see(key).is_some()).collect::<String>()
        };
        assert_eq!(pass(0, &['a', 'b', 'c']), "ab");
        assert_eq!(pass(10, &['a', 'c', 'd']), "a");
        assert_eq!(pass(11, &['a', 'c', 'd']), "a");
        assert_eq!(pass(500, &['a', 'c', 'd']), "ac");
    }
}

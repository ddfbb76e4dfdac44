//! How long the waits at one site took.

use std::collections::BTreeMap;

/// Buckets are a 64th of their value wide, so a percentile is within 2%.
const PRECISION_BITS: u32 = 6;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Lengths {
    /// The estimated number of waits, by the lowest length in each bucket.
    buckets: BTreeMap<u64, f64>,
    max: u64,
    time: u64,
}

fn dropped_bits(length: u64) -> u32 {
    length.max(1).ilog2().saturating_sub(PRECISION_BITS)
}

impl Lengths {
    /// The lowest length that is counted with this one.
    pub fn bucket(length: u64) -> u64 {
        let bits = dropped_bits(length);
        length >> bits << bits
    }

    /// Adds a wait that stands for `period` nanoseconds of waits like it.
    pub(crate) fn add(&mut self, length: u64, period: u64) {
        *self.buckets.entry(Self::bucket(length)).or_default() += period as f64 / length as f64;
        self.max = self.max.max(length);
        self.time = self.time.saturating_add(period);
    }

    pub fn merge(&mut self, other: &Self) {
        for (&bucket, count) in &other.buckets {
            *self.buckets.entry(bucket).or_default() += count;
        }
        self.max = self.max.max(other.max);
        self.time = self.time.saturating_add(other.time);
    }

    /// Exact for waits at or above the threshold, and an estimate for shorter ones.
    pub fn count(&self) -> u64 {
        self.buckets.values().sum::<f64>().round() as u64
    }

    /// The length that `percent` of the waits do not exceed.
    pub fn percentile(&self, percent: f64) -> u64 {
        let mut left = self.buckets.values().sum::<f64>() * percent / 100.0;
        let found = self.buckets.iter().find(|(_, count)| {
            left -= *count;
            left <= 0.0
        });
        let found = found.filter(|(low, _)| self.buckets.keys().next_back() != Some(low));
        found.map_or(self.max, |(&low, _)| {
            low.saturating_add((1 << dropped_bits(low)) / 2).min(self.max)
        })
    }

    /// For each bucket: a length in it, which for the last is the longest, and its number of waits.
    pub fn groups(&self) -> impl Iterator<Item = (u64, f64)> {
        let length = |low| if low == Self::bucket(self.max) { self.max } else { low };
        self.buckets.iter().map(move |(&low, &count)| (length(low), count))
    }

    /// Of all the waits together.
    pub fn time(&self) -> u64 {
        self.time
    }

    pub fn max(&self) -> u64 {
        self.max
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sampled_wait_counts_for_all_that_it_stands_for() {
        let mut lengths = Lengths::default();
        lengths.add(10_000, 980_000);
        let mut long = Lengths::default();
        long.add(5_000_000, 5_000_000);
        long.add(9_000_000, 9_000_000);
        lengths.merge(&long);
        assert_eq!((lengths.count(), lengths.max()), (100, 9_000_000));
        assert!(lengths.percentile(50.0).abs_diff(10_000) < 100);
        assert!(lengths.percentile(99.0).abs_diff(5_000_000) < 50_000);
    }
}

//! Sums by key and by slice of time. The slices grow as the recording goes on, so that memory does not.

use std::ops::Range;

use crate::{TimeRanges, slot};

/// Doubling it gives whole milliseconds.
const NARROWEST: u64 = 125_000;
const MOST_SLICES: i64 = 256;
/// Beyond one for each key.
const MOST_ENTRIES: usize = 1_200_000;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub key: u32,
    pub slice: i64,
    pub value: u64,
}

pub(super) struct Log {
    /// Where slice 0 starts. A wait may have begun before.
    pub origin: u64,
    pub width: u64,
    /// The first and the last slice.
    pub bounds: Option<(i64, i64)>,
    /// A key can have several for one slice.
    pub entries: Vec<Entry>,
    /// By key: its last entry.
    latest: Vec<Option<u32>>,
}

impl Log {
    pub fn new(origin: u64) -> Self {
        Self { origin, width: NARROWEST, bounds: None, entries: Vec::new(), latest: Vec::new() }
    }

    pub fn slice_of(&self, time: u64) -> i64 {
        let [time, origin] = [time, self.origin].map(|it| it.min(i64::MAX as u64) as i64);
        (time - origin).div_euclid(self.width as i64)
    }

    pub fn start_of(&self, slice: i64) -> i128 {
        i128::from(self.origin) + i128::from(slice) * i128::from(self.width)
    }

    /// Makes room for a stretch that is not empty. Returns how often the slices doubled.
    pub fn cover(&mut self, time: &Range<u64>) -> u32 {
        let (mut first, mut last) = (self.slice_of(time.start), self.slice_of(time.end - 1));
        if let Some(known) = self.bounds {
            (first, last) = (first.min(known.0), last.max(known.1));
        }
        let mut doublings = 0;
        while (last >> doublings) - (first >> doublings) >= MOST_SLICES {
            doublings += 1;
        }
        if self.entries.len() > MOST_ENTRIES + self.latest.len() && last - first > 1 {
            doublings = doublings.max(1);
        }
        self.bounds = Some((first >> doublings, last >> doublings));
        if doublings > 0 {
            self.width <<= doublings;
            self.latest.fill(None);
            for Entry { key, slice, value } in std::mem::take(&mut self.entries) {
                self.add(key, slice >> doublings, value);
            }
        }
        doublings
    }

    #[inline]
    pub fn add(&mut self, key: u32, slice: i64, value: u64) {
        let latest = slot(&mut self.latest, key as usize);
        match latest.map(|at| &mut self.entries[at as usize]).filter(|it| it.slice == slice) {
            Some(entry) => entry.value = entry.value.saturating_add(value),
            None => {
                *latest = Some(self.entries.len() as u32);
                self.entries.push(Entry { key, slice, value });
            }
        }
    }

    /// Gives each slice the nanoseconds that it shares with `time`, and with the chosen times.
    pub fn spread(&mut self, key: u32, time: &Range<u64>, chosen: &TimeRanges) {
        for slice in self.slice_of(time.start)..=self.slice_of(time.end - 1) {
            let [start, end] = [slice, slice + 1]
                .map(|it| self.start_of(it).clamp(time.start.into(), time.end.into()) as u64);
            self.add(key, slice, chosen.overlap(start..end));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_grow_with_the_recording_and_keep_every_nanosecond() {
        let mut log = Log::new(5_000_000);
        for time in [5_000_000..5_000_100, 4_000_000..9_000_000, 9_000_000..1_005_000_000] {
            log.cover(&time);
            log.spread(0, &time, &TimeRanges::default());
        }
        assert_eq!((log.width, log.bounds), (4_000_000, Some((-1, 249))));
        let sum = |slice| -> u64 {
            log.entries.iter().filter(|it| it.slice == slice).map(|it| it.value).sum()
        };
        assert_eq!([-1, 0, 1, 249].map(sum), [1_000_000, 4_000_100, 4_000_000, 4_000_000]);
        log.cover(&(0..u64::MAX));
        assert!(log.bounds.is_some_and(|(first, last)| last - first < MOST_SLICES));
    }
}

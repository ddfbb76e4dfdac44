//! Limits a recording to the samples in some kernel code, and in what that calls.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

/// Clones share the ranges, so more can be added while recording.
#[derive(Debug, Clone, Default)]
pub struct CodeRanges(Arc<Mutex<Vec<Range<u64>>>>);

impl CodeRanges {
    pub fn add(&self, ranges: impl Iterator<Item = Range<u64>>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(ranges);
    }

    pub fn admits(&self, mut frames: impl Iterator<Item = u64>) -> bool {
        let ranges = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        frames.any(|frame| ranges.iter().any(|range| range.contains(&frame)))
    }
}

//! The spans that `--min-span` counts and does not keep.

use std::time::{Duration, Instant};

use perfdata::Extension;
use perfdata::extension::{CountedSpans, Span, TimelineRecord};
use rustc_hash::FxHashMap;

use crate::source::Sink;

/// Lengths that share these highest bits are within 1% of each other.
const SIGNIFICANT_BITS: u32 = 8;
/// After `kill -9`, the counts of this last stretch are missing.
const INTERVAL: Duration = Duration::from_secs(60);

pub struct Counts {
    /// The number of spans and their time, by name and rounded length.
    buckets: FxHashMap<(u16, u64), (u64, u64)>,
    written: Instant,
    /// Any stretch of a live recording must have its own counts.
    is_live: bool,
}

impl Counts {
    pub fn new(is_live: bool) -> Self {
        Self { buckets: FxHashMap::default(), written: Instant::now(), is_live }
    }

    pub fn add(&mut self, span: &Span) {
        let dropped = (u64::BITS - span.length.leading_zeros()).saturating_sub(SIGNIFICANT_BITS);
        let bucket =
            self.buckets.entry((span.name, span.length >> dropped << dropped)).or_default();
        *bucket = (bucket.0 + 1, bucket.1 + span.length);
    }

    pub fn write_if_due(&mut self, sink: &mut Sink) {
        if self.is_live || self.written.elapsed() >= INTERVAL {
            self.write(sink);
        }
    }

    pub fn write(&mut self, sink: &mut Sink) {
        self.written = Instant::now();
        let counted =
            |((name, _), (count, time))| CountedSpans { name, length: time / count, count };
        let all: Vec<_> = self.buckets.drain().map(counted).collect();
        if !all.is_empty() {
            sink.records.extension(&Extension::Timeline(TimelineRecord::Counted(all)));
        }
    }
}

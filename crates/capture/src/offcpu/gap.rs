//! The stretch of a timeline that a BPF object could not send.

use std::sync::atomic::{AtomicU64, Ordering};

use perfdata::Extension;
use perfdata::extension::TimelineRecord;

use crate::source::Sink;

/// Takes the `struct gap` of `timeline_ring.h`, by its fields. Returns whether there was one.
pub fn take(since: &mut u64, until: &mut u64, sink: &mut Sink) -> bool {
    // SAFETY: they are references, used as atomics because the kernel writes there too.
    let (since, until) = unsafe { (AtomicU64::from_ptr(since), AtomicU64::from_ptr(until)) };
    let start = since.swap(0, Ordering::SeqCst);
    if start != 0 {
        let end = until.load(Ordering::SeqCst).max(start);
        sink.records.extension(&Extension::Timeline(TimelineRecord::Lost { start, end }));
    }
    start != 0
}

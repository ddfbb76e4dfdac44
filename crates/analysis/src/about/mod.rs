//! What a recording says about itself, as far as it has been replayed.

mod losses;
mod programs;
mod schedule;
mod stack_gaps;
mod waits;

use std::sync::Arc;

pub(crate) use losses::{Losses, SampleCounts};
use parking_lot::Mutex;
use perfdata::extension::{Notice, Session};
use perfdata::{Header, ReadSummary};
pub use programs::{Loader, Programs};
use rustc_hash::FxHashMap;
pub(crate) use schedule::join;
pub use schedule::{Life, Schedule};
pub use stack_gaps::StackGaps;
pub(crate) use waits::Waits;

/// Stored notices that are kept. A recording has a handful; a damaged one could have millions.
const MOST_NOTICES: usize = 256;

#[derive(Default)]
pub struct About {
    pub header: Arc<Header>,
    /// `None` if perf recorded it.
    pub session: Option<Session>,
    /// When sampling began and ended, if perfbee recorded it.
    pub started: Option<u64>,
    pub stopped: Option<u64>,
    /// When events were off in between.
    pub(crate) off: Vec<std::ops::Range<u64>>,
    /// When its file was last changed.
    pub(crate) written: Option<std::time::SystemTime>,
    /// Complete once the replay has ended.
    pub summary: ReadSummary,
    pub programs: Programs,
    pub schedule: Schedule,
    pub(crate) waits: Waits,
    pub(crate) losses: Losses,
    pub(crate) cgroups: FxHashMap<u64, Arc<str>>,
    notices: Mutex<Vec<Notice>>,
}

impl About {
    /// The times of the first and the last sample so far.
    pub fn sample_span(&self) -> Option<(u64, u64)> {
        self.losses.samples.span
    }

    /// Its first and its last moment.
    pub fn span(&self) -> (u64, u64) {
        let (first, last) = self.sample_span().unwrap_or_default();
        let start = self.started.unwrap_or(first);
        (start, self.stopped.unwrap_or(last).max(start))
    }

    /// For how much of this time events were on.
    pub fn time_on(&self, start: u64, end: u64) -> u64 {
        let off = self.off.iter().map(|off| off.end.min(end).saturating_sub(off.start.max(start)));
        off.fold(end.saturating_sub(start), u64::saturating_sub)
    }

    pub fn has_samples(&self) -> bool {
        self.losses.samples.count > 0
    }

    /// Records of any kind that the kernel dropped.
    pub fn lost(&self) -> u64 {
        self.losses.lost()
    }

    /// Adds to what [`crate::notices`] returns.
    pub fn add_notice(&self, notice: Notice) {
        let mut notices = self.notices.lock();
        if notices.len() < MOST_NOTICES && !notices.contains(&notice) {
            notices.push(notice);
        }
    }

    /// What the recording lacks, and the notices that were added.
    pub(crate) fn notices(&self) -> Vec<Notice> {
        let (mut notices, stored) =
            (self.losses.notices(&self.summary, &self.header), self.notices.lock());
        // The recorder's own account of a loss names its cause better.
        notices.retain(|found| !stored.iter().any(|stored| stored.code == found.code));
        notices.extend(stored.iter().cloned());
        notices
    }
}

//! Time off the CPU, and the views that set it beside time on it.

use perfdata::Event;
use perfdata::extension::{Notice, WaitRecord};

use crate::{Recording, Sample, StackId};

/// perf gives times from here on to the waits that it sums.
pub(crate) const MADE_UP_TIME: u64 = !0 << 32;

/// What sets a row of waits apart, besides its thread and its stack.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Wait {}

#[derive(Default)]
pub struct Waits {}

impl Waits {
    /// Comes ahead of the timed records that it belongs to.
    pub(crate) fn add_record(&mut self, _record: WaitRecord) {}

    pub(crate) fn forget_history(&mut self) {}
}

/// Rewrites a sample before it is resolved, for layouts that keep their fields in the payload.
#[inline]
pub(crate) fn unpack(_event: &Event, _sample: &mut perfdata::Sample<'_>, _mode: &mut u16) {}

/// `None` for a sample that makes no row of its own.
#[inline]
pub(crate) fn describe(
    _recording: &mut Recording,
    _sample: &Sample<'_>,
    _stack: StackId,
) -> Option<Wait> {
    Some(Wait::default())
}

pub(crate) fn notices(_recording: &mut Recording) -> Vec<Notice> {
    Vec::new()
}

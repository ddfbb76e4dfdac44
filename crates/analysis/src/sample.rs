//! A sample with its thread and its addresses resolved, and all that is known about it.

use std::ops::Range;

use perfdata::Event;
use perfdata::attr::{kind, software};
use perfdata::call_chain::StackEnd;
use perfdata::extension;

use crate::{LocationId, ThreadId};

/// perf gives times from here on to the waits that it sums.
pub(crate) const MADE_UP_TIME: u64 = !0 << 32;

#[derive(Debug, Clone, Copy)]
pub struct Sample<'a> {
    /// How many samples came before it. It orders what different threads have summed.
    pub number: u64,
    /// An index into [`crate::Recording::events`].
    pub event: usize,
    pub time: u64,
    pub thread: ThreadId,
    /// [`perfdata::sample::ABSENT`] if it was not recorded.
    pub cpu: u32,
    /// 0 if it was not recorded.
    pub cgroup: u64,
    pub period: u64,
    pub ip: u64,
    /// Where `ip` is.
    pub leaf: LocationId,
    /// The call chain, from the leaf on. Empty if none was recorded or asked for.
    pub stack: &'a [StackEntry],
    /// Why `stack` is not whole, if it is known not to be.
    pub gap: Option<StackGap>,
    /// `None` for a sample that is no wait, and for waits that perf only summed.
    pub wait: Option<Wait>,
    pub weight: u64,
    pub addr: u64,
    /// The payload of a tracepoint.
    pub raw: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StackEntry {
    /// As it was in memory.
    pub address: u64,
    pub location: LocationId,
    /// It was found by unwinding a copy of the stack.
    pub unwound: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StackGap {
    pub cause: GapCause,
    /// The last frame that is known.
    pub last: LocationId,
    /// A size for `--call-graph dwarf` with which it would go further.
    pub larger_copy: Option<u16>,
    /// Its process has a JVM.
    pub has_jvm: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum GapCause {
    /// Frame pointers end at the first user frame. No stack by those is known to be whole, so
    /// this one has no [`crate::INCOMPLETE`] frame to set it apart.
    NoFramePointers,
    /// It is as deep as the kernel follows a call chain.
    DepthLimit,
    /// It was unwound while recording.
    Recorder(StackEnd),
    /// It was unwound from the recording's copy.
    Reader(StackEnd),
    /// The kernel put its user frames off, and never delivered them.
    DeferredMissing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wait {
    /// In nanoseconds. The sample's period is more if it stands for other short waits too.
    pub length: u64,
    pub end: u64,
}

impl Sample<'_> {
    /// When its wait began and ended. `None` if it stands for many.
    pub fn wait_interval(&self) -> Option<Range<u64>> {
        let Wait { length, end } = self.wait.filter(|wait| wait.length == self.period)?;
        Some(end.saturating_sub(length)..end)
    }
}

/// What an event says about waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Blocked,
    Runnable,
    Waker,
    Preemptor,
}

impl Kind {
    #[inline]
    pub fn of(event: &Event) -> Option<Self> {
        if event.attr.kind != kind::SOFTWARE || event.attr.config < software::DUMMY {
            return None;
        }
        match event.name.as_str() {
            extension::BLOCKED_EVENT => Some(Self::Blocked),
            extension::RUNNABLE_EVENT => Some(Self::Runnable),
            extension::WAKER_EVENT => Some(Self::Waker),
            extension::PREEMPTOR_EVENT => Some(Self::Preemptor),
            _ => None,
        }
    }

    /// Whether the event's period is nanoseconds of waiting.
    #[inline]
    pub fn is_wait(event: &Event) -> bool {
        matches!(Self::of(event), Some(Self::Blocked | Self::Runnable))
    }
}

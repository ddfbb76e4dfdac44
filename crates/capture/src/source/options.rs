//! What to record.

use std::path::PathBuf;
use std::time::Duration;

use super::code_ranges::CodeRanges;
use crate::event::Spec;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CallGraph {
    #[default]
    None,
    /// Copy the stack in use, unwind it while recording, and write ordinary call chains.
    Whole,
    FramePointers,
    /// Copy the registers and this many bytes of the user stack.
    Dwarf {
        stack_bytes: u32,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Rate {
    /// 4,000 samples a second, and every hit of a tracepoint.
    #[default]
    Default,
    Frequency(u64),
    /// The highest frequency that the kernel allows.
    Highest,
    Period(u64),
}

/// Events are turned on and off during the recording.
#[derive(Debug, Clone, Copy)]
pub struct Gate {
    pub starts_off: bool,
    /// They are not turned on a second time, since a timeline can have no gap.
    pub opens_once: bool,
}

#[derive(Debug, Clone)]
pub struct Options {
    /// With none, cycles are sampled, or else cpu-clock.
    pub events: Vec<Spec>,
    /// The only code that the default event sees.
    pub level: Option<crate::event::Level>,
    pub rate: Rate,
    pub call_graph: CallGraph,
    pub clockid: i32,
    /// Follow the threads and processes that the target starts.
    pub inherit: bool,
    /// Samples name their cgroup.
    pub all_cgroups: bool,
    /// The size of each CPU's ring, a power of two. `None` takes what is allowed and useful.
    pub ring_bytes: Option<usize>,
    /// The zstd level.
    pub compression: Option<u32>,
    /// The folder that keeps a copy of each mapped binary.
    pub cache: Option<PathBuf>,
    /// The longest time between two passes over the rings. A reader is two rounds behind.
    pub round: Duration,
    /// The recording may go on for ever, so nothing may be kept until its end.
    pub live: bool,
    pub only_within: Option<CodeRanges>,
    /// Unless it is zero, only the samples and pauses that overlap a span this long are kept.
    pub min_span: Duration,
    /// Of the machine, only the threads with this real user id are sampled.
    pub user: Option<u32>,
    /// `None` if events are on throughout.
    pub gate: Option<Gate>,
}

impl Options {
    pub fn starts_off(&self) -> bool {
        self.gate.is_some_and(|gate| gate.starts_off)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            level: None,
            rate: Rate::Default,
            call_graph: CallGraph::None,
            clockid: libc::CLOCK_MONOTONIC,
            inherit: true,
            all_cgroups: false,
            ring_bytes: None,
            compression: None,
            cache: None,
            round: Duration::from_millis(250),
            live: false,
            only_within: None,
            min_span: Duration::ZERO,
            user: None,
            gate: None,
        }
    }
}

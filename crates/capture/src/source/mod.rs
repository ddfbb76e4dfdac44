//! Records that come from somewhere other than a perf ring, such as a BPF ring buffer.

mod code_ranges;
mod options;
pub(crate) mod user_stack;

use std::ops::Range;
use std::os::fd::BorrowedFd;

pub use code_ranges::CodeRanges;
pub use options::{CallGraph, Gate, Options, Rate};
use perfdata::{Attr, Event, Features, RecordBuf, Sample};
pub use user_stack::UserStack;

use crate::interpreter::Interpreters;
use crate::target::Scope;

pub type SourceError = Box<dyn std::error::Error + Send + Sync>;

/// Where a source puts what it has.
pub struct Sink {
    /// Side-band records made here belong to the recording's tracking event.
    pub records: RecordBuf,
    /// Kernel addresses that need a name although no sample may have them, such as call targets.
    pub kernel_addresses: Vec<u64>,
    /// Processes outside the target whose mappings are needed, since samples have their stacks.
    pub other_processes: Vec<u32>,
    /// With [`Options::min_span`], the stretches whose samples and pauses are to be kept.
    pub(crate) slow_spans: Vec<Range<u64>>,
    /// `None` unless BPF copies stacks. An object that copies some too needs its maps.
    pub(crate) interpreters: Option<Interpreters>,
    /// Samples that wait to be unwound, and the stack of each.
    pub(crate) unfinished: RecordBuf,
    pub(crate) stacks: Vec<UserStack>,
}

impl Sink {
    pub fn new(tracking: &Event) -> Self {
        Self {
            records: RecordBuf::new(tracking),
            kernel_addresses: Vec::new(),
            other_processes: Vec::new(),
            slow_spans: Vec::new(),
            interpreters: None,
            unfinished: RecordBuf::new(tracking),
            stacks: Vec::new(),
        }
    }

    /// With [`CallGraph::Whole`], has the user part of the sample's chain replaced by what `stack`
    /// unwinds to. It may be written a round later than the other records.
    pub fn sample_with_stack(
        &mut self,
        attr: &Attr,
        mode: u16,
        sample: &Sample<'_>,
        stack: UserStack,
    ) {
        let before = self.unfinished.as_bytes().len();
        self.unfinished.sample(attr, mode, sample);
        self.stacks.extend((self.unfinished.as_bytes().len() > before).then_some(stack));
    }
}

/// What the target did, each thing with its time. It is gathered only for less than the whole machine.
#[derive(Default)]
pub struct Activity {
    /// The kernel's instructions that samples were at, or had as callers.
    pub kernel_frames: Vec<(u64, u64)>,
    /// The threads that joined the target.
    pub forks: Vec<(u32, u64)>,
    pub exits: Vec<(u32, u64)>,
}

/// The recorder calls `start`, then `drain` in every round, then `finish`, all on one thread.
pub trait Source: Send {
    /// The made-up events whose samples this source writes. Their ids must be far above the
    /// kernel's, which count up from 1.
    fn events(&self) -> Vec<Event> {
        Vec::new()
    }

    /// Descriptors that become readable when a round should begin early.
    fn wake_fds(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// Called once the events are open. A command is forked by now, and waits to call `exec`.
    fn start(&mut self, scope: &Scope, sink: &mut Sink) -> Result<(), SourceError>;

    /// Hands over everything stamped until now.
    fn drain(&mut self, sink: &mut Sink) -> Result<(), SourceError>;

    /// Called before each write, after `finish` too, with what the records since the last tell.
    /// What it adds to the sink is written ahead of the kernel's records.
    fn follow_up(&mut self, _: &Activity, _: &mut Sink, _: &mut Features) {}

    /// With a [`Gate`]: a source that measures must measure nothing while it is off.
    fn turn(&mut self, _on: bool, _: &mut Sink) -> Result<(), SourceError> {
        Ok(())
    }

    /// Hands over what has accrued until now, since the recording goes on in another file.
    fn end_file(&mut self, _: &mut Sink) -> Result<(), SourceError> {
        Ok(())
    }

    /// Called after sampling has stopped. What the user must know goes into `sink` as notices.
    fn finish(&mut self, sink: &mut Sink, features: &mut Features) -> Result<(), SourceError>;
}

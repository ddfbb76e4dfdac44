//! Time off the CPU, and the views that set it beside time on it.

mod accounts;
mod causes;
mod layout;
mod lengths;
mod reason;
mod scheduler;
mod threads;
mod view;

use std::ops::Range;

pub(crate) use accounts::admit;
pub use accounts::{Accounts, Wait};
pub use causes::{preemptor, site, site_location, state, waker, waker_stack};
pub(crate) use layout::{rejoin, stack_top, unpack};
pub use lengths::Lengths;
use perfdata::Event;
use perfdata::attr::{field, kind, software};
use perfdata::extension::{self, Notice, WaitRecord};
pub use reason::reason;
pub(crate) use scheduler::frames_to_hide;
use threads::Stretches;
pub use threads::ThreadTotals;
pub use view::{Table, View};

use crate::{Recording, Sample, ThreadId};

/// perf gives times from here on to the waits that it sums.
pub(crate) const MADE_UP_TIME: u64 = !0 << 32;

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

#[derive(Default)]
pub struct Waits {
    /// Waits this long are each a sample. Only perfbee's recordings say.
    threshold: Option<u64>,
    stretches: Stretches,
    /// The thread, time and length of the last wait for a CPU, which is written before its sleep.
    last_queued: Option<(ThreadId, u64, u64)>,
    /// The length and end of the wait that is being delivered, as far as they are known.
    length: Option<u64>,
    end: u64,
    summed_by_perf: bool,
    /// Some wait stood for others too.
    has_sampled: bool,
    /// Whether the function at each location is hidden from the top of a stack.
    roles: Vec<Option<scheduler::Role>>,
}

impl Waits {
    /// Comes ahead of the timed records that it belongs to.
    pub(crate) fn add_record(&mut self, record: WaitRecord) {
        match record {
            WaitRecord::Threshold { nanoseconds } => self.threshold = Some(nanoseconds),
            WaitRecord::Times(times) => self.stretches.add(times),
        }
    }

    /// Sees each sample just before it is delivered.
    #[inline]
    pub(crate) fn note(&mut self, event: &Event, thread: ThreadId, sample: &perfdata::Sample<'_>) {
        if !Kind::is_wait(event) {
            self.length = None;
            return;
        }
        let is_summed = sample.time >= MADE_UP_TIME;
        self.summed_by_perf |= is_summed;
        let length = if event.attr.samples(field::WEIGHT) { sample.weight } else { sample.period };
        self.length = Some(length).filter(|&length| length > 0 && !is_summed);
        self.has_sampled |= self.length.is_some_and(|length| length != sample.period);
        self.end = sample.time;
        if Kind::of(event) == Some(Kind::Runnable) {
            self.last_queued = Some((thread, sample.time, length));
        } else if let Some((_, _, queued)) =
            self.last_queued.take().filter(|last| (last.0, last.1) == (thread, sample.time))
        {
            self.end = sample.time.saturating_sub(queued);
        }
    }

    /// How long the wait that is being delivered took. `None` for time that was only summed.
    pub fn length(&self) -> Option<u64> {
        self.length
    }

    /// When the wait that is being delivered began and ended. `None` if it stands for many.
    pub fn interval(&self, sample: &Sample<'_>) -> Option<Range<u64>> {
        let length = self.length.filter(|&length| length == sample.period)?;
        Some(self.end.saturating_sub(length)..self.end)
    }

    pub(crate) fn forget_history(&mut self) {
        *self = Self { threshold: self.threshold, ..Self::default() };
    }
}

pub(crate) fn notices(recording: &mut Recording) -> Vec<Notice> {
    let text = "perf summed its shorter waits and gave them no time, so --time, --min-wait and \
        the lengths of waits leave them out; `perfbee record --off-cpu` keeps them apart";
    let summed = recording.waits.summed_by_perf.then(|| Notice::note("perf-summed-waits", text));
    let threshold = recording.waits.threshold.filter(|_| recording.waits.has_sampled);
    let sampled = threshold.map(|threshold| {
        let text = format!(
            "waits under {} ms were sampled: each thread's total is exact, but their shares, \
             counts and percentiles are estimates",
            threshold as f64 / 1e6
        );
        Notice::note("short-waits-sampled", text)
    });
    summed.into_iter().chain(sampled).collect()
}

//! Samples that were summed.

use std::iter::Sum;
use std::num::NonZeroU64;
use std::ops::AddAssign;

use std::hash::BuildHasher;

use perfdata::extension::Waker;
use rustc_hash::FxBuildHasher;

use super::stacks::StackId;
use crate::ThreadId;

/// The samples that agree in everything but their time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Row {
    /// An index into [`crate::Recording::events`].
    pub event: u16,
    pub thread: ThreadId,
    /// [`perfdata::sample::ABSENT`] unless the profile keeps CPUs apart.
    pub cpu: u32,
    /// 0 if it was not recorded.
    pub cgroup: u64,
    /// One more than the start of its stretch of time, if the profile keeps those apart.
    pub time: Option<NonZeroU64>,
    pub stack: StackId,
    pub wait: WaitClass,
    pub samples: u64,
    pub period: u64,
}

/// All of a row but its sums.
pub(super) type RowKey = (u16, ThreadId, u32, u64, Option<NonZeroU64>, StackId, WaitClass);

impl Row {
    #[inline]
    pub fn total(&self) -> Total {
        Total { samples: self.samples, period: self.period }
    }

    pub(super) fn key_hash(&self) -> u32 {
        FxBuildHasher.hash_one(self.key()) as u32
    }

    pub(super) fn absorb(&mut self, same: &Self) {
        self.samples += same.samples;
        self.period = self.period.saturating_add(same.period);
    }

    pub(super) fn key(&self) -> RowKey {
        (self.event, self.thread, self.cpu, self.cgroup, self.time, self.stack, self.wait)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Total {
    pub samples: u64,
    pub period: u64,
}

impl Total {
    #[inline]
    pub fn add(&mut self, samples: u64, period: u64) {
        self.samples += samples;
        self.period = self.period.saturating_add(period);
    }

    /// By period, unless the event gives its samples none.
    pub fn percent_of(self, whole: Self) -> f64 {
        match whole.period {
            0 => 100.0 * self.samples as f64 / whole.samples.max(1) as f64,
            period => 100.0 * self.period as f64 / period as f64,
        }
    }
}

impl AddAssign for Total {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.add(other.samples, other.period);
    }
}

impl Sum for Total {
    fn sum<I: Iterator<Item = Self>>(totals: I) -> Self {
        let mut sum = Self::default();
        totals.for_each(|total| sum += total);
        sum
    }
}

/// What sets a row of waits apart, besides its thread and its stack.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct WaitClass {
    /// Bits of [`perfdata::extension::wait_flag`]. `CUT` is set only for a sleep that had not ended.
    pub(crate) flags: u8,
    /// What ended it, if a timeline says that this was no thread.
    pub(crate) interrupt: Option<Interrupt>,
    /// 0, or one more than the index of the waker or preemptor in its profile.
    pub(super) cause: u32,
}

/// Where a wake-up came from that was no thread's doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Interrupt {
    Timer,
    Disk,
    Network,
    Other,
}

impl Interrupt {
    pub fn of(waker: Waker) -> Option<Self> {
        match waker {
            Waker::Timer => Some(Self::Timer),
            Waker::Disk => Some(Self::Disk),
            Waker::Network => Some(Self::Network),
            Waker::Interrupt => Some(Self::Other),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Timer => "timer",
            Self::Disk => "disk",
            Self::Network => "network",
            Self::Other => "interrupt",
        }
    }
}

impl WaitClass {
    pub(crate) fn has(self, flag: u64) -> bool {
        u64::from(self.flags) & flag != 0
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cost {
    /// In the code's own instructions.
    pub own: Total,
    /// In what it calls. For BPF that is helpers and map operations only: a sub-function has lines
    /// of its own. It needs a recording with call graphs.
    pub called: Total,
}

impl Cost {
    /// What a row costs the frame that is `depth` above its leaf.
    pub fn at_depth(row: &Row, depth: usize) -> Self {
        match depth {
            0 => Self { own: row.total(), ..Self::default() },
            _ => Self { called: row.total(), ..Self::default() },
        }
    }

    pub fn total(self) -> Total {
        [self.own, self.called].into_iter().sum()
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.own += other.own;
        self.called += other.called;
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        let mut sum = Self::default();
        costs.for_each(|cost| sum += cost);
        sum
    }
}

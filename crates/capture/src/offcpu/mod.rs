//! Time that threads spend off the CPU.

mod causes;
mod cgroups;
mod follower;
mod gap;
mod irq_work;
mod losses;
mod messages;
mod open_wait;
mod pieces;
mod programs;
mod relatives;
mod samples;
mod source;
mod spans;
mod tasks;
mod timeline;
mod times;

crate::sys::include_skeleton!(skeleton, "offcpu");

use std::time::Duration;

pub use cgroups::{Accrued, CgroupWaited, CgroupWaits, LATENCY_BOUNDS};
pub use source::OffCpu;
pub use spans::{Place, Role, SpanKind, SpanPlan, SpanProbes};

use crate::source::Options;
use crate::sys::{Cause, Finding, btf};

/// How a program gets to run in a thread that has just resumed, to take its stacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// `sched_exit_tp`, since Linux 6.16.
    Tracepoint,
    /// An interrupt that the CPU sends itself for each sample.
    Interrupt,
}

impl Method {
    fn best() -> Self {
        if btf::has_tracepoint("sched_exit_tp") { Self::Tracepoint } else { Self::Interrupt }
    }
}

#[derive(Debug, Clone)]
pub struct Settings {
    /// Waits this long are each a sample. Shorter ones are sampled in proportion to their time.
    pub threshold: Duration,
    pub wakers: bool,
    /// Keep every switch and wake-up too. It needs `wakers`.
    pub timeline: bool,
    /// They need `timeline`.
    pub spans: Vec<SpanPlan>,
    /// `None` is the best that the kernel has.
    pub method: Option<Method>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            threshold: Duration::from_millis(10),
            wakers: false,
            timeline: false,
            spans: Vec::new(),
            method: None,
        }
    }
}

/// Tries each feature of this module, for `doctor`. It leaves nothing behind.
pub fn probe() -> Vec<Finding> {
    const FEATURE: &str = "off-cpu";
    let settings = Settings { wakers: true, ..Settings::default() };
    let attached = programs::Programs::load(&settings, &Options::default(), None)
        .and_then(|mut programs| programs.attach());
    vec![match attached {
        Err(error) => Finding::unavailable(FEATURE, error),
        Ok(()) if Method::best() == Method::Tracepoint => {
            Finding::works(FEATURE, "stacks are taken as a thread resumes, from sched_exit_tp")
        }
        Ok(()) => {
            let detail = "this kernel lacks sched_exit_tp, so each sampled wait costs an interrupt";
            Finding::fallback(FEATURE, Cause::without_fix(detail))
        }
    }]
}

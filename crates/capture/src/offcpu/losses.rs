//! Tells the user what is missing from the waits.

use perfdata::Extension;
use perfdata::extension::{Notice, NoticeCode, NoticeSubject};

use crate::source::Sink;

pub struct Losses {
    /// Nanoseconds under `[lost]`.
    pub time: u64,
    pub wakers: u64,
    /// Threads without their last totals.
    pub unsettled: u64,
    /// The process of each thread whose stack we may not read.
    pub unreadable_stacks: Vec<u32>,
}

impl Losses {
    pub fn report(self, sink: &mut Sink) {
        let Self { time: lost, wakers, unsettled, unreadable_stacks: mut pids } = self;
        let lost_ms = lost as f64 / 1e6;
        let mut warn = |count: u64, code, text: String| {
            if count > 0 {
                sink.records.extension(&Extension::Notice(Notice::warning(code, text)));
            }
        };
        let advice = "raise --off-cpu-thresh, or copy less stack";
        let text =
            format!("{lost_ms:.3} ms of waiting lost its stacks and is under [lost]; {advice}");
        warn(lost, NoticeCode::OffCpuLost, text);
        warn(wakers, NoticeCode::OffCpuWakersLost, format!("{wakers} wakers were lost; {advice}"));
        let text = format!(
            "the last totals of {unsettled} threads were lost, so their running time is short; {advice}"
        );
        warn(unsettled, NoticeCode::OffCpuTotalsLost, text);
        if !pids.is_empty() {
            let text = format!(
                "{} threads that were still waiting at the end lack their user callers; reading \
                 them needs CAP_SYS_PTRACE",
                pids.len()
            );
            pids.sort_unstable();
            pids.dedup();
            let notice = Notice::warning(NoticeCode::OffCpuStacksUnreadable, text);
            sink.records
                .extension(&Extension::Notice(notice.about(NoticeSubject::Processes(pids))));
        }
    }
}

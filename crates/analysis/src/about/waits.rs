//! What a recording says about time off the CPU, apart from its samples.

use std::collections::BTreeMap;

use perfdata::extension::{Notice, NoticeCode, ThreadTime, WaitRecord};

#[derive(Default)]
pub(crate) struct Waits {
    /// Waits this long are each a sample. Only perfbee's recordings say.
    threshold: Option<u64>,
    /// The recorder's totals, joined into one for each time that it followed a thread.
    thread_times: BTreeMap<(u32, u64), ThreadTime>,
    pub summed_by_perf: bool,
    /// Some wait stood for others too.
    pub has_sampled: bool,
}

impl Waits {
    /// Comes ahead of the timed records that it belongs to.
    pub fn add_record(&mut self, record: WaitRecord) {
        match record {
            WaitRecord::Threshold { nanoseconds } => self.threshold = Some(nanoseconds),
            WaitRecord::Times(times) => times.into_iter().for_each(|time| self.add_time(time)),
        }
    }

    fn add_time(&mut self, mut time: ThreadTime) {
        let key = (time.tid, time.first_seen);
        if let Some(before) = self.thread_times.get(&key) {
            time.start = time.start.min(before.start);
            time.end = time.end.max(before.end);
            time.running = time.running.saturating_add(before.running);
            time.blocked = time.blocked.saturating_add(before.blocked);
            time.runnable = time.runnable.saturating_add(before.runnable);
        }
        self.thread_times.insert(key, time);
    }

    pub fn thread_times(&self) -> impl Iterator<Item = &ThreadTime> {
        self.thread_times.values()
    }

    pub fn forget_history(&mut self) {
        *self = Self { threshold: self.threshold, ..Self::default() };
    }

    pub fn notices(&self) -> Vec<Notice> {
        let text = "perf summed its shorter waits and gave them no time, so --time, --min-wait and \
            the lengths of waits leave them out; `perfbee record --off-cpu` keeps them apart";
        let summed = self.summed_by_perf.then(|| Notice::note(NoticeCode::PerfSummedWaits, text));
        let sampled = self.threshold.filter(|_| self.has_sampled).map(|threshold| {
            let text = format!(
                "waits under {} ms were sampled: each thread's total is exact, but their shares, \
                 counts and percentiles are estimates",
                threshold as f64 / 1e6
            );
            Notice::note(NoticeCode::ShortWaitsSampled, text)
        });
        summed.into_iter().chain(sampled).collect()
    }
}

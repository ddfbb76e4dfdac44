//! Turns the kernel's running totals for each thread into what the recording does not have yet.

use perfdata::extension::{ThreadTime, WaitRecord, wait_flag};
use perfdata::{Extension, SampleId, text};
use rustc_hash::FxHashMap;

use super::messages::{BLOCKED, RUNNABLE, RUNNING, Stacks, Totals};
use super::samples::{Samples, Wait};
use crate::source::Sink;

/// Keeps each extension small.
const TIMES_AT_ONCE: usize = 256;

#[derive(Default)]
struct Written {
    until: u64,
    total: [u64; 3],
    lost: [u64; 2],
}

#[derive(Default)]
pub struct ThreadTimes {
    threads: FxHashMap<(u64, u64), Written>,
    times: Vec<ThreadTime>,
    /// Nanoseconds under `[lost]`.
    pub lost: u64,
}

impl Totals {
    pub fn at(&self) -> SampleId {
        SampleId { pid: self.thread.pid, tid: self.thread.tid, time: self.time, cpu: self.cpu }
    }

    /// Time of this thread, with no stack yet.
    pub fn wait(&self, state: usize, period: u64, addr: u64) -> Wait<'static> {
        let (at, cgroup) = (self.at(), self.who.cgroup);
        Wait { state, at, cgroup, period, length: 0, addr, stacks: Stacks::default() }
    }
}

impl ThreadTimes {
    /// Unless `to_now`, a wait in progress is left for later, so a thread that only sleeps adds nothing.
    pub fn update(
        &mut self,
        totals: &Totals,
        to_now: bool,
        samples: &mut Samples,
        sink: &mut Sink,
    ) {
        self.write(totals, to_now || totals.thread.state as usize == RUNNING, samples, sink);
    }

    /// The thread's last totals.
    pub fn close(&mut self, totals: &Totals, samples: &mut Samples, sink: &mut Sink) {
        self.write(totals, true, samples, sink);
        self.threads.remove(&totals.key());
        for state in [BLOCKED, RUNNABLE] {
            let rest = totals.thread.sampler[state].carry;
            if rest > 0 {
                samples.wait(&totals.wait(state, rest, wait_flag::REST), sink);
            }
        }
    }

    fn write(&mut self, totals: &Totals, to_now: bool, samples: &mut Samples, sink: &mut Sink) {
        let thread = &totals.thread;
        let fresh = Written { until: thread.start, ..Written::default() };
        let written = self.threads.entry(totals.key()).or_insert(fresh);
        let advance = |written: &mut u64, now: u64| {
            let more = now.saturating_sub(*written);
            *written += more;
            more
        };
        for state in [BLOCKED, RUNNABLE] {
            let lost = advance(&mut written.lost[state], thread.sampler[state].lost);
            if lost > 0 {
                self.lost += lost;
                samples.wait(&totals.wait(state, lost, wait_flag::LOST), sink);
            }
        }
        let present = if to_now { totals.present() } else { 0 };
        let start = written.until;
        let elapsed = advance(&mut written.until, thread.since + present);
        let more = |state: usize| {
            let present = if state == thread.state as usize { present } else { 0 };
            advance(&mut written.total[state], thread.total[state] + present)
        };
        let [running, blocked, runnable] = [RUNNING, BLOCKED, RUNNABLE].map(more);
        if elapsed | running | blocked | runnable == 0 {
            return;
        }
        self.times.push(ThreadTime {
            pid: thread.pid,
            tid: thread.tid,
            comm: text::from_bytes(totals.who.name()).into_owned(),
            cgroup: totals.who.cgroup,
            first_seen: thread.start,
            start,
            running,
            blocked,
            runnable,
            end: written.until,
        });
        if self.times.len() >= TIMES_AT_ONCE {
            self.flush(sink);
        }
    }

    pub fn flush(&mut self, sink: &mut Sink) {
        if !self.times.is_empty() {
            sink.records
                .extension(&Extension::Waits(WaitRecord::Times(std::mem::take(&mut self.times))));
        }
    }
}

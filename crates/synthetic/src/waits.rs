//! Time off the CPU, as `record --off-cpu --wakers` writes it.

use perfdata::attr::{field, kind, software};
use perfdata::extension::wait_flag::{COOKIE_SHIFT, CUT};
use perfdata::extension::{
    BLOCKED_EVENT, PREEMPTOR_EVENT, RUNNABLE_EVENT, ThreadTime, WAKER_EVENT, WaitRecord,
};
use perfdata::{Extension, Sample, text};

use crate::recording::{MILLISECOND, Synthetic, call_chain};

impl Synthetic {
    /// The running thread sleeps for so many nanoseconds, and the time moves on by that.
    pub fn blocked(&mut self, length: u64, stack: &[impl AsRef<str>]) -> &mut Self {
        self.wait(BLOCKED_EVENT, length, 0, stack)
    }

    /// The same for a wait for the CPU.
    pub fn runnable(&mut self, length: u64, stack: &[impl AsRef<str>]) -> &mut Self {
        self.wait(RUNNABLE_EVENT, length, 0, stack)
    }

    /// A sleep that lasts until the recording ends. It has had no waker, and so has no cookie.
    pub fn open_wait(&mut self, length: u64, stack: &[impl AsRef<str>]) -> &mut Self {
        let cookie = std::mem::take(&mut self.cookie);
        self.wait(BLOCKED_EVENT, length, CUT, stack).cookie = cookie;
        self
    }

    /// Either of them, with bits of `wait_flag`.
    pub fn wait(
        &mut self,
        event: &str,
        length: u64,
        flags: u64,
        stack: &[impl AsRef<str>],
    ) -> &mut Self {
        self.time += length;
        self.wait_sample(event, length, flags, stack);
        self.cookie += 1;
        self
    }

    /// The thread with this pid and tid ends the next sleep.
    pub fn woken_by(&mut self, waker: (u32, u32), stack: &[impl AsRef<str>]) -> &mut Self {
        self.cause(WAKER_EVENT, waker, stack)
    }

    /// The thread with this pid and tid has the CPU during the next wait for it.
    pub fn preempted_by(&mut self, preemptor: (u32, u32)) -> &mut Self {
        self.cause(PREEMPTOR_EVENT, preemptor, &["0x0"])
    }

    /// How the running thread spent the last `running + blocked + runnable` nanoseconds.
    pub fn thread_times(&mut self, running: u64, blocked: u64, runnable: u64) -> &mut Self {
        let start = self.time.saturating_sub(running + blocked + runnable);
        let time = ThreadTime {
            pid: self.pid,
            tid: self.tid,
            comm: text::from_bytes(self.comms.get(&self.tid).map_or(&[], Vec::as_slice)).into(),
            cgroup: self.cgroup,
            first_seen: 0,
            start,
            end: start + running + blocked + runnable,
            running,
            blocked,
            runnable,
        };
        self.add_wait_events();
        self.extension(Extension::Waits(WaitRecord::Times(vec![time])))
    }

    fn cause(&mut self, event: &str, by: (u32, u32), stack: &[impl AsRef<str>]) -> &mut Self {
        let (pid, tid) = (self.pid, self.tid);
        self.switch_to(by.0, by.1).wait_sample(event, 1, 0, stack);
        self.switch_to(pid, tid)
    }

    fn wait_sample(&mut self, event: &str, period: u64, flags: u64, stack: &[impl AsRef<str>]) {
        self.add_wait_events();
        let event = self.events.iter().position(|it| it.name == event).unwrap();
        let addr = self.cookie << COOKIE_SHIFT | flags;
        let sample = Sample { addr, period, weight: period, ..self.sample_now() };
        let chain = call_chain(&self.addresses(stack));
        self.write_with_stack(event, sample, &chain);
    }

    pub(crate) fn add_wait_events(&mut self) {
        if self.events.iter().any(|event| event.name == BLOCKED_EVENT) {
            return;
        }
        for name in [BLOCKED_EVENT, RUNNABLE_EVENT, PREEMPTOR_EVENT, WAKER_EVENT] {
            let event = self.add_event(name, kind::SOFTWARE, software::DUMMY);
            self.events[event].attr.sample_type |= field::ADDR | field::WEIGHT | field::CALLCHAIN;
        }
        self.extension(Extension::Waits(WaitRecord::Threshold { nanoseconds: MILLISECOND }));
    }
}

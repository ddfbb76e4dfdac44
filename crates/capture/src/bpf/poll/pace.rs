//! When to poll: soon after a load, then ever more rarely, and never at more than a small share of
//! one CPU.

use std::time::{Duration, Instant};

use crate::sys::clock::now;

/// Loaders attach and fill tables right after they load, so polls start this far apart then.
const AFTER_A_LOAD: Duration = Duration::from_millis(5);
/// A poll is paid for by a pause of this many times its CPU time.
const IDLE_FACTOR: u32 = 100;
/// CPU time that may be spent ahead, so that a short recording has more than one poll.
const MOST_CREDIT: Duration = Duration::from_millis(50);

pub struct Pace {
    pub due: Instant,
    interval: Duration,
    longest: Duration,
    /// The CPU time of the last poll.
    cost: Duration,
    credit: Duration,
    ran: Instant,
}

impl Pace {
    /// The first poll is due at once.
    pub fn every(milliseconds: u64) -> Self {
        let (now, longest) = (Instant::now(), Duration::from_millis(milliseconds));
        let (cost, credit) = (Duration::ZERO, MOST_CREDIT);
        Self { due: now, interval: longest, longest, cost, credit, ran: now }
    }

    pub fn run_if_due(&mut self, poll: impl FnOnce()) {
        if Instant::now() < self.due {
            return;
        }
        let before = now(libc::CLOCK_THREAD_CPUTIME_ID);
        poll();
        self.cost = Duration::from_nanos(now(libc::CLOCK_THREAD_CPUTIME_ID) - before);
        let earned = self.ran.elapsed() / IDLE_FACTOR;
        self.credit = (self.credit + earned).min(MOST_CREDIT).saturating_sub(self.cost);
        self.ran = Instant::now();
        self.due = self.ran + self.interval.max(self.rest());
        self.interval = (self.interval * 2).min(self.longest);
    }

    /// The pause that earns the time for another poll.
    fn rest(&self) -> Duration {
        self.cost.saturating_sub(self.credit) * IDLE_FACTOR
    }

    pub fn hurry(&mut self) {
        self.interval = AFTER_A_LOAD;
        self.due = self.due.min((Instant::now() + AFTER_A_LOAD).max(self.ran + self.rest()));
    }

    /// A poll that has only just run would delay the end for little.
    pub fn is_worth_a_last_run(&self) -> bool {
        self.ran.elapsed() > self.cost * 4
    }
}

//! Tells whether a CPU has been offline: that stops its events for good, and without an error.

use std::io;
use std::time::Duration;

use perfdata::attr::read_format;

use super::ring::quiet_attr;
use crate::event::{PerfEvent, Watch};

/// The coarsest clock that events are timed by moves in this time.
const LONGEST_TICK: Duration = Duration::from_millis(11);

pub struct Sentinel(PerfEvent);

impl Sentinel {
    pub fn open(cpu: u32, clockid: i32) -> io::Result<Self> {
        let mut attr = quiet_attr(0, clockid);
        attr.read_format = read_format::TOTAL_TIME_ENABLED | read_format::TOTAL_TIME_RUNNING;
        PerfEvent::open(&attr, Watch::Cpu(cpu), None).map(Self)
    }

    /// Asking interrupts the CPU.
    pub fn is_alive(&self) -> bool {
        let age = || self.0.read().map_or(0, |count| count.enabled);
        let first = age();
        age() > first || {
            std::thread::sleep(LONGEST_TICK);
            age() > first
        }
    }
}

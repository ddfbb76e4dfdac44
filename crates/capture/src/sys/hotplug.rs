//! CPUs that go offline and return. That stops their events for good and without an error, although
//! the list of CPUs is the same.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use perfdata::attr::read_format;

use super::perf_event::dummy_attr;
use super::{PerfEvent, Watch, cpus, netlink};

const KERNEL_GROUP: u32 = 1;

/// Readable when the kernel has news of any device.
pub struct Uevents(OwnedFd);

impl Uevents {
    /// A sandbox may refuse this, and a user namespace gets no announcements.
    pub fn listen() -> Option<Self> {
        let protocol = libc::NETLINK_KOBJECT_UEVENT;
        netlink::socket(protocol, libc::SOCK_NONBLOCK, KERNEL_GROUP).ok().map(Self)
    }

    /// The CPUs that may have come online since the last call.
    pub fn onlined_cpus(&self) -> Vec<u32> {
        let (mut onlined, mut message) = (Vec::new(), [0; 64]);
        loop {
            match rustix::io::read(&self.0, &mut message) {
                Ok(len) => onlined.extend(onlined_cpu(&message[..len])),
                // The socket overflowed, so any CPU may be new.
                Err(rustix::io::Errno::NOBUFS) => {
                    onlined.extend(cpus::online().unwrap_or_default())
                }
                Err(_) => return onlined,
            }
        }
    }
}

impl AsFd for Uevents {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn onlined_cpu(message: &[u8]) -> Option<u32> {
    let number =
        message.strip_prefix(b"online@/devices/system/cpu/cpu")?.split(|&c| c == 0).next()?;
    std::str::from_utf8(number).ok()?.parse().ok()
}

/// The coarsest clock that events are timed by moves in this time.
const LONGEST_TICK: Duration = Duration::from_millis(11);

/// Tells whether a CPU has been offline since this was opened.
pub struct Heartbeat(PerfEvent);

impl Heartbeat {
    pub fn open(cpu: u32, clockid: i32) -> io::Result<Self> {
        let mut attr = dummy_attr(0, clockid);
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

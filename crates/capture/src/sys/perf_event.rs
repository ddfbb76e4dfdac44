//! `perf_event_open`, and what can be done with its descriptor.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP};
use perf_event_open_sys::ioctls;
use perfdata::Attr;
use perfdata::attr::{field, flag, kind, software};

/// Whose work an event sees.
#[derive(Debug, Clone, Copy)]
pub enum Watch<'a> {
    /// One thread, on one CPU or on any. Thread 0 is the caller.
    Thread { tid: u32, cpu: Option<u32> },
    /// Everything on one CPU.
    Cpu(u32),
    /// A cgroup and its descendants on one CPU. `folder` is the cgroup's open folder.
    Cgroup { folder: BorrowedFd<'a>, cpu: u32 },
}

/// A counter's value, and for how many nanoseconds it was meant to count and did count.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Count {
    pub value: u64,
    pub enabled: u64,
    pub running: u64,
}

impl Count {
    /// Adds a counter that followed the same thread on other CPUs. Both were enabled all the time.
    pub fn with_share(self, other: Self) -> Self {
        Self {
            value: self.value + other.value,
            enabled: self.enabled.max(other.enabled),
            running: self.running + other.running,
        }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            value: self.value.saturating_sub(earlier.value),
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        }
    }
}

#[derive(Debug)]
pub struct PerfEvent(OwnedFd);

impl PerfEvent {
    pub fn open(attr: &Attr, watch: Watch<'_>, leader: Option<&Self>) -> io::Result<Self> {
        let (pid, cpu, flags) = match watch {
            Watch::Thread { tid, cpu } => (tid as i32, cpu.map_or(-1, |cpu| cpu as i32), 0),
            Watch::Cpu(cpu) => (-1, cpu as i32, 0),
            Watch::Cgroup { folder, cpu } => (folder.as_raw_fd(), cpu as i32, PERF_FLAG_PID_CGROUP),
        };
        let leader = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        let flags = libc::c_ulong::from(flags | PERF_FLAG_FD_CLOEXEC);
        let mut bytes = attr.encode();
        // SAFETY: `bytes` is as long as its size field says, and the kernel writes only that field.
        let fd = unsafe {
            libc::syscall(libc::SYS_perf_event_open, bytes.as_mut_ptr(), pid, cpu, leader, flags)
        };
        check(fd as i32)?;
        // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as i32) }))
    }

    /// The id that its records carry.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the descriptor is a perf event, and the kernel writes one u64.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })?;
        Ok(id)
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event, and the argument is no pointer.
        check(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) })
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event, and the argument is no pointer.
        check(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) })
    }

    /// Sends its records to the ring of `owner`, which must be mapped already.
    pub fn set_output(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: both descriptors are perf events, and the argument is no pointer.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) })
    }

    /// Keeps only the hits of a tracepoint that pass, here and in the events that inherit it.
    pub fn set_filter(&self, filter: &str) -> io::Result<()> {
        let filter = std::ffi::CString::new(filter)?;
        // SAFETY: the descriptor is a perf event, and the kernel only reads the string.
        check(unsafe { ioctls::SET_FILTER(self.0.as_raw_fd(), filter.as_ptr().cast_mut()) })
    }

    /// Has a BPF program run for each of its samples, and for those of the events that inherit it.
    pub fn set_program(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event, and the argument is no pointer.
        check(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) })
    }

    /// Its `read_format` must be `TOTAL_TIME_ENABLED | TOTAL_TIME_RUNNING`. All is zero for a
    /// pinned event that lost its counter.
    pub fn read(&self) -> io::Result<Count> {
        let mut words = [[0; 8]; 3];
        rustix::io::read(&self.0, words.as_flattened_mut())?;
        let [value, enabled, running] = words.map(u64::from_ne_bytes);
        Ok(Count { value, enabled, running })
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn check(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Whether opening failed because this machine lacks the event, or cannot use it as asked.
pub fn is_unsupported(error: &io::Error) -> bool {
    let codes = [libc::ENOENT, libc::EOPNOTSUPP, libc::ENXIO, libc::EINVAL, libc::ENOSYS];
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

/// Sets what all the events that share a ring must agree on, so that every record ends alike.
pub fn join_recording(attr: &mut Attr, clockid: i32) {
    attr.sample_type |= field::IDENTIFIER | field::TID | field::TIME | field::CPU;
    attr.set(flag::SAMPLE_ID_ALL | flag::USE_CLOCKID, true);
    attr.clockid = clockid;
}

/// An event that reports nothing but `flags`, and that any user may open on their own tasks.
pub fn dummy_attr(flags: u64, clockid: i32) -> Attr {
    let flags = flags | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV;
    let mut attr = Attr { kind: kind::SOFTWARE, config: software::DUMMY, flags, ..Attr::default() };
    join_recording(&mut attr, clockid);
    attr
}

//! One CPU's buffer, which the kernel fills with records.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use perfdata::attr::{flag, kind, software};
use perfdata::record::MAX_SIZE;
use perfdata::{Attr, RawRecord, Record};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::thread::CpuSet;

use super::plan::join_recording;
use super::{CallGraph, Options};
use crate::event::{PerfEvent, Watch};
use crate::probe::{Capabilities, Cause};

/// Offsets in the control page.
const HEAD: usize = 1024;
const TAIL: usize = 1032;
/// Waking at this fill keeps each copy in the CPU's cache.
const LARGEST_WATERMARK: usize = 512 << 10;
const SMALLEST_RING: usize = 16 << 10;

pub struct Ring {
    pub cpu: u32,
    /// An event on ourselves that never counts. The target's events cannot own the ring: once their
    /// thread has exited, polling them returns at once.
    pub owner: PerfEvent,
    mapping: NonNull<u8>,
    pub size: usize,
    /// The least room that it had before the last drain that found records.
    least_room: usize,
}

// SAFETY: the mapping belongs to this value alone, and is tied to no thread.
unsafe impl Send for Ring {}

/// An event that reports nothing but `flags`, and that any user may open on their own tasks.
pub fn quiet_attr(flags: u64, clockid: i32) -> Attr {
    let flags = flags | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV;
    let mut attr = Attr { kind: kind::SOFTWARE, config: software::DUMMY, flags, ..Attr::default() };
    join_recording(&mut attr, clockid);
    attr
}

impl Ring {
    pub fn open_owner(cpu: u32, size: usize, clockid: i32) -> io::Result<PerfEvent> {
        let mut attr = quiet_attr(flag::DISABLED | flag::WATERMARK, clockid);
        attr.wakeup = (size / 4).min(LARGEST_WATERMARK) as u32;
        PerfEvent::open(&attr, Watch::Thread { tid: std::process::id(), cpu: Some(cpu) }, None)
    }

    /// `size` is a power of two, and at least a page.
    pub fn map(owner: PerfEvent, cpu: u32, size: usize) -> io::Result<Self> {
        let (len, access) = (rustix::param::page_size() + size, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address, so no memory in use is replaced.
        let mapping = unsafe {
            rustix::mm::mmap(std::ptr::null_mut(), len, access, MapFlags::SHARED, &owner, 0)?
        };
        let mapping = NonNull::new(mapping.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self { cpu, owner, mapping, size, least_room: usize::MAX })
    }

    /// Moves every record to the end of `out`. Returns whether there was any.
    pub fn drain(&mut self, out: &mut Vec<u8>) -> bool {
        let head = self.word(HEAD).load(Ordering::Acquire);
        let tail = self.word(TAIL).load(Ordering::Relaxed);
        let len = (head.wrapping_sub(tail) as usize).min(self.size);
        if len == 0 {
            return false;
        }
        let start = tail as usize & (self.size - 1);
        let before_wrap = len.min(self.size - start);
        // SAFETY: both parts lie in the data pages, between the tail and the head, where the kernel
        // does not write until the tail has moved.
        unsafe {
            let data = self.mapping.as_ptr().add(rustix::param::page_size());
            out.extend_from_slice(std::slice::from_raw_parts(data.add(start), before_wrap));
            out.extend_from_slice(std::slice::from_raw_parts(data, len - before_wrap));
        }
        self.word(TAIL).store(head, Ordering::Release);
        let fill = self.word(HEAD).load(Ordering::Acquire).wrapping_sub(tail) as usize;
        self.least_room = self.size.saturating_sub(fill);
        true
    }

    /// Whether a record of this size may have been dropped after the last that were drained.
    pub fn was_too_full_for(&self, record_size: usize) -> bool {
        self.least_room <= record_size
    }

    /// The records that were dropped after the last one in the ring, which must be drained and no
    /// longer in use. The kernel reports a loss only with the next record, so this causes one.
    pub fn unreported_losses(&mut self, clockid: i32) -> io::Result<u64> {
        if !self.was_too_full_for(MAX_SIZE) {
            return Ok(0);
        }
        let (cpu, owner) = (self.cpu, &self.owner);
        let rename_a_thread = || -> io::Result<()> {
            let mut only = CpuSet::new();
            if cpu as usize >= CpuSet::MAX_CPU {
                return Err(io::ErrorKind::Unsupported.into());
            }
            only.set(cpu as usize);
            rustix::thread::sched_setaffinity(None, &only)?;
            let watch = Watch::Thread { tid: 0, cpu: Some(cpu) };
            let event = PerfEvent::open(&quiet_attr(flag::COMM, clockid), watch, None)?;
            event.set_output(owner)?;
            Ok(rustix::thread::set_name(c"perfbee")?)
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, rename_a_thread)?;
            thread.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
        })?;
        let mut records = Vec::new();
        self.drain(&mut records);
        let lost = RawRecord::all(&records).map(|raw| match Record::parse(raw) {
            Ok(Record::Lost { count, .. }) => count,
            _ => 0,
        });
        Ok(lost.sum())
    }

    pub fn wake_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is an aligned word of the control page, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.mapping.as_ptr().add(offset).cast()) }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        let len = rustix::param::page_size() + self.size;
        // SAFETY: this is the mapping that `map` made, and nothing borrows from it any more.
        let _ = unsafe { rustix::mm::munmap(self.mapping.as_ptr().cast(), len) };
    }
}

pub fn default_size(call_graph: CallGraph, cpus: usize) -> usize {
    let (total, least, most) = match call_graph {
        CallGraph::Dwarf { .. } => (32 << 20, 2 << 20, 8 << 20),
        _ => (16 << 20, 512 << 10, 4 << 20),
    };
    (total / cpus.next_power_of_two()).clamp(least, most)
}

/// Maps a ring for each CPU, halving a size that the user did not choose until they all fit.
/// `explain` gives the cause if not even an event on ourselves opens.
pub fn map_all(
    cpus: &[u32],
    online: &[u32],
    options: &Options,
    explain: impl Fn(&io::Error) -> Cause,
) -> Result<(Vec<Ring>, usize), Cause> {
    let wanted = options.ring_bytes.unwrap_or(default_size(options.call_graph, cpus.len()));
    let smallest = options.ring_bytes.unwrap_or(SMALLEST_RING.max(rustix::param::page_size()));
    // Sources map rings of their own, out of the same allowance.
    let mut must_leave_room = Capabilities::current().perfmon;
    let mut size = wanted;
    'sizes: loop {
        let mut rings = Vec::new();
        for &cpu in cpus {
            let owner = match Ring::open_owner(cpu, size, options.clockid) {
                Ok(owner) => owner,
                Err(_) if !online.contains(&cpu) => continue,
                Err(error) => return Err(explain(&error)),
            };
            match Ring::map(owner, cpu, size) {
                Ok(ring) => rings.push(ring),
                Err(_) if size > smallest => {
                    size /= 2;
                    continue 'sizes;
                }
                Err(error) => return Err(map_failure(&error, size, cpus.len())),
            }
        }
        if size == wanted || size == smallest || !std::mem::take(&mut must_leave_room) {
            return Ok((rings, size));
        }
        size /= 2;
    }
}

fn map_failure(error: &io::Error, size: usize, cpus: usize) -> Cause {
    let wanted = format!("a buffer of {} KiB on each of {cpus} CPUs", size >> 10);
    if error.raw_os_error() != Some(libc::EPERM) {
        return Cause::new(format!("the kernel has no room for {wanted}"), "use a smaller -m");
    }
    Cause::new(
        format!("{wanted} is more memory than you may lock"),
        "use a smaller -m, or raise `ulimit -l` or `sysctl kernel.perf_event_mlock_kb`",
    )
}

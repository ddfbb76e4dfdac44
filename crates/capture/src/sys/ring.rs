//! One CPU's buffer, which the kernel fills with records.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use perfdata::attr::flag;
use perfdata::record::MAX_SIZE;
use perfdata::{RawRecord, Record};
use rustix::mm::ProtFlags;
use rustix::thread::CpuSet;

use super::memory::Mapping;
use super::perf_event::dummy_attr;
use super::{PerfEvent, Watch};

/// Offsets in the control page.
const HEAD: usize = 1024;
const TAIL: usize = 1032;
/// Waking at this fill keeps each copy in the CPU's cache.
const LARGEST_WATERMARK: usize = 512 << 10;

pub struct Ring {
    pub cpu: u32,
    /// An event on ourselves that never counts. The target's events cannot own the ring: once their
    /// thread has exited, polling them returns at once.
    pub owner: PerfEvent,
    mapping: Mapping,
    pub size: usize,
    /// The least room that it had before the last drain that found records.
    least_room: usize,
}

impl Ring {
    pub fn open_owner(cpu: u32, size: usize, clockid: i32) -> io::Result<PerfEvent> {
        let mut attr = dummy_attr(flag::DISABLED | flag::WATERMARK, clockid);
        attr.wakeup = (size / 4).min(LARGEST_WATERMARK) as u32;
        PerfEvent::open(&attr, Watch::Thread { tid: std::process::id(), cpu: Some(cpu) }, None)
    }

    /// `size` is a power of two, and at least a page.
    pub fn map(owner: PerfEvent, cpu: u32, size: usize) -> io::Result<Self> {
        let (len, access) = (rustix::param::page_size() + size, ProtFlags::READ | ProtFlags::WRITE);
        let mapping = Mapping::new(&owner, 0, len, access)?;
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
            let data = self.mapping.words().as_ptr().cast::<u8>().add(rustix::param::page_size());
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
            let event = PerfEvent::open(&dummy_attr(flag::COMM, clockid), watch, None)?;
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
        &self.mapping.words()[offset / 8]
    }
}

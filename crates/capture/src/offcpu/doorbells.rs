//! Perf events that exist only for the interrupt that a write to them raises.

use std::os::fd::{AsFd, AsRawFd};
use std::{io, ptr};

use libbpf_rs::{MapCore, MapFlags};
use perfdata::Attr;
use perfdata::attr::{field, kind, software};
use rustix::mm::{self, ProtFlags};

use crate::bpf::Error;
use crate::event::{PerfEvent, Watch};

/// The mapping of one event's ring, which keeps the event alive.
pub struct Doorbell {
    address: usize,
    len: usize,
}

/// Puts one into `map` for each CPU that is online.
pub fn install(map: &impl MapCore) -> Result<Vec<Doorbell>, Error> {
    let attr = Attr {
        kind: kind::SOFTWARE,
        config: software::BPF_OUTPUT,
        sample_type: field::RAW,
        sample_period: 1,
        wakeup: 1,
        ..Attr::default()
    };
    let mut doorbells = Vec::new();
    for cpu in crate::cpus::online()? {
        let event = match PerfEvent::open(&attr, Watch::Cpu(cpu), None) {
            Ok(event) => event,
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => continue,
            Err(error) => return Err(crate::probe::perf_open_failure(&error, &attr, None).into()),
        };
        doorbells.push(Doorbell::map(&event)?);
        map.update(&cpu.to_ne_bytes(), &event.as_fd().as_raw_fd().to_ne_bytes(), MapFlags::ANY)?;
    }
    Ok(doorbells)
}

impl Doorbell {
    /// A read-only ring overwrites itself, so nobody needs to empty it.
    fn map(event: &PerfEvent) -> io::Result<Self> {
        let len = 2 * rustix::param::page_size();
        // SAFETY: the kernel picks a free address, and nothing ever reads the mapping.
        let address = unsafe {
            mm::mmap(ptr::null_mut(), len, ProtFlags::READ, mm::MapFlags::SHARED, event, 0)?
        };
        Ok(Self { address: address as usize, len })
    }
}

impl Drop for Doorbell {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and nothing refers to it.
        let _ = unsafe { mm::munmap(self.address as *mut _, self.len) };
    }
}

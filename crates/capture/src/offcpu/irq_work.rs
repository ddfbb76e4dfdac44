//! Perf events that exist only for the `irq_work` interrupt that a write to them raises.

use std::os::fd::{AsFd, AsRawFd};

use libbpf_rs::{MapCore, MapFlags};
use perfdata::Attr;
use perfdata::attr::{field, kind, software};
use rustix::mm::ProtFlags;

use crate::sys::memory::Mapping;
use crate::sys::{Cause, PerfEvent, Watch, cpus, explain};

/// Puts one into `map` for each CPU that is online. They live as long as their rings are mapped.
pub fn open_events(map: &impl MapCore) -> Result<Vec<Mapping>, Cause> {
    let attr = Attr {
        kind: kind::SOFTWARE,
        config: software::BPF_OUTPUT,
        sample_type: field::RAW,
        sample_period: 1,
        wakeup: 1,
        ..Attr::default()
    };
    let mut rings = Vec::new();
    for cpu in cpus::online()? {
        let event = match PerfEvent::open(&attr, Watch::Cpu(cpu), None) {
            Ok(event) => event,
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => continue,
            Err(error) => return Err(explain::perf_open_failure(&error, &attr, None)),
        };
        // A read-only ring overwrites itself, so nobody needs to empty it.
        rings.push(Mapping::new(&event, 0, 2 * rustix::param::page_size(), ProtFlags::READ)?);
        map.update(&cpu.to_ne_bytes(), &event.as_fd().as_raw_fd().to_ne_bytes(), MapFlags::ANY)?;
    }
    Ok(rings)
}

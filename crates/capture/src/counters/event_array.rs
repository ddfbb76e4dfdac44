//! The map through which BPF programs read counters, as `bpf/counters.h` lays it out.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libbpf_rs::libbpf_sys::BPF_FUNC_perf_event_read_value;
use libbpf_rs::{MapCore, MapFlags, MapHandle, ProgramType};
use perfdata::Attr;
use perfdata::attr::flag;

use super::Error;
use crate::event::{self, Cores, Spec};
use crate::sys::perf_event::is_unsupported;
use crate::sys::{Cause, PerfEvent, Watch, cpus};

pub const MAX_EVENTS: usize = 32;

pub struct EventArray {
    pub map: MapHandle,
    /// Whether BPF can tell for how long a counter had the hardware.
    pub reads_times: bool,
}

impl EventArray {
    pub fn size() -> io::Result<u32> {
        Ok(cpus::number_limit()? * MAX_EVENTS as u32)
    }

    pub fn kernel_reads_times() -> bool {
        ProgramType::RawTracepoint
            .is_helper_supported(BPF_FUNC_perf_event_read_value)
            .unwrap_or(false)
    }

    /// Opens a counter, which then lives as long as its place in the map. Returns false if the CPU
    /// is offline or lacks the event.
    pub fn install(&self, cpu: u32, slot: usize, mut attr: Attr) -> io::Result<bool> {
        if !self.reads_times {
            // Multiplexing would go unseen, whereas a pinned event fails to read.
            attr.set(flag::PINNED, true);
        }
        let Some(event) = open_if_present(&attr, cpu)? else { return Ok(false) };
        let fd = event.as_fd().as_raw_fd().to_ne_bytes();
        self.map.update(&key(cpu, slot), &fd, MapFlags::ANY).map_err(io::Error::other)?;
        Ok(true)
    }

    pub fn remove(&self, cpu: u32, slot: usize) {
        // It fails only for an empty place.
        let _ = self.map.delete(&key(cpu, slot));
    }
}

fn key(cpu: u32, slot: usize) -> [u8; 4] {
    (cpu * MAX_EVENTS as u32 + slot as u32).to_ne_bytes()
}

/// `None` if the CPU is offline or lacks the event.
pub fn open_if_present(attr: &Attr, cpu: u32) -> io::Result<Option<PerfEvent>> {
    match PerfEvent::open(&event::for_cpu(*attr, cpu), Watch::Cpu(cpu), None) {
        Err(error) if is_unsupported(&error) || error.raw_os_error() == Some(libc::ENODEV) => {
            Ok(None)
        }
        opened => opened.map(Some),
    }
}

/// Refuses the events that BPF cannot divide between those who caused them.
pub fn check(specs: &[Spec]) -> Result<(), Error> {
    for spec in specs {
        if spec.uncore {
            let cause = Cause::new("it counts a package, which BPF cannot divide", "use -a alone");
            return Err(Error::event(spec, cause));
        }
        if spec.core_pmu.is_some() && Cores::of_machine().needs_cpu(spec) {
            let detail = "before Linux 6.6, BPF cannot count it on one kind of core alone";
            return Err(Error::event(spec, Cause::new(detail, "use the PMU's own name for it")));
        }
        if spec.probe.is_some() || spec.filter.is_some() {
            let detail = "probes and filters need counters of their own";
            return Err(Error::event(
                spec,
                Cause::new(detail, "leave out -b, -u and --bpf-counters"),
            ));
        }
        if spec.joins_group {
            let cause = Cause::new("BPF reads each event by itself", "leave out the braces");
            return Err(Error::event(spec, cause));
        }
    }
    Ok(())
}

//! What this process costs, under the names that Prometheus's own clients use.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

use crate::serve::exposition::Exposition;

pub fn expose(out: &mut Exposition, started: SystemTime) {
    out.gauge("perfbee_build_info", "Always 1.")
        .value(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    let started = started.duration_since(UNIX_EPOCH).unwrap_or_default();
    out.gauge("process_start_time_seconds", "When perfbee started, in Unix time.")
        .value(&[], started.as_secs_f64());
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    out.counter("process_cpu_seconds_total", "perfbee's user and system CPU time.")
        .value(&[], cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
    let statm = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    if let Some(pages) = statm.split(' ').nth(1).and_then(|pages| pages.parse::<usize>().ok()) {
        out.gauge("process_resident_memory_bytes", "perfbee's resident memory.")
            .value(&[], pages * rustix::param::page_size());
    }
    if let Ok(descriptors) = fs::read_dir("/proc/self/fd") {
        // One of them is the listing itself.
        out.gauge("process_open_fds", "perfbee's open file descriptors.")
            .value(&[], descriptors.skip(1).count());
    }
}

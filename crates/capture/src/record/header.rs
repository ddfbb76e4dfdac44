//! What a recording says of the machine, before any sample.

use std::fs;

use perfdata::Features;
use perfdata::extension::Session;
use perfdata::features::{Clock, Cpus};

use super::Error;
use super::plan::Plan;
use crate::event;
use crate::source::Options;
use crate::sys::{clock, cpus, settings};

pub fn features(options: &Options, plan: &Plan) -> Result<Features, Error> {
    Ok(Features {
        cpus: Some(Cpus { available: cpus::number_limit()?, online: cpus::online()?.len() as u32 }),
        groups: plan.groups(),
        clock: Some(Clock {
            clockid: options.clockid as u32,
            unix_ns: clock::now(libc::CLOCK_REALTIME),
            clock_ns: clock::now(options.clockid),
        }),
        tracing: event::tracing_data(&plan.specs)?,
        compression: options.compression,
        ..machine_features()
    })
}

/// The part that does not depend on what is recorded.
pub fn machine_features() -> Features {
    let system = rustix::system::uname();
    let text = |field: &std::ffi::CStr| Some(field.to_string_lossy().into_owned());
    let memory = first_value("/proc/meminfo", "MemTotal");
    Features {
        hostname: text(system.nodename()),
        os_release: text(system.release()),
        version: Some(format!("perfbee {}", env!("CARGO_PKG_VERSION"))),
        arch: text(system.machine()),
        cpu_description: first_value("/proc/cpuinfo", "model name"),
        total_memory_kb: memory.and_then(|value| value.trim_end_matches(" kB").parse().ok()),
        command_line: std::env::args_os().map(|word| word.to_string_lossy().into()).collect(),
        ..Features::default()
    }
}

pub fn session() -> Session {
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Session { boot_id: boot_id.trim().to_owned(), privilege: settings::privilege() }
}

/// Reads no further than the line that is wanted: /proc/cpuinfo is slow on a large machine.
fn first_value(path: &str, key: &str) -> Option<String> {
    use std::io::BufRead;
    let mut lines = std::io::BufReader::with_capacity(512, fs::File::open(path).ok()?).lines();
    let line = lines.find_map(|line| line.ok().filter(|line| line.starts_with(key)))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

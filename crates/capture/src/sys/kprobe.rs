//! Attaching BPF programs to the kernel's functions. Each probe hangs on a descriptor.

use std::ffi::CString;
use std::fs;
use std::os::fd::BorrowedFd;

use perfdata::Attr;
use perfdata::attr::flag;

use super::explain::perf_open_failure;
use super::{Cause, PerfEvent, Watch};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Function {
    pub name: String,
    /// 0 if the kernel hides it.
    pub address: u64,
}

fn pmu() -> Result<u32, Cause> {
    let kind = fs::read_to_string("/sys/bus/event_source/devices/kprobe/type").unwrap_or_default();
    kind.trim().parse().map_err(|_| {
        Cause::new("the kernel has no kprobes", "use a tracepoint, or a kernel with CONFIG_KPROBES")
    })
}

/// The functions of the kernel and its modules. It fails where none could be probed.
pub fn functions() -> Result<Vec<Function>, Cause> {
    pmu()?;
    let listing = fs::read_to_string("/proc/kallsyms")
        .map_err(|error| Cause::without_fix(format!("cannot read /proc/kallsyms: {error}")))?;
    let function = |line: &str| {
        let mut words = line.split_whitespace();
        let (address, kind, name) = (words.next()?, words.next()?, words.next()?);
        let address = u64::from_str_radix(address, 16).ok()?;
        let is_padding = name.starts_with("__pfx_") || name.starts_with("__cfi_");
        ("tTwW".contains(kind) && !is_padding).then(|| Function { name: name.into(), address })
    };
    Ok(listing.lines().filter_map(function).collect())
}

/// Of two programs at one place, the one that is attached later runs first.
pub fn attach(program: BorrowedFd<'_>, functions: &[Function]) -> Result<Vec<PerfEvent>, Cause> {
    let one = |function: &Function| {
        let name = CString::new(&*function.name).unwrap_or_default();
        // Only an address tells apart the functions that share a name.
        let config1 = if function.address == 0 { name.as_ptr() as u64 } else { 0 };
        let (kind, config2, flags) = (pmu()?, function.address, flag::DISABLED);
        let attr = Attr { kind, config1, config2, flags, ..Attr::default() };
        let opened = PerfEvent::open(&attr, Watch::Thread { tid: 0, cpu: None }, None);
        let attached = opened.and_then(|event| event.set_program(program).map(|()| event));
        attached.map_err(|error| match error.raw_os_error() {
            Some(libc::EINVAL | libc::ENOENT | libc::EILSEQ | libc::EADDRNOTAVAIL) => Cause::new(
                format!("the kernel allows no probe on {}", function.name),
                "choose its caller",
            ),
            _ => perf_open_failure(&error, &attr, None),
        })
    };
    functions.iter().map(one).collect()
}

//! Our privileges, and the kernel's settings that limit them.

use std::fs;
use std::os::unix::fs::MetadataExt;

use perfdata::Attr;
use perfdata::attr::{field, flag};
use perfdata::extension::Privilege;
use rustix::thread::CapabilitySet;

use super::{PerfEvent, Watch, procfs};

/// The kernel gives its first namespaces fixed inode numbers.
const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

/// The capabilities that count for the whole machine. CAP_SYS_ADMIN implies `perfmon` and `bpf`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Capabilities {
    pub admin: bool,
    pub perfmon: bool,
    pub bpf: bool,
    pub syslog: bool,
    /// We are in a user namespace, where even root has none of them.
    pub confined: bool,
}

impl Capabilities {
    pub fn current() -> Self {
        if !in_namespace("user", FIRST_USER_NAMESPACE) {
            return Self { confined: true, ..Self::default() };
        }
        let held = rustix::thread::capabilities(None).map(|sets| sets.effective);
        let has = |capability| held.is_ok_and(|held| held.contains(capability));
        let admin = has(CapabilitySet::SYS_ADMIN);
        Self {
            admin,
            perfmon: admin || has(CapabilitySet::PERFMON),
            bpf: admin || has(CapabilitySet::BPF),
            syslog: has(CapabilitySet::SYSLOG),
            confined: false,
        }
    }
}

pub fn privilege() -> Privilege {
    match Capabilities::current() {
        Capabilities { admin: true, .. } => Privilege::Admin,
        Capabilities { perfmon: true, bpf: true, .. } => Privilege::BpfPerfmon,
        _ => Privilege::None,
    }
}

/// Whether our process ids are the kernel's own, which BPF programs see.
pub fn in_first_pid_namespace() -> bool {
    in_namespace("pid", FIRST_PID_NAMESPACE)
}

fn in_namespace(kind: &str, inode: u64) -> bool {
    // A kernel without this kind of namespace has no such file.
    fs::metadata(format!("/proc/self/ns/{kind}")).ok().is_none_or(|file| file.ino() == inode)
}

/// A numeric setting such as `kernel.perf_event_paranoid`. `None` if it is absent or unreadable.
pub fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?.trim().parse().ok()
}

/// `integrity` or `confidentiality`, if the kernel is locked down. Only securityfs tells the first.
pub fn lockdown() -> Option<String> {
    let Ok(modes) = fs::read_to_string("/sys/kernel/security/lockdown") else {
        return hides_registers().then(|| "confidentiality".to_owned());
    };
    let mode = modes.split_once('[')?.1.split_once(']')?.0;
    (mode != "none").then(|| mode.to_owned())
}

/// Lockdown refuses an event that samples the interrupted registers, and no other.
fn hides_registers() -> bool {
    let open = |sample_type, sample_regs_intr| {
        let plain = super::perf_event::dummy_attr(flag::DISABLED, libc::CLOCK_MONOTONIC);
        let attr = Attr { sample_type, sample_regs_intr, ..plain };
        PerfEvent::open(&attr, Watch::Thread { tid: 0, cpu: None }, None)
    };
    open(field::REGS_INTR, 1).is_err_and(|error| error.raw_os_error() == Some(libc::EPERM))
        && open(0, 0).is_ok()
}

pub(crate) fn is_jit_hardened() -> bool {
    sysctl("net.core.bpf_jit_harden").is_some_and(|level| level > 0)
}

/// Whether a seccomp filter stands between us and the kernel, as in most containers.
pub(super) fn has_seccomp_filter() -> bool {
    procfs::status("self", "Seccomp").is_some_and(|mode| mode == "2")
}

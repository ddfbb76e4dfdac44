//! Why the kernel said no. It has one errno for many causes, so the settings decide among them.

use std::io;
use std::path::Path;

use perfdata::Attr;
use perfdata::attr::{flag, kind};
use rustix::process::Resource;

use super::settings::{Capabilities, has_seccomp_filter, lockdown, sysctl};
use super::{Cause, btf};

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";
/// The kernel's own "not supported", which has no name in libc.
pub const ENOTSUPP: i32 = 524;

/// Explains a failed `perf_event_open` of `attr` on the task `tid`, or on a whole CPU or cgroup.
pub fn perf_open_failure(error: &io::Error, attr: &Attr, tid: Option<u32>) -> Cause {
    let hardware = matches!(attr.kind, kind::HARDWARE | kind::CACHE | kind::RAW);
    let highest_rate = sysctl("kernel.perf_event_max_sample_rate").unwrap_or(i64::MAX) as u64;
    match error.raw_os_error().unwrap_or(0) {
        libc::EACCES | libc::EPERM => perf_refusal(attr, tid),
        libc::EMFILE => file_limit(),
        libc::ESRCH => Cause::without_fix("the task has exited"),
        libc::ENOSYS => Cause::new(
            "the kernel or its sandbox has no perf events",
            "use a kernel built with CONFIG_PERF_EVENTS",
        ),
        libc::EINVAL if attr.has(flag::FREQ) && attr.sample_period > highest_rate => Cause::new(
            format!("the kernel allows at most {highest_rate} samples a second"),
            format!("run `sysctl kernel.perf_event_max_sample_rate={}`", attr.sample_period),
        ),
        libc::EOPNOTSUPP | libc::EINVAL if attr.precise() > 0 => {
            Cause::new("this CPU cannot sample it so precisely", "use fewer `p` modifiers")
        }
        libc::ENOENT | libc::ENODEV | libc::ENXIO | libc::EOPNOTSUPP if hardware && !has_pmu() => {
            Cause::new(
                "this machine has no hardware counters, as is usual in a virtual machine",
                "use `-e cpu-clock`",
            )
        }
        libc::EOPNOTSUPP if attr.sample_period > 0 => {
            Cause::new("its counter cannot interrupt, so it cannot sample", "use `-e cpu-clock`")
        }
        libc::ENODEV if tid.is_none() => {
            Cause::without_fix("the CPU is offline or lacks the event")
        }
        libc::ENOENT | libc::ENODEV | libc::ENXIO | libc::EOPNOTSUPP => {
            Cause::without_fix("this machine does not have the event")
        }
        libc::EBUSY => Cause::without_fix("another program has the counters to itself"),
        libc::ENOSPC => Cause::without_fix("every hardware slot for it is in use"),
        libc::EOVERFLOW => Cause::new(
            "the stack depth is above the kernel's limit",
            "raise `sysctl kernel.perf_event_max_stack`",
        ),
        libc::E2BIG => Cause::without_fix("the kernel is too old for one of its settings"),
        libc::EINVAL => Cause::without_fix(
            "the kernel rejects its settings (a modifier, a term or a group too large for the CPU)",
        ),
        _ => Cause::without_fix(error.to_string()),
    }
}

fn perf_refusal(attr: &Attr, tid: Option<u32>) -> Cause {
    let held = Capabilities::current();
    let paranoid = sysctl("kernel.perf_event_paranoid").unwrap_or(2);
    let (what, allowed_at) = match tid {
        _ if attr.kind == kind::TRACEPOINT && attr.samples(perfdata::attr::field::RAW) => {
            ("sampling tracepoints", -1)
        }
        None => ("watching whole CPUs", 0),
        Some(_) if !attr.has(flag::EXCLUDE_KERNEL) => ("watching the kernel", 1),
        Some(_) => ("perf events", 2),
    };
    if paranoid > allowed_at && !held.perfmon {
        let who = if held.confined { "outside this user namespace" } else { "as root" };
        return Cause::new(
            format!(
                "kernel.perf_event_paranoid is {paranoid}, which reserves {what} for CAP_PERFMON"
            ),
            format!("run {who}, or run `sysctl kernel.perf_event_paranoid={allowed_at}`"),
        );
    }
    if paranoid > 2 && !held.admin {
        return Cause::new(
            format!(
                "kernel.perf_event_paranoid is {paranoid}, which this kernel takes to reserve perf \
                 events for CAP_SYS_ADMIN"
            ),
            "run as root, or run `sysctl kernel.perf_event_paranoid=2`",
        );
    }
    if let Some(cause) = locked_down() {
        return cause;
    }
    match tid {
        Some(tid) if !held.perfmon && std::fs::read_link(format!("/proc/{tid}/exe")).is_err() => {
            Cause::new(
                format!("task {tid} belongs to another user or is not dumpable"),
                "run as root",
            )
        }
        _ => policy("perf_event_open"),
    }
}

/// Explains a failure to load or attach a tracing program, or to make its maps. `errno` is positive.
pub fn bpf_failure(errno: i32) -> Cause {
    let held = Capabilities::current();
    match errno {
        libc::ENOSYS => Cause::new(
            "the kernel or its sandbox has no BPF",
            "use a kernel with CONFIG_BPF_SYSCALL",
        ),
        libc::EMFILE => file_limit(),
        _ if held.confined => Cause::new(
            "BPF needs capabilities that no user namespace can give",
            "run outside the user namespace",
        ),
        _ if !held.bpf || !held.perfmon => {
            Cause::new("BPF needs CAP_BPF and CAP_PERFMON", "run as root")
        }
        _ if !Path::new(KERNEL_BTF).exists() => Cause::new(
            format!("the kernel has no BTF ({KERNEL_BTF} is missing)"),
            "use a kernel built with CONFIG_DEBUG_INFO_BTF, with sysfs mounted",
        ),
        _ => locked_down().unwrap_or_else(|| privileged_bpf_failure(errno)),
    }
}

/// Finds the true cause of a failure to open, load or attach a skeleton.
impl From<libbpf_rs::Error> for Cause {
    fn from(error: libbpf_rs::Error) -> Self {
        // libbpf-rs shows its errno only as text.
        let text = format!("{error:#}");
        let errno = text.rsplit_once("(os error ").and_then(|(_, rest)| rest.split_once(')'));
        match errno.and_then(|(number, _)| number.parse().ok()) {
            Some(errno) => bpf_failure(errno),
            None => Self::without_fix(text),
        }
    }
}

/// For the errors of `bpf()`. Those of `perf_event_open` need [`perf_open_failure`].
impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(errno) => bpf_failure(errno),
            None => Self::without_fix(error.to_string()),
        }
    }
}

/// Before 5.11, maps had a field for their charge against the memlock limit.
pub(crate) fn memlock_counts() -> bool {
    rustix::process::getrlimit(Resource::Memlock).current.is_some()
        && btf::has_field("bpf_map", "memory")
}

fn privileged_bpf_failure(errno: i32) -> Cause {
    let memlock = rustix::process::getrlimit(Resource::Memlock).current;
    match (errno, memlock) {
        (libc::EPERM, Some(limit)) if memlock_counts() => Cause::new(
            format!("this kernel counts BPF maps as locked memory, limited to {} KiB", limit >> 10),
            "run `ulimit -l unlimited`",
        ),
        (libc::EPERM, _) => policy("this BPF program"),
        (libc::ENOMEM, _) => Cause::without_fix("there is too little memory for the BPF maps"),
        (ENOTSUPP | libc::EOPNOTSUPP | libc::EINVAL, _)
            if sysctl("net.core.bpf_jit_enable") == Some(0) =>
        {
            jit_is_off()
        }
        (ENOTSUPP | libc::EOPNOTSUPP | libc::ENOENT | libc::ESRCH, _) => {
            Cause::new("this kernel lacks a hook that the BPF program needs", "use a newer kernel")
        }
        (libc::EINVAL | libc::EACCES | libc::E2BIG, _) => {
            Cause::new("the kernel's verifier rejects the BPF program", "add -v to see its log")
        }
        _ => Cause::without_fix(io::Error::from_raw_os_error(errno).to_string()),
    }
}

pub(crate) fn jit_is_off() -> Cause {
    Cause::new("the BPF JIT is off", "run `sysctl net.core.bpf_jit_enable=1`")
}

fn locked_down() -> Option<Cause> {
    (lockdown()? == "confidentiality").then(|| {
        Cause::new(
            "the kernel is locked down for confidentiality, which hides its memory even from root",
            "boot with `lockdown=integrity`",
        )
    })
}

fn policy(what: &str) -> Cause {
    if has_seccomp_filter() {
        let detail = format!("a seccomp filter or a security policy refuses {what}");
        return Cause::new(detail, "allow it in the container's profile, or run on the host");
    }
    Cause::without_fix(format!("the kernel's security policy refuses {what}"))
}

pub(crate) fn file_limit() -> Cause {
    let limit = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Cause::new(
        format!("more descriptors are needed than the limit of {limit} open files"),
        format!("run `ulimit -n {}`", limit.saturating_mul(16).clamp(4096, 1 << 20)),
    )
}

/// Core PMUs are called `cpu`, or list the CPUs that they cover.
pub fn has_pmu() -> bool {
    let devices = std::fs::read_dir("/sys/bus/event_source/devices").into_iter().flatten();
    devices.flatten().any(|pmu| pmu.file_name() == "cpu" || pmu.path().join("cpus").exists())
}

/// Explains why tracefs could be neither read nor mounted.
pub fn tracefs_failure(error: &io::Error) -> Cause {
    locked_down().unwrap_or_else(|| match error.raw_os_error() {
        Some(libc::ENODEV) => {
            Cause::new("the kernel has no tracefs", "use a kernel built with CONFIG_FTRACE")
        }
        _ if !Capabilities::current().admin => Cause::new(
            "tracefs is not mounted where you may read it",
            "run as root, or run `mount -t tracefs -o mode=755,gid=$(id -g) none /sys/kernel/tracing`",
        ),
        Some(libc::EPERM | libc::EACCES) => policy("a mount of tracefs"),
        _ => Cause::without_fix(error.to_string()),
    })
}

/// Explains why /proc/kallsyms gives no addresses.
pub fn hidden_kernel_addresses() -> Cause {
    match sysctl("kernel.kptr_restrict") {
        _ if std::fs::File::open("/proc/kallsyms").is_err() => Cause::new(
            "/proc/kallsyms is missing or unreadable",
            "use a kernel built with CONFIG_KALLSYMS, and do not mask the file",
        ),
        Some(2..) => Cause::new(
            "kernel.kptr_restrict is 2, which hides addresses even from root",
            "run `sysctl kernel.kptr_restrict=1`",
        ),
        _ if !Capabilities::current().syslog => Cause::new(
            "the kernel shows its addresses only with CAP_SYSLOG",
            "run as root, or run `sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1`",
        ),
        _ => Cause::new("/proc/kallsyms lists no addresses", "do not mask the file"),
    }
}

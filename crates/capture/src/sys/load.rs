//! What every user of a BPF skeleton needs: set-up, questions for the kernel, and true causes.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;

use libbpf_rs::libbpf_sys as raw;

use super::btf::kernel_btf;
use super::{Capabilities, Cause, bpf, explain, limits, settings};

/// Whether tracing programs may be loaded, as far as capabilities go.
pub fn may_trace() -> bool {
    let held = Capabilities::current();
    held.bpf && held.perfmon
}

/// Call this before opening a skeleton. It fails early where none could load.
pub fn prepare() -> Result<(), Cause> {
    bpf::set_up();
    if !may_trace() || kernel_btf().is_none() {
        return Err(explain::bpf_failure(libc::EPERM));
    }
    // libbpf asks for no memlock limit at all, which takes a capability.
    limits::raise_limits();
    Ok(())
}

/// Whether fentry and fexit programs load and attach here. It is tried once, with an empty one.
pub fn fentry_allowed() -> Result<(), Cause> {
    static ANSWER: OnceLock<Result<(), Cause>> = OnceLock::new();
    ANSWER.get_or_init(|| bpf::attach(&fentry_loads()?).map(drop).map_err(explain_fentry)).clone()
}

/// The quick half of [`fentry_allowed`]: detaching waits for every CPU.
pub(crate) fn fentry_loads() -> Result<OwnedFd, Cause> {
    prepare()?;
    let targets = ["bpf_prog_kallsyms_add", "bpf_fentry_test1"];
    let target = targets.iter().find_map(|name| kernel_btf()?.find(name, raw::BTF_KIND_FUNC));
    load_empty(Some(target.unwrap_or(0))).map_err(explain_fentry)
}

/// Finds the true cause of a failure that only fentry programs meet.
pub(crate) fn explain_fentry(error: io::Error) -> Cause {
    match error.raw_os_error() {
        Some(libc::EPERM) if !explain::memlock_counts() && settings::lockdown().is_none() => {
            Cause::without_fix("this machine refuses fentry programs, even to root")
        }
        Some(explain::ENOTSUPP | libc::EOPNOTSUPP) => {
            Cause::without_fix("this kernel cannot attach fentry programs on this architecture")
        }
        _ => error.into(),
    }
}

/// `fentry` is the function to trace. Without one, the program is a socket filter.
pub(crate) fn load_empty(fentry: Option<u32>) -> io::Result<OwnedFd> {
    const RETURN_ZERO: [u64; 2] = [0xb7, 0x95];
    let mut options = raw::bpf_prog_load_opts {
        sz: size_of::<raw::bpf_prog_load_opts>() as _,
        expected_attach_type: fentry.map_or(0, |_| raw::BPF_TRACE_FENTRY),
        attach_btf_id: fentry.unwrap_or(0),
        ..Default::default()
    };
    // SAFETY: the strings, the two instructions and the options outlive the call, which returns a
    // new descriptor.
    unsafe {
        bpf::new_fd(raw::bpf_prog_load(
            fentry.map_or(raw::BPF_PROG_TYPE_SOCKET_FILTER, |_| raw::BPF_PROG_TYPE_TRACING),
            c"perfbee_probe".as_ptr(),
            c"Dual BSD/GPL".as_ptr(),
            RETURN_ZERO.as_ptr().cast(),
            RETURN_ZERO.len() as _,
            &mut options,
        ))
    }
}

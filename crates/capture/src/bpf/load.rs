//! What every user of a BPF skeleton needs: set-up, questions for the kernel, and true causes.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};
use std::{fmt, io, ptr};

use libbpf_rs::{PrintLevel, libbpf_sys as raw};
use rustix::process::{Resource, getrlimit};

use super::kernel_btf::kernel_btf;
use super::sys;
use crate::probe::{self, Cause};

static VERBOSE: AtomicBool = AtomicBool::new(false);

/// Why something about BPF cannot be done, in one line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub cause: String,
    /// What would make it work.
    pub fix: Option<String>,
}

impl Error {
    pub fn new(cause: impl Into<String>, fix: Option<&str>) -> Self {
        Self { cause: cause.into(), fix: fix.map(str::to_owned) }
    }

    /// Puts what was being tried, such as "cannot count with BPF", before the cause.
    pub fn context(self, what: &str) -> Self {
        Self { cause: format!("{what}: {}", self.cause), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.cause)?;
        self.fix.iter().try_for_each(|fix| write!(out, "; {fix}"))
    }
}

impl std::error::Error for Error {}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self { cause: cause.detail, fix: cause.fix }
    }
}

impl From<Error> for Cause {
    fn from(error: Error) -> Self {
        Self { detail: error.cause, fix: error.fix }
    }
}

/// Finds the true cause of a failure to open, load or attach a skeleton.
impl From<libbpf_rs::Error> for Error {
    fn from(error: libbpf_rs::Error) -> Self {
        // libbpf-rs shows its errno only as text.
        let text = format!("{error:#}");
        let errno = text.rsplit_once("(os error ").and_then(|(_, rest)| rest.split_once(')'));
        match errno.and_then(|(number, _)| number.parse().ok()) {
            Some(errno) => probe::bpf_failure(errno).into(),
            None => Self::new(text, None),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(errno) => probe::bpf_failure(errno).into(),
            None => Self::new(error.to_string(), None),
        }
    }
}

/// Whether tracing programs may be loaded, as far as capabilities go.
pub fn may_trace() -> bool {
    let held = probe::Capabilities::current();
    held.bpf && held.perfmon
}

/// Before 5.11, maps had a field for their charge against the memlock limit.
pub(crate) fn memlock_counts() -> bool {
    getrlimit(Resource::Memlock).current.is_some() && has_field("bpf_map", "memory")
}

/// Lets libbpf's log through to standard error.
pub fn set_verbose(verbose: bool) {
    VERBOSE.store(verbose, Ordering::Relaxed);
}

/// Call this before opening a skeleton. It fails early where none could load.
pub fn prepare() -> Result<(), Error> {
    set_up();
    if !may_trace() || kernel_btf().is_none() {
        return Err(probe::bpf_failure(libc::EPERM).into());
    }
    // libbpf asks for no memlock limit at all, which takes a capability.
    crate::target::raise_limits();
    Ok(())
}

pub(super) fn set_up() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        libbpf_rs::set_print(Some((PrintLevel::Info, |_, line| {
            if VERBOSE.load(Ordering::Relaxed) {
                let _ = io::Write::write_all(&mut io::stderr(), line.as_bytes());
            }
        })));
    });
}

/// Whether fentry could name this kernel function.
pub fn has_function(name: &str) -> bool {
    kernel_btf().and_then(|btf| btf.find(name, raw::BTF_KIND_FUNC)).is_some()
}

/// Whether `tp_btf/NAME` exists.
pub fn has_tracepoint(name: &str) -> bool {
    let typedef = format!("btf_trace_{name}");
    kernel_btf().and_then(|btf| btf.find(&typedef, raw::BTF_KIND_TYPEDEF)).is_some()
}

pub fn has_field(structure: &str, field: &str) -> bool {
    kernel_btf().is_some_and(|btf| {
        btf.find(structure, raw::BTF_KIND_STRUCT)
            .is_some_and(|id| btf.has_member(id, field.as_bytes()))
    })
}

/// Whether fentry and fexit programs load and attach here. It is tried once, with an empty one.
pub fn fentry_allowed() -> Result<(), Error> {
    static ANSWER: OnceLock<Result<(), Error>> = OnceLock::new();
    ANSWER.get_or_init(|| attach(&fentry_loads()?).map(drop).map_err(explain_fentry)).clone()
}

/// Attaches a tracing program to the place that it was loaded for, and returns the link.
pub(super) fn attach(program: &OwnedFd) -> io::Result<OwnedFd> {
    // SAFETY: a tracing program needs no name, and the call returns a new descriptor.
    unsafe { sys::new_fd(raw::bpf_raw_tracepoint_open(ptr::null(), program.as_raw_fd())) }
}

/// The quick half of [`fentry_allowed`]: detaching waits for every CPU.
pub(super) fn fentry_loads() -> Result<OwnedFd, Error> {
    prepare()?;
    let targets = ["bpf_prog_kallsyms_add", "bpf_fentry_test1"];
    let target = targets.iter().find_map(|name| kernel_btf()?.find(name, raw::BTF_KIND_FUNC));
    load_empty(Some(target.unwrap_or(0))).map_err(explain_fentry)
}

/// Finds the true cause of a failure that only fentry programs meet.
pub(super) fn explain_fentry(error: io::Error) -> Error {
    const KERNEL_ENOTSUPP: i32 = 524;
    match error.raw_os_error() {
        Some(libc::EPERM) if !memlock_counts() && probe::lockdown().is_none() => {
            Error::new("this machine refuses fentry programs, even to root", None)
        }
        Some(KERNEL_ENOTSUPP | libc::EOPNOTSUPP) => {
            Error::new("this kernel cannot attach fentry programs on this architecture", None)
        }
        _ => error.into(),
    }
}

/// `fentry` is the function to trace. Without one, the program is a socket filter.
pub(super) fn load_empty(fentry: Option<u32>) -> io::Result<OwnedFd> {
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
        sys::new_fd(raw::bpf_prog_load(
            fentry.map_or(raw::BPF_PROG_TYPE_SOCKET_FILTER, |_| raw::BPF_PROG_TYPE_TRACING),
            c"perfbee_probe".as_ptr(),
            c"Dual BSD/GPL".as_ptr(),
            RETURN_ZERO.as_ptr().cast(),
            RETURN_ZERO.len() as _,
            &mut options,
        ))
    }
}

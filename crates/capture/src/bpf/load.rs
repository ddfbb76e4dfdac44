//! What every user of a BPF skeleton needs: set-up, questions for the kernel, and true causes.

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};
use std::{fmt, fs, io, ptr};

use libbpf_rs::{ErrorKind, PrintLevel, libbpf_sys as raw};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;

use super::sys;

static VERBOSE: AtomicBool = AtomicBool::new(false);

/// Why something about BPF cannot be done, in one line.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub cause: String,
    /// The command that would make it work.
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
        self.fix.iter().try_for_each(|fix| write!(out, " (try: {fix})"))
    }
}

impl std::error::Error for Error {}

/// Finds the true cause of a failure to open, load or attach a skeleton.
impl From<libbpf_rs::Error> for Error {
    fn from(error: libbpf_rs::Error) -> Self {
        explain(error.kind() == ErrorKind::PermissionDenied, &format!("{error:#}"))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        explain(error.kind() == io::ErrorKind::PermissionDenied, &error.to_string())
    }
}

fn explain(denied: bool, message: &str) -> Error {
    let is = |errno: i32| message.contains(&format!("(os error {errno})"));
    if is(libc::EMFILE) {
        Error::new("the limit on open files is too low", Some("ulimit -n 65536"))
    } else if is(libc::ENOSYS) {
        Error::new("this kernel was built without CONFIG_BPF_SYSCALL", None)
    } else if !may_trace() {
        Error::new("BPF tracing needs root, or CAP_BPF and CAP_PERFMON", Some("sudo perfbee ..."))
    } else if kernel_btf().is_none() {
        no_kernel_btf()
    } else if is_locked_down() {
        Error::new("kernel lockdown (confidentiality) forbids BPF to read kernel memory", None)
    } else if is(libc::EPERM) && memlock_counts() {
        Error::new(
            "this kernel charges BPF to a memlock limit that is too low",
            Some("ulimit -l unlimited"),
        )
    } else if denied && is(libc::EPERM) {
        Error::new(
            "a security policy (seccomp, an LSM or a user namespace) refuses this BPF program",
            None,
        )
    } else {
        let message = message.lines().next().unwrap_or_default();
        Error::new(format!("the kernel refused: {message}; -v shows libbpf's log"), None)
    }
}

fn no_kernel_btf() -> Error {
    Error::new("the kernel has no BTF (/sys/kernel/btf/vmlinux; CONFIG_DEBUG_INFO_BTF)", None)
}

fn has_capabilities(wanted: CapabilitySet) -> bool {
    rustix::thread::capabilities(None).is_ok_and(|held| held.effective.contains(wanted))
}

/// Whether tracing programs may be loaded, as far as capabilities go.
pub fn may_trace() -> bool {
    has_capabilities(CapabilitySet::SYS_ADMIN)
        || has_capabilities(CapabilitySet::BPF | CapabilitySet::PERFMON)
}

fn is_locked_down() -> bool {
    fs::read_to_string("/sys/kernel/security/lockdown")
        .is_ok_and(|modes| modes.contains("[confidentiality]"))
}

/// Before 5.11, maps had a field for their charge against the memlock limit.
fn memlock_counts() -> bool {
    getrlimit(Resource::Memlock).current.is_some() && has_field("bpf_map", "memory")
}

/// Lets libbpf's log through to standard error.
pub fn set_verbose(verbose: bool) {
    VERBOSE.store(verbose, Ordering::Relaxed);
}

/// Call this before opening a skeleton. It fails early where none could load.
pub fn prepare() -> Result<(), Error> {
    set_up();
    if !may_trace() {
        return Err(explain(true, ""));
    }
    kernel_btf().ok_or_else(no_kernel_btf)?;
    if memlock_counts() {
        raise_memlock();
    }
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

/// libbpf asks for no memlock limit at all, which takes a capability. Without that, go as high as
/// is allowed.
fn raise_memlock() {
    let maximum = getrlimit(Resource::Memlock).maximum;
    let _ = setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum });
}

struct KernelBtf(*const raw::btf);

// SAFETY: it is never changed or freed, and libbpf's getters only read it.
unsafe impl Send for KernelBtf {}
// SAFETY: as above.
unsafe impl Sync for KernelBtf {}

fn kernel_btf() -> Option<&'static KernelBtf> {
    static BTF: OnceLock<KernelBtf> = OnceLock::new();
    let btf = BTF.get_or_init(|| {
        set_up();
        // SAFETY: it takes nothing, and returns null or an object that is ours.
        KernelBtf(unsafe { raw::btf__load_vmlinux_btf() })
    });
    (!btf.0.is_null()).then_some(btf)
}

impl KernelBtf {
    fn find(&self, name: &str, kind: u32) -> Option<u32> {
        let name = CString::new(name).ok()?;
        // SAFETY: both pointers are valid for the call.
        unsafe { raw::btf__find_by_name_kind(self.0, name.as_ptr(), kind) }.try_into().ok()
    }

    fn get(&self, id: u32) -> Option<&raw::btf_type> {
        // SAFETY: it returns null or a type that lives as long as the BTF.
        unsafe { raw::btf__type_by_id(self.0, id).as_ref() }
    }

    fn string(&self, offset: u32) -> &[u8] {
        // SAFETY: it returns null or a C string that lives as long as the BTF.
        unsafe {
            let text = raw::btf__name_by_offset(self.0, offset);
            if text.is_null() { b"" } else { CStr::from_ptr(text).to_bytes() }
        }
    }

    /// The members of a struct or a union.
    fn members(&self, id: u32) -> &[raw::btf_member] {
        let Some(found) = self.get(id) else { return &[] };
        if ![raw::BTF_KIND_STRUCT, raw::BTF_KIND_UNION].contains(&(found.info >> 24 & 0x1f)) {
            return &[];
        }
        // SAFETY: libbpf keeps the types as the kernel wrote them, each followed by its members.
        unsafe {
            let first = raw::btf__type_by_id(self.0, id).add(1).cast();
            std::slice::from_raw_parts(first, found.info as usize & 0xffff)
        }
    }

    fn has_member(&self, id: u32, field: &[u8]) -> bool {
        self.members(id).iter().any(|member| match self.string(member.name_off) {
            b"" => self.has_member(member.type_, field),
            name => name == field,
        })
    }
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

/// The name of a type or a function in the kernel's own BTF.
pub(super) fn kernel_type_name(id: u32) -> Option<String> {
    let btf = kernel_btf()?;
    Some(perfdata::text::from_bytes(btf.string(btf.get(id)?.name_off)).into_owned())
}

/// Whether fentry and fexit programs load and attach here. It is tried once, with an empty one.
pub fn fentry_allowed() -> Result<(), Error> {
    static ANSWER: OnceLock<Result<(), Error>> = OnceLock::new();
    let try_it = || {
        prepare()?;
        let targets = ["bpf_fentry_test1", "perf_event_bpf_event"];
        let target = targets.iter().find_map(|name| kernel_btf()?.find(name, raw::BTF_KIND_FUNC));
        let program = load_empty_fentry(target.unwrap_or(0)).map_err(explain_fentry)?;
        // SAFETY: a tracing program needs no name, and the call returns a new descriptor.
        let link =
            unsafe { sys::new_fd(raw::bpf_raw_tracepoint_open(ptr::null(), program.as_raw_fd())) };
        link.map(drop).map_err(explain_fentry)
    };
    ANSWER.get_or_init(try_it).clone()
}

/// Finds the true cause of a failure that only fentry programs meet.
fn explain_fentry(error: io::Error) -> Error {
    const KERNEL_ENOTSUPP: i32 = 524;
    match error.raw_os_error() {
        Some(libc::EPERM) if !memlock_counts() => {
            Error::new("this machine refuses fentry programs, even to root", None)
        }
        Some(KERNEL_ENOTSUPP | libc::EOPNOTSUPP) => {
            Error::new("this kernel cannot attach fentry programs on this architecture", None)
        }
        _ => error.into(),
    }
}

fn load_empty_fentry(target: u32) -> io::Result<OwnedFd> {
    const RETURN_ZERO: [u64; 2] = [0xb7, 0x95];
    let mut options = raw::bpf_prog_load_opts {
        sz: size_of::<raw::bpf_prog_load_opts>() as _,
        expected_attach_type: raw::BPF_TRACE_FENTRY,
        attach_btf_id: target,
        ..Default::default()
    };
    // SAFETY: the strings, the two instructions and the options outlive the call, which returns a
    // new descriptor.
    unsafe {
        sys::new_fd(raw::bpf_prog_load(
            raw::BPF_PROG_TYPE_TRACING,
            c"perfbee_probe".as_ptr(),
            c"Dual BSD/GPL".as_ptr(),
            RETURN_ZERO.as_ptr().cast(),
            RETURN_ZERO.len() as _,
            &mut options,
        ))
    }
}

//! The seccomp filter that stops a thread at `BPF_PROG_LOAD`, and the calls on its listener. All
//! but [`install`] are safe to use after a fork.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use libbpf_rs::libbpf_sys::BPF_PROG_LOAD;
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::sys::Cause;

pub type Notification = libc::seccomp_notif;

// SAFETY: it holds only numbers.
pub const NO_NOTIFICATION: Notification = unsafe { std::mem::zeroed() };

/// The audit number of each architecture that a process here can have, and its number of `bpf()`.
#[cfg(target_arch = "x86_64")]
const CALLS: [(u32, u32); 2] = [(0xc000_003e, 321), (0x4000_0003, 357)];
#[cfg(target_arch = "aarch64")]
const CALLS: [(u32, u32); 2] = [(0xc000_00b7, 280), (0x4000_0028, 386)];

fn program() -> Vec<libc::sock_filter> {
    const NUMBER: u32 = 0;
    const ARCHITECTURE: u32 = 4;
    const FIRST_ARGUMENT: u32 = 16;
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |field| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, field);
    let skip_unless = |value, steps| step(libc::BPF_JMP | libc::BPF_JEQ, steps, value);
    let notify = |(architecture, number)| {
        [
            load(ARCHITECTURE),
            skip_unless(architecture, 5),
            load(NUMBER),
            skip_unless(number, 3),
            load(FIRST_ARGUMENT),
            skip_unless(BPF_PROG_LOAD, 1),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_USER_NOTIF),
        ]
    };
    let allow = step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW);
    CALLS.into_iter().flat_map(notify).chain([allow]).collect()
}

/// Filters the calling thread and what it starts from now on. Returns the listener.
pub fn install() -> Result<OwnedFd, Cause> {
    let mut steps = program();
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // Without the second, older kernels slow a filtered task down against speculation.
    let usual = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let attempt = |flags: libc::c_ulong| {
        // SAFETY: `program` and its steps outlive the call, which returns a new descriptor.
        unsafe {
            match libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) {
                ..0 => Err(io::Error::last_os_error()),
                listener => Ok(OwnedFd::from_raw_fd(listener as i32)),
            }
        }
    };
    // Since Linux 5.19, signals can be kept from interrupting a load that is being looked at.
    let best = || attempt(usual | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
    let either = || best().or_else(|_| attempt(usual));
    let installed = either().or_else(|error| match error.raw_os_error() {
        // Without CAP_SYS_ADMIN, the kernel asks that the command gains no privileges.
        Some(libc::EACCES) => {
            rustix::thread::set_no_new_privs(true)?;
            either()
        }
        _ => Err(error),
    });
    installed.map_err(|error| match error.raw_os_error() {
        Some(libc::EBUSY) => Cause::new(
            "cannot watch BPF loads: another seccomp listener watches this process, and the kernel allows one",
            "run outside the container or tool that set it",
        ),
        _ => Cause::new(
            format!("cannot watch BPF loads: seccomp is refused ({error})"),
            "use a kernel with CONFIG_SECCOMP_FILTER, or run outside the sandbox",
        ),
    })
}

/// `IN` if a load waits, and `HUP` once no task has the filter.
pub fn poll(listener: BorrowedFd<'_>, timeout: Option<Duration>) -> PollFlags {
    let mut polled = [PollFd::new(&listener, PollFlags::IN)];
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let _ = rustix::event::poll(&mut polled, timeout.as_ref());
    polled[0].revents()
}

/// # Safety
/// `T` is the type that `request` takes.
unsafe fn control<T>(
    listener: BorrowedFd<'_>,
    request: libc::Ioctl,
    it: &mut T,
) -> io::Result<i32> {
    // SAFETY: the caller answers for the type.
    match unsafe { libc::ioctl(listener.as_raw_fd(), request, it as *mut T) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// Repeats a call that a signal of our own has interrupted.
fn persist(mut call: impl FnMut() -> io::Result<i32>) -> io::Result<i32> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

pub fn receive(listener: BorrowedFd<'_>, into: &mut Notification) -> io::Result<()> {
    *into = NO_NOTIFICATION;
    // SAFETY: the request takes a notification.
    unsafe { control(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, into) }.map(drop)
}

pub fn still_waits(listener: BorrowedFd<'_>, mut id: u64) -> bool {
    // SAFETY: the request takes an id.
    persist(|| unsafe { control(listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }).is_ok()
}

fn respond(listener: BorrowedFd<'_>, id: u64, val: i64, error: i32, flags: u32) -> bool {
    let mut response = libc::seccomp_notif_resp { id, val, error, flags };
    // SAFETY: the request takes a response.
    persist(|| unsafe { control(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) }).is_ok()
}

pub fn go_on(listener: BorrowedFd<'_>, id: u64) -> bool {
    respond(listener, id, 0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32)
}

pub fn fail(listener: BorrowedFd<'_>, id: u64, errno: i32) -> bool {
    respond(listener, id, 0, -errno, 0)
}

/// Returns whether the call has returned the descriptor.
pub fn give(listener: BorrowedFd<'_>, id: u64, program: BorrowedFd<'_>) -> bool {
    let (srcfd, newfd_flags) = (program.as_raw_fd() as u32, libc::O_CLOEXEC as u32);
    // Linux 5.10 cannot add a descriptor and answer in one call.
    let mut addition = libc::seccomp_notif_addfd { id, flags: 0, srcfd, newfd: 0, newfd_flags };
    // SAFETY: the request takes an addition.
    match persist(|| unsafe { control(listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut addition) }) {
        Ok(number) => respond(listener, id, number.into(), 0, 0),
        Err(error) => {
            fail(listener, id, error.raw_os_error().unwrap_or(libc::EMFILE));
            false
        }
    }
}

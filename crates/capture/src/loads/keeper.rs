//! A filter outlives its listener, and then fails every load. So a small process holds the
//! listener too. Once we are gone it lets each load go on, until no task has the filter.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::event::PollFlags;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::pipe::PipeFlags;
use rustix::process::{Pid, Signal, WaitOptions};

use super::filter::{self, Notification};

pub struct Keeper {
    pid: Pid,
    /// The keeper takes over when this closes.
    _alive: OwnedFd,
    /// In shared memory, so that the load we were looking at is not left to wait for ever.
    latest: &'static mut Notification,
}

impl Keeper {
    pub fn start(listener: BorrowedFd<'_>) -> io::Result<Self> {
        let (watch, alive) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        let (size, access) = (size_of::<Notification>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address. The page is aligned, all zeros and never unmapped,
        // and the keeper uses it only after we have stopped.
        let latest = unsafe {
            &mut *rustix::mm::mmap_anonymous(std::ptr::null_mut(), size, access, MapFlags::SHARED)?
                .cast::<Notification>()
        };
        // SAFETY: the child makes only async-signal-safe calls, and never returns.
        let pid = unsafe { libc::fork() };
        if pid == 0 {
            keep(listener, &watch, latest);
        }
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { pid, _alive: alive, latest })
    }

    /// Where to receive a notification.
    pub fn latest(&mut self) -> &mut Notification {
        self.latest
    }

    pub fn dismiss(self) {
        let _ = rustix::process::kill_process(self.pid, Signal::KILL);
        let wait = || rustix::process::waitpid(Some(self.pid), WaitOptions::empty());
        let _ = rustix::io::retry_on_intr(wait);
    }
}

fn keep(listener: BorrowedFd<'_>, watch: &OwnedFd, latest: &mut Notification) -> ! {
    // It holds no terminal, folder or pipe that somebody waits for.
    let _ = rustix::process::setsid();
    let _ = rustix::process::chdir(c"/");
    let _ = rustix::thread::set_name(c"perfbee-keeper");
    // SAFETY: nothing uses the descriptors that are closed again, and the two copies stay open.
    let (listener, watch) = unsafe {
        libc::dup2(listener.as_raw_fd(), 0);
        libc::dup2(watch.as_raw_fd(), 1);
        if libc::syscall(libc::SYS_close_range, 2, u32::MAX, 0) != 0 {
            (2..1024).for_each(|fd| _ = libc::close(fd));
        }
        (BorrowedFd::borrow_raw(0), BorrowedFd::borrow_raw(1))
    };
    let _ = rustix::io::retry_on_intr(|| rustix::io::read(watch, &mut [0]));
    // SAFETY: it is a valid reference. The read is volatile since another process wrote there.
    filter::go_on(listener, unsafe { (&raw const latest.id).read_volatile() });
    while !filter::poll(listener, None).intersects(PollFlags::HUP | PollFlags::NVAL) {
        if filter::receive(listener, latest).is_ok() {
            filter::go_on(listener, latest.id);
        }
    }
    // SAFETY: it runs nothing of the parent's.
    unsafe { libc::_exit(0) }
}

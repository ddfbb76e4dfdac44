//! Keeps an XDP program in the kernel's dispatcher, which calls attached programs directly.
//!
//! A test run that repeats, and before Linux 5.16 any, patches the dispatcher before and after
//! itself unless the program is there already. That takes up to tens of milliseconds. So the
//! program is attached to the loopback device, which is down, of a namespace that no task is in.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::null;

use libbpf_rs::libbpf_sys as raw;

use crate::sys::bpf;

const LOOPBACK: i32 = 1;

#[derive(Default)]
pub struct Seat {
    /// The link, and its namespace.
    taken: Option<(OwnedFd, File)>,
}

impl Seat {
    /// Where the kernel refuses, test runs are only slower.
    pub fn give_to(&mut self, program: BorrowedFd<'_>) {
        let program = program.as_raw_fd();
        if let Some((link, _)) = &self.taken {
            // SAFETY: it takes two descriptors, and no options.
            unsafe { raw::bpf_link_update(link.as_raw_fd(), program, null()) };
            return;
        }
        let attach = move || -> io::Result<(OwnedFd, File)> {
            leave_network()?;
            let namespace = File::open("/proc/thread-self/ns/net")?;
            // SAFETY: it takes numbers and no options, and returns a new descriptor.
            let link = unsafe {
                bpf::new_fd(raw::bpf_link_create(program, LOOPBACK, raw::BPF_XDP, null()))
            };
            Ok((link?, namespace))
        };
        let thread = std::thread::Builder::new().spawn(attach);
        self.taken = thread.ok().and_then(|thread| thread.join().ok()?.ok());
    }
}

/// Moves this thread to a new, empty network namespace.
pub fn leave_network() -> io::Result<()> {
    // SAFETY: the flag changes nothing that the process's memory or descriptors rest on.
    match unsafe { libc::unshare(libc::CLONE_NEWNET) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

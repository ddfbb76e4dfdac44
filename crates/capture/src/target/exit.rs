//! Tells when a task that is not our child has ended.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags};

use super::Error;
use crate::sys::procfs::{has_exited, proc_is_ours, process_of, start_time};

pub(super) enum ExitWatch {
    Pidfd(OwnedFd),
    /// Pidfds are refused, as some sandboxes do.
    Process(u32),
    /// A pidfd names a whole process before Linux 6.9.
    Thread {
        tid: u32,
        started: u64,
    },
    Ended,
}

impl ExitWatch {
    pub fn process(pid: u32) -> Result<Self, Error> {
        if !proc_is_ours() {
            return Err(Error::ForeignProc);
        }
        if let Some(owner) = process_of(pid).filter(|&owner| owner != pid) {
            return Err(Error::NotAProcess { tid: pid, pid: owner });
        }
        let id = i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(Error::NoProcess(pid))?;
        let pidfd = rustix::process::pidfd_open(id, PidfdFlags::empty());
        let watch = pidfd.map_or(Self::Process(pid), Self::Pidfd);
        if watch.has_ended() { Err(Error::NoProcess(pid)) } else { Ok(watch) }
    }

    pub fn thread(tid: u32) -> Result<Self, Error> {
        if !proc_is_ours() {
            return Err(Error::ForeignProc);
        }
        Ok(Self::Thread { tid, started: start_time(tid).ok_or(Error::NoThread(tid))? })
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        if let Self::Pidfd(fd) = self { Some(fd.as_fd()) } else { None }
    }

    pub fn has_ended(&self) -> bool {
        match self {
            Self::Pidfd(fd) => is_readable(fd),
            Self::Process(pid) => has_exited(*pid),
            Self::Thread { tid, started } => start_time(*tid) != Some(*started),
            Self::Ended => true,
        }
    }
}

fn is_readable(fd: impl AsFd) -> bool {
    let mut polled = [PollFd::new(&fd, PollFlags::IN)];
    rustix::event::poll(&mut polled, Some(&Timespec::default())) == Ok(1)
}

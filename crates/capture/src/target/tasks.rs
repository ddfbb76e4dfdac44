//! Processes and threads that exist already.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, PidfdFlags};

use super::{Error, is_readable};

/// Whether the ids in /proc are those that system calls take.
pub fn proc_is_ours() -> bool {
    // The line has one id for each namespace from that of /proc down to ours.
    let Ok(status) = fs::read_to_string("/proc/self/status") else { return false };
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    ids.is_none_or(|ids| ids.split_whitespace().count() == 1)
}

pub fn processes() -> io::Result<Vec<u32>> {
    numbered_entries("/proc")
}

pub fn threads_of(pid: u32) -> io::Result<Vec<u32>> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

pub(crate) fn descriptors_of(pid: u32) -> io::Result<Vec<u32>> {
    numbered_entries(&format!("/proc/{pid}/fd"))
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("Tgid:"))?.trim().parse().ok()
}

fn numbered_entries(folder: &str) -> io::Result<Vec<u32>> {
    let entries = fs::read_dir(folder)?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// The fields of a thread's `stat`, from its state on.
fn stat(tid: u32) -> Option<String> {
    let stat = fs::read(format!("/proc/{tid}/task/{tid}/stat")).ok()?;
    let after_name = &stat[stat.iter().rposition(|&byte| byte == b')')? + 1..];
    Some(std::str::from_utf8(after_name).ok()?.trim_start().to_owned())
}

/// `None` also for a process whose parent is outside our pid namespace.
pub(super) fn parent_of(pid: u32) -> Option<u32> {
    stat(pid)?.split(' ').nth(1)?.parse().ok().filter(|&parent| parent != 0)
}

/// A fork runs or sleeps uninterruptibly, so any other state rules it out.
pub(super) fn may_be_forking(tid: u32) -> bool {
    stat(tid).is_some_and(|stat| stat.starts_with(['R', 'D']))
}

/// When a thread started, which tells it from a later one with its id. `None` once it has exited.
fn start_time(tid: u32) -> Option<u64> {
    stat(tid).filter(|stat| !stat.starts_with(['Z', 'X']))?.split(' ').nth(19)?.parse().ok()
}

/// A process outlives its main thread.
pub(super) fn has_exited(pid: u32) -> bool {
    threads_of(pid).unwrap_or_default().into_iter().all(|tid| start_time(tid).is_none())
}

/// Tells when a task that is not our child has ended.
pub(super) enum Watch {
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

impl Watch {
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
            Self::Pidfd(fd) => is_readable(fd, Duration::ZERO),
            Self::Process(pid) => has_exited(*pid),
            Self::Thread { tid, started } => start_time(*tid) != Some(*started),
            Self::Ended => true,
        }
    }
}

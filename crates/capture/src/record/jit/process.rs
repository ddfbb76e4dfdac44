//! What `/proc` says of a process that may write a map.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{Mode, OFlags};
use rustix::time::{ClockId, clock_gettime};

use crate::sys::procfs;

/// The kernel's flag for a task that has not called `exec` since it was forked.
const PF_FORKNOEXEC: u64 = 0x40;

pub struct Running {
    /// Its `/tmp`, which outlives its container while it is open: the JVM writes its map as it exits.
    pub folder: File,
    pub inner_pid: u32,
    /// Its parent, unless it has called `exec`.
    pub forked_from: Option<u32>,
    /// In nanoseconds, and up to a tick too high.
    pub age: Option<u64>,
}

impl Running {
    pub fn find(pid: u32, tid: u32) -> Option<Self> {
        let (pids, stat) = (procfs::status(pid, "NSpid"), procfs::stat(pid)?);
        let inner_pid = pids.and_then(|pids| pids.split_whitespace().last()?.parse().ok());
        // Numbered as in proc(5), where the name is the second.
        let field = |number: usize| stat.split(' ').nth(number - 3)?.parse::<u64>().ok();
        let (parent, flags, started) = (field(4)? as u32, field(9)?, field(22)?);
        let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
        let now = clock_gettime(ClockId::Boottime);
        let since_boot = (now.tv_sec * 1_000_000_000 + now.tv_nsec) as u64;
        Some(Self {
            folder: [pid, tid]
                .into_iter()
                .find_map(|it| folder(&format!("/proc/{it}/root/tmp")))?,
            inner_pid: inner_pid.unwrap_or(pid),
            forked_from: (flags & PF_FORKNOEXEC != 0 && parent != 0).then_some(parent),
            age: Some(since_boot.saturating_sub(started * tick)),
        })
    }

    pub fn ended(pid: u32) -> Option<Self> {
        Some(Self { folder: folder("/tmp")?, inner_pid: pid, forked_from: None, age: None })
    }
}

fn folder(path: &str) -> Option<File> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty()).ok().map(File::from)
}

/// Whether the process has this file open.
pub fn holds(pid: u32, file: &fs::Metadata) -> bool {
    let open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    // Only a link's text is read of the others, since a dead file server would hold up more.
    let is_map = |fd: &fs::DirEntry| {
        fs::read_link(fd.path()).is_ok_and(|path| path.extension().is_some_and(|it| it == "map"))
    };
    let mut maps = open.filter(is_map).filter_map(|fd| fs::metadata(fd.path()).ok());
    maps.any(|map| (map.dev(), map.ino()) == (file.dev(), file.ino()))
}

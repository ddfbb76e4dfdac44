//! Saves the files in which a JIT names its code. They may be in a container, and go with it.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use perfdata::extension::MachineRecord;
use perfdata::record::{FileId, Mmap};
use perfdata::{Extension, RecordBuf};
use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags};

use super::binaries::{candidates, readable};
use super::cache::Cache;
use super::clock;

/// Each holds three descriptors. The files of others are read where they are.
const MOST_PROCESSES: usize = 256;
const LARGEST_FILE: u64 = 4 << 30;

#[derive(Default)]
pub struct JitFiles {
    /// `None` once it has ended.
    processes: FxHashMap<u32, Option<Process>>,
}

struct Process {
    /// What its copies are called.
    name: String,
    /// Its `/tmp`, which outlives its container while it is open: the JVM writes its map as it exits.
    folder: File,
    map_name: String,
    map: Option<File>,
    dump: Option<File>,
}

impl JitFiles {
    /// Starts to watch a process that maps code of its own making.
    pub fn mapped(&mut self, mmap: &Mmap<'_>, out: &mut RecordBuf) {
        if !mmap.is_jitdump() && !mmap.is_anonymous() {
            return;
        }
        if self.processes.len() >= MOST_PROCESSES {
            self.processes.retain(|_, process| process.is_some());
        }
        let known = self.processes.get(&mmap.pid);
        if known.is_none_or(Option::is_none) && self.processes.len() < MOST_PROCESSES {
            // A record may be read after that of its process's end, which must not start it again.
            let process = Process::running(mmap)
                .or_else(|| known.is_none().then(|| Process::ended(mmap.pid))?);
            let Some(process) = process else { return };
            let record = MachineRecord::JitFiles { pid: mmap.pid, name: process.name.clone() };
            out.extension(&Extension::Machine(record));
            self.processes.insert(mmap.pid, Some(process));
        }
        let Some(Some(process)) = self.processes.get_mut(&mmap.pid) else { return };
        if process.map.is_none() {
            process.map = process.open_map();
        }
        if mmap.is_jitdump() {
            let mut files = candidates(mmap);
            let mapped = files.find(
                |(_, meta)| matches!(mmap.file, FileId::Inode { inode, .. } if inode == meta.ino()),
            );
            process.dump = mapped.and_then(|(handle, _)| readable(&handle));
        }
    }

    pub fn exited(&mut self, pid: u32, cache: &mut Cache) {
        if let Some(process) = self.processes.get_mut(&pid).and_then(Option::take) {
            process.save(cache);
        }
    }

    pub fn finish(self, cache: &mut Cache) {
        self.processes.into_values().flatten().for_each(|process| process.save(cache));
    }
}

impl Process {
    fn running(mmap: &Mmap<'_>) -> Option<Self> {
        let status = fs::read(format!("/proc/{}/status", mmap.pid)).ok()?;
        let status = String::from_utf8_lossy(&status);
        let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
        let inner = pids.and_then(|pids| pids.split_whitespace().last()?.parse().ok());
        let mut folders =
            [mmap.pid, mmap.tid].into_iter().map(|task| format!("/proc/{task}/root/tmp"));
        folders.find_map(|folder| Self::new(mmap.pid, inner.unwrap_or(mmap.pid), &folder))
    }

    fn ended(pid: u32) -> Option<Self> {
        Self::new(pid, pid, "/tmp")
    }

    fn new(pid: u32, inner_pid: u32, folder: &str) -> Option<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Some(Self {
            name: format!("{:x}-{pid}", clock::now(libc::CLOCK_REALTIME)),
            folder: rustix::fs::open(folder, flags, Mode::empty()).ok()?.into(),
            map_name: format!("perf-{inner_pid}.map"),
            map: None,
            dump: None,
        })
    }

    /// A link is not followed: it could lead out of the container.
    fn open_map(&self) -> Option<File> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = rustix::fs::openat(&self.folder, &self.map_name, flags, Mode::empty());
        let handle = File::from(handle.ok()?);
        handle.metadata().ok()?.is_file().then(|| readable(&handle))?
    }

    fn save(self, cache: &mut Cache) {
        for (extension, file) in [("map", self.open_map().or(self.map)), ("dump", self.dump)] {
            let fits = |file: &File| file.metadata().is_ok_and(|meta| meta.len() <= LARGEST_FILE);
            if let Some(file) = file.filter(fits) {
                cache.add_named(format!("jit/{}.{extension}", self.name), file);
            }
        }
    }
}

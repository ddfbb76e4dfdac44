//! Follows and saves the files in which a JIT names its code. They may be in a container, and go
//! with it.

mod map;
mod process;
mod watcher;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use map::MapFile;
use perfdata::extension::{JitFiles, MachineRecord};
use perfdata::record::{FileId, Mmap, Task};
use perfdata::{Extension, RecordBuf};
use process::Running;
use rustc_hash::FxHashMap;
use watcher::Watcher;

use super::binaries::candidates;
use super::cache::Cache;
use crate::sys::{clock, procfs};
use binary::readable;

/// Each holds three descriptors. The files of others are read where they are.
const MOST_PROCESSES: usize = 256;
const MOST_EXITS: usize = 4096;
const LARGEST_FILE: u64 = 4 << 30;
/// A process outside the target has no exit record.
const LOOK_FOR_EXITS: Duration = Duration::from_secs(1);

enum Change {
    Mapped { tid: u32, dump: Option<File> },
    Forked { parent: u32 },
    Exited,
}

struct Process {
    /// What its copies are called.
    name: String,
    dump: Option<File>,
}

pub struct Jits {
    clockid: i32,
    /// With their times and pids. Each CPU's ring has some, so they are sorted first.
    changes: Vec<(u64, u32, Change)>,
    processes: FxHashMap<u32, Process>,
    /// When those that were followed ended.
    exits: FxHashMap<u32, u64>,
    looked_for_exits: Instant,
    watcher: Watcher,
}

impl Jits {
    pub fn new(clockid: i32) -> Self {
        Self {
            clockid,
            changes: Vec::new(),
            processes: FxHashMap::default(),
            exits: FxHashMap::default(),
            looked_for_exits: Instant::now(),
            watcher: Watcher::default(),
        }
    }

    /// Takes an executable mapping of something other than a binary.
    pub fn mapped(&mut self, mmap: &Mmap<'_>, time: u64) {
        let dump = mmap.is_jitdump().then(|| {
            let (handle, _) = candidates(mmap).find(
                |(_, meta)| matches!(mmap.file, FileId::Inode { inode, .. } if inode == meta.ino()),
            )?;
            readable(&handle)
        });
        self.changes.push((time, mmap.pid, Change::Mapped { tid: mmap.tid, dump: dump.flatten() }));
    }

    pub fn forked(&mut self, task: &Task) {
        self.changes.push((task.time, task.pid, Change::Forked { parent: task.parent_pid }));
    }

    pub fn exited(&mut self, task: &Task) {
        self.changes.push((task.time, task.pid, Change::Exited));
    }

    /// Writes what the maps have gained.
    pub fn supply(&mut self, mut cache: Option<&mut Cache>, out: &mut RecordBuf) {
        if self.looked_for_exits.elapsed() >= LOOK_FOR_EXITS {
            self.looked_for_exits = Instant::now();
            let gone = self.processes.keys().filter(|&&pid| procfs::is_gone(pid));
            self.changes.extend(gone.map(|&pid| (clock::now(self.clockid), pid, Change::Exited)));
        }
        let mut changes = std::mem::take(&mut self.changes);
        changes.sort_by_key(|change| change.0);
        for (time, pid, change) in changes {
            match change {
                // A record may be read a round after that of its process's end.
                _ if self.exits.get(&pid).is_some_and(|&exit| time <= exit) => {}
                Change::Mapped { tid, dump } => {
                    if !self.processes.contains_key(&pid) {
                        self.follow(pid, Running::find(pid, tid), out);
                    }
                    if let Some(process) = self.processes.get_mut(&pid) {
                        process.dump = dump.or(process.dump.take());
                    }
                }
                // A child can compile into the memory that it inherits, and map nothing.
                Change::Forked { parent } if self.processes.contains_key(&parent) => {
                    let child = Running::find(pid, pid).filter(|child| child.forked_from.is_some());
                    if child.is_some() {
                        self.follow(pid, child, out);
                    }
                }
                Change::Forked { .. } => {}
                Change::Exited => self.end(pid, time, cache.as_deref_mut(), out),
            }
        }
        self.watcher.maps().each_mut().for_each(|map| write_news(map, out));
    }

    pub fn finish(&mut self, cache: &mut Cache) {
        for (pid, process) in self.processes.drain() {
            process.save(self.watcher.maps().remove(pid), cache);
        }
    }

    fn follow(&mut self, pid: u32, running: Option<Running>, out: &mut RecordBuf) {
        if self.processes.len() >= MOST_PROCESSES || self.processes.contains_key(&pid) {
            return;
        }
        let Some(running) = running.or_else(|| Running::ended(pid)) else { return };
        let (now, wall) = (clock::now(self.clockid), clock::now(libc::CLOCK_REALTIME));
        let name = format!("{wall:x}-{pid}");
        self.processes.insert(pid, Process { name: name.clone(), dump: None });
        if let Some(parent) = running.forked_from.filter(|it| !self.processes.contains_key(it)) {
            self.follow(parent, Running::find(parent, parent), out);
        }
        let mut map = MapFile::new(pid, running.inner_pid, running.folder, self.clockid);
        let started = running.age.map_or(0, |age| now.saturating_sub(age));
        let record = JitFiles {
            pid,
            name,
            since: started.max(self.exits.get(&pid).map_or(0, |exit| exit + 1)),
            inner_pid: Some(running.inner_pid),
            parent: running.forked_from,
            stale: running.age.and_then(|age| map.skip_stale(wall.saturating_sub(age))),
        };
        out.extension(&Extension::Machine(MachineRecord::FollowedJitFiles(record)));
        self.watcher.add(pid, map);
    }

    fn end(&mut self, pid: u32, time: u64, cache: Option<&mut Cache>, out: &mut RecordBuf) {
        let Some(process) = self.processes.remove(&pid) else { return };
        if self.exits.len() >= MOST_EXITS {
            self.exits.clear();
        }
        self.exits.insert(pid, time);
        let mut map = self.watcher.maps().remove(pid);
        map.iter_mut().for_each(|map| write_news(map, out));
        if let Some(cache) = cache {
            process.save(map, cache);
        }
    }
}

fn write_news(map: &mut MapFile, out: &mut RecordBuf) {
    map.read();
    for text in map.take_news() {
        out.extension(&Extension::Machine(MachineRecord::JitMapText(text)));
    }
}

impl Process {
    fn save(self, map: Option<MapFile>, cache: &mut Cache) {
        for (extension, file) in [("map", map.and_then(MapFile::into_file)), ("dump", self.dump)] {
            let fits = |file: &File| file.metadata().is_ok_and(|meta| meta.len() <= LARGEST_FILE);
            if let Some(file) = file.filter(fits) {
                cache.add_named(format!("jit/{}.{extension}", self.name), file);
            }
        }
    }
}

//! Tells the walkers which processes have an interpreter, and where.

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use rustc_hash::{FxHashMap, FxHashSet};

use super::messages::{Attached, ProgramKey};
use crate::sys::{Packed, Plain, procfs};

/// A program's first mapping is recorded before the kernel has finished loading it.
const TRIES: u8 = 3;

pub struct Processes {
    map: MapHandle,
    /// When each process mapped the interpreter that it is known by.
    times: FxHashMap<u32, u64>,
    /// Those that `/proc` has not described yet, with the tries that are left.
    pending: FxHashMap<u32, (Attached, u8)>,
    /// Entries since the map was last swept.
    added: u32,
}

/// The key that the process shares with its forks.
fn shared_key(pid: u32) -> Option<ProgramKey> {
    let of_thread = |tid| {
        let stat = procfs::stat(tid)?;
        let mut fields = stat.split(' ').skip(23).map_while(|field| field.parse().ok());
        let (start_code, end_code, start_stack) = (fields.next()?, fields.next()?, fields.next()?);
        (end_code > 1 && start_stack != 0).then_some(ProgramKey {
            start_code,
            end_code,
            start_stack,
            pid: 0,
        })
    };
    of_thread(pid).or_else(|| procfs::threads_of(pid).ok()?.into_iter().take(2).find_map(of_thread))
}

/// The key of the process alone, and then the one that it shares. From within a pid namespace,
/// only the second is of use.
fn keys(pid: u32) -> Option<[ProgramKey; 2]> {
    shared_key(pid).map(|shared| [ProgramKey { pid: pid.into(), ..shared }, shared])
}

impl Processes {
    pub fn new(map: MapHandle) -> Self {
        Self { map, times: FxHashMap::default(), pending: FxHashMap::default(), added: 0 }
    }

    /// Mappings may come out of order.
    pub fn add(&mut self, pid: u32, time: u64, attached: Attached) {
        if self.times.get(&pid).is_some_and(|&newer| newer > time) {
            return;
        }
        self.times.insert(pid, time);
        self.pending.remove(&pid);
        self.attach(pid, attached, TRIES);
    }

    pub fn retry(&mut self) {
        for (pid, (attached, tries)) in std::mem::take(&mut self.pending) {
            self.attach(pid, attached, tries);
        }
    }

    fn attach(&mut self, pid: u32, attached: Attached, tries: u8) {
        self.added += 2;
        if self.added > self.map.max_entries() / 4 {
            self.sweep();
        }
        match keys(pid) {
            // A process that finds the map full has native frames only.
            Some(keys) => keys.iter().for_each(|key| {
                let _ = self.map.update(key.as_bytes(), attached.as_bytes(), MapFlags::ANY);
            }),
            None if tries > 1 => drop(self.pending.insert(pid, (attached, tries - 1))),
            None => {}
        }
    }

    /// Forks keep a key in use unseen, so only a look at every process tells which are free.
    fn sweep(&mut self) {
        let alive = procfs::processes().unwrap_or_default();
        let keys = alive.iter().filter_map(|&pid| keys(pid)).flatten();
        let used: FxHashSet<_> = keys.map(|key| key.as_bytes().to_vec()).collect();
        for key in self.map.keys().filter(|key| !used.contains(key)).collect::<Vec<_>>() {
            let _ = self.map.delete(&key);
        }
        self.times.retain(|&pid, _| !procfs::is_gone(pid));
        self.added = 0;
    }

    pub fn find(&self, pid: u32) -> Option<Attached> {
        self.map.keys().next()?;
        let find = |key: ProgramKey| self.map.lookup(key.as_bytes(), MapFlags::ANY).ok()?;
        Attached::take(&mut &keys(pid)?.into_iter().find_map(find)?[..])
    }
}

//! The processes that were alive, with their threads and mappings.

use std::collections::BTreeMap;
use std::sync::Arc;

use binary::address_space::{AddressSpace, Mapping};
use perfdata::extension::{JitFiles, JitMapText, MachineRecord};
use perfdata::record::{Mmap, Task};
use perfdata::sample::ABSENT;
use perfdata::{Extension, Record, RecordBuf};
use rustc_hash::FxHashMap;

use super::owned::OwnedRecord;
use super::sweeper::Sweeper;
use crate::record::existing;
use crate::sys::procfs;

/// The record that made a mapping.
#[derive(Clone)]
struct Made(Arc<OwnedRecord>);

impl PartialEq for Made {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Made {
    fn mmap(&self, pid: u32) -> Option<Mmap<'_>> {
        let Ok(Record::Mmap(mmap)) = Record::parse(self.0.raw()) else { return None };
        Some(Mmap { pid, tid: if mmap.in_kernel { mmap.tid } else { pid }, ..mmap })
    }
}

#[derive(Default)]
struct Process {
    mappings: AddressSpace<Made>,
    /// The same for processes that got their mappings from one another.
    family: Option<u64>,
    /// The place of its fork among all records.
    forked: u64,
    /// The name of each thread, if it is known.
    threads: BTreeMap<u32, Option<Box<[u8]>>>,
}

#[derive(Default)]
pub struct Tasks {
    /// The kernel's mappings are those of the process [`ABSENT`].
    processes: FxHashMap<u32, Process>,
    process_sweeper: Sweeper<u32>,
    /// With the last text of each map.
    pub jit_files: FxHashMap<u32, (JitFiles, Option<JitMapText>)>,
    jit_sweeper: Sweeper<u32>,
}

impl Tasks {
    pub fn apply(&mut self, kept: OwnedRecord) {
        match Record::parse(kept.raw()) {
            Ok(Record::Mmap(Mmap { pid, start, len, offset, .. })) => {
                let (end, process) =
                    (start.saturating_add(len.max(1)), self.processes.entry(pid).or_default());
                process.family.get_or_insert(kept.order);
                process.mappings.insert(Mapping { start, end, offset, target: Made(kept.into()) });
            }
            Ok(Record::Comm(comm)) => {
                let process = self.processes.entry(comm.pid).or_default();
                if comm.exec {
                    *process = Process::default();
                }
                process.threads.insert(comm.tid, Some(comm.name.into()));
            }
            Ok(Record::Fork(task)) => self.fork(&task, kept.order),
            Ok(Record::Exit(task)) => {
                let Some(process) = self.processes.get_mut(&task.pid) else { return };
                process.threads.remove(&task.tid);
                if process.threads.is_empty() {
                    self.processes.remove(&task.pid);
                    self.jit_files
                        .entry(task.pid)
                        .and_modify(|(_, text)| text.iter_mut().for_each(forget_text));
                }
            }
            _ => {}
        }
    }

    fn fork(&mut self, task: &Task, forked: u64) {
        let parent = self.processes.get(&task.parent_pid);
        let name = parent.and_then(|parent| parent.threads.get(&task.parent_tid)?.clone());
        if task.pid != task.parent_pid {
            let mappings = parent.map(|parent| parent.mappings.clone()).unwrap_or_default();
            let (family, threads) = (parent.and_then(|parent| parent.family), BTreeMap::new());
            self.processes.insert(task.pid, Process { mappings, family, forked, threads });
        }
        self.processes.entry(task.pid).or_default().threads.insert(task.tid, name);
    }

    /// Children that are not followed, and threads that only woke another, have no exit record.
    pub fn sweep(&mut self, times: (u64, u64)) {
        let running = || {
            let listed = procfs::proc_is_ours().then(procfs::processes)?.ok()?;
            Some(listed.into_iter().chain([0, ABSENT]).collect())
        };
        self.process_sweeper.sweep(&mut self.processes, times, running);
        self.jit_sweeper.sweep(&mut self.jit_files, times, running);
    }

    pub fn write(&self, out: &mut RecordBuf) {
        // Parents come first. One that has ended still names the code of its children.
        let mut jit_files: Vec<_> = self.jit_files.values().cloned().collect();
        jit_files.sort_by(|a, b| (a.0.since, &a.0.name).cmp(&(b.0.since, &b.0.name)));
        for (files, text) in jit_files {
            let records = [MachineRecord::FollowedJitFiles(files)]
                .into_iter()
                .chain(text.map(MachineRecord::JitMapText));
            records.for_each(|record| out.extension(&Extension::Machine(record)));
        }
        let mut processes: Vec<_> = self.processes.iter().map(|(&pid, it)| (pid, it)).collect();
        processes.sort_by_key(|(_, process)| (process.family, process.forked));
        let mut previous: Option<(u32, &Process)> = None;
        for (pid, process) in processes {
            let relative = previous.replace((pid, process));
            let relative =
                relative.filter(|(_, it)| it.family.is_some() && it.family == process.family);
            if let Some((parent_pid, _)) = relative {
                let fork =
                    Task { pid, tid: pid, parent_pid, parent_tid: parent_pid, ..Task::default() };
                out.fork(&fork, existing::before_start(pid, pid));
            }
            for (&tid, name) in &process.threads {
                name.iter().for_each(|name| existing::name_task(pid, tid, name, out));
            }
            match relative {
                Some((_, relative)) => process.write_changes(pid, relative, out),
                None => process.write_mappings(pid, out),
            }
        }
    }
}

/// Leaves only where and when it ended. The cache's copy has the rest.
fn forget_text(last: &mut JitMapText) {
    last.from.advance(&std::mem::take(&mut last.text));
    last.from_time = last.time;
}

impl Process {
    fn write_mappings(&self, pid: u32, out: &mut RecordBuf) {
        let mut records: Vec<_> = self.mappings.iter_from(0).map(|it| &it.target).collect();
        records.sort_by_key(|made| made.0.order);
        records.dedup();
        for mmap in records.into_iter().filter_map(|made| made.mmap(pid)) {
            out.mmap(&mmap, existing::before_start(pid, mmap.tid));
        }
    }

    /// Whole, the workers of a server would take their number times its mappings.
    fn write_changes(&self, pid: u32, relative: &Self, out: &mut RecordBuf) {
        let mut write = |mapping: &Mapping<Made>, mmap: Mmap<'_>| {
            let (start, len, offset) = (mapping.start, mapping.end - mapping.start, mapping.offset);
            out.mmap(&Mmap { start, len, offset, ..mmap }, existing::before_start(pid, pid));
        };
        // No record unmaps, but memory that holds no code does as well.
        for gone in relative.mappings.difference(&self.mappings) {
            write(gone, Mmap { pid, tid: pid, path: b"//anon", ..Mmap::default() });
        }
        for new in self.mappings.difference(&relative.mappings) {
            new.target.mmap(pid).into_iter().for_each(|mmap| write(new, mmap));
        }
    }
}

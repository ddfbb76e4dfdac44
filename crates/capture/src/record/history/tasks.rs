//! The processes that were alive, with their threads and mappings.

use std::collections::BTreeMap;
use std::sync::Arc;

use perfdata::extension::MachineRecord;
use perfdata::record::{Mmap, Task};
use perfdata::sample::ABSENT;
use perfdata::{Extension, Record, RecordBuf};
use rustc_hash::FxHashMap;

use super::past::Kept;
use super::sweeper::Sweeper;
use crate::record::existing;

#[derive(Default)]
struct Process {
    /// By start and end, and shared with the parent. Where two overlap, the later one counts.
    mappings: Arc<BTreeMap<(u64, u64), Arc<Kept>>>,
    /// The name of each thread, if it is known.
    threads: BTreeMap<u32, Option<Box<[u8]>>>,
}

#[derive(Default)]
pub struct Tasks {
    /// The kernel's mappings are those of the process [`ABSENT`].
    processes: FxHashMap<u32, Process>,
    process_sweeper: Sweeper<u32>,
    /// What the copies of each process's JIT files are called.
    pub jit_files: FxHashMap<u32, String>,
    jit_sweeper: Sweeper<u32>,
}

impl Tasks {
    pub fn apply(&mut self, kept: Kept) {
        match Record::parse(kept.raw()) {
            Ok(Record::Mmap(Mmap { pid, start, len, .. })) => {
                let end = start.saturating_add(len.max(1));
                let mappings = Arc::make_mut(&mut self.processes.entry(pid).or_default().mappings);
                mappings.extract_if((start, 0)..(end, 0), |old, _| old.1 <= end).for_each(drop);
                mappings.insert((start, end), Arc::new(kept));
            }
            Ok(Record::Comm(comm)) => {
                let process = self.processes.entry(comm.pid).or_default();
                if comm.exec {
                    *process = Process::default();
                }
                process.threads.insert(comm.tid, Some(comm.name.into()));
            }
            Ok(Record::Fork(task)) => self.fork(&task),
            Ok(Record::Exit(task)) => {
                let Some(process) = self.processes.get_mut(&task.pid) else { return };
                process.threads.remove(&task.tid);
                if process.threads.is_empty() {
                    self.processes.remove(&task.pid);
                }
            }
            _ => {}
        }
    }

    fn fork(&mut self, task: &Task) {
        let parent = self.processes.get(&task.parent_pid);
        let name = parent.and_then(|parent| parent.threads.get(&task.parent_tid)?.clone());
        if task.pid != task.parent_pid {
            let mappings = parent.map(|parent| parent.mappings.clone()).unwrap_or_default();
            self.processes.insert(task.pid, Process { mappings, threads: BTreeMap::new() });
        }
        self.processes.entry(task.pid).or_default().threads.insert(task.tid, name);
    }

    /// Children that are not followed, and threads that only woke another, have no exit record.
    pub fn sweep(&mut self, times: (u64, u64)) {
        let running = || {
            let listed = crate::target::proc_is_ours().then(crate::target::processes)?.ok()?;
            Some(listed.into_iter().chain([0, ABSENT]).collect())
        };
        self.process_sweeper.sweep(&mut self.processes, times, running);
        self.jit_sweeper.sweep(&mut self.jit_files, times, running);
    }

    pub fn write(&self, out: &mut RecordBuf) {
        for (&pid, process) in &self.processes {
            if let Some(name) = self.jit_files.get(&pid).cloned() {
                out.extension(&Extension::Machine(MachineRecord::JitFiles { pid, name }));
            }
            for (&tid, name) in &process.threads {
                name.iter().for_each(|name| existing::name_task(pid, tid, name, out));
            }
            let mut mappings: Vec<_> = process.mappings.values().collect();
            mappings.sort_by_key(|kept| kept.order);
            for kept in mappings {
                let Ok(Record::Mmap(mmap)) = Record::parse(kept.raw()) else { continue };
                let tid = if mmap.in_kernel { mmap.tid } else { pid };
                out.mmap(&Mmap { pid, tid, ..mmap }, existing::before_start(pid, tid));
            }
        }
    }
}

//! The threads and processes alive at the moment that the replay has reached.

use std::collections::VecDeque;
use std::sync::Arc;

use perfdata::record::{Comm, Task};
use perfdata::text;
use rustc_hash::FxHashMap;

use super::mappings::Mappings;
use crate::{Ids, Thread, ThreadId};

/// How long a thread is remembered after its exit record, which comes before its last samples.
const AFTERLIFE_NS: u64 = 10_000_000_000;

struct Live {
    thread: Thread,
    /// Given out at its first sample under this name.
    id: Option<ThreadId>,
    exited_at: Option<u64>,
}

#[derive(Default)]
pub(super) struct Process {
    pub mappings: Mappings,
    /// The mappings before `exec`, to which the user frames still point until the call returns.
    pub before_exec: Option<Mappings>,
    threads: u32,
}

#[derive(Default)]
pub(super) struct Tasks {
    threads: FxHashMap<u32, Live>,
    processes: FxHashMap<u32, Process>,
    /// The time and tid of each thread that has exited, the earliest first.
    exited: VecDeque<(u64, u32)>,
    lives: u64,
}

impl Tasks {
    #[inline]
    pub fn thread_id(&mut self, pid: u32, tid: u32, ids: &Ids) -> ThreadId {
        let live = self.thread(pid, tid);
        *live.id.get_or_insert_with(|| ids.add_thread(live.thread.clone()))
    }

    #[inline]
    pub fn process(&mut self, pid: u32) -> &mut Process {
        self.processes.entry(pid).or_default()
    }

    pub fn rename(&mut self, comm: &Comm<'_>) {
        let name = text::from_bytes(comm.name);
        let live = self.thread(comm.pid, comm.tid);
        if *live.thread.comm != *name {
            (live.thread.comm, live.id) = (name.into(), None);
        }
        if comm.exec {
            // A thread that calls exec takes over the id of its leader, whose exit came just before.
            live.exited_at = None;
            let process = self.process(comm.pid);
            process.before_exec = Some(std::mem::take(&mut process.mappings));
        }
    }

    pub fn fork(&mut self, task: &Task) {
        let inherited = self.threads.get(&task.parent_tid).map(|parent| parent.thread.comm.clone());
        let inherited = inherited.filter(|comm| !comm.starts_with(':'));
        // perf announces existing tasks with no time, and older versions without the flag.
        let existing = task.existing || task.time == 0;
        if existing && self.threads.get(&task.tid).is_some_and(|known| known.thread.pid == task.pid)
        {
            return;
        }
        self.remove(task.tid);
        if task.pid == task.tid && task.pid != task.parent_pid {
            let parent = self.processes.get(&task.parent_pid).filter(|_| !task.existing);
            let mappings = parent.map(|parent| parent.mappings.clone()).unwrap_or_default();
            let process = self.process(task.pid);
            (process.mappings, process.before_exec) = (mappings, None);
        }
        self.add(task.pid, task.tid, inherited);
    }

    pub fn exit(&mut self, task: &Task, time: u64) {
        self.thread(task.pid, task.tid).exited_at = Some(time);
        self.exited.push_back((time, task.tid));
        while let Some((exited_at, tid)) =
            self.exited.pop_front_if(|exit| time.saturating_sub(exit.0) > AFTERLIFE_NS)
        {
            if self.threads.get(&tid).is_some_and(|live| live.exited_at == Some(exited_at)) {
                self.remove(tid);
            }
        }
    }

    pub fn forget_ids(&mut self) {
        self.threads.values_mut().for_each(|live| live.id = None);
    }

    fn thread(&mut self, pid: u32, tid: u32) -> &mut Live {
        match self.threads.get(&tid) {
            Some(known) if known.thread.pid == pid => {
                self.threads.get_mut(&tid).expect("it was just found")
            }
            _ => {
                self.remove(tid);
                self.add(pid, tid, None)
            }
        }
    }

    fn add(&mut self, pid: u32, tid: u32, comm: Option<Arc<str>>) -> &mut Live {
        let unnamed =
            || if tid == 0 { "swapper".into() } else { format!(":{}", tid as i32).into() };
        self.process(pid).threads += 1;
        self.lives += 1;
        let thread = Thread { pid, tid, comm: comm.unwrap_or_else(unnamed), life: self.lives };
        self.threads.entry(tid).insert_entry(Live { thread, id: None, exited_at: None }).into_mut()
    }

    fn remove(&mut self, tid: u32) {
        let Some(gone) = self.threads.remove(&tid) else { return };
        let process = self.process(gone.thread.pid);
        process.threads = process.threads.saturating_sub(1);
        if process.threads == 0 {
            self.processes.remove(&gone.thread.pid);
        }
    }
}

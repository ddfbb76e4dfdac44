//! What the running thread does: it forks, runs another program, maps files and exits.

use perfdata::attr::field;
use perfdata::record::{Mmap, Task, kind};
use perfdata::{RawRecord, SampleId};

use crate::binary::Binary;
use crate::recording::Synthetic;

const FIRST_BINARY: u64 = 0x5500_0000_0000;
const BINARY_SPACING: u64 = 1 << 24;

impl Synthetic {
    /// Starts a process, and switches to it.
    pub fn fork(&mut self, pid: u32) -> &mut Self {
        let mapped = self.mapped.get(&self.pid).cloned().unwrap_or_default();
        self.mapped.insert(pid, mapped);
        self.start_task(pid, pid)
    }

    /// Starts a thread in this process, and switches to it.
    pub fn spawn(&mut self, tid: u32) -> &mut Self {
        self.start_task(self.pid, tid)
    }

    fn start_task(&mut self, pid: u32, tid: u32) -> &mut Self {
        // At time 0 it would stand for a task that is older than the recording.
        self.time = self.time.max(1);
        self.comms.insert(tid, self.comms.get(&self.tid).cloned().unwrap_or_default());
        self.records.fork(&Task { pid, tid, ..self.task() }, self.now());
        self.switch_to(pid, tid)
    }

    pub fn exec(&mut self, name: &str) -> &mut Self {
        self.mapped.remove(&self.pid);
        self.comm(name.as_bytes(), true)
    }

    pub fn exit(&mut self) -> &mut Self {
        self.records.exit(&self.task(), self.now());
        self
    }

    fn task(&self) -> Task {
        let SampleId { pid, tid, time, .. } = self.now();
        Task { pid, tid, parent_pid: pid, parent_tid: tid, time, existing: false }
    }

    /// Maps the binary's code after that of the process's other binaries.
    pub fn map(&mut self, binary: &Binary) -> &mut Self {
        let earlier = self.mapped.get(&self.pid).map_or(0, Vec::len);
        self.map_at(binary, FIRST_BINARY + BINARY_SPACING * earlier as u64)
    }

    pub fn map_at(&mut self, binary: &Binary, start: u64) -> &mut Self {
        self.mapped.entry(self.pid).or_default().push((start, binary.frames.clone()));
        self.mmap(binary.mapping(start))
    }

    /// Writes any mapping, as the kernel's or the running process's. Stacks give its frames by
    /// address.
    pub fn mmap(&mut self, mmap: Mmap<'_>) -> &mut Self {
        let (pid, tid) = if mmap.in_kernel { (u32::MAX, 0) } else { (self.pid, self.tid) };
        self.records.mmap(&Mmap { pid, tid, ..mmap }, self.now());
        self
    }

    /// Puts the samples that follow in this cgroup. The first call must come before any sample.
    pub fn enter_cgroup(&mut self, path: &str) -> &mut Self {
        if self.cgroups.is_empty() {
            assert!(RawRecord::all(self.records.as_bytes()).all(|it| it.kind != kind::SAMPLE));
            self.events.iter_mut().for_each(|event| event.attr.sample_type |= field::CGROUP);
        }
        let known = self.cgroups.iter().position(|known| known == path);
        self.cgroup = 1 + known.unwrap_or(self.cgroups.len()) as u64;
        if known.is_none() {
            self.cgroups.push(path.into());
            self.records.cgroup(self.cgroup, path.as_bytes(), self.now());
        }
        self
    }
}

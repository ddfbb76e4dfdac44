//! Which code each process has at each address, as of the record that was applied last.

use std::sync::Arc;

use binary::VDSO;
use binary::address_space::{AddressSpace, Mapping};
use perfdata::Record;
use perfdata::record::{Mmap, PROT_EXEC};
use rustc_hash::FxHashMap;
use unwind::Code;

use crate::record::binaries::{Image, Images};
use crate::sys::procfs;

/// Every so many sweeps look at the processes without an exit record too, which can be lost.
const FULL_SWEEP_EVERY: u64 = 10;

#[derive(Clone)]
enum Backing {
    Binary(Arc<Image>),
    /// A binary that had gone before it could be opened.
    Missing,
    Anonymous,
}

#[derive(Clone, Default)]
pub struct Process {
    space: AddressSpace<Backing>,
    /// It has called `exec`, and has not been seen to run the new program yet.
    pub is_starting: bool,
    /// Of its main thread. Others may run on.
    has_exited: bool,
    was_gone: bool,
}

impl Process {
    pub fn has_code_at(&self, address: u64) -> bool {
        self.space.find(address).is_some()
    }

    pub fn code_at(&self, address: u64, is_return: bool, round: u64) -> Code<'_> {
        let Some(mapping) = self.space.find(address) else { return Code::Unmapped };
        match &mapping.target {
            Backing::Binary(image) => match image.tables(round) {
                Some(tables) => tables.code_at(mapping.offset_of(address), is_return),
                None => Code::Missing,
            },
            Backing::Missing => Code::Missing,
            Backing::Anonymous => Code::Anonymous,
        }
    }
}

#[derive(Default)]
pub struct Processes {
    by_pid: FxHashMap<u32, Process>,
    sweeps: u64,
}

impl Processes {
    pub fn get_mut(&mut self, pid: u32) -> Option<&mut Process> {
        self.by_pid.get_mut(&pid)
    }

    pub fn apply(&mut self, record: &Record<'_>, images: &Images) {
        match record {
            Record::Mmap(mmap) if !mmap.in_kernel && mmap.protection & PROT_EXEC != 0 => {
                let Mmap { pid, start, len, offset, .. } = *mmap;
                let (end, target) = (start.saturating_add(len), backing(mmap, images));
                let process = self.by_pid.entry(pid).or_default();
                process.space.insert(Mapping { start, end, offset, target });
            }
            Record::Fork(task) if task.pid != task.parent_pid => {
                let parent = self.by_pid.get(&task.parent_pid);
                let space = parent.map(|parent| parent.space.clone()).unwrap_or_default();
                self.by_pid.insert(task.pid, Process { space, ..Process::default() });
            }
            Record::Comm(comm) if comm.exec => {
                self.by_pid.insert(comm.pid, Process { is_starting: true, ..Process::default() });
            }
            Record::Exit(task) if task.pid == task.tid => {
                self.by_pid.entry(task.pid).and_modify(|process| process.has_exited = true);
            }
            _ => {}
        }
    }

    /// Forgets those that had gone at the last call already, whose samples have all come by now.
    pub fn sweep(&mut self) {
        self.sweeps += 1;
        let is_full = self.sweeps.is_multiple_of(FULL_SWEEP_EVERY);
        self.by_pid.retain(|&pid, process| {
            let is_in_doubt = is_full || process.has_exited || process.was_gone;
            let is_gone = is_in_doubt && procfs::is_gone(pid);
            !(std::mem::replace(&mut process.was_gone, is_gone) && is_gone)
        });
    }
}

fn backing(mmap: &Mmap<'_>, images: &Images) -> Backing {
    match images.get(mmap) {
        Some(image) => Backing::Binary(image.clone()),
        None if mmap.path == VDSO => Backing::Binary(images.vdso.clone()),
        None if mmap.is_anonymous() || mmap.is_unidentified() => Backing::Anonymous,
        None => Backing::Missing,
    }
}

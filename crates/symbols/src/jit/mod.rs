//! Code that processes compiled while they ran.

mod dump;
mod followed;
mod functions;
mod image;
mod map;
mod missing;
#[cfg(test)]
mod tests;

use image::Hit;
use image::JitImage;
use perfdata::extension::{JitFiles, JitMapText};
use perfdata::record::Mmap;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::search::Search;

/// The recorder's idea of a process's start may be this much too early.
const START_MARGIN_NS: u64 = 30_000_000;
/// Bounds the cost of a look-up after a long line of forks.
const MOST_ANCESTORS: usize = 16;

/// One process, among those that had its pid. An id is never used again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct JitId(u64);

/// An address in memory that a runtime may have compiled into, at a time.
#[derive(Debug, Clone, Copy, Default)]
pub struct JitAddress {
    pub pid: u32,
    pub address: u64,
    pub time: u64,
    /// The process sees what its parent writes there after the fork.
    pub is_shared: bool,
}

struct Process {
    image: JitImage,
    /// With the time of the fork.
    parent: Option<(JitId, u64)>,
    exited: Option<u64>,
    /// Sweeps since it exited or was last asked about.
    idle: u8,
}

#[derive(Default)]
pub struct Jits {
    processes: FxHashMap<JitId, Process>,
    /// Those that had each pid and since when, the earliest first.
    by_pid: FxHashMap<u32, Vec<(u64, JitId)>>,
    count: u64,
}

impl Jits {
    pub(crate) fn image(&self, id: JitId) -> Option<&JitImage> {
        self.processes.get(&id).map(|process| &process.image)
    }

    pub(crate) fn images(&mut self) -> impl Iterator<Item = &mut JitImage> {
        self.processes.values_mut().map(|process| &mut process.image)
    }

    /// The image of the process that has the pid at this time.
    pub(crate) fn image_at(&mut self, pid: u32, time: u64) -> &mut JitImage {
        let id = self.id_or_new(pid, time);
        &mut self.process(id).image
    }

    /// This comes up to some rounds before the records of its time.
    pub(crate) fn add_files(&mut self, files: &JitFiles) {
        let known = self.at(files.pid, u64::MAX).filter(|&(_, id)| {
            let process = &self.processes[&id];
            !process.image.has_files() && process.exited.is_none()
        });
        let id = match known {
            Some((since, id)) if since >= files.since => id,
            _ => self.add(files.pid, files.since),
        };
        // The replay may have met the fork, which it knows better.
        let forked =
            known.and_then(|(_, id)| self.processes[&id].parent).filter(|it| it.1 >= files.since);
        let parent =
            files.parent.and_then(|parent| Some((self.at(parent, u64::MAX)?.1, files.since)));
        self.process(id).parent = forked.or(parent);
        self.process(id).image.set_files(files);
    }

    pub(crate) fn add_text(&mut self, text: &JitMapText) {
        self.image_at(text.pid, u64::MAX).add_text(text);
    }

    /// Takes a mapping that a runtime may compile into, or one of a jitdump.
    pub fn mapped(&mut self, mmap: &Mmap<'_>, time: u64) {
        // Those that were there before the recording have no time.
        let first = self.by_pid.get(&mmap.pid).and_then(|ids| ids.first());
        let image = self.image_at(mmap.pid, first.map_or(time, |first| first.0.max(time)));
        if mmap.is_jitdump() {
            image.set_dump(mmap.path);
        }
    }

    pub fn forked(&mut self, parent: u32, child: u32, time: u64) {
        let parent = self.at(parent, time).map(|(_, id)| (id, time));
        let id = match self.at(child, time) {
            Some((since, id))
                if self.processes[&id].image.has_files()
                    && self.processes[&id]
                        .exited
                        .is_none_or(|it| it < since.saturating_add(START_MARGIN_NS)) =>
            {
                id
            }
            None if parent.is_none() => return,
            _ => self.add(child, time),
        };
        let process = self.process(id);
        (process.parent, process.exited) = (parent, None);
    }

    /// The process has called `exec`, which its leader's exit may have come just before.
    pub fn replaced(&mut self, pid: u32, time: u64) {
        if let Some((_, id)) = self.at(pid, time) {
            let process = self.process(id);
            (process.parent, process.exited) = (None, None);
        }
    }

    pub fn exited(&mut self, pid: u32, time: u64) {
        if let Some((_, id)) = self.at(pid, time) {
            self.process(id).exited = Some(time);
        }
    }

    /// Forgets the processes that have ended, unless a child may still run their code.
    pub(crate) fn sweep(&mut self) {
        let parents: FxHashSet<_> =
            self.processes.values().filter_map(|it| Some(it.parent?.0)).collect();
        self.processes.retain(|id, process| {
            let is_used = process.image.sweep();
            process.idle = if is_used || process.exited.is_none() {
                0
            } else {
                process.idle.saturating_add(1)
            };
            process.idle < 2 || parents.contains(id)
        });
        self.by_pid.retain(|_, ids| {
            ids.retain(|(_, id)| self.processes.contains_key(id));
            !ids.is_empty()
        });
    }

    /// The image that names the code, and an offset in it. A miss is told under the name `comm`.
    pub(crate) fn offset(
        &mut self,
        at: JitAddress,
        comm: Option<&str>,
        search: &mut Search,
    ) -> Option<(JitId, u64)> {
        let (own, found) = (self.id_or_new(at.pid, at.time), self.find(at, search));
        self.process(own).image.tell(found.as_ref().map(|found| &found.1), comm, search);
        found.map(|(id, hit)| (id, hit.offset))
    }

    /// How far the address is into the stub of a Python function, if it is in one.
    pub(crate) fn python_stub(&mut self, at: JitAddress, search: &Search) -> Option<u32> {
        let (id, hit) = self.find(at, search)?;
        self.image(id)?.python_stub(hit.offset)
    }

    /// Asks the process's own map, and then those of its ancestors as they were at each fork.
    fn find(&mut self, at: JitAddress, search: &Search) -> Option<(JitId, Hit)> {
        let (mut next, mut late) = (Some((self.id_or_new(at.pid, at.time), at.time)), None);
        for _ in 0..=MOST_ANCESTORS {
            let Some((id, time)) = next else { break };
            let process = self.processes.get_mut(&id)?;
            match process.image.find(at.address, if at.is_shared { at.time } else { time }, search)
            {
                Some(hit) if !hit.is_late => return Some((id, hit)),
                hit => late = late.or(hit.map(|hit| (id, hit))),
            }
            next = process.parent;
        }
        late
    }

    fn at(&self, pid: u32, time: u64) -> Option<(u64, JitId)> {
        let ids = self.by_pid.get(&pid)?;
        ids[..ids.partition_point(|it| it.0 <= time)].last().copied()
    }

    fn id_or_new(&mut self, pid: u32, time: u64) -> JitId {
        match self.at(pid, time) {
            Some((_, id)) => id,
            None => self.add(pid, 0),
        }
    }

    fn add(&mut self, pid: u32, since: u64) -> JitId {
        self.count += 1;
        let (id, ids) = (JitId(self.count), self.by_pid.entry(pid).or_default());
        ids.insert(ids.partition_point(|it| it.0 <= since), (since, id));
        let process = Process { image: JitImage::new(pid), parent: None, exited: None, idle: 0 };
        self.processes.insert(id, process);
        id
    }

    fn process(&mut self, id: JitId) -> &mut Process {
        self.processes.get_mut(&id).expect("by_pid lists only processes that are kept")
    }
}

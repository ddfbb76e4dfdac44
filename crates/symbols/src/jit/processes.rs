//! Which process had a pid at a time, and whose code it inherited. Every answer goes by the time that
//! is asked about, so later forks, execs and exits may be known already.

use std::ops::Deref;

use perfdata::extension::{JitFiles, JitMapText};
use perfdata::record::Mmap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::image::{Hit, JitImage};
use super::process::{Parent, Process, REREAD_AFTER};
use crate::ImageId;
use crate::archive::Member;
use crate::once_map::OnceMap;
use crate::problems::Finding;
use crate::search::Search;

/// The recorder's idea of a process's start may be this much too early.
const START_MARGIN_NS: u64 = 30_000_000;
/// Bounds the cost of a look-up after a long line of forks.
const MOST_ANCESTORS: usize = 16;
/// An image's id is one of these two, plus a count or a pid that is less than `IDS`.
const ANNOUNCED: u32 = 2 * IDS;
const UNANNOUNCED: u32 = 3 * IDS;
const IDS: u32 = 1 << 30;

/// An address in memory that a runtime may have compiled into, at a time.
#[derive(Debug, Clone, Copy, Default)]
pub struct JitAddress {
    pub pid: u32,
    pub address: u64,
    pub time: u64,
    /// The process sees what its parent writes there after the fork.
    pub is_shared: bool,
}

#[derive(Default)]
pub struct Jits {
    pub(super) processes: FxHashMap<ImageId, Process>,
    /// Those that had each pid and since when, the earliest first.
    pub(super) by_pid: FxHashMap<u32, Vec<(u64, ImageId)>>,
    /// By pid, those that only look-ups know of.
    unannounced: OnceMap<Process>,
    count: u32,
}

impl Jits {
    /// This comes up to some rounds before the records of its time.
    pub(crate) fn add_files(&mut self, files: &JitFiles) {
        let known = self.at(files.pid, u64::MAX).filter(|&(_, id)| {
            let process = &self.processes[&id];
            !process.image().has_files() && process.exited.is_none()
        });
        let id = match known {
            Some((since, id)) if since >= files.since => id,
            _ => self.add(files.pid, files.since),
        };
        // The replay may have met the fork, which it knows better.
        let forked = known.and_then(|(_, id)| self.processes[&id].parent);
        let forked = forked.filter(|it| it.forked >= files.since);
        let told = files.parent.and_then(|pid| self.at(pid, u64::MAX));
        let told = told.map(|(_, id)| Parent { id, forked: files.since, replaced: None });
        let process = self.process_mut(id);
        process.parent = forked.filter(|it| it.replaced.is_none()).or(told).or(forked);
        process.image_mut().set_files(files);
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
        let parent =
            self.at(parent, time).map(|(_, id)| Parent { id, forked: time, replaced: None });
        let id = match self.at(child, time) {
            Some((since, id))
                if self.processes[&id].image().has_files()
                    && self.processes[&id]
                        .exited
                        .is_none_or(|it| it < since.saturating_add(START_MARGIN_NS)) =>
            {
                id
            }
            None if parent.is_none() => return,
            _ => self.add(child, time),
        };
        let process = self.process_mut(id);
        (process.parent, process.exited) = (parent, None);
    }

    /// The process has called `exec`, which its leader's exit may have come just before.
    pub fn replaced(&mut self, pid: u32, time: u64) {
        let Some((_, id)) = self.at(pid, time) else { return };
        let process = self.process_mut(id);
        process.exited = None;
        if let Some(parent) = &mut process.parent {
            parent.replaced.get_or_insert(time);
        }
    }

    pub fn exited(&mut self, pid: u32, time: u64) {
        if let Some((_, id)) = self.at(pid, time) {
            self.process_mut(id).exited = Some(time);
        }
    }

    /// Forgets the processes that have ended, unless a child may still run their code.
    pub(crate) fn sweep(&mut self) {
        for process in std::mem::take(&mut self.unannounced).into_values() {
            let id = ImageId(UNANNOUNCED + process.pid);
            self.by_pid.entry(process.pid).or_default().insert(0, (0, id));
            self.processes.insert(id, process);
        }
        self.processes.values_mut().for_each(Process::sweep);
        let parents: FxHashSet<_> =
            self.processes.values().filter_map(|it| Some(it.parent?.id)).collect();
        self.processes.retain(|id, process| process.idle < 2 || parents.contains(id));
        self.by_pid.retain(|_, ids| {
            ids.retain(|(_, id)| self.processes.contains_key(id));
            !ids.is_empty()
        });
    }

    pub(crate) fn has(&self, id: ImageId) -> bool {
        self.processes.contains_key(&id)
    }

    pub(crate) fn image(&self, id: ImageId) -> Option<impl Deref<Target = JitImage>> {
        Some(self.process(id)?.image())
    }

    /// The image that names the code, its pid, and an offset in it. A miss is told under `comm`.
    pub(crate) fn code_at(
        &self,
        at: JitAddress,
        comm: Option<&str>,
        search: &Search,
    ) -> Option<(ImageId, u32, u64)> {
        let (own, found) = (self.process(self.id_at(at.pid, at.time)?)?, self.find(at, search));
        own.note(found.as_ref().map(|found| &found.1), at.time, comm);
        let (id, hit) = found?;
        Some((id, self.process(id)?.pid, hit.offset))
    }

    /// How far the address is into the stub of a Python function, if it is in one.
    pub(crate) fn python_stub(&self, at: JitAddress, search: &Search) -> Option<u32> {
        let (id, hit) = self.find(at, search)?;
        self.image(id)?.python_stub(hit.offset)
    }

    /// Whether the process with this pid, or any other, has a map of Python functions.
    pub(crate) fn any_names_python(&self, pid: u32, search: &Search) -> bool {
        let mut all = self.all().chain(self.id_at(pid, u64::MAX).and_then(|id| self.process(id)));
        all.any(|process| process.fresh_image(REREAD_AFTER, search).names_python())
    }

    pub(crate) fn problems(&self, search: &Search) -> Vec<Finding> {
        self.all().flat_map(|process| process.problems(search)).collect()
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = Member> {
        self.all().flat_map(|process| process.image().members())
    }

    fn all(&self) -> impl Iterator<Item = &Process> {
        self.processes.values().chain(self.unannounced.values())
    }

    /// Asks the process's own map, and then those of its ancestors as they were at each fork.
    fn find(&self, at: JitAddress, search: &Search) -> Option<(ImageId, Hit)> {
        let (mut next, mut late) = (Some((self.id_at(at.pid, at.time)?, at.time)), None);
        for _ in 0..=MOST_ANCESTORS {
            let Some((id, time)) = next else { break };
            let process = self.process(id)?;
            match process.find(at.address, if at.is_shared { at.time } else { time }, search) {
                Some(hit) if !hit.is_late => return Some((id, hit)),
                hit => late = late.or(hit.map(|hit| (id, hit))),
            }
            let parent = process.parent.filter(|it| it.replaced.is_none_or(|exec| time < exec));
            next = parent.map(|parent| (parent.id, parent.forked));
        }
        late
    }

    fn at(&self, pid: u32, time: u64) -> Option<(u64, ImageId)> {
        let ids = self.by_pid.get(&pid)?;
        ids[..ids.partition_point(|it| it.0 <= time)].last().copied()
    }

    fn id_at(&self, pid: u32, time: u64) -> Option<ImageId> {
        let unannounced = || (pid < IDS).then(|| ImageId(UNANNOUNCED + pid));
        self.at(pid, time).map(|(_, id)| id).or_else(unannounced)
    }

    fn process(&self, id: ImageId) -> Option<&Process> {
        self.processes.get(&id).or_else(|| {
            let pid = id.0.checked_sub(UNANNOUNCED)?;
            Some(self.unannounced.get_or_init(pid.into(), || Process::new(pid)))
        })
    }

    /// The image of the process that has the pid at this time.
    fn image_at(&mut self, pid: u32, time: u64) -> &mut JitImage {
        let id = self.at(pid, time).map_or_else(|| self.add(pid, 0), |(_, id)| id);
        self.process_mut(id).image_mut()
    }

    fn add(&mut self, pid: u32, since: u64) -> ImageId {
        while self.has(ImageId(ANNOUNCED + self.count)) {
            self.count = (self.count + 1) % IDS;
        }
        let (id, ids) = (ImageId(ANNOUNCED + self.count), self.by_pid.entry(pid).or_default());
        self.count = (self.count + 1) % IDS;
        ids.insert(ids.partition_point(|it| it.0 <= since), (since, id));
        self.processes.insert(id, Process::new(pid));
        id
    }

    fn process_mut(&mut self, id: ImageId) -> &mut Process {
        self.processes.get_mut(&id).expect("by_pid lists only processes that are kept")
    }
}

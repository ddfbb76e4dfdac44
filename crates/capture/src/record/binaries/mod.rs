//! Identifies each mapped binary while it can still be opened, and keeps those that are sampled.

mod held;
mod images;
mod keeper;
mod mapped;
mod sampled;
pub mod sigbus;
mod stamps;

use binary::{VDSO, readable, without_deleted};
pub use images::{Image, Images};
use keeper::Keeper;
use mapped::Opener;
pub(super) use mapped::candidates;
use perfdata::extension::{FileStamp, Notice};
use perfdata::features::BuildId;
use perfdata::record::{FileId, Mmap, PROT_EXEC};
use perfdata::{Record, RecordBuf, Sample, SampleId};
use rustc_hash::FxHashSet;
use sampled::Change;
use stamps::Stamps;

use super::cache::Cache;
use crate::source::{CallGraph, Options};
use crate::sys::procfs;

const MOST_LISTED: usize = 1 << 15;
const VDSO_KEY: u64 = 0;
/// No stamp has this, so a reader knows that the file was missed.
const MISSED: FileId<'_> = FileId::Inode { major: 0, minor: 0, inode: u64::MAX, generation: 0 };

pub struct Binaries {
    cache: Option<Cache>,
    /// `None` for a live view, which opens the files itself while they run.
    keeper: Option<Keeper>,
    /// `None` unless the recorder unwinds.
    pub images: Option<Images>,
    pub opener: Opener,
    stamps: Stamps,
    /// perf's unwinder reads the data of libraries too.
    keeps_data_mappings: bool,
    listed: FxHashSet<BuildId>,
    vdso_id: Option<Vec<u8>>,
    /// A new binary has been seen since this was last cleared, so more may follow soon.
    pub saw_new: bool,
}

impl Binaries {
    pub fn new(options: &Options) -> Self {
        let keeps = options.cache.is_some() || !options.live;
        let vdso = own_vdso().unwrap_or_default();
        Self {
            cache: keeps.then(|| Cache::new(options.cache.clone())),
            keeper: keeps.then(|| Keeper::new(options.cache.is_some(), vdso)),
            images: (options.call_graph == CallGraph::Whole).then(|| Images::new(vdso)),
            opener: Opener::new(options.clockid),
            stamps: Stamps::default(),
            keeps_data_mappings: matches!(options.call_graph, CallGraph::Dwarf { .. }),
            listed: FxHashSet::default(),
            vdso_id: binary::BuildId::of(&vdso).map(|id| id.to_vec()),
            saw_new: false,
        }
    }

    /// Writes the mapping, named so that a reader can tell its file from every other.
    pub fn record(&mut self, mmap: &Mmap<'_>, at: SampleId, out: &mut RecordBuf) {
        if mmap.protection & PROT_EXEC == 0 {
            if self.keeps_data_mappings && mmap.file != FileId::Unknown {
                out.mmap(mmap, at);
            }
            return;
        }
        if mmap.file == FileId::Unknown {
            return self.record_fileless(mmap, at, out);
        }
        let Some(opened) = self.opener.open(mmap, at.time) else {
            return self.record_unopened(mmap, at, out);
        };
        let (path, written) = (without_deleted(mmap.path), out.as_bytes().len());
        let read = |key| self.keeper.as_ref()?.content(key);
        let (key, stamp) = self.stamps.identify(path, &opened, read, out);
        self.saw_new |= out.as_bytes().len() > written;
        if opened.is_newer && self.stamps.namesakes(path, &opened.id).is_some_and(|it| it.differ) {
            return out.mmap(&Mmap { file: MISSED, ..*mmap }, at);
        }
        let (major, minor) = match mmap.file {
            FileId::Inode { major, minor, .. } => (major, minor),
            _ => (0, 0),
        };
        let file = match stamp.generation {
            0 => FileId::BuildId(&stamp.build_id),
            generation => FileId::Inode { major, minor, inode: stamp.inode, generation },
        };
        out.mmap(&Mmap { file, ..*mmap }, at);
        if let Some(images) = &mut self.images {
            images.add(&Mmap { file, ..*mmap }, &opened);
        }
        self.list(mmap.path, &stamp.build_id);
        let (Some(keeper), Some(cache)) = (&mut self.keeper, &self.cache) else { return };
        match keeper.needs(key).then(|| readable(&opened.handle)).flatten() {
            Some(file) => keeper.hold((key, stamp), Some(file), (mmap, at.time), cache),
            None => keeper.mapped(Some(key), mmap, at.time),
        }
    }

    fn record_fileless(&mut self, mmap: &Mmap<'_>, at: SampleId, out: &mut RecordBuf) {
        // A 32-bit task has another vDSO than ours.
        let id = self.vdso_id.as_ref().filter(|_| mmap.path == VDSO && mmap.start >> 32 != 0);
        let Some(id) = id.cloned() else { return out.mmap(mmap, at) };
        out.mmap(&Mmap { file: FileId::BuildId(&id), ..*mmap }, at);
        self.list(VDSO, &id);
        let (Some(keeper), Some(cache)) = (&mut self.keeper, &self.cache) else { return };
        if !keeper.needs(VDSO_KEY) {
            return keeper.mapped(Some(VDSO_KEY), mmap, at.time);
        }
        let stamp = FileStamp { path: VDSO.into(), build_id: id, ..FileStamp::default() };
        keeper.hold((VDSO_KEY, stamp), None, (mmap, at.time), cache);
    }

    /// The kernel's build id is all that is left of a file that has gone.
    fn record_unopened(&mut self, mmap: &Mmap<'_>, at: SampleId, out: &mut RecordBuf) {
        let FileId::BuildId(id) = mmap.file else { return out.mmap(mmap, at) };
        let known = self.stamps.namesakes(without_deleted(mmap.path), id);
        if known.is_some_and(|known| known.differ) {
            return out.mmap(&Mmap { file: MISSED, ..*mmap }, at);
        }
        out.mmap(mmap, at);
        if let Some(keeper) = &mut self.keeper {
            keeper.mapped(known.map(|known| known.first), mmap, at.time);
        }
        self.list(mmap.path, id);
    }

    fn list(&mut self, path: &[u8], id: &[u8]) {
        if id.len() >= 2 && self.listed.len() < MOST_LISTED {
            let entry = BuildId { path: path.to_vec(), id: id.to_vec(), in_kernel: false };
            self.saw_new |= self.listed.insert(entry);
        }
    }

    pub fn build_ids(&self) -> Vec<BuildId> {
        let mut table: Vec<_> = self.listed.iter().cloned().collect();
        table.sort_by(|a, b| (&a.path, &a.id).cmp(&(&b.path, &b.id)));
        table
    }

    #[inline]
    pub fn sample(&mut self, sample: &Sample<'_>) {
        if let Some(keeper) = &mut self.keeper {
            keeper.sampled.sample(sample);
        }
    }

    /// Follows the processes that begin, call `exec` and end.
    pub fn task_changed(&mut self, record: &Record<'_>, time: u64) {
        let (pid, change) = match record {
            Record::Fork(task) if task.pid != task.parent_pid => {
                (task.pid, Change::Fork { parent: task.parent_pid })
            }
            Record::Comm(comm) if comm.exec => (comm.pid, Change::Exec),
            Record::Exit(task) if task.pid == task.tid => (task.pid, Change::Exit),
            _ => return,
        };
        if let Some(keeper) = &mut self.keeper {
            keeper.sampled.change(time, pid, change);
        }
    }

    /// `None` if nothing is copied.
    pub fn cache(&mut self) -> Option<&mut Cache> {
        self.cache.as_mut().filter(|cache| cache.copies())
    }

    /// Has the files saved that the round's samples touched. It began at the time `began`.
    pub fn end_round(&mut self, began: u64) {
        if let (Some(keeper), Some(cache)) = (&mut self.keeper, &self.cache) {
            keeper.look_up(began, cache);
            keeper.end_round(began);
        }
    }

    /// Writes the contents of sampled files. Returns `false` if some are still being read.
    pub fn supply(&mut self, out: &mut RecordBuf, wait: bool) -> bool {
        let Some(keeper) = &mut self.keeper else { return true };
        if let Some(cache) = self.cache.as_ref().filter(|_| wait) {
            keeper.look_up(u64::MAX, cache);
        }
        for (key, stamp) in keeper.take_stamps(wait) {
            self.stamps.complete(key, stamp, out);
        }
        !keeper.awaits_stamps()
    }

    /// Waits for the copies.
    pub fn finish(&mut self) -> Option<Notice> {
        self.cache.take()?.finish()
    }
}

fn own_vdso() -> Option<&'static [u8]> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let vdso = procfs::mappings(&maps).find(|mmap| mmap.path == VDSO)?;
    // SAFETY: the kernel maps the vDSO readable and unchanging for the life of the process.
    Some(unsafe { std::slice::from_raw_parts(vdso.start as *const u8, vdso.len as usize) })
}

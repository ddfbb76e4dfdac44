//! Identifies each mapped binary while it can still be opened, and has it copied to the cache.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use perfdata::extension::{FileStamp, MachineRecord, Notice};
use perfdata::features::BuildId;
use perfdata::record::{FileId, Mmap, PROT_EXEC};
use perfdata::{Extension, RecordBuf, SampleId};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::{Mode, OFlags};

use super::cache::{Cache, Content};
use super::{CallGraph, Options, build_id, clock, existing};

const VDSO: &[u8] = b"[vdso]";
/// Tables start again at this size, so that memory stays flat over any length of time.
const MOST_REMEMBERED: usize = 1 << 15;

/// A file with one content: its device, inode, size and time of modification.
type Version = (u64, u64, u64, i64);

pub struct Binaries {
    cache: Option<Cache>,
    clockid: i32,
    /// perf's unwinder reads the data of libraries too.
    keeps_data_mappings: bool,
    stamped: FxHashSet<FileStamp>,
    ids: FxHashMap<Version, Option<Vec<u8>>>,
    listed: FxHashSet<BuildId>,
    /// Build ids whose file has gone to the cache.
    saved: FxHashSet<Vec<u8>>,
    vdso: Option<(Vec<u8>, &'static [u8])>,
    /// A new binary has been seen since this was last cleared, so more may follow soon.
    pub saw_new: bool,
}

impl Binaries {
    pub fn new(options: &Options) -> Self {
        Self {
            cache: options.cache.clone().map(Cache::new),
            clockid: options.clockid,
            keeps_data_mappings: matches!(options.call_graph, CallGraph::Dwarf { .. }),
            stamped: FxHashSet::default(),
            ids: FxHashMap::default(),
            listed: FxHashSet::default(),
            saved: FxHashSet::default(),
            vdso: own_vdso().and_then(|image| Some((build_id::of_image(image)?, image))),
            saw_new: false,
        }
    }

    /// Writes the mapping, with its file's build id wherever that can be known.
    pub fn record(&mut self, mmap: &Mmap<'_>, at: SampleId, out: &mut RecordBuf) {
        if mmap.protection & PROT_EXEC == 0 {
            if self.keeps_data_mappings && mmap.file != FileId::Unknown {
                out.mmap(mmap, at);
            }
            return;
        }
        let id = match mmap.file {
            FileId::BuildId(id) => Some(id.to_vec()),
            FileId::Inode { major, minor, inode, .. } => {
                let Some((handle, version)) = self.unchanged(mmap, inode, at.time) else {
                    return out.mmap(mmap, at);
                };
                let id = self.read_id(&handle, version);
                if id.is_none()
                    && let Some(generation) = self.stamp(mmap, &handle, version, out)
                {
                    let file = FileId::Inode { major, minor, inode, generation };
                    return out.mmap(&Mmap { file, ..*mmap }, at);
                }
                id
            }
            // A 32-bit task has another vDSO than ours.
            FileId::Unknown if mmap.path == VDSO && mmap.start >> 32 != 0 => {
                self.vdso.as_ref().map(|vdso| vdso.0.clone())
            }
            FileId::Unknown => None,
        };
        let Some(id) = id.filter(|id| id.len() >= 2) else { return out.mmap(mmap, at) };
        out.mmap(&Mmap { file: FileId::BuildId(&id), ..*mmap }, at);
        self.save(mmap, &id);
        if self.listed.len() < MOST_REMEMBERED {
            let entry = BuildId { path: mmap.path.to_vec(), id, in_kernel: false };
            self.saw_new |= self.listed.insert(entry);
        }
    }

    /// The mapped file, unless it has been written since.
    fn unchanged(&self, mmap: &Mmap<'_>, inode: u64, time: u64) -> Option<(File, Version)> {
        // Devices are not compared: overlayfs and btrfs report another one than the mapping has.
        let (handle, meta) = candidates(mmap).find(|(_, meta)| meta.ino() == inode)?;
        let modified = meta.mtime().saturating_mul(1_000_000_000).saturating_add(meta.mtime_nsec());
        let age = clock::now(self.clockid).saturating_sub(time) as i64;
        let wall = clock::now(libc::CLOCK_REALTIME) as i64;
        if time != 0 && (wall - age..wall).contains(&modified) {
            // Rewritten since it was mapped: its build id would name the wrong code.
            return None;
        }
        Some((handle, (meta.dev(), inode, meta.len(), modified)))
    }

    /// Identifies a binary without a build id, such as Go's before 1.24, by its size and time.
    /// Returns the generation for its mappings: the kernel's stays the same when it is overwritten.
    fn stamp(
        &mut self,
        mmap: &Mmap<'_>,
        handle: &File,
        version: Version,
        out: &mut RecordBuf,
    ) -> Option<u64> {
        let (_, inode, len, modified) = version;
        let (modified_ns, path) = (modified as u64, mmap.path.to_vec());
        let stamp = FileStamp { path, inode, generation: modified_ns | 1 << 63, len, modified_ns };
        if !self.stamped.contains(&stamp) {
            let (file, mut magic) = (readable(handle)?, [0; 4]);
            file.read_exact_at(&mut magic, 0).ok().filter(|()| magic == *b"\x7fELF")?;
            if let Some(cache) = &mut self.cache {
                cache.add_named(stamp.cache_path(), file);
            }
            if self.stamped.len() >= MOST_REMEMBERED {
                self.stamped.clear();
            }
            out.extension(&Extension::Machine(MachineRecord::FileStamp(stamp.clone())));
            self.saw_new |= self.stamped.insert(stamp.clone());
        }
        Some(stamp.generation)
    }

    fn read_id(&mut self, handle: &File, version: Version) -> Option<Vec<u8>> {
        if self.ids.len() >= MOST_REMEMBERED {
            self.ids.clear();
        }
        let known = self.ids.entry(version);
        known.or_insert_with(|| build_id::of_file(&readable(handle)?)).clone()
    }

    fn save(&mut self, mmap: &Mmap<'_>, id: &[u8]) {
        let Some(cache) = self.cache.as_mut().filter(|_| !self.saved.contains(id)) else { return };
        let content = match &self.vdso {
            Some((_, image)) if mmap.path == VDSO => Some(Content::Vdso(image)),
            _ => candidates(mmap)
                .filter_map(|(handle, _)| readable(&handle))
                .find(|file| build_id::of_file(file).as_deref() == Some(id))
                .map(Content::Elf),
        };
        // Without content, the next task that maps the file may live long enough to show it.
        if let Some(content) = content {
            cache.add(mmap.path, id, content);
            if self.saved.len() >= MOST_REMEMBERED {
                self.saved.clear();
            }
            self.saved.insert(id.to_vec());
        }
    }

    pub fn build_ids(&self) -> Vec<BuildId> {
        let mut table: Vec<_> = self.listed.iter().cloned().collect();
        table.sort_by(|a, b| (&a.path, &a.id).cmp(&(&b.path, &b.id)));
        table
    }

    pub fn cache(&mut self) -> Option<&mut Cache> {
        self.cache.as_mut()
    }

    /// Waits for the copies.
    pub fn finish(&mut self) -> Option<Notice> {
        self.cache.take()?.finish()
    }
}

/// The regular files that a mapping may be of, the likeliest first. They are not open for reading
/// yet: opening a FIFO or a device that has taken the file's place could block, or do harm.
pub(super) fn candidates(mmap: &Mmap<'_>) -> impl Iterator<Item = (File, Metadata)> + use<> {
    let (task, path) = (format!("/proc/{}", mmap.tid), OsStr::from_bytes(mmap.path));
    let mut in_its_root = std::ffi::OsString::from(format!("{task}/root"));
    in_its_root.push(path);
    let end = mmap.start.wrapping_add(mmap.len);
    let paths: [PathBuf; 4] = [
        format!("{task}/map_files/{:x}-{end:x}", mmap.start).into(),
        in_its_root.into(),
        format!("{task}/exe").into(),
        path.into(),
    ];
    paths.into_iter().filter_map(|path| {
        let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let handle = File::from(handle.ok()?);
        let meta = handle.metadata().ok().filter(Metadata::is_file)?;
        Some((handle, meta))
    })
}

pub(super) fn readable(handle: &File) -> Option<File> {
    // Without NONBLOCK, a lease on the file would hold up the open.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    rustix::fs::open(path, flags, Mode::empty()).ok().map(File::from)
}

fn own_vdso() -> Option<&'static [u8]> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let mut mappings = maps.split(|&byte| byte == b'\n').filter_map(existing::parse_mapping);
    let vdso = mappings.find(|mmap| mmap.path == VDSO)?;
    // SAFETY: the kernel maps the vDSO readable and unchanging for the life of the process.
    Some(unsafe { std::slice::from_raw_parts(vdso.start as *const u8, vdso.len as usize) })
}

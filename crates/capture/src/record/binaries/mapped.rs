//! Opens the file that a mapping is of, whatever its path names by now.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use binary::{BuildId, Outline, Source, Version, readable};
use perfdata::record::{FileId, Mmap};
use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags};

use crate::sys::clock;

const MOST_IDS: usize = 1 << 15;
const MOST_PARENTS: usize = 1 << 15;
const MOST_ANCESTORS: usize = 8;

pub struct Opened {
    pub handle: File,
    pub version: Version,
    /// Empty if it has none that a record has room for.
    pub id: Vec<u8>,
    /// It has changed since it was mapped, and only its build id speaks for it.
    pub is_newer: bool,
}

pub struct Opener {
    clockid: i32,
    /// By device and version. `None` for what is not ELF.
    ids: FxHashMap<(u64, Version), Option<Vec<u8>>>,
    /// Of recent processes. One that has ended leaves its container's files within their reach.
    parents: FxHashMap<u32, u32>,
}

impl Opener {
    pub fn new(clockid: i32) -> Self {
        Self { clockid, ids: FxHashMap::default(), parents: FxHashMap::default() }
    }

    pub fn forked(&mut self, pid: u32, parent: u32) {
        if self.parents.len() >= MOST_PARENTS {
            self.parents.clear();
        }
        self.parents.insert(pid, parent);
    }

    /// The ELF file that was mapped at this time.
    pub fn open(&mut self, mmap: &Mmap<'_>, time: u64) -> Option<Opened> {
        let age = clock::now(self.clockid).saturating_sub(time);
        let mapped_at = clock::now(libc::CLOCK_REALTIME).saturating_sub(age);
        let parent = |pid: &u32| self.parents.get(pid).copied();
        let ancestors = std::iter::successors(parent(&mmap.pid), parent).take(MOST_ANCESTORS);
        let elsewhere = ancestors.collect::<Vec<_>>().into_iter();
        let elsewhere = elsewhere.filter_map(|pid| regular(in_root_of(pid, mmap), false));
        places(mmap).chain(elsewhere).find_map(|(handle, meta, is_mapped)| {
            let version = Version::of(&meta);
            let since = mapped_at..clock::now(libc::CLOCK_REALTIME);
            // A file that is unlinked while it runs has a new time of change, and the same content.
            let is_newer = time != 0
                && (since.contains(&version.modified_ns)
                    || (!is_mapped && since.contains(&version.changed_ns)));
            // Devices are not compared: overlayfs and btrfs report another one than the mapping has.
            if let FileId::Inode { inode, .. } = mmap.file
                && (inode != version.inode || is_newer)
            {
                return None;
            }
            let id = self.read_id(&handle, &meta)?;
            let is_another = matches!(mmap.file, FileId::BuildId(mapped) if mapped != id);
            (!is_another).then_some(Opened { handle, version, id, is_newer })
        })
    }

    fn read_id(&mut self, handle: &File, meta: &Metadata) -> Option<Vec<u8>> {
        if self.ids.len() >= MOST_IDS {
            self.ids.clear();
        }
        let file = (meta.dev(), Version::of(meta));
        if let Some(known) = self.ids.get(&file) {
            return known.clone();
        }
        let id = Outline::read(Source::File(&readable(handle)?)).map(|outline| {
            let id = outline.build_id.map(|id| id.to_vec()).unwrap_or_default();
            let fits = id.len() <= BuildId::LONGEST_RECORDED && BuildId::recorded(&id).is_some();
            if fits { id } else { Vec::new() }
        });
        self.ids.entry(file).or_insert(id).clone()
    }
}

/// The regular files that a mapping may be of, the likeliest first. They are not open for reading
/// yet: opening a FIFO or a device that has taken the file's place could block, or do harm.
pub fn candidates(mmap: &Mmap<'_>) -> impl Iterator<Item = (File, Metadata)> + use<> {
    places(mmap).map(|(handle, meta, _)| (handle, meta))
}

/// Each with whether the process has it mapped now.
fn places(mmap: &Mmap<'_>) -> impl Iterator<Item = (File, Metadata, bool)> + use<> {
    let (task, path) = (format!("/proc/{}", mmap.tid), OsStr::from_bytes(mmap.path));
    let end = mmap.start.wrapping_add(mmap.len);
    let paths: [(PathBuf, bool); 4] = [
        (format!("{task}/map_files/{:x}-{end:x}", mmap.start).into(), true),
        (in_root_of(mmap.tid, mmap), false),
        (format!("{task}/exe").into(), true),
        (path.into(), false),
    ];
    paths.into_iter().filter_map(|(path, is_mapped)| regular(path, is_mapped))
}

fn in_root_of(tid: u32, mmap: &Mmap<'_>) -> PathBuf {
    let mut path = std::ffi::OsString::from(format!("/proc/{tid}/root"));
    path.push(OsStr::from_bytes(mmap.path));
    path.into()
}

fn regular(path: PathBuf, is_mapped: bool) -> Option<(File, Metadata, bool)> {
    let handle = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let handle = File::from(handle.ok()?);
    let meta = handle.metadata().ok().filter(Metadata::is_file)?;
    Some((handle, meta, is_mapped))
}

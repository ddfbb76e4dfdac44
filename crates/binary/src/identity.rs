//! What a recording says of a mapped file, and whether a file on disk is that one.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use perfdata::extension::FileStamp;
use perfdata::record::{FileId, Mmap};
use perfdata::text;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::build_id::BuildId;

pub const VDSO: &[u8] = b"[vdso]";

/// A file with one content. Anyone can set the time of modification, but not that of change.
/// The device is left out: overlayfs and btrfs report several for one file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    pub inode: u64,
    pub len: u64,
    pub modified_ns: u64,
    pub changed_ns: u64,
}

impl Version {
    pub fn of(file: &Metadata) -> Self {
        let ns = |seconds: i64, ns| seconds.wrapping_mul(1_000_000_000).wrapping_add(ns) as u64;
        Self {
            inode: file.ino(),
            len: file.len(),
            modified_ns: ns(file.mtime(), file.mtime_nsec()),
            changed_ns: ns(file.ctime(), file.ctime_nsec()),
        }
    }

    pub fn recorded(stamp: &FileStamp) -> Self {
        let FileStamp { inode, len, modified_ns, changed_ns, .. } = *stamp;
        Self { inode, len, modified_ns, changed_ns }
    }

    /// True of a file that was only renamed or unlinked, of `cp -p`'s copy, and of some other builds.
    pub fn looks_like(self, other: Self) -> bool {
        (self.len, self.modified_ns) == (other.len, other.modified_ns)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Inode {
    number: u64,
    /// Zero if unknown.
    generation: u64,
}

impl Inode {
    fn may_be(self, other: Self) -> bool {
        let unknown = self.generation == 0 || other.generation == 0;
        self.number == other.number && (unknown || self.generation == other.generation)
    }
}

/// A file as its mapping records name it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct MappedFile {
    pub path: Vec<u8>,
    pub build_id: Option<BuildId>,
    pub inode: Option<Inode>,
}

impl MappedFile {
    pub fn of(mmap: &Mmap<'_>) -> Self {
        let (build_id, inode) = match mmap.file {
            FileId::BuildId(id) => (BuildId::recorded(id), None),
            FileId::Inode { inode: number @ 1.., generation, .. } => {
                (None, Some(Inode { number, generation }))
            }
            _ => (None, None),
        };
        Self { path: without_deleted(mmap.path).to_vec(), build_id, inode }
    }

    pub fn has_inode_of(&self, path: &Path) -> bool {
        self.inode
            .is_some_and(|inode| fs::metadata(path).is_ok_and(|file| file.ino() == inode.number))
    }

    /// Tells it from the other files of a recording. Archives hold these, so they must not change.
    pub fn digest(&self) -> u64 {
        let Inode { number, generation } = self.inode.unwrap_or(Inode { number: 0, generation: 0 });
        let id = self.build_id.as_ref().map(BuildId::hex).unwrap_or_default();
        let facts = format!("{id} {number} {generation} ");
        twox_hash::XxHash64::oneshot(0, &[facts.as_bytes(), &self.path].concat())
    }

    pub fn name(&self) -> String {
        text::from_bytes(&self.path).into_owned()
    }
}

pub fn without_deleted(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}

/// What the right file can be told by.
pub enum Proof {
    BuildId(BuildId),
    Stamp {
        stamp: Box<FileStamp>,
        /// The recording has another file with its path and build id.
        has_rival: bool,
    },
    /// The path named several files during the recording, so only the inode tells them apart.
    OneOfSeveral(Vec<BuildId>),
    /// perfbee identifies every file that it can still open, so this one had gone.
    Missed,
    None,
}

impl Proof {
    pub fn build_id(&self) -> Option<BuildId> {
        match self {
            Self::BuildId(id) => Some(id.clone()),
            Self::Stamp { stamp, .. } => BuildId::recorded(&stamp.build_id),
            _ => None,
        }
    }
}

#[derive(Default)]
struct KnownPath {
    build_ids: Vec<BuildId>,
    /// By build id, for the files that mapping records name so.
    stamps_by_id: FxHashMap<BuildId, FileStamp>,
    stamps_by_inode: FxHashMap<Inode, FileStamp>,
    inodes: FxHashSet<Inode>,
}

impl KnownPath {
    fn stamp(&self, file: &MappedFile) -> Option<Proof> {
        let stamp = match &file.build_id {
            Some(id) => self.stamps_by_id.get(id),
            None => self.stamps_by_inode.get(&file.inode?),
        }?;
        let is_rival = |other: &FileStamp| other.build_id == stamp.build_id && other != stamp;
        let has_rival =
            self.stamps_by_id.values().chain(self.stamps_by_inode.values()).any(is_rival);
        Some(Proof::Stamp { stamp: Box::new(stamp.clone()), has_rival })
    }
}

/// What the recording says of each path, apart from its mapping records.
#[derive(Default)]
pub struct Identities {
    paths: FxHashMap<Vec<u8>, KnownPath>,
    pub by_perfbee: bool,
}

impl Identities {
    fn known(&mut self, path: &[u8]) -> &mut KnownPath {
        // perf may list the vDSO under the name of its own temporary copy.
        let path = if path.starts_with(b"/tmp/perf-vdso.so-") { VDSO } else { path };
        self.paths.entry(without_deleted(path).to_vec()).or_default()
    }

    pub fn add_build_id(&mut self, entry: &perfdata::features::BuildId) {
        let ids = &mut self.known(&entry.path).build_ids;
        ids.extend(BuildId::recorded(&entry.id).filter(|id| !ids.contains(id)));
    }

    pub fn add_stamp(&mut self, stamp: &FileStamp) {
        let known = self.known(&stamp.path);
        let inode = Inode { number: stamp.inode, generation: stamp.generation };
        let kept = match BuildId::recorded(&stamp.build_id).filter(|_| stamp.generation == 0) {
            Some(id) => known.stamps_by_id.entry(id).or_default(),
            None => known.stamps_by_inode.entry(inode).or_default(),
        };
        if kept.content.is_none() || stamp.content.is_some() {
            *kept = stamp.clone();
        }
    }

    pub fn add_mapped(&mut self, file: &MappedFile) {
        if let Some(inode) = file.inode {
            self.known(&file.path).inodes.insert(inode);
        }
    }

    pub fn build_id(&self, path: &[u8]) -> Option<BuildId> {
        self.paths.get(path)?.build_ids.first().cloned()
    }

    pub fn proof(&self, file: &MappedFile) -> Proof {
        let known = self.paths.get(&file.path);
        if let Some(stamp) = known.and_then(|known| known.stamp(file)) {
            return stamp;
        }
        if let Some(id) = &file.build_id {
            return Proof::BuildId(id.clone());
        }
        let Some(known) = known else { return Proof::None };
        let may_be = |other| file.inode.is_none_or(|inode| inode.may_be(other));
        match known.build_ids.as_slice() {
            _ if self.by_perfbee && file.inode.is_some() => Proof::Missed,
            [] => Proof::None,
            [id] if known.inodes.iter().all(|other| may_be(*other)) => Proof::BuildId(id.clone()),
            ids => Proof::OneOfSeveral(ids.to_vec()),
        }
    }
}

//! What a recording says of a mapped file, and whether a file on disk is that one.

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use perfdata::extension::FileStamp;
use perfdata::record::{FileId, Mmap};
use perfdata::text;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::elf::Elf;

/// As much of a build id as perf.data has room for.
const LONGEST_ID: usize = 20;
pub const VDSO: &[u8] = b"[vdso]";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct BuildId(Vec<u8>);

impl BuildId {
    /// Old recordings pad a short id with zeros.
    pub fn recorded(id: &[u8]) -> Option<Self> {
        let padded =
            |len: &usize| id.len() == LONGEST_ID && id[*len..].iter().all(|byte| *byte == 0);
        let id = &id[..[8, 16].into_iter().find(padded).unwrap_or(id.len())];
        (id.len() >= 2 && id.iter().any(|byte| *byte != 0)).then(|| Self(id.to_vec()))
    }

    pub fn of(elf: &Elf) -> Option<Self> {
        elf.build_id().map(Self)
    }

    pub fn is(&self, whole: &[u8]) -> bool {
        self.0 == whole
            || Self::recorded(&whole[..whole.len().min(LONGEST_ID)]).as_ref() == Some(self)
    }

    pub fn is_of(&self, elf: &Elf) -> bool {
        elf.build_id().is_some_and(|id| self.is(&id))
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.0.clone()
    }

    pub fn hex(&self) -> String {
        self.0.iter().fold(String::new(), |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        })
    }

    /// `.build-id/ab/cdef`, as in perf's cache and in /usr/lib/debug.
    pub fn link(&self) -> String {
        let hex = self.hex();
        format!(".build-id/{}/{}", &hex[..2], &hex[2..])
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

    pub fn has_inode_of(&self, elf: &Elf) -> bool {
        self.inode.is_some_and(|inode| {
            fs::metadata(&elf.path).is_ok_and(|file| file.ino() == inode.number)
        })
    }

    pub fn name(&self) -> String {
        text::from_bytes(&self.path).into_owned()
    }
}

fn without_deleted(path: &[u8]) -> &[u8] {
    path.strip_suffix(b" (deleted)").unwrap_or(path)
}

/// What the right file can be told by.
pub enum Proof {
    BuildId(BuildId),
    Stamp(FileStamp),
    /// The path named several files during the recording, so only the inode tells them apart.
    OneOfSeveral(Vec<BuildId>),
    /// perfbee identifies every file that it can still open, so this one had gone.
    Missed,
    None,
}

#[derive(Default)]
struct KnownPath {
    build_ids: Vec<BuildId>,
    stamps: Vec<FileStamp>,
    inodes: FxHashSet<Inode>,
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
        self.known(&stamp.path).stamps.push(stamp.clone());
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
        if let Some(id) = &file.build_id {
            return Proof::BuildId(id.clone());
        }
        let Some(known) = self.paths.get(&file.path) else { return Proof::None };
        let may_be = |other| file.inode.is_none_or(|inode| inode.may_be(other));
        let is_own = |it: &&FileStamp| {
            file.inode == Some(Inode { number: it.inode, generation: it.generation })
        };
        if let Some(stamp) = known.stamps.iter().rfind(is_own) {
            return Proof::Stamp(stamp.clone());
        }
        match known.build_ids.as_slice() {
            _ if self.by_perfbee && file.inode.is_some() => Proof::Missed,
            [] => Proof::None,
            [id] if known.inodes.iter().all(|other| may_be(*other)) => Proof::BuildId(id.clone()),
            ids => Proof::OneOfSeveral(ids.to_vec()),
        }
    }
}

pub fn has_stamp(path: &Path, stamp: &FileStamp) -> bool {
    fs::metadata(path).is_ok_and(|file| {
        let modified_ns = i128::from(file.mtime()) * 1_000_000_000 + i128::from(file.mtime_nsec());
        (file.len(), modified_ns as u64) == (stamp.len, stamp.modified_ns)
    })
}

//! One tar file with a recording and the files that name its code. It is read where it is: nothing
//! is unpacked, so no member's name ever becomes a path.
//!
//! Below `.debug/` it is laid out like the build-id cache, so perf can use it once it is unpacked.
//! A binary's folder is named by what the recording says of it. The search for the right file is
//! made once, for the archive, and holds on every machine.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use binary::{MappedFile, cache, path_of_descriptor};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::{MemfdFlags, memfd_create};
use tar::{EntryType, Header};

use crate::elf::Elf;
use crate::files::{Bytes, open_regular};

/// The first member, whose name is therefore the file's first bytes.
const MARK: &str = "perfbee-archive";
/// The last member, so that an archive which is cut anywhere lacks it.
const RECORDING: &str = "perf.data";
const CACHE: &str = ".debug";
pub(crate) const KALLSYMS: &str = "kallsyms";
pub(crate) const VMLINUX: &str = "vmlinux";

/// A file to put into an archive, with its names within the cache.
pub struct Member {
    pub(crate) names: Vec<String>,
    pub(crate) bytes: Bytes,
}

impl Member {
    pub(crate) fn of_file(name: String, path: &Path) -> Option<Self> {
        let mut bytes = Vec::new();
        open_regular(path).ok()?.read_to_end(&mut bytes).ok()?;
        Some(Self { names: vec![name], bytes: bytes.into() })
    }
}

/// The name of a file of this binary.
pub(crate) fn name_for(file: &MappedFile, name: &str) -> String {
    format!("{}/{name}", cache::copies(file.digest()))
}

/// Returns how many files it wrote beside the recording.
pub fn write(out: impl Write, recording: &File, members: &[Member]) -> io::Result<usize> {
    let status = recording.metadata()?;
    let header = |kind, len: u64| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(len);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        // Rounded up, since a binary that is newer than the recording is not the one that ran.
        header.set_mtime(status.mtime().max(0) as u64 + 1);
        header
    };
    let (mut tar, mut taken, mut count) = (tar::Builder::new(out), FxHashSet::default(), 0);
    tar.append_data(&mut header(EntryType::Regular, 0), MARK, io::empty())?;
    for Member { names, bytes } in members {
        let new = names.iter().filter(|name| taken.insert(*name));
        let mut paths = new.map(|name| Path::new(CACHE).join(name));
        let Some(first) = paths.next() else { continue };
        tar.append_data(&mut header(EntryType::Regular, bytes.len() as u64), &first, &bytes[..])?;
        paths
            .try_for_each(|path| tar.append_link(&mut header(EntryType::Link, 0), path, &first))?;
        count += 1;
    }
    let mut contents = recording.take(status.len());
    tar.append_data(&mut header(EntryType::Regular, status.len()), RECORDING, &mut contents)?;
    if contents.limit() > 0 {
        return Err(io::Error::other("the recording became shorter meanwhile"));
    }
    tar.finish().map(|()| count)
}

pub struct Archive {
    /// The archive's path with [`CACHE`] after it, which names no file.
    cache: PathBuf,
    members: FxHashMap<PathBuf, Bytes>,
    recording: Bytes,
    /// When the recording's own file was last changed.
    pub written: SystemTime,
    /// Copies in memory, of members that are read as files.
    copies: Mutex<FxHashMap<String, File>>,
}

impl Archive {
    /// `None` if it is something else.
    pub fn open(path: &Path) -> io::Result<Option<Self>> {
        let mut start = [0; MARK.len()];
        let file = open_regular(path).ok().filter(|file| file.read_exact_at(&mut start, 0).is_ok());
        let Some(file) = file.filter(|_| start == MARK.as_bytes()) else { return Ok(None) };
        let damaged = || io::Error::other("the archive is cut short or damaged; copy it again");
        Self::index(path, &Bytes::map(&file)?).ok_or_else(damaged).map(Some)
    }

    fn index(path: &Path, whole: &Bytes) -> Option<Self> {
        let mut members: FxHashMap<PathBuf, Bytes> = FxHashMap::default();
        let mut tar = tar::Archive::new(Cursor::new(&whole[..]));
        for entry in tar.entries_with_seek().ok()? {
            let entry = entry.ok()?;
            let bytes = match entry.header().entry_type() {
                EntryType::Regular => whole.part(entry.raw_file_position(), entry.size())?,
                EntryType::Link => members.get(&path.join(entry.link_name().ok()??))?.clone(),
                _ => continue,
            };
            let name = entry.path().ok()?;
            if name == Path::new(RECORDING) {
                let seconds = Duration::from_secs(entry.header().mtime().ok()?);
                let written = SystemTime::UNIX_EPOCH.checked_add(seconds)?;
                let (cache, copies) = (path.join(CACHE), Mutex::default());
                return Some(Self { cache, members, recording: bytes, written, copies });
            }
            // An absolute name would pass for a file of this machine.
            members.extend(name.starts_with(CACHE).then(|| (path.join(&name), bytes)));
        }
        None
    }

    /// With its size.
    pub fn recording(&self) -> (impl Read + Seek + Send + use<>, u64) {
        (Cursor::new(self.recording.clone()), self.recording.len() as u64)
    }

    pub(crate) fn elf(&self, name: &str) -> Option<Elf> {
        self.elf_at(&self.cache.join(name))
    }

    /// By a path that is made from that of another member.
    pub(crate) fn elf_at(&self, path: &Path) -> Option<Elf> {
        let mut elf = Elf::parse(self.members.get(path)?.clone())?;
        elf.path = path.into();
        Some(elf)
    }

    /// A path that opens a copy of the member, for as long as the archive is open.
    pub(crate) fn path_of(&self, name: &str) -> Option<PathBuf> {
        let (bytes, mut copies) =
            (self.members.get(&self.cache.join(name))?, self.copies.lock().ok()?);
        if !copies.contains_key(name) {
            let mut copy = File::from(memfd_create(MARK, MemfdFlags::CLOEXEC).ok()?);
            copy.write_all(bytes).ok()?;
            copies.insert(name.into(), copy);
        }
        Some(path_of_descriptor(copies.get(name)?).into())
    }
}

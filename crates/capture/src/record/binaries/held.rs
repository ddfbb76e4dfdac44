//! Keeps a mapped binary and its debug files within reach until it is known whether they are needed.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::hash::BuildHasher;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use binary::{
    BuildId, DEBUG_ROOT, DebugPlaces, Folder, Outline, Source, Version, cache, path_of_descriptor,
    readable,
};
use perfdata::extension::{FileContent, FileStamp};
use rustc_hash::FxBuildHasher;
use rustix::fs::{Mode, OFlags, ResolveFlags};

use crate::record::cache::{add_for_perf, copy};

/// A larger file is not read whole to see whether the cache has it.
const LONGEST_DIGESTED: u64 = 256 << 20;
/// The recorder's own thread reads no more, since the rings fill meanwhile.
const LONGEST_CODE_COMPARED: u64 = 128 << 20;

/// An open file, which its owner can still overwrite.
struct Pinned {
    file: File,
    then: Metadata,
    name: Option<PathBuf>,
}

impl Pinned {
    fn new(file: File) -> Option<Self> {
        let name = fs::read_link(path_of_descriptor(&file)).ok();
        Some(Self { then: file.metadata().ok()?, name, file })
    }

    fn is_unchanged(&self) -> bool {
        let Ok(now) = self.file.metadata() else { return false };
        let (version, then) = (Version::of(&now), Version::of(&self.then));
        // These move the time of change too.
        let status = |it: &Metadata| (it.nlink(), it.mode(), it.uid(), it.gid());
        let is_explained = || {
            status(&now) != status(&self.then)
                || fs::read_link(path_of_descriptor(&self.file)).ok() != self.name
        };
        version == then || (version.looks_like(then) && is_explained())
    }

    fn copy_to(&self, to: &mut File, folder: &Folder) -> io::Result<()> {
        copy(&self.file, to, folder)?;
        match self.is_unchanged() {
            true => Ok(()),
            false => Err(io::Error::other("a file was overwritten before it was copied")),
        }
    }
}

/// The binary first, each with its name in the cache.
type Files = Vec<(&'static str, Pinned)>;

pub struct Held {
    pub key: u64,
    pub stamp: FileStamp,
    files: Mutex<Files>,
}

impl Held {
    pub fn without_files(key: u64, stamp: FileStamp) -> Self {
        Self { key, stamp, files: Mutex::default() }
    }

    /// Its debug files are looked for in the root of the thread `debug_files_of`.
    pub fn new(key: u64, stamp: FileStamp, file: File, debug_files_of: Option<u32>) -> Self {
        let path = Path::new(OsStr::from_bytes(&stamp.path));
        let others = debug_files_of.and_then(|tid| debug_files(&file, path, tid));
        let all = [(cache::BINARY, file)].into_iter().chain(others.unwrap_or_default());
        let files = all.map_while(|(name, file)| Some((name, Pinned::new(file)?))).collect();
        Self { key, stamp, files: Mutex::new(files) }
    }

    pub fn len(&self) -> u64 {
        let add = |sum: u64, (_, it): &(_, Pinned)| sum.saturating_add(it.then.len());
        self.files.try_lock().map_or(0, |files| files.iter().fold(0, add))
    }

    /// `None` if the file is busy, closed or changed.
    pub fn content(&self) -> Option<FileContent> {
        let files = self.files.try_lock().ok()?;
        let (_, binary) = files.first()?;
        content_of(&binary.file).filter(|_| binary.is_unchanged())
    }

    /// Trades the files for nameless copies, which nobody can overwrite and which keep no mount busy.
    pub fn set_aside(&self, root: &Folder) {
        let Ok(mut files) = self.files.lock() else { return };
        for (_, original) in files.iter_mut() {
            let spare = root.nameless().ok().and_then(|mut spare| {
                original.copy_to(&mut spare, root).ok()?;
                Pinned::new(spare)
            });
            if let Some(spare) = spare {
                *original = spare;
            }
        }
    }

    /// Tells the stamp with the file's content, then copies the files to the cache and closes them.
    pub fn save(&self, root: Option<&Path>, tell: impl FnOnce(FileStamp)) -> io::Result<()> {
        let files = self.files.lock().map(|mut files| std::mem::take(&mut *files));
        let files = files.unwrap_or_default();
        let stamp = match files.first() {
            Some((_, binary)) => self.complete_stamp(binary, root.is_some()),
            None => self.stamp.clone(),
        };
        tell(stamp.clone());
        let (Some(root), Some(digest), Some(content)) = (root, stamp.copy, &stamp.content) else {
            return Ok(());
        };
        let root = Folder::open(root)?;
        let folder = root.below(cache::copies(digest))?;
        folder.mark_used();
        for (name, original) in &files {
            let is_same = |kept: File| {
                let source = Source::File(&kept);
                let has_content = |it: Outline| it.has_content(source, content);
                kept.metadata().is_ok_and(|kept| kept.len() == original.then.len())
                    && (*name != cache::BINARY || Outline::read(source).is_some_and(has_content))
            };
            if !folder.read(name).is_some_and(is_same) {
                folder.write(name, |to| original.copy_to(to, &folder))?;
            }
        }
        match (BuildId::recorded(&stamp.build_id), folder.read(cache::BINARY)) {
            (Some(id), Some(kept)) => add_for_perf(&root, &stamp.path, &id, &kept),
            _ => Ok(()),
        }
    }

    fn complete_stamp(&self, binary: &Pinned, is_copied: bool) -> FileStamp {
        let (stamp, source) = (self.stamp.clone(), Source::File(&binary.file));
        let outline = Outline::read(source);
        let content = outline.as_ref().and_then(|outline| outline.content(source));
        let copy = content.as_ref().filter(|_| is_copied).and_then(|content| match stamp.len {
            ..=LONGEST_DIGESTED => source.digest(),
            _ => Some(FxBuildHasher.hash_one((Version::recorded(&stamp), content))),
        });
        if binary.is_unchanged() {
            return FileStamp { content, copy, ..stamp };
        }
        let passes_for_it = BuildId::recorded(&stamp.build_id)
            .is_none_or(|id| outline.is_some_and(|outline| outline.has_id(&id)));
        FileStamp { overwritten: passes_for_it, ..stamp }
    }
}

pub fn content_of(file: &File) -> Option<FileContent> {
    let outline = Outline::read(Source::File(file))?;
    (outline.code_len() <= LONGEST_CODE_COMPARED).then(|| outline.content(Source::File(file)))?
}

/// The root of a thread, which may be a container's.
struct Root(File);

impl Root {
    /// Opens an ELF file. No link leads out of the root. What this machine's own debug packages
    /// hold is left where it is.
    fn open(&self, path: &Path) -> Option<(File, Outline)> {
        let (flags, within) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT);
        let handle = rustix::fs::openat2(&self.0, path, flags, Mode::empty(), within).ok()?;
        let handle = File::from(handle);
        let found = handle.metadata().ok().filter(|it| it.is_file() && it.len() > 0)?;
        let is_found = |own: Metadata| (own.dev(), own.ino()) == (found.dev(), found.ino());
        if path.starts_with(DEBUG_ROOT) && fs::metadata(path).is_ok_and(is_found) {
            return None;
        }
        let file = readable(&handle)?;
        let outline = Outline::read(Source::File(&file))?;
        Some((file, outline))
    }
}

fn debug_files(binary: &File, path: &Path, tid: u32) -> Option<Vec<(&'static str, File)>> {
    let open = |root: &str| rustix::fs::open(root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let root = Root(open(&format!("/proc/{tid}/root")).or_else(|_| open("/")).ok()?.into());
    let binary = Outline::read(Source::File(binary))?;
    let mut files = Vec::new();
    let mut dwz_link = binary.dwz_link.clone().map(|link| (path.to_owned(), link));
    if !binary.has_dwarf {
        let link = binary.debug_link.as_ref().map(|(name, _)| name.as_path());
        let mut places = DebugPlaces::new(path, binary.build_id.as_ref(), link).all();
        let found = places.find_map(|place| {
            let (file, outline) = root.open(&place)?;
            let adds = outline.has_dwarf || (outline.has_symtab() && !binary.has_symtab());
            (adds && outline.may_describe(&binary)).then_some((place, file, outline))
        });
        if let Some((place, file, outline)) = found {
            dwz_link = outline.dwz_link.map(|link| (place, link));
            files.push((cache::DEBUG_FILE, file));
        }
    }
    if let Some((holder, (name, id))) = dwz_link {
        // Fedora's names count from where the link in .build-id leads.
        let holders = [holder, Path::new(DEBUG_ROOT).join(path.strip_prefix("/").unwrap_or(path))];
        let places = holders.map(|holder| holder.with_file_name("").join(&name));
        let places = places.into_iter().chain(DebugPlaces::new(&name, Some(&id), None).by_id);
        let found = places.filter_map(|place| root.open(&place)).find(|(_, it)| it.has_id(&id));
        files.extend(found.map(|(file, _)| (cache::DWZ_FILE, file)));
    }
    let package = root.open(&path.with_added_extension("dwp")).filter(|(_, it)| it.is_package);
    files.extend(package.map(|(file, _)| (cache::PACKAGE, file)));
    Some(files)
}

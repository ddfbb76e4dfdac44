//! The mapped binaries, kept within reach for unwinding while some process has them.

use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use binary::{MappedFile, Version, readable};
use memmap2::MmapOptions;
use perfdata::record::Mmap;
use rustc_hash::FxHashMap;
use rustix::process::Resource;
use unwind::Tables;

use super::mapped::Opened;

/// A sparse file can claim any size, and so many must fit in our address space.
const MOST_IMAGES: usize = 8192;
const LONGEST_IMAGE: u64 = 8 << 30;

type Parse = Box<dyn FnOnce() -> Option<Tables> + Send>;

pub struct Image {
    /// Not kept if descriptors are scarce.
    pub file: Option<File>,
    version: Option<Version>,
    tables: LazyLock<Option<Tables>, Parse>,
    checked_in_round: AtomicU64,
    is_overwritten: AtomicBool,
}

impl Image {
    fn new(file: Option<File>, version: Option<Version>, parse: Parse) -> Arc<Self> {
        Arc::new(Self {
            file,
            version,
            tables: LazyLock::new(parse),
            checked_in_round: AtomicU64::new(0),
            is_overwritten: AtomicBool::new(false),
        })
    }

    /// They must be read under [`super::sigbus::guarded`]. The file is checked once a round.
    pub fn tables(&self, round: u64) -> Option<&Tables> {
        if self.checked_in_round.load(Relaxed) != round {
            self.checked_in_round.store(round, Relaxed);
            self.check();
        }
        if self.is_overwritten.load(Relaxed) { None } else { self.tables.as_ref() }
    }

    /// Returns whether the file is as it was.
    fn check(&self) -> bool {
        let now = self.file.as_ref().and_then(|file| file.metadata().ok());
        let differs =
            now.zip(self.version).is_some_and(|(now, then)| !Version::of(&now).looks_like(then));
        !(self.is_overwritten.fetch_or(differs, Relaxed) | differs)
    }
}

pub struct Images {
    /// Each with whether no process had it at the last sweep.
    by_name: FxHashMap<MappedFile, (Arc<Image>, bool)>,
    most_open: usize,
    pub vdso: Arc<Image>,
}

impl Images {
    pub fn new(vdso: &'static [u8]) -> Self {
        let descriptors = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            by_name: FxHashMap::default(),
            most_open: (descriptors / 8) as usize,
            vdso: Image::new(None, None, Box::new(move || Tables::parse(vdso))),
        }
    }

    /// `mmap` names the file as the recording does. Nothing of it is read until it is sampled.
    pub fn add(&mut self, mmap: &Mmap<'_>, opened: &Opened) -> Option<()> {
        let name = MappedFile::of(mmap);
        if let Some((_, is_idle)) = self.by_name.get_mut(&name).filter(|known| known.0.check()) {
            *is_idle = false;
            return Some(());
        }
        (self.by_name.len() < MOST_IMAGES).then_some(())?;
        let (file, len) = (readable(&opened.handle)?, opened.version.len.min(LONGEST_IMAGE));
        // SAFETY: the owner may change the bytes or cut them short. The tables trust none of them,
        // and are read under a guard.
        let bytes = unsafe { MmapOptions::new().len(len as usize).map(&file) }.ok()?;
        let file = (self.by_name.len() < self.most_open).then_some(file);
        let image = Image::new(file, Some(opened.version), Box::new(|| Tables::parse(bytes)));
        self.by_name.insert(name, (image, false));
        Some(())
    }

    pub fn get(&self, mmap: &Mmap<'_>) -> Option<&Arc<Image>> {
        self.by_name.get(&MappedFile::of(mmap)).map(|(image, _)| image)
    }

    /// Lets go of those that have been out of use since the last call.
    pub fn sweep(&mut self) {
        self.by_name.retain(|_, (image, was_idle)| {
            let is_idle = Arc::strong_count(image) == 1;
            !(std::mem::replace(was_idle, is_idle) && is_idle)
        });
    }
}

//! Opens the files that a recording names, and maps them.
#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use memmap2::Mmap;
use rustix::fs::{Mode, OFlags, fstatfs};

use crate::flag::Flag;

/// proc, sysfs, debugfs and tracefs, whose files look regular but may be a device's registers.
const KERNEL_FILE_SYSTEMS: [u32; 4] = [0x9fa0, 0x6265_6572, 0x6462_6720, 0x7472_6163];
const RECHECK_AFTER_US: u64 = 1000;

pub fn path_of(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

/// The path in an environment variable, unless that is empty.
pub fn path_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Opens a regular file. Merely opening a device can act on it, so the path is pinned and checked
/// first.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let regular = |file: File| {
        let is_stored =
            || fstatfs(&file).map(|system| !KERNEL_FILE_SYSTEMS.contains(&(system.f_type as u32)));
        match file.metadata()?.is_file() && is_stored()? {
            true => Ok(file),
            false => Err(io::Error::other("it is not a regular file")),
        }
    };
    let open = |path: &Path, flags| {
        io::Result::Ok(File::from(rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty())?))
    };
    let pinned = regular(open(path, OFlags::PATH)?)?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    match open(format!("/proc/self/fd/{}", pinned.as_raw_fd()).as_ref(), flags) {
        // There is no /proc.
        Err(error) if error.kind() == io::ErrorKind::NotFound => regular(open(path, flags)?),
        opened => opened,
    }
}

#[derive(Debug)]
enum Owner {
    Mapped(Mmap),
    Heap(Vec<u8>),
}

/// A part of a mapped file or of a buffer, cheap to clone.
#[derive(Debug, Clone)]
pub struct Bytes {
    owner: Arc<Owner>,
    start: usize,
    end: usize,
}

impl Bytes {
    pub fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the mapping is private and only read, with bounds checks. Files are replaced by
        // renaming, which leaves a mapping as it was; `Watch` notices one that is not.
        let mapped = unsafe { Mmap::map(file) }?;
        Ok(Self { start: 0, end: mapped.len(), owner: Arc::new(Owner::Mapped(mapped)) })
    }

    pub fn part(&self, offset: u64, len: u64) -> Option<Self> {
        let start = self.start.checked_add(offset.try_into().ok()?)?;
        let end = start.checked_add(len.try_into().ok()?).filter(|end| *end <= self.end)?;
        Some(Self { owner: self.owner.clone(), start, end })
    }
}

/// Notices that a mapped file was overwritten in place, as `cp` does, while a live view has it
/// open. Reading on would give another build's names, or a bus error.
pub struct Watch {
    seen: Mutex<Vec<(PathBuf, Metadata)>>,
    since: Instant,
    checked_us: AtomicU64,
    overwritten: Flag,
}

impl Watch {
    pub fn new() -> Self {
        let (seen, checked_us, overwritten) = Default::default();
        Self { seen, since: Instant::now(), checked_us, overwritten }
    }

    pub fn add(&self, path: &Path) {
        let (Ok(file), Ok(mut seen)) = (fs::metadata(path), self.seen.lock()) else { return };
        if !seen.iter().any(|(known, then)| known == path && then.ino() == file.ino()) {
            seen.push((path.into(), file));
        }
    }

    pub fn is_any_overwritten(&self) -> bool {
        let now_us = self.since.elapsed().as_micros() as u64;
        let is_due = || now_us > self.checked_us.load(Ordering::Acquire) + RECHECK_AFTER_US;
        // Another thread may check while this one waits.
        if is_due()
            && let Ok(seen) = self.seen.lock()
            && is_due()
        {
            let version = |file: &Metadata| (file.len(), file.modified().ok());
            if seen.iter().any(|(path, then)| {
                fs::metadata(path)
                    .is_ok_and(|now| now.ino() == then.ino() && version(&now) != version(then))
            }) {
                self.overwritten.raise();
            }
            self.checked_us.store(self.since.elapsed().as_micros() as u64, Ordering::Release);
        }
        self.overwritten.is_raised()
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { start: 0, end: bytes.len(), owner: Arc::new(Owner::Heap(bytes)) }
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &*self.owner {
            Owner::Mapped(bytes) => &bytes[self.start..self.end],
            Owner::Heap(bytes) => &bytes[self.start..self.end],
        }
    }
}

/// The text from `offset` up to the next NUL.
pub fn c_string(bytes: &[u8], offset: usize) -> &[u8] {
    let rest = bytes.get(offset..).unwrap_or_default();
    std::ffi::CStr::from_bytes_until_nul(rest).map_or(rest, |text| text.to_bytes())
}

pub fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The hexadecimal number that `text` starts with, and what follows it.
pub fn leading_hex(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.strip_prefix(b"0x").unwrap_or(text);
    let digits = text.iter().map_while(|byte| char::from(*byte).to_digit(16));
    let (value, count) =
        digits.fold((0, 0), |(value, count), digit| (value << 4 | u64::from(digit), count + 1));
    (1..=16).contains(&count).then(|| (value, &text[count..]))
}

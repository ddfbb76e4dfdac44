//! Opens the files that a recording names, and maps them.
#![allow(unsafe_code)]

use std::fs::{File, OpenOptions};
use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;

/// Opens a regular file. Merely opening a device can act on it, so the path is pinned and checked
/// first.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let regular = |file: File| match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(io::Error::other("it is not a regular file")),
    };
    let open = |path: &Path, flags| OpenOptions::new().read(true).custom_flags(flags).open(path);
    let pinned = regular(open(path, libc::O_PATH)?)?;
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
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
        // SAFETY: the mapping is private and only read, with bounds checks. Binaries are replaced
        // by renaming, which leaves a mapping as it was.
        let mapped = unsafe { Mmap::map(file) }?;
        Ok(Self { start: 0, end: mapped.len(), owner: Arc::new(Owner::Mapped(mapped)) })
    }

    pub fn part(&self, offset: u64, len: u64) -> Option<Self> {
        let start = self.start.checked_add(offset.try_into().ok()?)?;
        let end = start.checked_add(len.try_into().ok()?).filter(|end| *end <= self.end)?;
        Some(Self { owner: self.owner.clone(), start, end })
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

// SAFETY: the bytes are behind an `Arc` and never change, so they stay put when this moves.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: a clone shares the `Arc` and the range.
unsafe impl gimli::CloneStableDeref for Bytes {}

/// The text from `offset` up to the next NUL.
pub fn c_string(bytes: &[u8], offset: usize) -> &[u8] {
    let rest = bytes.get(offset..).unwrap_or_default();
    std::ffi::CStr::from_bytes_until_nul(rest).map_or(rest, |text| text.to_bytes())
}

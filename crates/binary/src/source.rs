//! The bytes of a binary, wherever they are.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::ReadCacheOps;

/// A file is read, never mapped: its owner may cut it short at any moment.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    File(&'a File),
    Memory(&'a [u8]),
}

impl Source<'_> {
    pub(crate) fn len(self) -> Option<u64> {
        match self {
            Self::File(file) => Some(file.metadata().ok()?.len()),
            Self::Memory(bytes) => Some(bytes.len() as u64),
        }
    }

    pub(crate) fn fill(self, buffer: &mut [u8], offset: u64) -> Option<()> {
        match self {
            Self::File(file) => file.read_exact_at(buffer, offset).ok(),
            Self::Memory(bytes) => {
                buffer.copy_from_slice(bytes.get(offset.try_into().ok()?..)?.get(..buffer.len())?);
                Some(())
            }
        }
    }

    /// A part that is no longer than `most`: a sparse file can claim any size.
    pub(crate) fn part(self, (offset, len): (u64, u64), most: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (len <= most.min(self.len()?)).then_some(len as usize)?];
        self.fill(&mut bytes, offset).map(|()| bytes)
    }
}

/// Lets `object` read a source without moving a file's position, which threads share.
pub(crate) struct Cursor<'a>(pub Source<'a>, pub u64);

impl ReadCacheOps for Cursor<'_> {
    fn len(&mut self) -> Result<u64, ()> {
        self.0.len().ok_or(())
    }

    fn seek(&mut self, offset: u64) -> Result<u64, ()> {
        self.1 = offset;
        Ok(offset)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        let len = buffer.len().min(self.len()?.saturating_sub(self.1) as usize);
        self.read_exact(&mut buffer[..len]).map(|()| len)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> Result<(), ()> {
        self.0.fill(buffer, self.1).ok_or(())?;
        self.1 += buffer.len() as u64;
        Ok(())
    }
}

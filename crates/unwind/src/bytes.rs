//! A part of a file that someone else has read or mapped.

use std::ops::{Deref, Range};
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Bytes {
    owner: Arc<dyn Deref<Target = [u8]> + Send + Sync>,
    range: Range<usize>,
}

impl Bytes {
    pub fn new(owner: impl Deref<Target = [u8]> + Send + Sync + 'static) -> Self {
        Self { range: 0..owner.len(), owner: Arc::new(owner) }
    }

    pub fn part(&self, offset: u64, len: u64) -> Option<Self> {
        let start = self.range.start.checked_add(offset.try_into().ok()?)?;
        let end = start.checked_add(len.try_into().ok()?).filter(|end| *end <= self.range.end)?;
        Some(Self { owner: self.owner.clone(), range: start..end })
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.owner.get(self.range.clone()).unwrap_or_default()
    }
}

pub(crate) fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub(crate) fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The text from `offset` up to the next NUL.
pub(crate) fn c_string(bytes: &[u8], offset: usize) -> &[u8] {
    bytes.get(offset..).and_then(|rest| rest.split(|byte| *byte == 0).next()).unwrap_or_default()
}

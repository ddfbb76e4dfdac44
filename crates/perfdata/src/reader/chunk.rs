//! A piece of the input, as it was read or decompressed.

/// Whole records, which stay in memory while the queue or a batch refers to them.
#[derive(Default)]
pub(super) struct Chunk {
    pub bytes: Vec<u8>,
    pub offset: u64,
    pub decompressed: bool,
}

impl Chunk {
    #[inline]
    pub fn offset_of(&self, start: usize) -> u64 {
        if self.decompressed { self.offset } else { self.offset + start as u64 }
    }
}

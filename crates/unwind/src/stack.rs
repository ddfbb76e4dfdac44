//! The parts of a thread's memory that were copied.

use crate::bytes::u64_at;
use crate::end::End;

#[derive(Debug, Clone, Copy)]
pub struct Piece<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy)]
pub(crate) struct Stack<'a>(pub &'a [Piece<'a>]);

impl Stack<'_> {
    #[inline]
    pub fn read(self, address: u64) -> Result<u64, End> {
        let read =
            |piece: &Piece<'_>| u64_at(piece.bytes, address.wrapping_sub(piece.start) as usize);
        self.0.iter().find_map(read).ok_or(End::CopyTooShort { wanted: address })
    }
}

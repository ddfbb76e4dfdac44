//! Splits an extension over `BPF_EVENT` records of type 0, and joins them again.
//!
//! perf 6.1 stops at a kind of record it does not know, but skips these. After the fixed fields
//! (type 0, flags, the piece's length, and a tag of `perfbee` and a version) comes a blank sample
//! id, the piece, and the blank again: perf 7.3 looks for the id in one place and 6.1 in the other.

use super::Extension;
use crate::bytes::{Cursor, Put};
use crate::limits;
use crate::record::{kind, put_record};

const NAME: &[u8; 7] = b"perfbee";
const VERSION: u8 = 1;
const BLANK_ID: [u8; 48] = [0; 48];
const PIECE_BYTES: usize = 60 << 10;
const FIRST: u16 = 1;
const LAST: u16 = 2;

impl Extension {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let packed = rmp_serde::to_vec_named(self).expect("plain data always encodes to memory");
        let count = packed.len().div_ceil(PIECE_BYTES);
        for (index, piece) in packed.chunks(PIECE_BYTES).enumerate() {
            put_record(out, kind::BPF_EVENT, 0, |out| {
                out.put_u16(0);
                out.put_u16(
                    if index == 0 { FIRST } else { 0 } | if index + 1 == count { LAST } else { 0 },
                );
                out.put_u32(piece.len() as u32);
                out.extend_from_slice(NAME);
                out.push(VERSION);
                out.extend_from_slice(&BLANK_ID);
                out.extend_from_slice(piece);
                out.resize(out.len() + piece.len().next_multiple_of(8) - piece.len(), 0);
                out.extend_from_slice(&BLANK_ID);
            });
        }
    }
}

pub(crate) enum Carried {
    /// An ordinary `BPF_EVENT`.
    Foreign,
    Piece,
    Whole(Box<Extension>),
    /// Damaged, or written by a later release.
    Unreadable,
}

#[derive(Default)]
pub(crate) struct Assembler {
    packed: Vec<u8>,
}

impl Assembler {
    pub fn add(&mut self, body: &[u8]) -> Carried {
        if !body.starts_with(&[0, 0]) || body.get(8..15) != Some(NAME) {
            return Carried::Foreign;
        }
        self.add_piece(Cursor(&body[2..])).unwrap_or_else(|| {
            self.packed = Vec::new();
            Carried::Unreadable
        })
    }

    fn add_piece(&mut self, mut input: Cursor<'_>) -> Option<Carried> {
        let (flags, len) = (input.u16().ok()?, input.u32().ok()?);
        let [.., version] = input.array::<8>().ok()?;
        input.take(BLANK_ID.len() as u64).ok()?;
        if flags & FIRST != 0 {
            self.packed.clear();
        }
        self.packed.extend_from_slice(input.take(len.into()).ok()?);
        if version != VERSION || self.packed.len() > limits::SECTION_BYTES {
            return None;
        }
        if flags & LAST == 0 {
            return Some(Carried::Piece);
        }
        let packed = std::mem::take(&mut self.packed);
        let mut decoder = rmp_serde::Deserializer::from_read_ref(&packed);
        decoder.set_max_depth(32);
        serde::Deserialize::deserialize(&mut decoder).ok().map(Carried::Whole)
    }
}

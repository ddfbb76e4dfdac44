//! Decompresses sections and kernel modules, in bounded memory.

use std::io::{self, Read, Write};

use crate::files::Bytes;

/// What a compressed section or kernel module may grow to.
const LARGEST_UNPACKED: usize = 2 << 30;
/// Debug information shrinks to about a fifth. Far more than that is an attack or damage.
const BEST_COMPRESSION: usize = 200;

#[derive(Clone, Copy)]
pub enum Packing {
    Gzip,
    Xz,
    Zlib,
    Zstd,
}

pub fn unpack(packing: Packing, mut packed: &[u8]) -> Option<Bytes> {
    let room = packed.len().saturating_mul(BEST_COMPRESSION).clamp(1 << 20, LARGEST_UNPACKED);
    let mut out = Bounded { bytes: Vec::new(), room };
    let mut copy = |input: &mut dyn Read| io::copy(input, &mut out).ok().map(drop);
    match packing {
        Packing::Gzip => copy(&mut flate2::bufread::GzDecoder::new(packed)),
        Packing::Zlib => copy(&mut flate2::bufread::ZlibDecoder::new(packed)),
        Packing::Zstd => copy(&mut zstd::Decoder::with_buffer(packed).ok()?),
        Packing::Xz => {
            xz_unpacked_len(packed).filter(|len| *len <= room)?;
            lzma_rs::xz_decompress(&mut packed, &mut out).ok()
        }
    }?;
    out.bytes.shrink_to_fit();
    Some(out.bytes.into())
}

/// Adds up what the chunks of an xz stream promise, since its decoder holds a whole block in
/// memory before it writes any.
fn xz_unpacked_len(packed: &[u8]) -> Option<usize> {
    let byte = |at: usize| packed.get(at).map(|byte| usize::from(*byte));
    let size = |at: usize| Some((byte(at)? << 8 | byte(at + 1)?) + 1);
    let check_len = match byte(7)? & 15 {
        0 => 0,
        kind => 4 << ((kind - 1) / 3),
    };
    let (mut at, mut total) = (12, 0);
    while byte(at)? != 0 {
        at += (byte(at)? + 1) * 4;
        while let control @ 1.. = byte(at)? {
            let (unpacked, stored) = match control {
                ..0x80 => (size(at + 1)?, 3 + size(at + 1)?),
                _ => (
                    ((control & 0x1f) << 16) + size(at + 1)?,
                    5 + usize::from(control >= 0xc0) + size(at + 3)?,
                ),
            };
            (total, at) = (total + unpacked, at + stored);
        }
        at = (at + 1).next_multiple_of(4) + check_len;
    }
    Some(total)
}

struct Bounded {
    bytes: Vec<u8>,
    room: usize,
}

impl Write for Bounded {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        let fits = more.len().min(self.room - self.bytes.len());
        self.bytes.try_reserve(fits)?;
        self.bytes.write(&more[..fits])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_grows_beyond_all_real_use_is_refused() {
        let unpacked = |len: usize| {
            let packed = zstd::encode_all(vec![0; len].as_slice(), 1).unwrap();
            unpack(Packing::Zstd, &packed).map(|bytes| bytes.len())
        };
        assert_eq!((unpacked(1 << 20), unpacked(2 << 20)), (Some(1 << 20), None));
    }
}

//! Decompresses sections and kernel modules, in bounded memory.

use std::io::Read;

use crate::files::Bytes;

/// What a compressed section or kernel module may grow to.
const LARGEST_RESULT: usize = 2 << 30;
/// Debug information shrinks to about a fifth. Far more than that is an attack or damage.
const BEST_COMPRESSION: usize = 200;

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Xz,
    Zlib,
    Zstd,
}

pub fn decompress(compression: Compression, mut compressed: &[u8]) -> Option<Bytes> {
    let room = compressed.len().saturating_mul(BEST_COMPRESSION).clamp(1 << 20, LARGEST_RESULT);
    let mut out = Vec::new();
    let mut copy = |input: &mut dyn Read| input.take(room as u64 + 1).read_to_end(&mut out).ok();
    match compression {
        Compression::Gzip => copy(&mut flate2::bufread::GzDecoder::new(compressed)),
        Compression::Zlib => copy(&mut flate2::bufread::ZlibDecoder::new(compressed)),
        Compression::Zstd => copy(&mut zstd::Decoder::with_buffer(compressed).ok()?),
        Compression::Xz => {
            out.try_reserve_exact(xz_result_len(compressed).filter(|len| *len <= room)?).ok()?;
            lzma_rs::xz_decompress(&mut compressed, &mut out).ok().map(|()| out.len())
        }
    }
    .filter(|len| *len <= room)?;
    out.shrink_to_fit();
    Some(out.into())
}

/// Adds up what the chunks of an xz stream promise, since its decoder holds a whole block in
/// memory before it writes any.
fn xz_result_len(compressed: &[u8]) -> Option<usize> {
    let byte = |at: usize| compressed.get(at).map(|byte| usize::from(*byte));
    let size = |at: usize| Some((byte(at)? << 8 | byte(at + 1)?) + 1);
    let check_len = match byte(7)? & 15 {
        0 => 0,
        kind => 4 << ((kind - 1) / 3),
    };
    let (mut at, mut total) = (12, 0);
    while byte(at)? != 0 {
        at += (byte(at)? + 1) * 4;
        while let control @ 1.. = byte(at)? {
            let (plain, stored) = match control {
                ..0x80 => (size(at + 1)?, 3 + size(at + 1)?),
                _ => (
                    ((control & 0x1f) << 16) + size(at + 1)?,
                    5 + usize::from(control >= 0xc0) + size(at + 3)?,
                ),
            };
            (total, at) = (total + plain, at + stored);
        }
        at = (at + 1).next_multiple_of(4) + check_len;
    }
    Some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_grows_beyond_all_real_use_is_refused() {
        let plain = |len: usize| {
            let compressed = zstd::encode_all(vec![0; len].as_slice(), 1).unwrap();
            decompress(Compression::Zstd, &compressed).map(|bytes| bytes.len())
        };
        assert_eq!((plain(1 << 20), plain(2 << 20)), (Some(1 << 20), None));
    }
}

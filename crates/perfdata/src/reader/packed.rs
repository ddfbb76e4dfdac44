//! Names the wrappings in which recordings are sent, for the error that refuses them.

use crate::Error;

/// A tar archive's mark comes last.
pub(super) const TELLING_BYTES: u64 = 262;

/// Where each mark is, the mark, what it means, and the command that unpacks it. Given a name,
/// the decompressors would insist on its ending.
const WRAPPINGS: [(usize, &[u8], &str, &str); 9] = [
    (0, b"\x1f\x8b", "compressed with gzip", "gzip -d <FILE >plain.data"),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd", "zstd -d <FILE >plain.data"),
    // pzstd starts with a frame that is skipped.
    (0, b"\x50\x2a\x4d\x18", "compressed with zstd", "zstd -d <FILE >plain.data"),
    (0, b"\xfd7zXZ\0", "compressed with xz", "xz -d <FILE >plain.data"),
    (0, b"BZh", "compressed with bzip2", "bzip2 -d <FILE >plain.data"),
    (0, b"\x04\x22\x4d\x18", "compressed with lz4", "lz4 -d <FILE >plain.data"),
    (0, b"PK\x03\x04", "a zip archive", "unzip FILE"),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7z archive", "7z x FILE"),
    (257, b"ustar", "a tar archive", "tar xf FILE"),
];

/// Why input that starts so is no recording.
pub(super) fn explain(start: &[u8]) -> Error {
    let has = |at: usize, mark| start.get(at..).is_some_and(|rest| rest.starts_with(mark));
    let found = WRAPPINGS.into_iter().find(|&(at, mark, ..)| has(at, mark));
    found.map_or(Error::NotPerfData, |(_, _, what, command)| Error::Packed { what, command })
}

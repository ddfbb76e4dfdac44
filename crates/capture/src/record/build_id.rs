//! Finding the GNU build id of an ELF file.

use std::fs::File;
use std::os::unix::fs::FileExt;

/// A record has room for no more.
const LONGEST_ID: usize = 20;
const MOST_BYTES_READ: u64 = 1 << 16;
const PT_NOTE: u64 = 4;
const NT_GNU_BUILD_ID: u64 = 3;

pub fn of_file(file: &File) -> Option<Vec<u8>> {
    find(|offset, len| {
        let mut bytes = vec![0; len];
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    })
}

pub fn of_image(image: &[u8]) -> Option<Vec<u8>> {
    find(|offset, len| Some(image.get(usize::try_from(offset).ok()?..)?.get(..len)?.to_vec()))
}

fn find(read: impl Fn(u64, usize) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    let header = read(0, 64)?;
    // The width of an address, then where these fields are: e_phoff, e_phentsize, p_offset, p_filesz.
    let (width, table_at, entry_size_at, offset_at, size_at) =
        match header.strip_prefix(b"\x7fELF")? {
            [1, 1, ..] => (4, 28, 42, 4, 16),
            [2, 1, ..] => (8, 32, 54, 8, 32),
            _ => return None,
        };
    let entry_size = number(&header, entry_size_at, 2).filter(|&size| size > 0)?;
    let table_size = entry_size * number(&header, entry_size_at + 2, 2)?;
    let table = read(number(&header, table_at, width)?, table_size.min(MOST_BYTES_READ) as usize)?;
    table.chunks_exact(entry_size as usize).find_map(|entry| {
        number(entry, 0, 4).filter(|&kind| kind == PT_NOTE)?;
        let size = number(entry, size_at, width)?.min(MOST_BYTES_READ);
        in_notes(&read(number(entry, offset_at, width)?, size as usize)?)
    })
}

/// Searches the contents of a note segment.
pub fn in_notes(mut notes: &[u8]) -> Option<Vec<u8>> {
    loop {
        let (name_len, len) = (number(notes, 0, 4)? as usize, number(notes, 4, 4)? as usize);
        let start = 12 + name_len.next_multiple_of(4);
        if number(notes, 8, 4)? == NT_GNU_BUILD_ID && notes.get(12..start)? == b"GNU\0" {
            let id = notes.get(start..start + len)?;
            return (2..=LONGEST_ID).contains(&len).then(|| id.to_vec());
        }
        notes = notes.get(start + len.next_multiple_of(4)..)?;
    }
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let bytes = bytes.get(at..at + width)?;
    Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

//! Text from a file that a user saved.

use std::io::{self, Read};

/// Some editors start a file with it, and `$(cat FILE)` passes it on.
const BYTE_ORDER_MARK: char = '\u{feff}';

pub fn is_padding(character: char) -> bool {
    character.is_whitespace() || character == BYTE_ORDER_MARK
}

pub fn trim(text: &str) -> &str {
    text.trim_matches(is_padding)
}

pub fn read(file: impl Read, most_bytes: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.take(most_bytes as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > most_bytes {
        return Err(io::Error::other(format!("it is longer than {most_bytes} bytes")));
    }
    String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(|| {
        io::Error::other("it is not UTF-8 text; if it is UTF-16, save it again as UTF-8")
    })
}

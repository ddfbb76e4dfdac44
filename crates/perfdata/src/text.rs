//! Names from the profiled system, made safe to show.

use std::borrow::Cow;
use std::fmt::Write;

/// Turns recorded bytes into text. Bytes that are not UTF-8 become `\xNN`, so that different
/// names stay different.
pub fn from_bytes(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = std::str::from_utf8(bytes) {
        return Cow::Borrowed(text);
    }
    let mut text = String::with_capacity(bytes.len() + 8);
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    Cow::Owned(text)
}

/// Escapes whatever a terminal would obey instead of showing: control characters, line breaks
/// and the marks that reverse the direction of text.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_plain = text.bytes().fold(true, |plain, byte| plain & (b' '..=b'~').contains(&byte));
    if is_plain || !text.chars().any(is_obeyed) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        let _ = match character {
            '\n' => shown.write_str("\\n"),
            '\t' => shown.write_str("\\t"),
            c if c.is_ascii_control() => write!(shown, "\\x{:02x}", u32::from(c)),
            c if is_obeyed(c) => write!(shown, "\\u{{{:x}}}", u32::from(c)),
            c => shown.write_char(c),
        };
    }
    Cow::Owned(shown)
}

/// Whether a terminal would obey it instead of showing it.
pub fn is_obeyed(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_bytes_stay_distinct() {
        assert_eq!(from_bytes(b"a\xffb\xfe"), "a\\xffb\\xfe");
    }

    #[test]
    fn terminal_commands_become_text() {
        assert_eq!(printable("\x1b[2J\n\u{9b}\u{202e}é"), "\\x1b[2J\\n\\u{9b}\\u{202e}é");
    }
}

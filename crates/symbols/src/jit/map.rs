//! Reads the lines of a `perf-PID.map`: `START LENGTH NAME`, with the numbers in hexadecimal.

use std::fs::File;
use std::os::unix::fs::FileExt;

use perfdata::text;
use rustix::fs::SeekFrom;

use super::functions::{JitFunction, JitFunctions};

const LONGEST_LINE: usize = 1 << 16;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Takes a map's text in pieces that may end anywhere.
#[derive(Default)]
pub struct MapLines {
    unfinished: Vec<u8>,
    /// The function of that line. It counts at once, since a last line may never get its end.
    index: Option<u32>,
    /// The start of that line is missing.
    is_headless: bool,
    pub has_bad_line: bool,
}

fn ends_line(byte: &u8) -> bool {
    // A file that is truncated under its writer begins with zeros.
    matches!(byte, b'\n' | b'\r' | 0)
}

impl MapLines {
    /// For text that follows these bytes.
    pub fn after(tail: &[u8]) -> Self {
        Self { is_headless: tail.last().is_some_and(|byte| !ends_line(byte)), ..Self::default() }
    }

    pub fn add(&mut self, text: &[u8], time: Option<u64>, functions: &mut JitFunctions) {
        for piece in text.split_inclusive(ends_line) {
            let is_last = piece.last().is_some_and(ends_line);
            let piece = &piece[..piece.len() - usize::from(is_last)];
            let piece = &piece[..piece.len().min(LONGEST_LINE - self.unfinished.len())];
            self.unfinished.extend(piece);
            match (parse(&self.unfinished).filter(|_| !self.is_headless), self.index) {
                (Some(function), Some(index)) => functions.rename(index, function.name),
                (Some(function), None) => {
                    self.index = functions.add(JitFunction { time, ..function })
                }
                (None, _) => {
                    self.has_bad_line |= is_last && !self.unfinished.trim_ascii().is_empty()
                }
            }
            if is_last {
                self.unfinished.clear();
                (self.index, self.is_headless) = (None, false);
            }
        }
    }

    /// Reads from `position` up to `end`. Zeros at the end are room that is yet to be filled.
    pub fn read(
        &mut self,
        file: &File,
        position: &mut u64,
        end: u64,
        time: Option<u64>,
        functions: &mut JitFunctions,
    ) -> Option<()> {
        let (mut block, mut at) = (vec![0; LONGEST_LINE], *position);
        loop {
            let wanted = end.checked_sub(at)?.min(block.len() as u64) as usize;
            let len = file.read_at(&mut block[..wanted], at).ok().filter(|&len| len > 0)?;
            let Some(last) = block[..len].iter().rposition(|&byte| byte != 0) else {
                at = rustix::fs::seek(file, SeekFrom::Data(at + len as u64)).ok()?;
                continue;
            };
            if at > *position {
                self.add(b"\n", time, functions);
            }
            self.add(&block[..=last], time, functions);
            (*position, at) = (at + last as u64 + 1, at + len as u64);
        }
    }
}

fn parse(line: &[u8]) -> Option<JitFunction> {
    let (address, rest) = number(line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line))?;
    let (len, name) = number(rest)?;
    let name = Some(name.trim_ascii()).filter(|name| !name.is_empty())?;
    let (name, len) = (text::from_bytes(name).into(), len.try_into().ok()?);
    Some(JitFunction { name, address, len, time: None, code: None, lines: Vec::new() })
}

fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let digits = word.strip_prefix(b"0x").or(word.strip_prefix(b"0X")).unwrap_or(word);
    Some((u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(functions: &JitFunctions) -> Vec<(u64, u32, &str)> {
        (0..)
            .map_while(|index| functions.get(index))
            .map(|it| (it.address, it.len, &*it.name))
            .collect()
    }

    #[test]
    fn every_spelling_gives_the_same_however_it_is_cut() {
        for text in [
            "ab0 1f JS:*f a.js:1\nc00 8 g\n",
            "\u{feff}0XAB0\t0X1F\tJS:*f a.js:1\r\n\r\n  C00   8   g  \r\n",
            "0x0000000000000ab0 0x000000000000001f JS:*f a.js:1\n# comment\n5 0 empty\nc00 8 g",
            "\0\0\0ab0 1f JS:*f a.js:1\nc00 8 g\nd00 1",
        ] {
            for size in 1..=text.len() {
                let (mut lines, mut functions) = (MapLines::default(), JitFunctions::default());
                text.as_bytes().chunks(size).for_each(|it| lines.add(it, None, &mut functions));
                assert_eq!(all(&functions), [(0xab0, 0x1f, "JS:*f a.js:1"), (0xc00, 8, "g")]);
                assert_eq!(lines.has_bad_line, text.contains('#'));
            }
        }
    }

    #[test]
    fn holes_are_jumped_over() {
        let (file, mut functions) = (tempfile::tempfile().unwrap(), JitFunctions::default());
        file.write_all_at(b"10 1 f", 0).unwrap();
        file.write_all_at(b"20 1 g\n", 1 << 38).unwrap();
        file.set_len(1 << 39).unwrap();
        let mut position = 0;
        MapLines::default().read(&file, &mut position, u64::MAX, None, &mut functions);
        assert_eq!(
            (all(&functions), position),
            (vec![(0x10, 1, "f"), (0x20, 1, "g")], (1 << 38) + 7)
        );
    }
}

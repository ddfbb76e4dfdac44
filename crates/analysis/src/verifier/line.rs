//! What one line of the verifier's log says.
//!
//! | line | is |
//! |---|---|
//! | `12: (b7) r0 = 0` | an instruction that is walked. Since 5.17 the registers may follow a `;` |
//! | `12: safe`, `from 9 to 12: safe` | one where the path ends, since its state is known. It counts too |
//! | `from 9 to 12: R0=…` | since 5.17: a queued path begins, or a function returns |
//! | ` R0=…` after a branch | before 5.17: the branch has queued a path |
//!
//! Precision tracking and other passes list instructions too, and those do not count. A verifier
//! that joins states, and does not follow each path, starts every block with `from`. What it calls
//! `pruned`, `joined` or `widened` does not count.

use std::io::{self, BufRead, Read};

/// Whatever tells lines apart is near their start.
const LONGEST_LINE: u64 = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Line {
    Walked {
        at: u32,
        has_state: bool,
    },
    Pruned {
        at: u32,
        from: Option<Origin>,
    },
    From(Origin),
    /// Registers, on a line of their own.
    State,
    /// The next instruction starts a function that is verified by itself.
    Restart,
    /// The verifier gave up on an instruction that it has counted and not printed.
    GaveUp {
        at: Option<u32>,
    },
    End,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Origin {
    pub at: u32,
    /// Only a processor that mispredicts goes there.
    pub is_speculative: bool,
}

/// Calls `each` with the start of every whole line.
pub(super) fn for_each(mut log: impl BufRead, mut each: impl FnMut(&[u8])) -> io::Result<()> {
    let mut line = Vec::new();
    loop {
        line.clear();
        log.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        if line.pop_if(|last| *last == b'\n').is_none() && log.skip_until(b'\n')? == 0 {
            return Ok(());
        }
        each(&line);
    }
}

/// Takes the number that `text` starts with.
pub(super) fn number<T: TryFrom<u64>>(text: &mut &[u8]) -> Option<T> {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let digits = text.split_off(..digits).filter(|digits| (1..20).contains(&digits.len()))?;
    digits.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0')).try_into().ok()
}

impl Line {
    pub fn parse(text: &[u8]) -> Self {
        let known = match text.first() {
            Some(b'0'..=b'9') => instruction(text),
            Some(b'f') => text.strip_prefix(b"from ").and_then(from),
            Some(b' ') => Some(Self::State),
            // Older kernels cut a line of source here, and lose its end of line.
            Some(b';') => text.get(2 + 1023..).and_then(instruction),
            Some(b'p') => text.starts_with(b"processed ").then_some(Self::End),
            Some(b'V') => text.starts_with(b"Validating ").then_some(Self::Restart),
            Some(b'F') => text.ends_with(b"that match its prototype").then_some(Self::Restart),
            Some(b'B') => {
                text.starts_with(b"BPF program is too large").then_some(Self::GaveUp { at: None })
            }
            Some(b'i') => (text.strip_prefix(b"infinite loop detected at insn "))
                .map(|mut rest| Self::GaveUp { at: number(&mut rest) }),
            _ => None,
        };
        known.unwrap_or(Self::Other)
    }
}

fn instruction(mut text: &[u8]) -> Option<Line> {
    let at = number(&mut text)?;
    match text.strip_prefix(b": ")? {
        b"safe" => Some(Line::Pruned { at, from: None }),
        [b'(', _, _, b')', rest @ ..] => Some(Line::Walked { at, has_state: rest.contains(&b';') }),
        // libbpf writes this over an instruction that it could not relocate.
        [b'<', ..] => Some(Line::Walked { at, has_state: false }),
        _ => None,
    }
}

fn from(mut text: &[u8]) -> Option<Line> {
    if text.starts_with(b"-1 ") {
        return Some(Line::Restart);
    }
    let at = number(&mut text)?;
    text = text.strip_prefix(b" to ")?;
    let to = number(&mut text)?;
    let origin = Origin { at, is_speculative: text.starts_with(b" (speculative") };
    Some(match text {
        b": pruned" | b": joined" | b": widened" => Line::Other,
        _ if text.ends_with(b": safe") => Line::Pruned { at: to, from: Some(origin) },
        _ => Line::From(origin),
    })
}

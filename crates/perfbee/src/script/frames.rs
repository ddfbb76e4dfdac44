//! The text of each location's frames, made once and then copied.

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::sync::Arc;

use analysis::text::printable;
use analysis::{Frame, INCOMPLETE, LocationId, Recording, StackEntry, UNKNOWN, slot};
use rustc_hash::FxHashMap;

use super::Args;
use super::fields::{Field, Fields};

const ADDRESS_WIDTH: usize = 16;
const NO_OFFSET: u32 = u32::MAX;

#[derive(Default)]
pub struct Frames {
    inline: bool,
    full_paths: bool,
    /// By location: its first line, in the shape that it was first printed in.
    first: Vec<Option<(Shape, Line)>>,
    other_shapes: FxHashMap<(LocationId, Shape), Line>,
    /// The lines of the functions that others were inlined in.
    outer: Vec<Line>,
    /// Parts of lines, each kept once: a function's locations share its name, and a binary's its path.
    pieces: Vec<Arc<[u8]>>,
    piece_numbers: FxHashMap<Arc<[u8]>, u32>,
    draft: Vec<u8>,
}

/// A line without its address, since the same code has another in another process.
#[derive(Clone, Copy)]
struct Line {
    symbol: u32,
    offset: u32,
    place: u32,
    /// Counts from 1 in `outer`.
    next: Option<NonZeroU32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shape {
    fields: Fields,
    in_stack: bool,
    /// perf prints an unwound caller as the last byte of its call.
    byte_earlier: bool,
}

impl Frames {
    pub fn new(args: &Args) -> Self {
        Self { inline: !args.no_inline, full_paths: args.full_source_path, ..Self::default() }
    }

    #[inline]
    pub fn print(
        &mut self,
        recording: &Recording,
        entry: StackEntry,
        fields: Fields,
        in_stack: bool,
        out: &mut Vec<u8>,
    ) {
        let byte_earlier = entry.unwound && recording.location(entry.location).is_return;
        let shape = Shape { fields: fields.of_frames(), in_stack, byte_earlier };
        let address = entry.address.wrapping_sub(byte_earlier.into());
        let mut line = match self.first.get(entry.location.index()) {
            Some(Some((known, line))) if *known == shape => *line,
            _ => self.find_or_make(recording, entry.location, shape),
        };
        loop {
            out.push(if in_stack { b'\t' } else { b' ' });
            if fields.has(Field::Ip) {
                out.extend_from_slice(&hexadecimal(address));
            }
            out.extend_from_slice(&self.pieces[line.symbol as usize]);
            if line.offset != NO_OFFSET {
                put_offset(out, line.offset);
            }
            out.extend_from_slice(&self.pieces[line.place as usize]);
            let Some(next) = line.next else { return };
            line = self.outer[next.get() as usize - 1];
        }
    }

    #[cold]
    fn find_or_make(&mut self, recording: &Recording, at: LocationId, shape: Shape) -> Line {
        if let Some(&line) = self.other_shapes.get(&(at, shape)) {
            return line;
        }
        let offset = recording.location(at).offset.wrapping_sub(shape.byte_earlier.into());
        let line = if shape.in_stack && self.inline {
            let frames = recording.frames(at);
            let next = frames[1..].iter().rfold(None, |next, frame| {
                let line = Line { next, ..self.line(frame, offset, shape) };
                self.outer.push(line);
                NonZeroU32::new(self.outer.len() as u32)
            });
            Line { next, ..self.line(&frames[0], offset, shape) }
        } else {
            self.line(&recording.real_frame(at, shape.fields.has(Field::Srcline)), offset, shape)
        };
        match slot(&mut self.first, at.index()) {
            first @ None => *first = Some((shape, line)),
            Some(_) => _ = self.other_shapes.insert((at, shape), line),
        }
        line
    }

    fn line(&mut self, frame: &Frame, offset_in_file: u64, shape: Shape) -> Line {
        let (fields, mut offset) = (shape.fields, NO_OFFSET);
        if fields.has(Field::Sym) {
            self.draft.push(b' ');
            // Programs that read this text know a stripped function as perf prints it.
            let symbol = frame.own_symbol();
            self.draft.extend_from_slice(printable(symbol.unwrap_or(UNKNOWN)).as_bytes());
            if fields.has(Field::Symoff) && symbol.is_some_and(|name| name != INCOMPLETE) {
                match frame.symbol_offset.saturating_sub(shape.byte_earlier.into()) {
                    near if near < NO_OFFSET.into() => offset = near as u32,
                    far => _ = write!(self.draft, "+{far:#x}"),
                }
            }
        }
        let symbol = self.piece(!fields.has(Field::Ip));
        let _ = write_place(&mut self.draft, frame, offset_in_file, shape, self.full_paths);
        let place = self.piece(!fields.has(Field::Ip) && !fields.has(Field::Sym));
        Line { symbol, offset, place, next: None }
    }

    /// Makes a piece of the draft. A line's first field has nothing to be set apart from.
    fn piece(&mut self, is_first: bool) -> u32 {
        let mut gaps = [&b"\n  "[..], b" "].into_iter().filter(|_| is_first);
        let text = gaps.find_map(|gap| self.draft.strip_prefix(gap)).unwrap_or(&self.draft);
        let number = self.piece_numbers.get(text).copied().unwrap_or_else(|| {
            let (piece, number) = (Arc::<[u8]>::from(text), self.pieces.len() as u32);
            self.pieces.push(piece.clone());
            self.piece_numbers.insert(piece, number);
            number
        });
        self.draft.clear();
        number
    }
}

/// Copies a fixed number of bytes, which is faster than copying only those that stay.
#[inline]
fn put_offset(out: &mut Vec<u8>, offset: u32) {
    let zeros = (offset | 1).leading_zeros() as usize / 4;
    let digits = u128::from_be_bytes(hexadecimal(offset.into())) as u64;
    out.extend_from_slice(b"+0x");
    out.extend_from_slice(&(digits << (8 * zeros)).to_be_bytes());
    out.truncate(out.len() - zeros);
}

/// As `{:16x}` prints it, several times faster.
#[inline]
fn hexadecimal(number: u64) -> [u8; ADDRESS_WIDTH] {
    let digits = |half: u64| {
        let spread = (half | half << 16) & 0x0000_ffff_0000_ffff;
        let spread = (spread | spread << 8) & 0x00ff_00ff_00ff_00ff;
        let nibbles = (spread | spread << 4) & 0x0f0f_0f0f_0f0f_0f0f;
        let letters = (nibbles + 0x0606_0606_0606_0606) >> 4 & 0x0101_0101_0101_0101;
        u128::from(nibbles + 0x3030_3030_3030_3030 + letters * u64::from(b'a' - b'9' - 1))
    };
    let all = digits(number >> 32) << 64 | digits(number & 0xffff_ffff);
    // A space is a zero without its 0x10.
    let leading = !(u128::MAX >> ((number | 1).leading_zeros() / 4 * 8));
    (all ^ (leading & u128::from_be_bytes([0x10; 16]))).to_be_bytes()
}

/// What follows the symbol in a line.
fn write_place(
    out: &mut Vec<u8>,
    frame: &Frame,
    offset: u64,
    shape: Shape,
    full_paths: bool,
) -> io::Result<()> {
    let fields = shape.fields;
    if fields.has(Field::Dso) && !frame.inlined {
        for part in [" (", &printable(&frame.module.path), ")"] {
            out.extend_from_slice(part.as_bytes());
        }
    }
    if fields.has(Field::Srcline) {
        match (frame.source_line(), &frame.file, frame.line) {
            (_, Some(file), Some(line @ 1..)) if full_paths => {
                write!(out, "\n  {}:{line}", printable(file))?
            }
            (Some(line), ..) => write!(out, "\n  {}", printable(&line))?,
            _ if *frame.module.name == *UNKNOWN => {}
            _ => write!(out, "\n  {}[{offset:x}]", printable(&frame.module.name))?,
        }
    }
    if frame.inlined {
        out.extend_from_slice(b" (inlined)");
    }
    if shape.in_stack {
        out.push(b'\n');
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn addresses_read_as_the_formatter_writes_them() {
        for shift in 0..64 {
            for number in [0, 0xfedc_ba98_7654_3210_u64 >> shift, 1 << shift] {
                assert_eq!(&super::hexadecimal(number), format!("{number:16x}").as_bytes());
                let mut offset = Vec::new();
                super::put_offset(&mut offset, number as u32);
                assert_eq!(offset, format!("+{:#x}", number as u32).as_bytes());
            }
        }
    }
}

//! The text of each location's frames, made once and then copied.

use std::hint::black_box;
use std::io::{self, Write};
use std::ops::Range;

use analysis::text::printable;
use analysis::{Frame, LocationId, Recording, StackEntry, UNKNOWN, slot};
use rustc_hash::FxHashMap;

use super::Args;
use super::fields::{Field, Fields};

const ADDRESS_WIDTH: usize = 16;

#[derive(Default)]
pub struct Frames {
    inline: bool,
    full_paths: bool,
    /// By location: its first line. Lines that follow it are in `outer`.
    first: Vec<Known>,
    /// The same, where another event prints a location in another shape.
    other_shapes: FxHashMap<(LocationId, Shape), Known>,
    outer: Vec<Range<usize>>,
    /// Lines without their addresses, since the same code has another in another process.
    text: Vec<u8>,
    /// Where `text` has the end of a last line, which is the same for all of a binary.
    endings: Vec<Range<usize>>,
    ending_numbers: FxHashMap<Vec<u8>, u32>,
}

#[derive(Clone, Default)]
struct Known {
    /// `None` until it is made.
    shape: Option<Shape>,
    line: Range<usize>,
    outer: Range<u32>,
    ending: u32,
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

    /// Brings the lines of these locations into the processor's cache.
    pub fn expect(&self, locations: &mut dyn Iterator<Item = LocationId>) {
        let locations: Vec<_> = locations.collect();
        let known = locations.iter().filter_map(|location| self.first.get(location.index()));
        let lines: Vec<_> = known.map(|known| known.line.clone()).collect();
        for line in lines {
            black_box([line.start, line.end.wrapping_sub(1)].map(|at| self.text.get(at).copied()));
        }
    }

    #[inline]
    pub fn print(
        &mut self,
        recording: &mut Recording,
        entry: StackEntry,
        fields: Fields,
        in_stack: bool,
        out: &mut Vec<u8>,
    ) {
        let byte_earlier = entry.unwound && recording.location(entry.location).is_return;
        let shape = Shape { fields: fields.of_frames(), in_stack, byte_earlier };
        let (index, address) =
            (entry.location.index(), entry.address.wrapping_sub(byte_earlier.into()));
        let known = match self.first.get(index) {
            Some(known) if known.shape == Some(shape) => known.clone(),
            _ => self.find_or_make(recording, entry.location, shape),
        };
        let mut put = |line: &Range<usize>| {
            out.push(if in_stack { b'\t' } else { b' ' });
            if fields.has(Field::Ip) {
                out.extend_from_slice(&hexadecimal(address));
            }
            out.extend_from_slice(&self.text[line.clone()]);
        };
        put(&known.line);
        known.outer.clone().for_each(|outer| put(&self.outer[outer as usize]));
        out.extend_from_slice(&self.text[self.endings[known.ending as usize].clone()]);
    }

    #[cold]
    fn find_or_make(&mut self, recording: &mut Recording, at: LocationId, shape: Shape) -> Known {
        if let Some(known) = self.other_shapes.get(&(at, shape)) {
            return known.clone();
        }
        let known = self.make(recording, at, shape);
        match slot(&mut self.first, at.index()) {
            first @ Known { shape: None, .. } => *first = known.clone(),
            _ => _ = self.other_shapes.insert((at, shape), known.clone()),
        }
        known
    }

    fn make(&mut self, recording: &mut Recording, at: LocationId, shape: Shape) -> Known {
        let frames = match shape.in_stack && self.inline {
            true => recording.frames(at),
            false => [recording.real_frame(at, shape.fields.has(Field::Srcline))].into(),
        };
        let offset = recording.location(at).offset.wrapping_sub(shape.byte_earlier.into());
        let mut text = Vec::new();
        let (mut lines, mut ending_len) = (Vec::new(), 0);
        for frame in frames.iter() {
            let start = text.len();
            let _ = write_symbol(&mut text, frame, shape);
            let symbol_end = text.len();
            let _ = write_place(&mut text, frame, offset, shape, self.full_paths);
            ending_len = if shape.fields.has(Field::Srcline) { 0 } else { text.len() - symbol_end };
            if !shape.fields.has(Field::Ip) {
                // The first field has nothing to be set apart from.
                let gaps = [&b"\n  "[..], b" "];
                let gap = gaps.into_iter().find(|gap| text[start..].starts_with(gap));
                text.drain(start..start + gap.map_or(0, <[u8]>::len));
            }
            ending_len = ending_len.min(text.len() - start);
            lines.push(start..text.len());
        }
        let ending = self.ending_number(&text[text.len() - ending_len..]);
        text.truncate(text.len() - ending_len);
        lines.last_mut().into_iter().for_each(|last| last.end = text.len());

        let base = self.text.len();
        self.text.extend_from_slice(&text);
        let mut lines = lines.into_iter().map(|line| base + line.start..base + line.end);
        let (line, start) = (lines.next().unwrap_or_default(), self.outer.len() as u32);
        self.outer.extend(lines);
        Known { shape: Some(shape), line, outer: start..self.outer.len() as u32, ending }
    }

    fn ending_number(&mut self, ending: &[u8]) -> u32 {
        if let Some(&number) = self.ending_numbers.get(ending) {
            return number;
        }
        self.endings.push(self.text.len()..self.text.len() + ending.len());
        self.text.extend_from_slice(ending);
        *self.ending_numbers.entry(ending.to_vec()).or_insert(self.endings.len() as u32 - 1)
    }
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

fn write_symbol(out: &mut Vec<u8>, frame: &Frame, shape: Shape) -> io::Result<()> {
    let fields = shape.fields;
    if fields.has(Field::Sym) {
        write!(out, " {}", printable(frame.name()))?;
        if fields.has(Field::Symoff) && frame.symbol.is_some() {
            write!(out, "+{:#x}", frame.symbol_offset.saturating_sub(shape.byte_earlier.into()))?;
        }
    }
    Ok(())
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
        write!(out, " ({})", printable(&frame.module.path))?;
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
            }
        }
    }
}

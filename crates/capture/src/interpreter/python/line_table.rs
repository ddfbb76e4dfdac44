//! CPython's three formats of line table.
//!
//! An instruction without a line, such as a jump back to the head of a loop, gets that of the one
//! before it.

use super::super::lines::Lines;

pub fn decode(minor: u16, first_line: u32, table: &[u8]) -> Lines {
    let (mut lines, mut line) = (Lines::default(), first_line);
    // A module starts on line 0.
    let mut add = |len: u32, line: u32| lines.extend(len, line.max(1));
    match minor {
        // Each pair has the distance to the next line's code, and to that line.
        ..=9 => {
            for &[len, step] in table.as_chunks().0 {
                add(len.into(), line);
                line = line.wrapping_add_signed(step.cast_signed().into());
            }
            add(u32::MAX, line);
        }
        // Each pair has the length of a run, and the distance to its line.
        10 => {
            for &[len, step] in table.as_chunks().0 {
                if step.cast_signed() != i8::MIN {
                    line = line.wrapping_add_signed(step.cast_signed().into());
                }
                add(len.into(), line);
            }
        }
        // Only the first byte of an entry has its top bit set. It holds a form, and a length.
        11.. => {
            for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
                let step = match entry[0] >> 3 & 15 {
                    form @ 10..=12 => i32::from(form) - 10,
                    13 | 14 => signed_number(&entry[1..]),
                    _ => 0,
                };
                line = line.wrapping_add_signed(step);
                add(2 * (u32::from(entry[0] & 7) + 1), line);
            }
        }
    }
    lines
}

/// Six bits in each byte, and a seventh if more follow. The lowest of all is the sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let len = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let number = bytes[..len].iter().rfold(0u32, |number, byte| number << 6 | u32::from(byte & 63));
    let size = (number >> 1).cast_signed();
    if number & 1 == 0 { size } else { -size }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(minor: u16, table: &[u8], instructions: [u32; 4]) -> [Option<u32>; 4] {
        instructions.map(|at| decode(minor, 10, table).at(at))
    }

    #[test]
    fn lines_may_leap_and_go_back() {
        // 4 bytes on line 11, 6 on line 211, and 2 on line 209.
        let (at, lines) = ([2, 4, 9, 10], [11, 211, 211, 209].map(Some));
        assert_eq!(lines_of(9, &[0, 1, 4, 127, 0, 73, 6, 0xfe], at), lines);
        assert_eq!(lines_of(10, &[4, 1, 0, 127, 6, 73, 2, 0xfe], at), lines);
        assert_eq!(lines_of(11, &[0xd9, 4, 9, 0xea, 0x50, 6, 0xf0, 5, 0, 1, 2], at), lines);
    }

    #[test]
    fn an_instruction_without_a_line_has_the_one_before_and_none_is_made_up_beyond_the_table() {
        let (at, lines) = ([0, 2, 4, 6], [Some(11), Some(11), Some(12), None]);
        assert_eq!(lines_of(10, &[2, 1, 2, 0x80, 2, 1], at), lines);
        assert_eq!(lines_of(12, &[0xd8, 0, 1, 0xf8, 0xd8, 0, 1], at), lines);
    }
}

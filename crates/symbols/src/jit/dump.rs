//! Reads a jitdump. It grows, so the reader goes on where it stopped.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use perfdata::text;

use super::functions::{JitFunction, JitFunctions, JitLine};
use crate::files::{c_string, u32_at, u64_at};

const LONGEST_NAME: u64 = 1 << 16;
const LONGEST_LINE_TABLE: u64 = 16 << 20;

const DUMP_MAGIC: u32 = 0x4a69_5444;
const HEADER_LEN: usize = 40;
const RECORD_HEADER_LEN: u64 = 16;
const PROCESSOR_TIMESTAMPS: u64 = 1;
/// V8 puts this in the header's padding.
const V8_MARK: u32 = 0xdead_beef;
/// V8 adds this to the address of each line, to suit the files that `perf inject` makes.
const V8_LINE_SHIFT: u64 = 0x40;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;

/// Reads records from `position` on. Their times are kept if the recording's clock is `monotonic`.
pub fn read_dump(
    file: &File,
    position: &mut u64,
    monotonic: bool,
    functions: &mut JitFunctions,
) -> Option<()> {
    let mut header = [0; HEADER_LEN];
    file.read_exact_at(&mut header, 0).ok().filter(|()| u32_at(&header, 0) == Some(DUMP_MAGIC))?;
    let timed = monotonic && u64_at(&header, 32)? & PROCESSOR_TIMESTAMPS == 0;
    let line_shift = if u32_at(&header, 16)? == V8_MARK { V8_LINE_SHIFT } else { 0 };
    let (file_len, mut input) = (file.metadata().ok()?.len(), BufReader::new(file));
    let mut at = input.seek(SeekFrom::Start((*position).max(u32_at(&header, 8)?.into()))).ok()?;
    let (mut body, mut line_table) = (Vec::new(), Vec::new());
    loop {
        let mut head = [0; RECORD_HEADER_LEN as usize];
        input.read_exact(&mut head).ok()?;
        let (kind, time) = (u32_at(&head, 0)?, u64_at(&head, 8).filter(|_| timed));
        let len = u64::from(u32_at(&head, 4)?).checked_sub(RECORD_HEADER_LEN)?;
        let end = Some(at + RECORD_HEADER_LEN + len).filter(|end| *end <= file_len)?;
        body.clear();
        let wanted = len.min(if kind == DEBUG_INFO { LONGEST_LINE_TABLE } else { LONGEST_NAME });
        input.by_ref().take(wanted).read_to_end(&mut body).ok()?;
        input.seek_relative((len - wanted) as i64).ok()?;
        let function = match kind {
            CODE_LOAD => {
                loaded(&body, at + RECORD_HEADER_LEN, &std::mem::take(&mut line_table), line_shift)
            }
            CODE_MOVE => moved(&body, functions),
            _ => None,
        };
        if let Some(function) = function {
            functions.add(JitFunction { time, ..function });
        }
        at = end;
        match kind {
            // Lines come before their function, and are read again if that is not written yet.
            DEBUG_INFO => std::mem::swap(&mut line_table, &mut body),
            _ if line_table.is_empty() => *position = end,
            _ => {}
        }
    }
}

fn loaded(body: &[u8], offset: u64, line_table: &[u8], line_shift: u64) -> Option<JitFunction> {
    const NAME: usize = 40;
    let (address, len) = (u64_at(body, 16)?, u64_at(body, 24)?.try_into().ok()?);
    let name = c_string(body, NAME);
    let own_lines = u64_at(line_table, 0) == Some(address);
    Some(JitFunction {
        name: text::from_bytes(name).into(),
        address,
        len,
        time: None,
        code: Some(offset + (NAME + name.len() + 1) as u64),
        lines: if own_lines {
            lines(line_table, address.wrapping_add(line_shift)).unwrap_or_default()
        } else {
            Vec::new()
        },
    })
}

fn moved(body: &[u8], functions: &JitFunctions) -> Option<JitFunction> {
    let (from, address) = (u64_at(body, 16)?, u64_at(body, 24)?);
    let (_, function) = functions.last_at(from, u64::MAX)?;
    // Copying its lines for every move would let a small file fill the memory.
    Some(JitFunction { address, name: function.name.clone(), lines: Vec::new(), ..*function })
}

/// `None` unless each file's name is text. Node.js 20 writes freed memory there, in which a stray
/// NUL then shifts every line that follows.
fn lines(table: &[u8], start: u64) -> Option<Vec<JitLine>> {
    let (mut lines, mut at) = (Vec::<JitLine>::new(), 16);
    let count = u64_at(table, 8).unwrap_or(0);
    while (lines.len() as u64) < count
        && let (Some(address), Some(number)) = (u64_at(table, at), u32_at(table, at + 8))
    {
        let name = c_string(table, at + 16);
        let file: Arc<str> = match lines.last() {
            // A lone 0xff stands for the file of the line before.
            Some(last) if name == [0xff] || name == last.file.as_bytes() => last.file.clone(),
            _ => str::from_utf8(name)
                .ok()
                .filter(|name| !name.is_empty() && !name.contains(char::is_control))?
                .into(),
        };
        lines.push(JitLine { from: address.saturating_sub(start) as u32, number, file });
        at += 16 + name.len() + 1;
    }
    lines.sort_by_key(|line| line.from);
    Some(lines)
}

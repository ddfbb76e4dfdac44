//! From the keys of code to the functions that the recording names.
//!
//! A program may make code without end, so this keeps two generations, each of a bounded size.

use std::time::{Duration, Instant};

use perfdata::extension::{InterpretedFrame, InterpretedFunction, InterpretedRecord};
use perfdata::{Extension, RecordBuf};
use rustc_hash::FxHashMap;

use super::binaries::Binary;
use super::language::Naming;
use super::lines::Lines;
use super::messages::{RawCode, TextHeader, TextPart, decode};

const GENERATION_BYTES: usize = 8 << 20;
/// Far longer than a sample takes from the kernel to a reader.
const SHORTEST_GENERATION: Duration = Duration::from_secs(10);
/// What an entry costs beside its text.
const ENTRY_BYTES: usize = 256;

#[derive(Default)]
struct Code {
    raw: RawCode,
    /// Its name comes first, and then its file.
    has_file: bool,
    /// The length of its whole line table.
    table_len: usize,
    lines: Option<Lines>,
    /// Its function's id, once a sample has had it.
    id: u32,
}

pub struct Functions {
    /// This generation, and the one before.
    codes: [FxHashMap<u64, Code>; 2],
    /// By file, name and first line.
    ids: FxHashMap<(String, String, u32), u32>,
    /// The first id of this generation.
    first_id: u32,
    next_id: u32,
    bytes: usize,
    began: Instant,
    naming: Naming,
}

impl Default for Functions {
    fn default() -> Self {
        Self {
            codes: Default::default(),
            ids: FxHashMap::default(),
            first_id: InterpretedFrame::FIRST_ID,
            next_id: InterpretedFrame::FIRST_ID,
            bytes: 0,
            began: Instant::now(),
            naming: Naming::default(),
        }
    }
}

impl Functions {
    /// The pieces of one key come in order, but several CPUs may each send them.
    pub fn add_text(&mut self, header: &TextHeader, text: &[u8]) {
        let code = self.codes[0].entry(header.key).or_insert_with(|| {
            self.bytes += ENTRY_BYTES + 2 * text.len();
            Code { table_len: usize::MAX, ..Code::default() }
        });
        code.raw.first_line = header.first_line.max(0).cast_unsigned();
        match TextPart(header.part) {
            TextPart::TEXT_NAME => code.raw.name = decode(text, header.width as usize),
            TextPart::TEXT_FILE => {
                (code.raw.file, code.has_file) = (decode(text, header.width as usize), true);
            }
            _ if header.width == 0 || code.lines.is_some() => {}
            _ => {
                let table = code.raw.line_table.get_or_insert_default();
                if table.len() == header.offset as usize {
                    table.extend_from_slice(text);
                    self.bytes += text.len();
                }
                code.table_len = header.total as usize;
            }
        }
    }

    pub fn add_code(&mut self, key: u64, raw: RawCode) {
        let table_len = raw.line_table.as_ref().map_or(usize::MAX, Vec::len);
        self.codes[0].entry(key).or_insert_with(|| {
            self.bytes +=
                ENTRY_BYTES + raw.file.len() + raw.line_table.as_ref().map_or(0, Vec::len);
            Code { raw, has_file: true, table_len, ..Code::default() }
        });
    }

    /// `None` unless the code has been described. `out` gets its name if that is new.
    pub fn frame(
        &mut self,
        (key, instruction): (u64, i32),
        (pid, binary): (u32, &Binary),
        out: &mut RecordBuf,
    ) -> Option<InterpretedFrame> {
        let code =
            self.codes.iter_mut().find_map(|codes| codes.get_mut(&key).filter(|it| it.has_file))?;
        if code.id < self.first_id {
            let RawCode { name, file, first_line, .. } = &code.raw;
            code.id =
                *self.ids.entry((file.clone(), name.clone(), *first_line)).or_insert_with(|| {
                    let process = (pid, binary.shares_root);
                    let qualified =
                        binary.language.qualified_name(&code.raw, process, &mut self.naming);
                    let (id, name) = (self.next_id, qualified.unwrap_or_else(|| name.clone()));
                    self.next_id = self.next_id.saturating_add(1);
                    self.bytes += ENTRY_BYTES + 2 * file.len();
                    let (file, first_line) = (file.clone(), *first_line);
                    let function = InterpretedFunction { id, name, file, first_line };
                    out.extension(&Extension::Interpreted(InterpretedRecord::Function(function)));
                    id
                });
        }
        if code.raw.line_table.as_ref().is_some_and(|table| table.len() == code.table_len) {
            code.lines = binary.language.lines(&code.raw);
            self.bytes += code.lines.as_ref().map_or(0, Lines::bytes);
            code.raw.line_table = None;
        }
        let line = match u32::try_from(instruction) {
            Ok(instruction) => code.lines.as_ref().and_then(|lines| lines.at(instruction)),
            // It has yet to run its first instruction.
            Err(_) => Some(code.raw.first_line),
        };
        (code.id < u32::MAX)
            .then(|| InterpretedFrame { function: code.id, line: line.unwrap_or(0) })
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= GENERATION_BYTES && self.began.elapsed() >= SHORTEST_GENERATION
    }

    /// The walkers must describe all code anew from now on.
    pub fn begin_generation(&mut self, out: &mut RecordBuf) {
        out.extension(&Extension::Interpreted(InterpretedRecord::Retired { below: self.first_id }));
        self.codes = [FxHashMap::default(), std::mem::take(&mut self.codes[0])];
        self.ids.clear();
        (self.first_id, self.bytes, self.began) = (self.next_id, 0, Instant::now());
    }
}

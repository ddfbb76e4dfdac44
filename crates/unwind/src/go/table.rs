//! The table of functions, frames and lines that Go's runtime needs, and that stripping therefore leaves.

use std::ops::Range;

use crate::bytes::{Bytes, c_string, u32_at, u64_at};
use crate::elf::Elf;

/// Each is named for the first release that wrote it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layout {
    Go1_2,
    Go1_16,
    Go1_18,
    Go1_20,
}

/// The fields of a function's record, in words of 32 bits after its address.
mod field {
    pub const NAME: usize = 0;
    pub const FRAME_SIZES: usize = 3;
    pub const FILES: usize = 4;
    pub const LINES: usize = 5;
    pub const UNIT: usize = 7;
    /// Its second byte. Go 1.20 put a line number before it.
    pub const FLAGS: usize = 8;
}

/// Where the runtime's `moduledata` has the address of the first function.
const MODULE_TEXT: u64 = 22 * 8;

pub struct GoTable {
    bytes: Bytes,
    layout: Layout,
    /// The size of the shortest instruction.
    quantum: u64,
    count: usize,
    /// What the addresses of functions count from.
    text: u64,
    // The rest are offsets in `bytes`.
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    index: usize,
    records: usize,
}

pub struct GoFunction<'a> {
    pub code: Range<u64>,
    pub name: &'a [u8],
    table: &'a GoTable,
    /// Where its fields are in the table.
    fields: usize,
}

impl GoTable {
    pub(crate) fn find(elf: &Elf) -> Option<Self> {
        let at = |address: u64| {
            let mut table = Self::parse(elf.loaded_at(address)?)?;
            if table.layout >= Layout::Go1_18 {
                let in_module = || {
                    elf.pointer_at(elf.section(b".go.module")?.address.checked_add(MODULE_TEXT)?)
                };
                table.text = elf.pointer_at(address.checked_add(24)?).or_else(in_module)?;
            }
            Some(table)
        };
        if let Some(section) =
            elf.section(b".gopclntab").or_else(|| elf.section(b".data.rel.ro.gopclntab"))
        {
            return at(section.address);
        }
        let search = |start: u64, bytes: Bytes| {
            let words = bytes.as_chunks::<8>().0.iter().enumerate();
            let headers = words.filter(|(_, word)| header(word).is_some());
            headers.take(16).find_map(|(index, _)| at(start.wrapping_add(index as u64 * 8)))
        };
        if elf.sections.iter().all(|section| section.address == 0) {
            return elf.loads().find_map(|it| search(it.address, elf.loaded_at(it.address)?));
        }
        // The system's linker merges the table with other data.
        elf.section(b".go.buildinfo")?;
        let section = elf.section(b".data.rel.ro")?;
        search(section.address, elf.contents(section)?)
    }

    fn parse(bytes: Bytes) -> Option<Self> {
        let (layout, quantum) = header(bytes.first_chunk()?)?;
        let word = |index: usize| {
            u64_at(&bytes, 8 + index * 8).map(|it| it as usize).filter(|it| *it < bytes.len())
        };
        let count = word(0)?;
        let [names, units, files, values, index, records] = if layout == Layout::Go1_2 {
            [0, u32_at(&bytes, 16 + count * 16 + 8)? as usize, 0, 0, 16, 0]
        } else {
            let first = if layout == Layout::Go1_16 { 2 } else { 3 };
            let part = |index: usize| word(first + index);
            [part(0)?, part(1)?, part(2)?, part(3)?, part(4)?, part(4)?]
        };
        Some(Self {
            bytes,
            layout,
            quantum,
            count,
            text: 0,
            names,
            units,
            files,
            values,
            index,
            records,
        })
    }

    /// The width of an address or offset in the index.
    fn width(&self) -> usize {
        if self.layout >= Layout::Go1_18 { 4 } else { 8 }
    }

    fn index_word(&self, word: usize) -> Option<u64> {
        let at = self.index + word * self.width();
        if self.width() == 4 {
            u32_at(&self.bytes, at).map(u64::from)
        } else {
            u64_at(&self.bytes, at)
        }
    }

    /// The function that holds `address`.
    pub fn function(&self, address: u64) -> Option<GoFunction<'_>> {
        let start_of = |function: usize| self.index_word(function * 2)?.checked_add(self.text);
        let (mut low, mut high) = (0, self.count);
        while low + 1 < high {
            let middle = low.midpoint(high);
            *(if start_of(middle)? <= address { &mut low } else { &mut high }) = middle;
        }
        let (start, end) = (start_of(low)?, start_of(low + 1)?);
        let record = u32::try_from(self.index_word(low * 2 + 1)?).ok()? as usize;
        let fields = self.records + record + self.width();
        let name = c_string(&self.bytes, self.names + self.field(fields, field::NAME)?);
        let code = Some(start..end).filter(|code| code.contains(&address))?;
        Some(GoFunction { code, name, table: self, fields })
    }

    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        let starts =
            (0..self.count).map_while(|it| self.index_word(it * 2)?.checked_add(self.text));
        starts.filter_map(|start| self.function(start))
    }

    fn field(&self, fields: usize, field: usize) -> Option<usize> {
        u32_at(&self.bytes, fields + field * 4).map(|value| value as usize)
    }

    /// Runs through pairs of a change in value and the distance for which the value holds.
    fn value_at(&self, table: usize, distance: u64) -> Option<u32> {
        let mut input = self.bytes.get(self.values + table..).filter(|_| table != 0)?.iter();
        let mut number = || {
            let mut number = 0_u32;
            for shift in (0..32).step_by(7) {
                let byte = input.next()?;
                number |= u32::from(byte & 0x7f) << shift;
                if byte & 0x80 == 0 {
                    return Some(number);
                }
            }
            None
        };
        let (mut value, mut reached) = (-1_i32, 0_u64);
        while reached <= distance {
            let change = number().filter(|change| *change != 0 || reached == 0)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            reached =
                reached.checked_add(u64::from(number().filter(|len| *len != 0)?) * self.quantum)?;
        }
        value.try_into().ok()
    }
}

impl<'a> GoFunction<'a> {
    fn value(&self, field: usize, address: u64) -> Option<u32> {
        let values = self.table.field(self.fields, field)?;
        self.table.value_at(values, address.checked_sub(self.code.start)?)
    }

    pub fn file(&self, address: u64) -> Option<&'a [u8]> {
        let GoTable { bytes, layout, units, files, .. } = self.table;
        let unit = if *layout == Layout::Go1_2 {
            0
        } else {
            self.table.field(self.fields, field::UNIT)?
        };
        let file = u32_at(bytes, units + (unit + self.value(field::FILES, address)? as usize) * 4)?;
        Some(c_string(bytes, files + file as usize)).filter(|file| !file.is_empty())
    }

    pub fn line(&self, address: u64) -> Option<u32> {
        self.value(field::LINES, address)
    }

    /// How far it has moved the stack pointer at `address`.
    pub(super) fn frame_size(&self, address: u64) -> Option<u32> {
        self.value(field::FRAME_SIZES, address)
    }

    /// `None` before Go 1.18.
    pub(super) fn flags(&self) -> Option<u8> {
        let field = match self.table.layout {
            Layout::Go1_2 | Layout::Go1_16 => return None,
            Layout::Go1_18 => field::FLAGS,
            Layout::Go1_20 => field::FLAGS + 1,
        };
        Some((self.table.field(self.fields, field)? >> 8) as u8)
    }
}

fn header(bytes: &[u8; 8]) -> Option<(Layout, u64)> {
    let [magic, 0xff, 0xff, 0xff, 0, 0, quantum @ (1 | 2 | 4), 8] = *bytes else { return None };
    let layout = match magic {
        0xfb => Layout::Go1_2,
        0xfa => Layout::Go1_16,
        0xf0 => Layout::Go1_18,
        0xf1 => Layout::Go1_20,
        _ => return None,
    };
    Some((layout, quantum.into()))
}

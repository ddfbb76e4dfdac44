//! A unit's line table.

use std::sync::Arc;

use perfdata::text;

use super::sections::Reader;
use super::spans::Spans;
use crate::elf::Elf;

#[derive(Clone, Default, PartialEq)]
pub struct Line {
    pub file: Option<Arc<str>>,
    pub number: Option<u32>,
}

pub struct LineTable {
    files: Vec<Option<Arc<str>>>,
    pub sequences: Spans<Sequence>,
}

/// The lines of one unbroken stretch of code. Rows may share an address; the last one holds.
pub struct Sequence(Box<[LineRow]>);

struct LineRow {
    address: u64,
    file: u32,
    line: u32,
}

impl LineTable {
    /// Leaves out the code that the linker discarded.
    pub fn read(unit: gimli::UnitRef<'_, Reader>, elf: &Elf) -> Self {
        let (mut files, mut sequences, mut rows) = (Vec::new(), Vec::new(), Vec::<LineRow>::new());
        if let Some(mut program) = unit.line_program.clone().map(|program| program.rows()) {
            while let Ok(Some((_, row))) = program.next_row() {
                let address = row.address();
                if row.end_sequence() {
                    if let Some(first) = rows.first().filter(|first| elf.is_code(first.address)) {
                        sequences
                            .push((first.address..address, Sequence(rows.drain(..).collect())));
                    }
                    rows.clear();
                    continue;
                }
                // The first row of an address tells whose function starts there.
                if matches!(&rows[..], [.., a, b] if a.address == address && b.address == address) {
                    rows.pop();
                }
                let line = row.line().map_or(0, |line| line.get() as u32);
                rows.push(LineRow { address, file: row.file_index() as u32, line });
            }
            // They count from 1 before DWARF 5.
            let indexes = 0..=program.header().file_names().len() as u64;
            files = indexes.map(|index| file_path(unit, program.header(), index)).collect();
        }
        Self { files, sequences: Spans::new(sequences) }
    }

    pub fn line(&self, file: u32, number: u32) -> Line {
        let file = self.files.get(file as usize).cloned().flatten();
        Line { file, number: Some(number).filter(|number| *number != 0) }
    }

    pub fn at(&self, sequence: &Sequence, address: u64) -> Line {
        let before = &sequence.0[..sequence.0.partition_point(|row| row.address <= address)];
        before.last().map(|row| self.line(row.file, row.line)).unwrap_or_default()
    }

    /// Least for the sequence of the function at `start` that is defined at `definition`: it opens
    /// on that line, or is the nearest to do so after it.
    pub fn distance(
        &self,
        sequence: &Sequence,
        start: u64,
        definition: &Line,
    ) -> (bool, bool, u32) {
        let first = sequence.0.get(sequence.0.partition_point(|row| row.address < start));
        let opening = first.map(|row| self.line(row.file, row.line)).unwrap_or_default();
        let (number, wanted) = (opening.number.unwrap_or(0), definition.number.unwrap_or(0));
        (opening.file != definition.file, number < wanted, number.abs_diff(wanted))
    }
}

fn file_path(
    unit: gimli::UnitRef<'_, Reader>,
    header: &gimli::LineProgramHeader<Reader>,
    index: u64,
) -> Option<Arc<str>> {
    let file = header.file(index)?;
    // Folder 0 is the one that the compiler ran in.
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let folder = folder.and_then(|folder| unit.attr_string(folder).ok());
    let name = unit.attr_string(file.path_name()).ok()?;
    let mut path = Vec::new();
    for part in unit.comp_dir.iter().chain(&folder).chain([&name]) {
        if part.slice().starts_with(b"/") {
            path.clear();
        } else if path.last().is_some_and(|last| *last != b'/') {
            path.push(b'/');
        }
        path.extend_from_slice(part.slice());
    }
    Some(text::from_bytes(&path).into())
}

//! The units of a binary's DWARF, each read as far as it is needed, and the references between them.

use std::cell::{Cell, OnceCell};

use gimli::{AttributeValue, UnitOffset, UnitType};

use super::Reader;
use super::functions::{Code, Functions};
use super::lines::{Line, Lines};
use super::spans::Spans;
use super::split::{SplitFiles, SplitUnit};
use crate::elf::Elf;

/// Entries refer to each other, and damaged ones may do so in a ring.
const MOST_REFERENCES: usize = 16;

pub struct Units {
    pub elf: Elf,
    sections: gimli::Dwarf<Reader>,
    own: Vec<Stored>,
    /// Those that dwz moved to a file that several share.
    shared: Vec<Stored>,
    /// Indexes in `own`.
    spans: Spans<usize>,
    /// Indexes in `own`, of the units with code that the linker discarded or folded.
    lost_code: Vec<usize>,
    by_lines: OnceCell<Spans<usize>>,
    split_files: SplitFiles,
    pub lacks_split_unit: Cell<bool>,
}

struct Stored {
    unit: gimli::Unit<Reader>,
    split: OnceCell<Option<Box<SplitUnit>>>,
    lines: OnceCell<Lines>,
    functions: OnceCell<Functions>,
}

#[derive(Clone, Copy)]
pub struct Unit<'a> {
    all: &'a Units,
    stored: &'a Stored,
    is_shared: bool,
}

fn stored(sections: &gimli::Dwarf<Reader>) -> Vec<Stored> {
    let mut headers = sections.units();
    let headers = std::iter::from_fn(|| headers.next().ok()?);
    let headers = headers.filter(|header| !matches!(header.type_(), UnitType::Type { .. }));
    let units = headers.filter_map(|header| sections.unit(header).ok()).map(|unit| Stored {
        unit,
        split: OnceCell::new(),
        lines: OnceCell::new(),
        functions: OnceCell::new(),
    });
    units.collect()
}

impl Units {
    pub fn new(elf: Elf, sections: gimli::Dwarf<Reader>, split_files: SplitFiles) -> Self {
        let (own, mut spans, mut lost_code) = (stored(&sections), Vec::new(), Vec::new());
        for (index, stored) in own.iter().enumerate() {
            let unit = stored.unit.unit_ref(&sections);
            let mut declared = || {
                let mut entries = unit.entries_raw(None).ok()?;
                let abbreviation = entries.read_abbreviation().ok()??;
                if abbreviation.tag() == gimli::DW_TAG_partial_unit {
                    return Some(false);
                }
                let code = Code::read(unit, &mut entries, abbreviation).ok()?;
                code.ranges(unit, &elf, |range| spans.push((range, index)))
            };
            match declared() {
                Some(has_lost_code) => lost_code.extend(has_lost_code.then_some(index)),
                None => {
                    let lines = Lines::read(unit, &elf);
                    spans.extend(lines.sequences.ranges().map(|range| (range.clone(), index)));
                }
            }
        }
        Self {
            shared: sections.sup().map(stored).unwrap_or_default(),
            spans: Spans::new(spans),
            by_lines: OnceCell::new(),
            lacks_split_unit: Cell::new(false),
            elf,
            sections,
            own,
            lost_code,
            split_files,
        }
    }

    fn unit(&self, index: usize) -> Unit<'_> {
        Unit { all: self, stored: &self.own[index], is_shared: false }
    }

    pub fn at(&self, address: u64) -> impl Iterator<Item = Unit<'_>> {
        self.spans.at(address).map(|&index| self.unit(index))
    }

    /// The units that have lines at `address`, which is all that lld leaves to a folded function.
    /// The first call reads the line table of every unit that lost some code.
    pub fn with_lines_at(&self, address: u64) -> impl Iterator<Item = Unit<'_>> {
        let spans = self.by_lines.get_or_init(|| {
            let mut spans = Vec::new();
            for &index in &self.lost_code {
                let lines = Lines::read(self.unit(index).skeleton(), &self.elf);
                spans.extend(lines.sequences.ranges().map(|range| (range.clone(), index)));
            }
            Spans::new(spans)
        });
        spans.at(address).map(|&index| self.unit(index))
    }
}

impl<'a> Unit<'a> {
    /// The unit as the binary has it, even if its entries were split off.
    fn skeleton(self) -> gimli::UnitRef<'a, Reader> {
        let sections = &self.all.sections;
        self.stored.unit.unit_ref(sections.sup().filter(|_| self.is_shared).unwrap_or(sections))
    }

    fn split(self) -> Option<&'a SplitUnit> {
        self.stored.unit.dwo_id?;
        let find = || self.all.split_files.unit(self.skeleton()).map(Box::new);
        let split = self.stored.split.get_or_init(find);
        self.all.lacks_split_unit.update(|lacks| lacks || split.is_none());
        split.as_deref()
    }

    pub fn entries(self) -> gimli::UnitRef<'a, Reader> {
        self.split().map_or(self.skeleton(), |split| split.unit.unit_ref(&split.sections))
    }

    pub fn lines(self) -> &'a Lines {
        self.stored.lines.get_or_init(|| Lines::read(self.skeleton(), &self.all.elf))
    }

    pub fn functions(self) -> &'a Functions {
        self.stored.functions.get_or_init(|| Functions::read(self.entries(), &self.all.elf))
    }

    fn follow(self, reference: AttributeValue<Reader>) -> Option<(Self, UnitOffset)> {
        let (offset, is_shared) = match reference {
            AttributeValue::UnitRef(offset) => return Some((self, offset)),
            AttributeValue::DebugInfoRef(offset) if self.split().is_some() => {
                return Some((self, offset.to_unit_offset(&self.entries().header)?));
            }
            AttributeValue::DebugInfoRef(offset) => (offset, self.is_shared),
            AttributeValue::DebugInfoRefSup(offset) => (offset, true),
            _ => return None,
        };
        let units = if is_shared { &self.all.shared } else { &self.all.own };
        let after = units.partition_point(|it| it.unit.header.offset() <= offset.into());
        let stored = units[..after].last()?;
        Some((Self { stored, is_shared, ..self }, offset.to_unit_offset(&stored.unit.header)?))
    }

    /// The first of `names` that an entry has, or one that it completes, and the unit that has it.
    fn attribute(
        self,
        entry: UnitOffset,
        names: &[gimli::DwAt],
    ) -> Option<(Self, gimli::Attribute<Reader>)> {
        let mut next = Some((self, entry));
        for _ in 0..MOST_REFERENCES {
            let (unit, entry) = next.take()?;
            let entry = unit.entries().unit.entry(entry).ok()?;
            let mut attributes = entry.attrs();
            while let Some(attribute) = attributes.next().ok()? {
                match attribute.name() {
                    name if names.contains(&name) => return Some((unit, attribute)),
                    gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                        next = unit.follow(attribute.value());
                    }
                    _ => {}
                }
            }
        }
        None
    }

    /// A function's name: the mangled one, if it has two.
    pub fn name(self, entry: UnitOffset) -> Option<Reader> {
        let (unit, name) = self
            .attribute(entry, &[gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name])
            .or_else(|| self.attribute(entry, &[gimli::DW_AT_name]))?;
        unit.entries().attr_string(name.value()).ok()
    }

    pub fn definition(self, entry: UnitOffset) -> Line {
        let number = |name| {
            let (unit, attribute) = self.attribute(entry, &[name])?;
            Some((unit, attribute.udata_value()? as u32))
        };
        let line = number(gimli::DW_AT_decl_line).map_or(0, |(_, line)| line);
        let file = number(gimli::DW_AT_decl_file);
        file.map(|(unit, file)| unit.lines().line(file, line)).unwrap_or_default()
    }
}

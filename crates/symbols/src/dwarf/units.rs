//! The units of a binary's DWARF, each read as far as it is needed, and the references between them.

use std::sync::OnceLock;

use gimli::{AttributeValue, UnitOffset, UnitType};

use super::functions::{Code, Subprograms};
use super::lines::{Line, LineTable};
use super::sections::{Buffers, Reader};
use super::spans::Spans;
use super::split::{SplitFiles, SplitUnit};
use crate::elf::Elf;

/// Entries refer to each other, and damaged ones may do so in a ring.
const MOST_REFERENCES: usize = 16;

pub struct Units {
    pub elf: Elf,
    sections: gimli::Dwarf<Reader>,
    own: Vec<ParsedUnit>,
    /// Those that dwz moved to a file that several share.
    shared: Vec<ParsedUnit>,
    /// Indexes in `own`.
    spans: Spans<usize>,
    /// Indexes in `own`, of the units with code that the linker discarded or folded.
    lost_code: Vec<usize>,
    by_lines: OnceLock<Spans<usize>>,
    split_files: SplitFiles,
    _buffers: Buffers,
}

struct ParsedUnit {
    unit: gimli::Unit<Reader>,
    split: OnceLock<Option<Box<SplitUnit>>>,
    lines: OnceLock<LineTable>,
    functions: OnceLock<Subprograms>,
}

#[derive(Clone, Copy)]
pub struct Unit<'a> {
    all: &'a Units,
    parsed: &'a ParsedUnit,
    is_shared: bool,
}

fn parsed(sections: &gimli::Dwarf<Reader>) -> Vec<ParsedUnit> {
    let mut headers = sections.units();
    let headers = std::iter::from_fn(|| headers.next().ok()?);
    let headers = headers.filter(|header| !matches!(header.type_(), UnitType::Type { .. }));
    let units = headers.filter_map(|header| sections.unit(header).ok()).map(|unit| ParsedUnit {
        unit,
        split: OnceLock::new(),
        lines: OnceLock::new(),
        functions: OnceLock::new(),
    });
    units.collect()
}

impl Units {
    /// `supplement` is the file of dwz.
    pub fn new(elf: Elf, supplement: Option<Elf>, split_files: SplitFiles) -> Self {
        let mut buffers = Buffers::default();
        let mut sections = buffers.load(|id| elf.contents_of(id.name()));
        if let Some(supplement) = supplement {
            sections.set_sup(buffers.load(|id| supplement.contents_of(id.name())));
        }
        let (own, mut spans, mut lost_code) = (parsed(&sections), Vec::new(), Vec::new());
        for (index, parsed) in own.iter().enumerate() {
            let unit = parsed.unit.unit_ref(&sections);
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
                    let lines = LineTable::read(unit, &elf);
                    spans.extend(lines.sequences.ranges().map(|range| (range.clone(), index)));
                }
            }
        }
        Self {
            shared: sections.sup().map(parsed).unwrap_or_default(),
            spans: Spans::new(spans),
            by_lines: OnceLock::new(),
            _buffers: buffers,
            elf,
            sections,
            own,
            lost_code,
            split_files,
        }
    }

    fn unit(&self, index: usize) -> Unit<'_> {
        Unit { all: self, parsed: &self.own[index], is_shared: false }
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
                let lines = LineTable::read(self.unit(index).skeleton(), &self.elf);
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
        self.parsed.unit.unit_ref(sections.sup().filter(|_| self.is_shared).unwrap_or(sections))
    }

    fn split(self) -> Option<&'a SplitUnit> {
        self.parsed.unit.dwo_id?;
        let find = || self.all.split_files.unit(self.skeleton()).map(Box::new);
        self.parsed.split.get_or_init(find).as_deref()
    }

    pub fn lacks_split_unit(self) -> bool {
        self.parsed.unit.dwo_id.is_some() && self.split().is_none()
    }

    pub fn entries(self) -> gimli::UnitRef<'a, Reader> {
        self.split().map_or(self.skeleton(), |split| split.unit.unit_ref(&split.sections))
    }

    pub fn lines(self) -> &'a LineTable {
        self.parsed.lines.get_or_init(|| LineTable::read(self.skeleton(), &self.all.elf))
    }

    pub fn functions(self) -> &'a Subprograms {
        self.parsed.functions.get_or_init(|| Subprograms::read(self.entries(), &self.all.elf))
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
        let parsed = units[..after].last()?;
        Some((Self { parsed, is_shared, ..self }, offset.to_unit_offset(&parsed.unit.header)?))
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
    pub fn name(self, entry: UnitOffset) -> Option<&'a [u8]> {
        let (unit, name) = self
            .attribute(entry, &[gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name])
            .or_else(|| self.attribute(entry, &[gimli::DW_AT_name]))?;
        Some(unit.entries().attr_string(name.value()).ok()?.slice())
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

//! A unit's functions, and what was inlined in them.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{AttributeValue, UnitOffset};

use super::sections::Reader;
use super::spans::Spans;
use crate::elf::Elf;

type UnitRef<'a> = gimli::UnitRef<'a, Reader>;

const DEEPEST_INLINING: usize = 255;

pub struct Subprograms {
    all: Vec<Subprogram>,
    /// Indexes in `all`, each with the start of its range.
    spans: Spans<(usize, u64)>,
    /// Those that are defined but have no code: discarded, or folded into another.
    pub codeless: Vec<UnitOffset>,
}

pub struct Subprogram {
    pub entry: UnitOffset,
    inlined: OnceLock<Spans<Inlined>>,
}

#[derive(Clone, Copy)]
pub struct Inlined {
    pub entry: UnitOffset,
    depth: isize,
    pub call_file: u32,
    pub call_line: u32,
}

/// What an entry says about its code.
#[derive(Default)]
pub struct Code {
    low: Option<u64>,
    high: Option<AttributeValue<Reader>>,
    list: Option<AttributeValue<Reader>>,
    /// A declaration, or the pattern of an inlined function.
    is_abstract: bool,
    call_file: u32,
    call_line: u32,
}

impl Code {
    /// Reads the attributes of the entry whose abbreviation was just read.
    pub fn read(
        unit: UnitRef<'_>,
        entries: &mut gimli::EntriesRaw<'_, '_, Reader>,
        abbreviation: &gimli::Abbreviation,
    ) -> gimli::Result<Self> {
        let mut code = Self::default();
        for specification in abbreviation.attributes() {
            let attribute = entries.read_attribute(*specification)?;
            let number = || attribute.udata_value().unwrap_or(0) as u32;
            match attribute.name() {
                gimli::DW_AT_low_pc => code.low = unit.attr_address(attribute.value())?,
                gimli::DW_AT_high_pc => code.high = Some(attribute.value()),
                gimli::DW_AT_ranges => code.list = Some(attribute.value()),
                gimli::DW_AT_declaration | gimli::DW_AT_inline => code.is_abstract = true,
                gimli::DW_AT_call_file => code.call_file = number(),
                gimli::DW_AT_call_line => code.call_line = number(),
                _ => {}
            }
        }
        Ok(code)
    }

    /// Gives `add` the ranges that are in the binary, and tells whether there were others. A linker
    /// moves those of discarded code to address 0, from where they may reach into other code.
    pub fn ranges(
        &self,
        unit: UnitRef<'_>,
        elf: &Elf,
        mut add: impl FnMut(Range<u64>),
    ) -> Option<bool> {
        let mut kept = 0;
        let mut add = |range: Range<u64>| {
            if !range.is_empty() && elf.is_code(range.start) {
                kept += 1;
                add(range);
            }
        };
        let Some(list) = &self.list else {
            let low = self.low?;
            match self.high? {
                AttributeValue::Udata(len) => add(low..low.wrapping_add(len)),
                high => add(low..unit.attr_address(high).ok()??),
            }
            return Some(kept == 0);
        };
        let offset = unit.attr_ranges_offset(*list).ok()??;
        let (mut list, mut count) = (unit.ranges(offset).ok()?, 0);
        while let Some(raw) = list.next_raw().ok()? {
            use gimli::RawRngListEntry::{BaseAddress, BaseAddressx};
            count += usize::from(!matches!(raw, BaseAddress { .. } | BaseAddressx { .. }));
            if let Some(range) = list.convert_raw(raw).ok()? {
                add(range.begin..range.end);
            }
        }
        Some(kept < count)
    }
}

impl Subprograms {
    /// Damage ends the list, and what came before it stays.
    pub fn read(unit: UnitRef<'_>, elf: &Elf) -> Self {
        let (mut all, mut spans, mut codeless) = (Vec::new(), Vec::new(), Vec::new());
        let mut read = || {
            let mut entries = unit.entries_raw(None)?;
            while !entries.is_empty() {
                let entry = entries.next_offset();
                let Some(abbreviation) = entries.read_abbreviation()? else { continue };
                if abbreviation.tag() != gimli::DW_TAG_subprogram {
                    entries.skip_attributes(abbreviation.attributes())?;
                    continue;
                }
                let (code, known) = (Code::read(unit, &mut entries, abbreviation)?, spans.len());
                code.ranges(unit, elf, |range| {
                    spans.push((range.clone(), (all.len(), range.start)))
                });
                if spans.len() > known {
                    all.push(Subprogram { entry, inlined: OnceLock::new() });
                } else if !code.is_abstract {
                    codeless.push(entry);
                }
            }
            gimli::Result::Ok(())
        };
        let _ = read();
        Self { all, spans: Spans::new(spans), codeless }
    }

    /// Those that hold `address`, each with the start of its part that does.
    pub fn at(&self, address: u64) -> impl Iterator<Item = (&Subprogram, u64)> {
        self.spans.at(address).map(|&(index, start)| (&self.all[index], start))
    }
}

impl Subprogram {
    /// The innermost first.
    pub fn inlined_at(&self, address: u64, unit: UnitRef<'_>, elf: &Elf) -> Vec<Inlined> {
        let all = self.inlined.get_or_init(|| {
            let mut spans = Vec::new();
            let _ = self.read_inlined(unit, elf, &mut spans);
            Spans::new(spans)
        });
        let mut found: Vec<_> = all.at(address).copied().collect();
        found.sort_by_key(|inlined| -inlined.depth);
        found.dedup_by_key(|inlined| inlined.depth);
        found.truncate(DEEPEST_INLINING);
        found
    }

    fn read_inlined(
        &self,
        unit: UnitRef<'_>,
        elf: &Elf,
        spans: &mut Vec<(Range<u64>, Inlined)>,
    ) -> gimli::Result<()> {
        let mut entries = unit.entries_raw(Some(self.entry))?;
        // The depth of a function that is defined within this one, while its entries are read.
        let mut nested = None;
        loop {
            let (entry, depth) = (entries.next_offset(), entries.next_depth());
            if depth <= 0 && entry != self.entry {
                return Ok(());
            }
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let is_nested = depth > 0 && abbreviation.tag() == gimli::DW_TAG_subprogram;
            nested = nested.filter(|nested| depth > *nested).or(is_nested.then_some(depth));
            if nested.is_some() || abbreviation.tag() != gimli::DW_TAG_inlined_subroutine {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            let code = Code::read(unit, &mut entries, abbreviation)?;
            let Code { call_file, call_line, .. } = code;
            let inlined = Inlined { entry, depth, call_file, call_line };
            code.ranges(unit, elf, |range| spans.push((range, inlined)));
        }
    }
}

//! Source lines and inlined functions from DWARF.
//!
//! Several functions may claim one address: compilers and linkers fold those with the same code, and
//! a linker leaves the DWARF of what it discards. The addr2line crate then gives any one of them,
//! and perhaps the line of another, so this reads the entries with gimli, and lets the symbol choose.

mod functions;
mod lines;
mod sections;
mod spans;
mod split;
mod units;

use std::path::PathBuf;
use std::sync::Arc;

use functions::Subprogram;
use gimli::UnitOffset;
use lines::Line;
use split::SplitFiles;
use units::{Unit, Units};

use crate::SourceFrame;
use crate::demangle::demangle;
use crate::elf::Elf;
use crate::files::Watch;
use crate::once_map::OnceMap;
use crate::search::Search;
use crate::symbol_table::{RawSymbol, shown_name};

pub struct Dwarf {
    units: Units,
    no_demangle: bool,
    /// By where the raw name is in memory.
    shown_names: OnceMap<Arc<str>>,
    /// By the index of a symbol that names no function with code: its function, if it has one.
    folded: OnceMap<Option<Folded>>,
}

/// A function that was given the code of another.
struct Folded {
    definition: Line,
    /// Whether its unit kept its lines.
    has_lines: bool,
}

impl Dwarf {
    /// `binary` has the paths that the program is known by.
    pub fn load(elf: Elf, binary: &[PathBuf], watch: &Watch, search: &Search) -> Self {
        let supplement = search.supplement(&elf).inspect(|it| watch.add(&it.path));
        let files = binary.iter().chain([&elf.path]).cloned().collect();
        Self {
            units: Units::new(elf, supplement, SplitFiles::new(files, watch, search)),
            no_demangle: search.options.no_demangle,
            shown_names: OnceMap::with_capacity(256),
            folded: OnceMap::default(),
        }
    }

    /// Whether the code at `address` lacks its `.dwo` file.
    pub fn lacks_split_unit(&self, address: u64) -> bool {
        self.units.at(address).any(Unit::lacks_split_unit)
    }

    /// Whether the code at `address` is described as that of the function with this symbol.
    pub fn describes(&self, address: u64, symbol: &[u8]) -> bool {
        functions_at(&self.units, address).any(|(unit, it, _)| is_named(unit, it.entry, symbol))
    }

    /// Whether the code of the symbol at `address` is also another function's.
    pub fn is_folded(&self, address: u64, symbol: RawSymbol<'_>) -> bool {
        let mut functions =
            functions_at(&self.units, symbol.start).filter(|it| it.2 == symbol.start);
        let Some((unit, first, _)) = functions.next() else { return false };
        // Each unit that uses a template or an inline function describes the one copy, and an
        // assembler describes each name of a function, without a line.
        let is_other = |(other_unit, other, _): (Unit<'_>, &Subprogram, _)| {
            other_unit.name(other.entry) != unit.name(first.entry)
                && other_unit.definition(other.entry).number.is_some()
        };
        let is_borrowed =
            || choose(&self.units, address, Some(symbol)).is_some_and(|it| !it.is_symbols);
        symbol.has_aliases && is_borrowed() && self.folded(symbol).is_some()
            || functions.next().is_some_and(is_other)
    }

    fn folded(&self, symbol: RawSymbol<'_>) -> Option<&Folded> {
        self.folded.get_or_init(symbol.index.into(), || find_folded(&self.units, symbol)).as_ref()
    }

    /// Inlined functions first. They and the lines are those of the function that `symbol` names,
    /// which is last, and is left without a name if there is a symbol.
    pub fn frames(&self, address: u64, symbol: Option<RawSymbol<'_>>) -> Vec<SourceFrame> {
        let units = &self.units;
        let frame = |name: Option<&[u8]>, line: Line| {
            let function = name.map(|raw| {
                let shown = || shown_name(raw, self.no_demangle);
                self.shown_names.get_or_init(raw.as_ptr() as u64, shown).clone()
            });
            SourceFrame { function, file: line.file, line: line.number, text: None }
        };
        let Some(Chosen { unit, function, start, is_symbols }) = choose(units, address, symbol)
        else {
            // Assembly has lines, but no functions.
            let line = units.at(address).find_map(|unit| {
                Some(unit.lines().at(unit.lines().sequences.at(address).next()?, address))
            });
            return line.map(|line| frame(None, line)).into_iter().collect();
        };
        let Some(mut line) = line_in(unit, address, start, || unit.definition(function.entry))
        else {
            return Vec::new();
        };
        let mut frames = Vec::new();
        for inlined in function.inlined_at(address, unit.entries(), &units.elf) {
            let call = unit.lines().line(inlined.call_file, inlined.call_line);
            let inner = std::mem::replace(&mut line, call);
            // With both LTO and split DWARF, gcc loses their names.
            frames.extend(unit.name(inlined.entry).map(|name| frame(Some(name), inner)));
        }
        if let Some(symbol) = symbol.filter(|symbol| symbol.has_aliases && !is_symbols)
            && let Some(folded) = self.folded(symbol)
            // Two instances of one template have the same lines.
            && folded.definition != unit.definition(function.entry)
        {
            let own = folded.has_lines.then(|| folded_line(units, address, symbol.start, folded));
            // What was inlined in the other function is known to be in this one only by its line.
            let is_shared =
                |own: &Line| (&own.file, own.number) == (&frames[0].file, frames[0].line);
            line = match own.flatten() {
                Some(own) if frames.is_empty() => own,
                own => {
                    if !own.as_ref().is_some_and(is_shared) {
                        frames.clear();
                    }
                    folded.definition.clone()
                }
            };
        }
        frames.push(frame(symbol.is_none().then(|| unit.name(function.entry)).flatten(), line));
        frames
    }
}

fn functions_at(units: &Units, address: u64) -> impl Iterator<Item = (Unit<'_>, &Subprogram, u64)> {
    units.at(address).flat_map(move |unit| {
        unit.functions().at(address).map(move |(function, start)| (unit, function, start))
    })
}

#[derive(Clone, Copy)]
struct Chosen<'a> {
    unit: Unit<'a>,
    function: &'a Subprogram,
    /// Of its part that holds the address.
    start: u64,
    /// False if the symbol has another name.
    is_symbols: bool,
}

fn choose<'a>(units: &'a Units, address: u64, symbol: Option<RawSymbol<'_>>) -> Option<Chosen<'a>> {
    let mut best: Option<Chosen<'_>> = None;
    for (unit, function, start) in functions_at(units, address) {
        let is_symbols = symbol.is_none_or(|symbol| is_named(unit, function.entry, symbol.name()));
        let chosen = Chosen { unit, function, start, is_symbols };
        if is_symbols {
            return Some(chosen);
        }
        // gold puts a discarded function at its offset in its section, which may be in this one.
        let starts_right = |it: &Chosen<'_>| symbol.is_some_and(|symbol| symbol.start == it.start);
        if best.is_none_or(|best| !starts_right(&best) && starts_right(&chosen)) {
            best = Some(chosen);
        }
    }
    best
}

/// The line at `address` in the function at `start`.
fn line_in(
    unit: Unit<'_>,
    address: u64,
    start: u64,
    definition: impl Fn() -> Line,
) -> Option<Line> {
    let lines = unit.lines();
    let mut sequences = lines.sequences.at(address);
    let sequence = match (sequences.next()?, sequences.next()) {
        (only, None) => only,
        _ => {
            let definition = definition();
            lines.sequences.at(address).min_by_key(|it| lines.distance(it, start, &definition))?
        }
    };
    Some(lines.at(sequence, address))
}

fn find_folded(units: &Units, symbol: RawSymbol<'_>) -> Option<Folded> {
    let others = std::iter::once_with(|| units.with_lines_at(symbol.start)).flatten();
    let mut near = units.at(symbol.start).chain(others);
    near.find_map(|unit| {
        let codeless = &unit.functions().codeless;
        let entry = *codeless.iter().find(|entry| is_named(unit, **entry, symbol.name()))?;
        // Each function with code here has one sequence, so any other is that of a folded one.
        let has_lines = unit.lines().sequences.at(symbol.start).count()
            > unit.functions().at(symbol.start).count();
        Some(Folded { definition: unit.definition(entry), has_lines })
    })
}

fn folded_line(units: &Units, address: u64, start: u64, folded: &Folded) -> Option<Line> {
    let sequences = units.with_lines_at(address).flat_map(|unit| {
        unit.lines().sequences.at(address).map(move |sequence| (unit.lines(), sequence))
    });
    let (lines, sequence) = sequences
        .min_by_key(|(lines, sequence)| lines.distance(sequence, start, &folded.definition))?;
    Some(lines.at(sequence, address))
}

fn is_named(unit: Unit<'_>, function: UnitOffset, symbol: &[u8]) -> bool {
    unit.name(function).is_some_and(|name| is_symbol_of(name, symbol))
}

fn is_symbol_of(name: &[u8], symbol: &[u8]) -> bool {
    // A part or a version of the function: `f.cold`, `f.isra.0`, `f@@V2`.
    if symbol.strip_prefix(name).is_some_and(|rest| matches!(rest, [] | [b'.' | b'@', ..])) {
        return true;
    }
    let (Ok(name), Ok(symbol)) = (str::from_utf8(name), str::from_utf8(symbol)) else {
        return false;
    };
    if name.starts_with("_Z") {
        // A constructor or destructor has several symbols, which differ in one digit.
        let symbol = symbol.split(['.', '@']).next().unwrap_or(symbol);
        return name.len() == symbol.len() && demangle(name) == demangle(symbol);
    }
    // gcc gives a C++ function that is private to its file only its plain name.
    let plain = name.split('<').next().unwrap_or(name);
    symbol.starts_with("_Z") && symbol.contains(&format!("{}{plain}", plain.len()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_symbol_is_matched_with_its_function() {
        for (name, symbol, is_its) in [
            ("fill", "fill", true),
            ("fill", "fill.constprop.0", true),
            ("fill", "fill_all", false),
            ("fill<int>", "_ZN12_GLOBAL__N_14fillIiEEvT_", true),
            ("fill", "_ZL8fill_alll", false),
            ("_ZN4HiveC2Ev", "_ZN4HiveC1Ev", true),
            ("_ZN4HiveC2Ev", "_ZN4CombC2Ev", false),
        ] {
            assert_eq!(super::is_symbol_of(name.as_bytes(), symbol.as_bytes()), is_its, "{symbol}");
        }
    }
}

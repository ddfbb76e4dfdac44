//! Symbols sorted by address. Names are read, and aliases chosen, only when one is asked for.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use perfdata::text;

use crate::Symbol;
use crate::demangle::demangle;
use crate::files::{Bytes, c_string};

/// In the order that perf prefers among names for the same address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    Weak,
    Local,
    Global,
}

#[derive(Debug, Clone, Copy)]
#[repr(C, packed(4))]
pub struct Entry {
    pub start: u64,
    pub len: u32,
    /// The offset of the name in `strings`. It ends at a NUL.
    pub name: u32,
    pub strings: StringsId,
    pub binding: Binding,
    /// False for a bare label, as is common in assembly.
    pub typed: bool,
}

/// The default is a table's first.
#[derive(Debug, Clone, Copy, Default)]
pub struct StringsId(u8);

/// How far back a function that encloses smaller symbols is looked for.
const MOST_NESTED: usize = 64;
const BLOCK: usize = 16;
const MOST_ALIASES: usize = 4096;
const LONGEST_NAME: usize = 1 << 16;

#[derive(Default)]
pub struct SymbolTable {
    entries: Vec<Entry>,
    /// The start of every `BLOCK`th entry. A search of these stays in the processor's cache.
    block_starts: Vec<u64>,
    strings: Vec<Bytes>,
    /// For each block, and each entry in it, the alias that was chosen.
    chosen: Vec<OnceLock<Box<[OnceLock<Alias>; BLOCK]>>>,
}

struct Alias {
    shown_name: Arc<str>,
    index: u32,
    has_others: bool,
}

/// A symbol as the file has it.
#[derive(Clone, Copy)]
pub struct RawSymbol<'a> {
    table: &'a SymbolTable,
    pub index: u32,
    pub start: u64,
    /// Whether its code has other names too.
    pub has_aliases: bool,
}

impl<'a> RawSymbol<'a> {
    pub fn name(self) -> &'a [u8] {
        self.table.raw_name(&self.table.entries[self.index as usize])
    }
}

impl SymbolTable {
    pub fn add_strings(&mut self, strings: Bytes) -> StringsId {
        self.strings.push(strings);
        StringsId((self.strings.len() - 1) as u8)
    }

    pub fn push(&mut self, entry: Entry) {
        self.entries.push(entry);
    }

    /// Sorts the table. A symbol without a length reaches to the next one, or to what `limit`
    /// gives for its address if that comes first. Of several at one address, perf takes the last.
    pub fn finish(&mut self, limit: impl Fn(u64) -> u64) {
        self.entries.sort_by_key(|entry| entry.start);
        let mut next = u64::MAX;
        for aliases in self.entries.chunk_by_mut(|a, b| a.start == b.start).rev() {
            let start = aliases[0].start;
            if aliases.iter().all(|entry| entry.len == 0)
                && let Some(last) = aliases.last_mut()
            {
                last.len =
                    next.min(limit(start)).saturating_sub(start).try_into().unwrap_or(u32::MAX);
            }
            next = start;
        }
        self.entries.shrink_to_fit();
        self.block_starts = self.entries.iter().step_by(BLOCK).map(|entry| entry.start).collect();
        self.chosen.resize_with(self.block_starts.len(), OnceLock::new);
    }

    /// Gives each symbol that is longer than `longest` the length that `len` gives for its address.
    pub fn shorten(&mut self, longest: u64, len: impl Fn(u64) -> u64) {
        for entry in self.entries.iter_mut().filter(|entry| u64::from(entry.len) > longest) {
            entry.len = len(entry.start) as u32;
        }
    }

    pub fn lowest_address(&self) -> Option<u64> {
        self.entries.first().map(|entry| entry.start)
    }

    pub fn address_of(&self, name: &[u8]) -> Option<u64> {
        self.entries.iter().find(|entry| self.raw_name(entry) == name).map(|entry| entry.start)
    }

    /// Every name but those of bare labels, with its code.
    pub fn functions(&self) -> impl Iterator<Item = (&[u8], Range<u64>)> {
        let typed = self.entries.iter().filter(|entry| entry.typed);
        typed.map(|it| (self.raw_name(it), it.start..it.start.saturating_add(it.len.into())))
    }

    /// The index of the last entry that holds `address`.
    fn holder(&self, address: u64) -> Option<usize> {
        let block = self.block_starts.partition_point(|&start| start <= address).checked_sub(1)?;
        let in_block = self.entries[block * BLOCK..].iter().take(BLOCK);
        let after = block * BLOCK + in_block.filter(|entry| entry.start <= address).count();
        let covers = |entry: &Entry| address - entry.start < entry.len.into();
        (after.saturating_sub(MOST_NESTED)..after).rfind(|&index| covers(&self.entries[index]))
    }

    pub fn find(&self, address: u64, no_demangle: bool) -> Option<Symbol> {
        Some(self.find_preferring(address, no_demangle, |_, _| false)?.0)
    }

    /// Among names for the same code, one for which `is_preferred` holds comes before perf's choice.
    /// It is given the start and the name.
    pub fn find_preferring(
        &self,
        address: u64,
        no_demangle: bool,
        is_preferred: impl Fn(u64, &[u8]) -> bool,
    ) -> Option<(Symbol, RawSymbol<'_>)> {
        let last = self.holder(address)?;
        let Entry { start, len, .. } = self.entries[last];
        let chosen = &self.chosen[last / BLOCK].get_or_init(Box::default)[last % BLOCK];
        let alias = chosen.get_or_init(|| self.choose_alias(last, no_demangle, is_preferred));
        Some((
            Symbol { name: alias.shown_name.clone(), start, len: len.into() },
            RawSymbol { table: self, index: alias.index, start, has_aliases: alias.has_others },
        ))
    }

    fn choose_alias(
        &self,
        last: usize,
        no_demangle: bool,
        is_preferred: impl Fn(u64, &[u8]) -> bool,
    ) -> Alias {
        let Entry { start, len, .. } = self.entries[last];
        let name = |index: usize| self.raw_name(&self.entries[index]);
        let aliases = ((0..=last).rev().take(MOST_ALIASES))
            .take_while(|&index| self.entries[index].start == start)
            .filter(|&index| self.entries[index].len >= len);
        let has_others = aliases.clone().skip(1).any(|index| name(index) != name(last));
        let rank = |index: usize| {
            let Entry { typed, binding, .. } = self.entries[index];
            (has_others && is_preferred(start, name(index)), typed, binding)
        };
        let best = aliases.clone().map(rank).max();
        // `max_by_key` takes the last of equals, which is the first in the file, as perf does.
        let (shown_name, index) = (aliases.filter(|&index| Some(rank(index)) == best))
            .map(|index| (shown_name(name(index), no_demangle), index))
            .max_by_key(|(name, _)| {
                (Reverse(name.bytes().take_while(|&byte| byte == b'_').count()), name.len())
            })
            .unwrap_or_else(|| (shown_name(name(last), no_demangle), last));
        Alias { shown_name, index: index as u32, has_others }
    }

    fn raw_name(&self, entry: &Entry) -> &[u8] {
        let strings = &self.strings[usize::from(entry.strings.0)];
        let rest = strings.get(entry.name as usize..).unwrap_or_default();
        c_string(&rest[..rest.len().min(LONGEST_NAME)], 0)
    }
}

pub fn shown_name(raw: &[u8], no_demangle: bool) -> Arc<str> {
    let name = text::from_bytes(raw);
    if no_demangle { name.into() } else { demangle(&name).into() }
}

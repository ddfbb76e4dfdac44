//! Symbols sorted by address. Names are read, and aliases chosen, only when one is asked for.

use std::cmp::Reverse;
use std::sync::Arc;

use perfdata::text;
use rustc_hash::FxHashMap;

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
pub struct Table {
    entries: Vec<Entry>,
    /// The start of every `BLOCK`th entry. A search of these stays in the processor's cache.
    block_starts: Vec<u64>,
    strings: Vec<Bytes>,
    found: FxHashMap<usize, Found>,
}

struct Found {
    symbol: Symbol,
    entry: Entry,
    has_aliases: bool,
}

/// A symbol as the file has it.
#[derive(Clone, Copy)]
pub struct RawSymbol<'a> {
    pub name: &'a [u8],
    pub start: u64,
    /// Whether its code has other names too.
    pub has_aliases: bool,
}

impl Table {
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

    /// The index of the last entry that holds `address`.
    fn holder(&self, address: u64) -> Option<usize> {
        let block = self.block_starts.partition_point(|&start| start <= address).checked_sub(1)?;
        let in_block = self.entries[block * BLOCK..].iter().take(BLOCK);
        let after = block * BLOCK + in_block.filter(|entry| entry.start <= address).count();
        let covers = |entry: &Entry| address - entry.start < entry.len.into();
        (after.saturating_sub(MOST_NESTED)..after).rfind(|&index| covers(&self.entries[index]))
    }

    pub fn find(&mut self, address: u64, no_demangle: bool) -> Option<Symbol> {
        self.find_preferring(address, no_demangle, |_, _| false)
    }

    /// Among names for the same code, one for which `is_preferred` holds comes before perf's choice.
    /// It is given the start and the name.
    pub fn find_preferring(
        &mut self,
        address: u64,
        no_demangle: bool,
        mut is_preferred: impl FnMut(u64, &[u8]) -> bool,
    ) -> Option<Symbol> {
        let last = self.holder(address)?;
        if let Some(known) = self.found.get(&last) {
            return Some(known.symbol.clone());
        }
        let Entry { start, len, .. } = self.entries[last];
        let before = self.entries[..=last].iter().rev().take(MOST_ALIASES);
        let aliases =
            before.take_while(|entry| entry.start == start).filter(|entry| entry.len >= len);
        let a_name = self.raw_name(&self.entries[last]);
        let has_aliases = aliases.clone().any(|entry| self.raw_name(entry) != a_name);
        let mut rank = |entry: &Entry| {
            (has_aliases && is_preferred(start, self.raw_name(entry)), entry.typed, entry.binding)
        };
        let best = aliases.clone().map(&mut rank).max()?;
        // `max_by_key` takes the last of equals, which is the first in the file, as perf does.
        let (name, &entry) = aliases
            .filter(|entry| rank(entry) == best)
            .map(|entry| (shown_name(self.raw_name(entry), no_demangle), entry))
            .max_by_key(|(name, _)| {
                (Reverse(name.bytes().take_while(|&byte| byte == b'_').count()), name.len())
            })?;
        let symbol = Symbol { name, start, len: len.into() };
        self.found.insert(last, Found { symbol: symbol.clone(), entry, has_aliases });
        Some(symbol)
    }

    /// The symbol that [`Table::find`] has given for this address.
    pub fn found_at(&self, address: u64) -> Option<RawSymbol<'_>> {
        let Found { entry, has_aliases, .. } = self.found.get(&self.holder(address)?)?;
        Some(RawSymbol {
            name: self.raw_name(entry),
            start: entry.start,
            has_aliases: *has_aliases,
        })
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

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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It has no type, as is common in assembly.
    Label,
    Typed,
    /// A stub that jumps to the function of this name.
    Plt,
}

#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub start: u64,
    pub len: u32,
    /// The offset of the name in `strings`.
    pub name: u32,
    pub strings: StringsId,
    pub binding: Binding,
    pub kind: Kind,
}

impl Entry {
    fn end(&self) -> u64 {
        self.start.saturating_add(self.len.into())
    }
}

#[derive(Debug, Clone, Copy)]
pub struct StringsId(u8);

/// How far back a function that encloses smaller symbols is looked for.
const MOST_NESTED: usize = 64;

#[derive(Default)]
pub struct Table {
    entries: Vec<Entry>,
    strings: Vec<Bytes>,
    names: FxHashMap<u32, Symbol>,
}

impl Table {
    pub fn add_strings(&mut self, strings: Bytes) -> StringsId {
        self.strings.push(strings);
        StringsId((self.strings.len() - 1) as u8)
    }

    pub fn push(&mut self, entry: Entry) {
        self.entries.push(entry);
    }

    /// Sorts the table. A symbol without a length reaches to the next one, or to what
    /// `section_end` gives for its address if that comes first.
    pub fn finish(&mut self, section_end: impl Fn(u64) -> u64) {
        self.entries.sort_by_key(|entry| entry.start);
        let mut next = u64::MAX;
        for entry in self.entries.iter_mut().rev() {
            if entry.len == 0 {
                let len = next.min(section_end(entry.start)).saturating_sub(entry.start);
                entry.len = len.try_into().unwrap_or(u32::MAX);
            }
            next = entry.start;
        }
        self.entries.shrink_to_fit();
        self.names.clear();
    }

    pub fn find(&mut self, address: u64, no_demangle: bool) -> Option<Symbol> {
        let after = self.entries.partition_point(|entry| entry.start <= address);
        let last = (after.saturating_sub(MOST_NESTED)..after)
            .rfind(|&index| address < self.entries[index].end())?;
        if let Some(known) = self.names.get(&(last as u32)) {
            return Some(known.clone());
        }
        let Entry { start, len, .. } = self.entries[last];
        let aliases = self.entries[..=last].iter().rev().take_while(|entry| entry.start == start);
        // `max_by_key` takes the last of equals, which is the first in the file, as perf does.
        let (_, name) = aliases
            .filter(|entry| entry.len >= len)
            .map(|entry| (entry, self.name(entry, no_demangle)))
            .max_by_key(|(entry, name)| {
                let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
                (entry.kind != Kind::Label, entry.binding, Reverse(underscores), name.len())
            })?;
        let symbol = Symbol { name, start, len: len.into() };
        self.names.insert(last as u32, symbol.clone());
        Some(symbol)
    }

    fn name(&self, entry: &Entry, no_demangle: bool) -> Arc<str> {
        let strings = &self.strings[usize::from(entry.strings.0)];
        let raw = text::from_bytes(c_string(strings, entry.name as usize));
        let name = if no_demangle { raw.as_ref().into() } else { demangle(&raw) };
        if entry.kind == Kind::Plt { format!("{name}@plt").into() } else { name.into() }
    }
}

//! The functions that a JIT has announced, which may overlap since it reuses memory.

use std::sync::Arc;

use rustc_hash::FxHashMap;

/// A function is filed under the smallest of these block sizes that is at least its own, so that
/// it touches two blocks at most.
const BLOCK_BITS: [u32; 5] = [9, 13, 17, 21, 32];

#[derive(Clone)]
pub struct Function {
    pub name: Arc<str>,
    pub address: u64,
    pub len: u32,
    /// When it was put there, if the file says.
    pub time: Option<u64>,
    /// Where the jitdump has its code.
    pub code: Option<u64>,
    /// Ordered by their distance from `address`.
    pub lines: Vec<Line>,
}

#[derive(Clone)]
pub struct Line {
    pub from: u32,
    pub number: u32,
    pub file: Arc<str>,
}

pub struct Found {
    pub index: u32,
    /// From the function's start.
    pub distance: u32,
    /// Other functions were there too, and nothing says when.
    pub is_ambiguous: bool,
}

#[derive(Default)]
pub struct Functions {
    all: Vec<Function>,
    blocks: FxHashMap<(u32, u64), Vec<u32>>,
}

impl Functions {
    pub fn add(&mut self, function: Function) {
        let last =
            function.len.checked_sub(1).and_then(|len| function.address.checked_add(len.into()));
        let (Some(last), Ok(index)) = (last, u32::try_from(self.all.len())) else { return };
        let bits =
            BLOCK_BITS.into_iter().find(|bits| u64::from(function.len) <= 1 << bits).unwrap_or(32);
        for block in function.address >> bits..=last >> bits {
            self.blocks.entry((bits, block)).or_default().push(index);
        }
        self.all.push(function);
    }

    pub fn get(&self, index: u32) -> Option<&Function> {
        self.all.get(index as usize)
    }

    /// The function that was at `address` at `time`. Without times, the last that was put there.
    pub fn at_time(&self, address: u64, time: u64) -> Option<Found> {
        let ever = self.at(address);
        let found = |index, function: &Function, is_ambiguous| Found {
            index,
            distance: (address - function.address) as u32,
            is_ambiguous,
        };
        let then = ever.clone().filter(|(_, it)| it.time.is_some_and(|loaded| loaded <= time));
        if let Some((index, function)) = then.max_by_key(|(index, it)| (it.time, *index)) {
            return Some(found(index, function, false));
        }
        let mut untimed = ever.filter(|(_, it)| it.time.is_none());
        let (index, last) = untimed.clone().max_by_key(|(index, _)| *index)?;
        Some(found(index, last, untimed.any(|(_, other)| other.name != last.name)))
    }

    /// Each function that was ever at `address`, with its index, which grows with time.
    pub fn at(&self, address: u64) -> impl Iterator<Item = (u32, &Function)> + Clone {
        let blocks = BLOCK_BITS
            .into_iter()
            .filter_map(move |bits| self.blocks.get(&(bits, address >> bits)));
        let near = blocks.flatten().map(|index| (*index, &self.all[*index as usize]));
        near.filter(move |(_, function)| {
            address.wrapping_sub(function.address) < function.len.into()
        })
    }
}

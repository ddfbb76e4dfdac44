//! The functions that a JIT has announced, which may overlap since it reuses memory.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

/// A function is filed under the smallest of these block sizes that is at least its own, so that
/// it touches two blocks at most.
const BLOCK_BITS: [u32; 5] = [9, 13, 17, 21, 32];
/// Of one block's functions, so that a file which piles them up is still read in linear time.
const MOST_SEARCHED: usize = 4096;

#[derive(Clone)]
pub struct JitFunction {
    pub name: Arc<str>,
    pub address: u64,
    pub len: u32,
    /// When it was put there, if the file says.
    pub time: Option<u64>,
    /// Where the jitdump has its code.
    pub code: Option<u64>,
    /// Ordered by their distance from `address`.
    pub lines: Vec<JitLine>,
}

#[derive(Clone)]
pub struct JitLine {
    pub from: u32,
    pub number: u32,
    pub file: Arc<str>,
}

pub struct Found {
    pub index: u32,
    /// From the function's start.
    pub distance: u32,
    /// Other functions were there too, or may have been, and nothing says when.
    pub is_ambiguous: bool,
}

#[derive(Default)]
pub struct JitFunctions {
    all: Vec<JitFunction>,
    /// Indexes in `all`, ordered by time and then by index.
    blocks: FxHashMap<(u32, u64), Vec<u32>>,
    /// The blocks that lack a function, because it came too far out of order.
    incomplete: FxHashSet<(u32, u64)>,
}

impl JitFunctions {
    pub fn add(&mut self, function: JitFunction) -> Option<u32> {
        let last =
            function.len.checked_sub(1).and_then(|len| function.address.checked_add(len.into()));
        let (last, index) = (last?, u32::try_from(self.all.len()).ok()?);
        let bits =
            BLOCK_BITS.into_iter().find(|bits| u64::from(function.len) <= 1 << bits).unwrap_or(32);
        for block in function.address >> bits..=last >> bits {
            let indexes = self.blocks.entry((bits, block)).or_default();
            let at =
                indexes.partition_point(|&known| self.all[known as usize].time <= function.time);
            if indexes.len() - at < MOST_SEARCHED {
                indexes.insert(at, index);
            } else {
                self.incomplete.insert((bits, block));
            }
        }
        self.all.push(function);
        Some(index)
    }

    pub fn rename(&mut self, index: u32, name: Arc<str>) {
        self.all[index as usize].name = name;
    }

    /// The first function that was announced at `address` after `time`.
    pub fn first_after(&self, address: u64, time: u64) -> Option<Found> {
        let later = self.blocks_around(address).flat_map(|block| {
            let from = block.partition_point(|&index| self.all[index as usize].time <= Some(time));
            self.holding(address, &block[from..block.len().min(from + MOST_SEARCHED)])
        });
        let later: Vec<_> = later.collect();
        let first = later.iter().map(|(_, function)| function.time).min()?;
        let at_once = later.iter().filter(|(_, function)| function.time == first);
        let &(index, function) = at_once.clone().max_by_key(|(index, _)| index)?;
        let is_ambiguous = at_once.clone().any(|(_, other)| other.name != function.name);
        Some(Found { index, distance: (address - function.address) as u32, is_ambiguous })
    }

    pub fn get(&self, index: u32) -> Option<&JitFunction> {
        self.all.get(index as usize)
    }

    /// The function that was at `address` at `time`. Without times, the last that was put there.
    pub fn at_time(&self, address: u64, time: u64) -> Option<Found> {
        let (index, function) = self.last_at(address, time)?;
        let is_rival = |(_, other): (u32, &JitFunction)| other.name != function.name;
        let may_have_rival = |block: &[u32]| {
            block.len() > MOST_SEARCHED || self.holding(address, block).any(is_rival)
        };
        let is_incomplete = |bits| self.incomplete.contains(&(bits, address >> bits));
        Some(Found {
            index,
            distance: (address - function.address) as u32,
            is_ambiguous: BLOCK_BITS.into_iter().any(is_incomplete)
                || function.time.is_none() && self.blocks_at(address, time).any(may_have_rival),
        })
    }

    /// The last function that was put at `address` by `time`, with its index.
    pub fn last_at(&self, address: u64, time: u64) -> Option<(u32, &JitFunction)> {
        let order = |index: u32| (self.all[index as usize].time, index);
        let (mut last, mut last_unsearched) = (None, None);
        for block in self.blocks_at(address, time) {
            match self.holding(address, block).next() {
                Some((index, _)) => last = last.max(Some(order(index))),
                None => {
                    let unsearched = block.iter().nth_back(MOST_SEARCHED);
                    last_unsearched = last_unsearched.max(unsearched.copied().map(order));
                }
            }
        }
        let (_, index) = last.filter(|_| last > last_unsearched)?;
        Some((index, &self.all[index as usize]))
    }

    /// What each block around `address` had been given by `time`.
    fn blocks_at(&self, address: u64, time: u64) -> impl Iterator<Item = &[u32]> {
        let is_in_time = move |&index: &u32| self.all[index as usize].time <= Some(time);
        self.blocks_around(address).map(move |block| &block[..block.partition_point(is_in_time)])
    }

    fn blocks_around(&self, address: u64) -> impl Iterator<Item = &Vec<u32>> {
        BLOCK_BITS.into_iter().filter_map(move |bits| self.blocks.get(&(bits, address >> bits)))
    }

    /// The newest first.
    fn holding(&self, address: u64, block: &[u32]) -> impl Iterator<Item = (u32, &JitFunction)> {
        let searched = block.iter().rev().take(MOST_SEARCHED);
        searched.map(|&index| (index, &self.all[index as usize])).filter(move |(_, function)| {
            address.wrapping_sub(function.address) < function.len.into()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(functions: &mut JitFunctions, name: &str, address: u64, len: u32, time: Option<u64>) {
        let (name, lines) = (name.into(), Vec::new());
        functions.add(JitFunction { name, address, len, time, code: None, lines });
    }

    fn name_at(functions: &JitFunctions, address: u64, time: u64) -> Option<(&str, bool)> {
        let found = functions.at_time(address, time)?;
        Some((&functions.get(found.index)?.name, found.is_ambiguous))
    }

    #[test]
    fn times_decide_whatever_the_order_and_the_size() {
        let mut functions = JitFunctions::default();
        add(&mut functions, "third", 0x1000, 16, Some(30));
        add(&mut functions, "first", 0x1000, 16, Some(10));
        add(&mut functions, "second", 0, 1 << 16, Some(20));
        add(&mut functions, "untimed", 0x1000, 16, None);
        let names = [9, 10, 29, 30].map(|time| name_at(&functions, 0x1008, time).unwrap());
        assert_eq!(names, ["untimed", "first", "second", "third"].map(|name| (name, false)));
        add(&mut functions, "rival", 0, 1 << 16, None);
        assert_eq!(name_at(&functions, 0x1008, 9), Some(("rival", true)));
    }

    #[test]
    fn a_function_under_a_pile_of_neighbours_is_unknown_and_never_an_older_one() {
        let mut functions = JitFunctions::default();
        add(&mut functions, "older", 0, 1 << 16, Some(0));
        add(&mut functions, "buried", 0x1000, 16, Some(1));
        for time in 2..500_000 {
            add(&mut functions, "neighbour", 0x1010, 16, Some(time));
            assert_eq!(name_at(&functions, 0x1010, time), Some(("neighbour", false)));
        }
        assert_eq!(name_at(&functions, 0x1000, 1000), Some(("buried", false)));
        assert_eq!(name_at(&functions, 0x1000, u64::MAX), None);
        add(&mut functions, "newer", 0x1000, 4096, Some(500_000));
        assert_eq!(name_at(&functions, 0x1000, u64::MAX), Some(("newer", false)));
    }

    #[test]
    fn a_name_is_doubted_where_a_pile_may_hide_its_rival() {
        let pile = |functions: &mut JitFunctions, time| {
            (0..MOST_SEARCHED).for_each(|_| add(functions, "neighbour", 0x1010, 16, time));
        };
        let mut timed = JitFunctions::default();
        add(&mut timed, "older", 0x1000, 16, Some(1));
        pile(&mut timed, Some(10));
        add(&mut timed, "told late", 0x1000, 16, Some(2));
        assert_eq!(name_at(&timed, 0x1000, 3), Some(("older", true)));

        let mut untimed = JitFunctions::default();
        add(&mut untimed, "rival", 0x1000, 16, None);
        pile(&mut untimed, None);
        add(&mut untimed, "last", 0x1000, 16, None);
        assert_eq!(name_at(&untimed, 0x1000, 0), Some(("last", true)));
    }
}

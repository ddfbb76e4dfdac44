//! A walk in terms of the source: what each line cost, what multiplied the paths, and the way to a
//! rejection.

use std::cmp::Reverse;
use std::sync::Arc;

use perfdata::bpf_code::Submitted;
use rustc_hash::FxHashMap;
use symbols::bpf::{BpfImages, instruction_text};

use super::loops::loops;
use super::walk::Walk;

/// A line of source or, where none is known, an instruction.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub file: Option<Arc<str>>,
    /// 0 for code that the compiler made up.
    pub line: Option<u32>,
    /// Only where there is no line.
    pub instruction: Option<u32>,
    /// The innermost, which may be inlined.
    pub function: Option<Arc<str>>,
    pub text: Arc<str>,
}

/// A loop, with its turns on all paths together.
#[derive(Debug, Clone, PartialEq)]
pub struct LoopCost {
    pub place: Place,
    pub turns: u64,
    /// With inner loops and the functions that it calls.
    pub walked: u64,
}

/// One program of a recording.
#[derive(Clone, Copy)]
pub struct Findings<'a> {
    pub images: &'a BpfImages,
    pub id: u32,
    pub program: &'a Submitted,
    pub walk: &'a Walk,
}

impl Findings<'_> {
    /// The place of an instruction, and then each place that it is inlined into.
    pub fn places(&self, at: u32) -> Vec<Place> {
        let address = self.images.program(self.id).map_or(0, |it| it.address_of(at));
        let frames = self.images.source(self.id, address).into_iter().map(|frame| Place {
            file: frame.file,
            line: frame.line,
            instruction: None,
            function: frame.function,
            text: frame.text.as_deref().unwrap_or_default().trim().into(),
        });
        let mut places: Vec<_> = frames.collect();
        if places.is_empty() {
            let (instruction, text) = (Some(at), self.instruction(at).into());
            places.push(Place { file: None, line: None, instruction, function: None, text });
        }
        places
    }

    pub fn place(&self, at: u32) -> Place {
        self.places(at).swap_remove(0)
    }

    pub fn instruction(&self, at: u32) -> String {
        instruction_text(&self.program.instructions, at as usize)
    }

    /// The instructions walked on each line, the most first.
    pub fn lines(&self, most: usize) -> Vec<(Place, u64)> {
        self.by_place(self.walk.walked(), most)
    }

    /// The paths that were walked from each line's branches, beyond the first. The most come first.
    pub fn branches(&self, most: usize) -> Vec<(Place, u64)> {
        self.by_place(&self.walk.resumed, most)
    }

    /// The costliest first.
    pub fn loops(&self) -> Vec<LoopCost> {
        let is_loop_statement = |place: &Place| {
            let mut words = place.text.split(|it: char| !it.is_alphanumeric() && it != '_');
            words.any(|word| {
                matches!(word, "for" | "while" | "do" | "loop" | "bpf_repeat")
                    || word.starts_with("bpf_for")
            })
        };
        let mut costs = Vec::<LoopCost>::new();
        for found in loops(self.program, self.walk) {
            // The jump back may have the line of the body's last statement, or none.
            let places = found.tests.iter().map(|&at| self.place(at));
            let best = places.min_by_key(|it| (!is_loop_statement(it), it.line == Some(0)));
            let (turns, walked) = (found.turns, found.walked);
            costs.extend(best.map(|place| LoopCost { place, turns, walked }));
        }
        costs
    }

    /// The lines of the last path, each where it came last, with how often it came.
    pub fn path(&self) -> Vec<(Place, u64)> {
        let mut numbers = vec![None; self.program.instructions.len()];
        let (mut lines, mut known) = (Vec::<(Place, u64)>::new(), FxHashMap::default());
        let mut passes = vec![0; numbers.len()];
        for at in self.walk.path().rev() {
            let number = *numbers[at as usize].get_or_insert_with(|| {
                *known.entry(self.place(at)).or_insert_with_key(|place| {
                    lines.push((place.clone(), 0));
                    lines.len() - 1
                })
            });
            // A line's code is often in pieces, so its passes are those of one instruction.
            passes[at as usize] += 1;
            lines[number].1 = lines[number].1.max(passes[at as usize]);
        }
        lines.into_iter().rev().filter(|(place, _)| place.line != Some(0)).collect()
    }

    /// Where an instruction at the end of the last path is inlined, and the calls that led there.
    pub fn callers(&self, at: u32) -> Vec<Place> {
        let calls = self.walk.last_calls().into_iter().flat_map(|call| self.places(call));
        self.places(at).into_iter().skip(1).chain(calls).collect()
    }

    fn by_place(&self, counts: &[u64], most: usize) -> Vec<(Place, u64)> {
        // The instructions of a line record share its place, which is slow to find.
        let records = self.images.program(self.id).map_or(&[][..], |it| &it.lines);
        let first_of_record = |at: u32| {
            let after = records.partition_point(|it| it.instruction <= at);
            after.checked_sub(1).map_or(at, |record| records[record].instruction)
        };
        let counted = (0..).zip(counts).filter(|(_, count)| **count > 0);
        let mut runs = Vec::<(u32, u64)>::new();
        for (first, count) in counted.map(|(at, &count)| (first_of_record(at), count)) {
            match runs.last_mut() {
                Some((last, sum)) if *last == first => *sum += count,
                _ => runs.push((first, count)),
            }
        }
        if records.is_empty() {
            runs.sort_by_key(|&(_, count)| Reverse(count));
            runs.truncate(most);
        }
        let mut sums = FxHashMap::<Place, u64>::default();
        runs.into_iter().for_each(|(at, count)| *sums.entry(self.place(at)).or_default() += count);
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_unstable_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
        sums.truncate(most);
        sums
    }
}

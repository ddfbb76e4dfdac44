//! The probes that see each call of a function once.

use std::ops::Range;

use super::code::{Code, Step, step};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Entries {
    pub entries: Vec<u64>,
    /// Jumps to an entry, which begin no new call: a loop at the top, or Go growing its stack.
    pub loops: Vec<u64>,
    /// Calls by the function of a part that the compiler has split off it, and that others call too.
    pub calls_of_parts: Vec<u64>,
    /// Where a call may end. There are none unless there are loops.
    pub exits: Vec<u64>,
}

/// `parts` are among `functions`.
pub fn find(code: &Code<'_>, functions: &[Range<u64>], parts: &[Range<u64>]) -> Entries {
    let entries: Vec<_> = functions.iter().map(|function| code.entry(function)).collect();
    let is_entry = |target| {
        functions.iter().zip(&entries).any(|(it, &entry)| (it.start..=entry).contains(&target))
    };
    let (mut loops, mut calls_of_parts, mut exits) = (Vec::new(), Vec::new(), Vec::new());
    for function in functions {
        let (mut pieces, mut done) = (vec![function.clone()], 0);
        let (loops_before, exits_before) = (loops.len(), exits.len());
        while let Some(piece) = pieces.get(done) {
            done += 1;
            for instruction in code.instructions(piece) {
                let at = instruction.address;
                match step(&instruction) {
                    // One overload that ends in another has called it.
                    Step::Jump(to)
                        if is_entry(to)
                            && parts.iter().chain([function]).any(|it| it.contains(&to)) =>
                    {
                        loops.push(at);
                    }
                    Step::Jump(to) if pieces.iter().any(|piece| piece.contains(&to)) => {}
                    Step::Jump(to) if !code.may_be_frameless(at) => {
                        pieces.extend(code.function_at(to).filter(|it| it.contains(&to)));
                    }
                    Step::Return | Step::Jump(_) => exits.push(at),
                    Step::ComputedJump if code.may_be_frameless(at) => exits.push(at),
                    Step::Call(to)
                        if !parts.contains(function) && parts.iter().any(|it| it.start == to) =>
                    {
                        calls_of_parts.push(at);
                    }
                    _ => {}
                }
            }
        }
        if loops.len() == loops_before {
            exits.truncate(exits_before);
        }
    }
    Entries {
        entries: code.offsets(entries),
        loops: code.offsets(loops),
        calls_of_parts: code.offsets(calls_of_parts),
        exits: code.offsets(exits),
    }
}

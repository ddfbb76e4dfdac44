//! Adds counters to a BPF program: a pure function of what its loader submits.
//!
//! A counter is an atomic add into one map value. That needs no helper, so it works in every type
//! of program, under a spin lock and in an NMI, and no CPU loses another's count.

mod assemble;
mod plan;
mod registers;

mod loops;

mod emit;

#[cfg(test)]
mod tests;

use perfdata::bpf_code::{SLOT_BYTES, Submitted};

use self::emit::Emitted;
pub use self::plan::Plan;
use self::registers::Registers;
use super::flow::{Flow, Uncountable};

pub struct Counted {
    emitted: Emitted,
    pub plan: Plan,
    pub has_tallies: bool,
}

/// With `tallies`, a loop that has registers to spare counts in them, and adds once when it ends.
pub fn rewrite(flow: &Flow, tallies: bool) -> Result<Counted, Uncountable> {
    let (registers, plan) = (Registers::new(flow), Plan::new(flow));
    let loops = if tallies { loops::find(flow, &registers, &plan) } else { Vec::new() };
    let emitted = emit::emit(flow, &registers, &plan, &loops)?;
    Ok(Counted { emitted, plan, has_tallies: !loops.is_empty() })
}

impl Counted {
    /// Turns the original into the counted form, with its CO-RE relocations. `map` is the
    /// descriptor of an array whose one value holds the plan's counters.
    pub fn apply(&self, program: &mut Submitted, relocations: &mut [[u32; 4]], map: i32) {
        let Emitted { code, map_uses, starts, instructions, .. } = &self.emitted;
        program.instructions.clone_from(code);
        map_uses.iter().for_each(|&at| program.instructions[at].immediate = map);
        let functions = program.functions.iter_mut().map(|it| &mut it.instruction);
        for index in functions.chain(program.lines.iter_mut().map(|it| &mut it.instruction)) {
            *index = moved(starts, *index);
        }
        for [offset, ..] in relocations {
            *offset = moved(instructions, *offset / SLOT_BYTES).saturating_mul(SLOT_BYTES);
        }
    }

    /// Where a jump table must lead in place of `index`.
    pub fn target_of(&self, index: u32) -> u32 {
        moved(&self.emitted.targets, index)
    }
}

/// What was outside the program stays outside.
fn moved(places: &[u32], index: u32) -> u32 {
    places.get(index as usize).copied().unwrap_or(u32::MAX)
}

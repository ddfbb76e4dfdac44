//! Writes the counted form. Each of the program's instructions stays, in order, and no branch is
//! turned round, so that the verifier walks the same paths in the same order.

use std::ops::Range;

use perfdata::bpf_code::constant::{LISTED_MAP, LISTED_MAP_VALUE, MAP, MAP_VALUE};
use perfdata::bpf_code::{Class, FRAME_POINTER, Instruction, LOAD_CONSTANT};
use rustc_hash::{FxHashMap, FxHashSet};

use super::assemble::{Assembler, Label};
use super::loops::Loop;
use super::plan::Plan;
use super::registers::{Registers, Set, bit};
use crate::count::flow::{Edge, Flow, Uncountable};

const SET: u8 = 0xb7;
const COPY: u8 = 0xbf;
const ADD: u8 = 0x07;
const ADD_REGISTER: u8 = 0x0f;
const LOAD: u8 = 0x79;
const STORE: u8 = 0x7b;
const ATOMIC_ADD: u8 = 0xdb;

pub struct Emitted {
    pub code: Vec<Instruction>,
    /// The instructions that name the map of counters.
    pub map_uses: Vec<usize>,
    /// By instruction of the original: where a function or a line that began there begins now,
    pub starts: Vec<u32>,
    /// where a jump to it leads,
    pub targets: Vec<u32>,
    /// and where it is itself.
    pub instructions: Vec<u32>,
}

/// What is done on an edge, or before an instruction.
#[derive(Default)]
struct Work {
    /// Counters, each with the tally to add to it, or `None` to add one.
    adds: Vec<(u32, Option<u8>)>,
    /// For the counter's address, and for the one.
    scratch: [u8; 2],
    /// Those of `scratch` that the program needs afterwards.
    saved: Vec<u8>,
    tallies: Vec<Instruction>,
}

struct Emitter<'a> {
    flow: &'a Flow<'a>,
    registers: &'a Registers,
    plan: &'a Plan,
    loops: &'a [Loop],
    out: Assembler,
    /// By instruction: its start, its target and itself, as in `Emitted`.
    labels: Vec<[Label; 3]>,
    /// By branch: where it jumps to, if there is work on the way.
    detours: FxHashMap<usize, Label>,
    map_uses: Vec<Label>,
}

pub fn emit(
    flow: &Flow,
    registers: &Registers,
    plan: &Plan,
    loops: &[Loop],
) -> Result<Emitted, Uncountable> {
    let mut out = Assembler::default();
    let labels = flow.code.iter().map(|_| [(); 3].map(|()| out.label())).collect();
    let (detours, map_uses) = Default::default();
    let mut emitter = Emitter { flow, registers, plan, loops, out, labels, detours, map_uses };
    flow.functions.iter().try_for_each(|function| emitter.function(function))?;

    let Emitter { out, labels, map_uses, .. } = emitter;
    let done = out.finish()?;
    let [starts, targets, instructions] =
        [0, 1, 2].map(|kind| labels.iter().map(|it| done.place(it[kind])).collect());
    let map_uses = map_uses.into_iter().map(|label| done.place(label) as usize).collect();
    Ok(Emitted { code: done.code, map_uses, starts, targets, instructions })
}

impl Emitter<'_> {
    fn function(&mut self, function: &Range<usize>) -> Result<(), Uncountable> {
        let flow = self.flow;
        let mut saved = 0;
        for at in flow.indices(function.clone()) {
            saved = saved.max(self.work_before(at).saved.len());
            for edge in flow.edges(at) {
                let work = self.work_on(edge);
                saved = saved.max(work.saved.len());
                if edge.is_jump && flow.code[at].is_branch() && !work.is_empty() {
                    self.detours.insert(at, self.out.label());
                }
            }
        }
        let mut is_run_into = true;
        for at in flow.indices(function.clone()) {
            let [start, target, _] = self.labels[at];
            self.out.mark(start);
            if at == 0 {
                self.name_maps();
            }
            for &edge in flow.arrivals[at].iter().filter(|edge| edge.is_jump) {
                let Some(&detour) = self.detours.get(&edge.from) else { continue };
                if std::mem::take(&mut is_run_into) {
                    self.out.goto(target);
                }
                self.out.mark(detour);
                self.write(self.work_on(edge));
                // Even to the next instruction: before Linux 6.7, only a jump may close a loop.
                self.out.goto(target);
            }
            self.out.mark(target);
            is_run_into = self.instruction(at, 8 * saved as i16)?;
        }
        Ok(())
    }

    /// The kernel lists a program's maps in the order that its code names them, and loaders find
    /// theirs by that order. So they are all named before the map of counters.
    fn name_maps(&mut self) {
        let (flow, mut named) = (self.flow, FxHashSet::default());
        for at in flow.indices(0..flow.code.len()) {
            let it = flow.code[at];
            let is_listed = matches!(it.source, LISTED_MAP | LISTED_MAP_VALUE);
            if it.code == LOAD_CONSTANT
                && (is_listed || matches!(it.source, MAP | MAP_VALUE))
                && named.insert((is_listed, it.immediate))
            {
                self.out.push(Instruction { destination: 0, ..it });
                self.out.push(flow.code[at + 1]);
            }
        }
    }

    /// Returns whether control runs on from what was written.
    fn instruction(&mut self, at: usize, reserved: i16) -> Result<bool, Uncountable> {
        let (it, rest) = below_reserve(self.flow.code[at], at, reserved)?;
        let (on, jump): (Vec<_>, Vec<_>) = self.flow.edges(at).partition(|edge| !edge.is_jump);
        self.write(self.work_before(at));
        if let (false, Some(&edge)) = (it.is_branch(), jump.first()) {
            self.write(self.work_on(edge));
        }
        self.out.mark(self.labels[at][2]);
        let direct = jump.first().map(|edge| self.labels[edge.to][1]);
        let callee = it.function_target(at).map(|start| self.labels[start][0]);
        match self.detours.get(&at).copied().or(direct).or(callee) {
            Some(label) => self.out.push_to(it, label),
            None => self.out.push(it),
        }
        if it.slots() == 2 {
            self.labels[at + 1].into_iter().for_each(|label| self.out.mark(label));
            self.out.push(self.flow.code[at + 1]);
        }
        rest.into_iter().for_each(|rest| self.out.push(rest));

        let Some(&edge) = on.first() else { return Ok(false) };
        let work = self.work_on(edge);
        // A branch's way on may close a loop too.
        let needs_jump = it.is_branch() && !work.is_empty();
        self.write(work);
        if needs_jump {
            self.out.goto(self.labels[edge.to][1]);
        }
        Ok(!needs_jump)
    }

    fn work_before(&self, at: usize) -> Work {
        let counter = self.plan.counter(at, false).filter(|_| self.flow.may_leave(at));
        self.with_scratch(at, counter.map(|it| (it, None)).into_iter().collect(), Vec::new())
    }

    fn work_on(&self, edge: Edge) -> Work {
        let tallies_at = |at: usize| {
            let found = self.loops.get(self.loops.partition_point(|it| it.range.end <= at));
            found.filter(|it| it.range.contains(&at)).map_or(&[][..], |it| &it.tallies)
        };
        let (left, entered) = (tallies_at(edge.from), tallies_at(edge.to));
        let counter = self.plan.counter(edge.from, edge.is_jump);
        let counter = counter.filter(|_| !self.flow.may_leave(edge.from));
        if !left.is_empty() && left == entered {
            let own = left.iter().filter(|(number, _)| Some(*number) == counter);
            let tallies = own.map(|&(_, tally)| Instruction::new(ADD, tally, 0, 0, 1)).collect();
            return Work { tallies, ..Work::default() };
        }
        let adds = left.iter().map(|&(number, tally)| (number, Some(tally)));
        let adds = adds.chain(counter.map(|number| (number, None)));
        let cleared = entered.iter().map(|&(_, tally)| Instruction::new(SET, tally, 0, 0, 0));
        self.with_scratch(edge.to, adds.collect(), cleared.collect())
    }

    fn with_scratch(
        &self,
        at: usize,
        adds: Vec<(u32, Option<u8>)>,
        tallies: Vec<Instruction>,
    ) -> Work {
        if adds.is_empty() {
            return Work { tallies, ..Work::default() };
        }
        let held = || adds.iter().filter_map(|add| add.1);
        let mut choices = self.registers.choices(at, held().map(bit).sum::<Set>());
        let address = choices.next().unwrap_or_default();
        // The one comes last, when a tally's register is free again.
        let one = held().next().or(choices.next()).unwrap_or_default();
        let is_needed = |&register: &u8| self.registers.free(at) & bit(register) == 0;
        let saved = [address, one].into_iter().filter(is_needed).collect();
        Work { adds, scratch: [address, one], saved, tallies }
    }

    fn write(&mut self, Work { adds, scratch: [address, one], saved, tallies }: Work) {
        let slots = || saved.iter().copied().zip([-8, -16]);
        for (register, slot) in slots() {
            self.out.push(Instruction::new(STORE, FRAME_POINTER, register, slot, 0));
        }
        for (counter, tally) in adds {
            self.map_uses.push(self.out.here());
            self.out.push(Instruction::new(LOAD_CONSTANT, address, MAP_VALUE, 0, 0));
            self.out.push(Instruction::new(0, 0, 0, 0, 8 * counter as i32));
            if tally.is_none() {
                self.out.push(Instruction::new(SET, one, 0, 0, 1));
            }
            self.out.push(Instruction::new(ATOMIC_ADD, address, tally.unwrap_or(one), 0, 0));
        }
        for (register, slot) in slots() {
            self.out.push(Instruction::new(LOAD, register, FRAME_POINTER, slot, 0));
        }
        tallies.into_iter().for_each(|it| self.out.push(it));
    }
}

impl Work {
    fn is_empty(&self) -> bool {
        self.adds.is_empty() && self.tallies.is_empty()
    }
}

/// Registers are saved at the top of the frame, and the function's own data moves down. How far
/// down that reaches, through pointers, only the verifier knows. It holds the frame, and the frames
/// of a chain of calls together, to this kernel's limits.
fn below_reserve(
    it: Instruction,
    at: usize,
    reserved: i16,
) -> Result<(Instruction, Option<Instruction>), Uncountable> {
    let (is_source, is_destination) = (it.source == FRAME_POINTER, it.destination == FRAME_POINTER);
    if reserved == 0 || !is_source && !is_destination {
        return Ok((it, None));
    }
    match (it.class(), is_source) {
        (Class::Load, _) | (Class::Store | Class::StoreConstant, false) => {
            let offset = it.offset.checked_sub(reserved).ok_or(Uncountable::FrameFixed(at))?;
            Ok((Instruction { offset, ..it }, None))
        }
        _ if matches!(it.code, COPY | ADD_REGISTER) && it.offset == 0 => {
            Ok((it, Some(Instruction::new(ADD, it.destination, 0, 0, (-reserved).into()))))
        }
        _ => Err(Uncountable::FrameFixed(at)),
    }
}

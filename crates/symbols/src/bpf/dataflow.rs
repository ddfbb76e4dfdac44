//! Follows pointers to maps through registers, the stack and calls, to the places that use them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use perfdata::extension::BpfProgram;

use super::translated::{self, CALL, GOTO_REGISTER, Instruction, LOAD_CONSTANT, MAP_ID};

const FRAME_POINTER: usize = 10;
const MOVE: u8 = 0xbf;
const ADD_CONSTANT: u8 = 0x07;
const LOAD_POINTER: u8 = 0x79;
const STORE_POINTER: u8 = 0x7b;
/// Four times what the verifier allows. Each block holds a copy of the slots, so they need a bound.
const STACK: Range<i32> = -2048..0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Value {
    /// The map with this id, on every path.
    Map(u32),
    /// A map on some path, but not the same on all.
    SeveralMaps,
    /// An address at this distance from the frame pointer.
    Stack(i32),
    Other,
}

impl Value {
    pub fn may_be_map(self) -> bool {
        matches!(self, Self::Map(_) | Self::SeveralMaps)
    }

    fn join(self, other: Self) -> Self {
        match self == other {
            true => self,
            false if self.may_be_map() || other.may_be_map() => Self::SeveralMaps,
            false => Self::Other,
        }
    }
}

/// What is known before an instruction, by the instruction's index.
#[derive(Debug, Default)]
pub(super) struct MapFlow {
    /// The five arguments of each call.
    pub calls: BTreeMap<usize, [Value; 5]>,
    /// Programs may do no arithmetic on a map's address. Where there is some, the verifier has
    /// put the body of a lookup in place of its call.
    pub inlined_lookups: BTreeMap<usize, Value>,
}

#[derive(Clone, PartialEq)]
struct State {
    /// An instruction can name 16 registers, though a valid one names only 12.
    registers: [Value; 16],
    /// The stack slots that may hold a map.
    slots: BTreeMap<i32, Value>,
}

impl State {
    fn entry(arguments: [Value; 5]) -> Self {
        let mut registers = [Value::Other; 16];
        for (register, value) in registers[1..].iter_mut().zip(arguments) {
            *register = if value.may_be_map() { value } else { Value::Other };
        }
        registers[FRAME_POINTER] = Value::Stack(0);
        Self { registers, slots: BTreeMap::new() }
    }

    fn arguments(&self) -> [Value; 5] {
        std::array::from_fn(|index| self.registers[index + 1])
    }

    fn join(&self, other: &Self) -> Self {
        let slot = |state: &Self, at| state.slots.get(at).copied().unwrap_or(Value::Other);
        let slots = self.slots.keys().chain(other.slots.keys());
        Self {
            registers: std::array::from_fn(|at| self.registers[at].join(other.registers[at])),
            slots: slots.map(|at| (*at, slot(self, at).join(slot(other, at)))).collect(),
        }
    }

    fn step(&mut self, instruction: Instruction) {
        let Instruction { code, destination, source, offset, immediate } = instruction;
        let (old, operand) =
            (self.registers[usize::from(destination)], self.registers[usize::from(source)]);
        let slot = |base| match base {
            Value::Stack(at) => Some(at.wrapping_add(offset.into())),
            _ => None,
        };
        self.registers[usize::from(destination)] = match (code, code & 7, old) {
            (LOAD_CONSTANT, ..) if source == MAP_ID => Value::Map(immediate as u32),
            // The second half of a constant.
            (0, ..) => old,
            (MOVE, ..) if offset == 0 => operand,
            (ADD_CONSTANT, _, Value::Stack(at)) => Value::Stack(at.wrapping_add(immediate)),
            (LOAD_POINTER, ..) => {
                slot(operand).and_then(|at| self.slots.get(&at).copied()).unwrap_or(Value::Other)
            }
            (CALL, ..) => return self.call(instruction),
            (_, 2 | 3, _) => return self.store(instruction, slot(old), operand),
            (_, 5 | 6, _) => old,
            _ => Value::Other,
        };
    }

    fn store(&mut self, instruction: Instruction, slot: Option<i32>, value: Value) {
        let stores_map = instruction.code == STORE_POINTER && value.may_be_map();
        match slot {
            Some(at) if stores_map && STACK.contains(&at) && at % 8 == 0 => {
                self.slots.insert(at, value);
            }
            Some(at) => drop(self.slots.remove(&(at & !7))),
            None if stores_map => self.slots.values_mut().for_each(|it| *it = Value::SeveralMaps),
            None => {}
        }
    }

    fn call(&mut self, instruction: Instruction) {
        // A function that gets the address of a slot may put another map there.
        let arguments = self.arguments();
        if instruction.calls_own_function() {
            for argument in arguments {
                if let Value::Stack(at) = argument {
                    self.slots.entry(at).and_modify(|value| *value = Value::SeveralMaps);
                }
            }
        }
        self.registers[..=5].fill(Value::Other);
    }
}

pub(super) fn follow(program: &BpfProgram, code: &[Instruction]) -> MapFlow {
    let own_calls = (0..code.len()).filter(|&at| code[at].calls_own_function());
    // Arguments are passed on only if every caller of every function is known.
    let callees: BTreeMap<usize, usize> = own_calls
        .map(|at| Some((at, translated::callee(program, code, at)?)))
        .collect::<Option<_>>()
        .unwrap_or_default();
    let mut walk = Walk {
        code,
        leaders: (code.iter().enumerate())
            .filter_map(|(at, instruction)| instruction.jump_target(at))
            .collect(),
        callees,
        states: BTreeMap::new(),
        pending: BTreeSet::new(),
        visited: vec![false; code.len()],
        flow: MapFlow::default(),
    };
    // Callbacks, and functions whose callers are not known, start with nothing known.
    for start in 0..code.len() {
        if !walk.visited[start] {
            walk.enter(start, &State::entry([Value::Other; 5]));
        }
        while let Some(leader) = walk.pending.pop_first() {
            walk.block(leader);
        }
    }
    if code.iter().any(|instruction| instruction.code == GOTO_REGISTER) {
        // A jump through a table may bring other values to any instruction.
        let flow = &mut walk.flow;
        let values = flow.calls.values_mut().flatten().chain(flow.inlined_lookups.values_mut());
        values.for_each(|value| *value = value.join(Value::Other));
    }
    walk.flow
}

struct Walk<'a> {
    code: &'a [Instruction],
    /// The instructions that jumps lead to.
    leaders: BTreeSet<usize>,
    callees: BTreeMap<usize, usize>,
    states: BTreeMap<usize, State>,
    pending: BTreeSet<usize>,
    visited: Vec<bool>,
    flow: MapFlow,
}

impl Walk<'_> {
    fn enter(&mut self, at: usize, state: &State) {
        let known = self.states.get(&at);
        let joined = known.map_or_else(|| state.clone(), |known| known.join(state));
        if at < self.code.len() && known != Some(&joined) {
            self.states.insert(at, joined);
            self.pending.insert(at);
        }
    }

    fn block(&mut self, leader: usize) {
        let mut state = self.states[&leader].clone();
        for at in leader..self.code.len() {
            if at != leader && self.leaders.contains(&at) {
                return self.enter(at, &state);
            }
            self.visited[at] = true;
            let instruction = self.code[at];
            let changed = state.registers[usize::from(instruction.destination)];
            if instruction.code == ADD_CONSTANT
                && instruction.immediate != 0
                && changed.may_be_map()
            {
                self.flow.inlined_lookups.insert(at, changed);
            }
            if instruction.code == CALL {
                self.flow.calls.insert(at, state.arguments());
            }
            if let Some(&callee) = self.callees.get(&at) {
                self.enter(callee, &State::entry(state.arguments()));
            }
            state.step(instruction);
            if let Some(target) = instruction.jump_target(at) {
                self.enter(target, &state);
            }
            if !instruction.falls_through() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn op(code: u8, destination: u8, source: u8, offset: i16, immediate: i32) -> Vec<Instruction> {
        vec![Instruction { code, destination, source, offset, immediate }]
    }

    fn map(register: u8, id: i32) -> Vec<Instruction> {
        [op(LOAD_CONSTANT, register, MAP_ID, 0, id), op(0, 0, 0, 0, 0)].concat()
    }

    fn call() -> Vec<Instruction> {
        op(CALL, 0, 0, 0, 1000)
    }

    fn first_arguments(parts: &[Vec<Instruction>]) -> Vec<Value> {
        let flow = follow(&BpfProgram::default(), &parts.concat());
        flow.calls.values().map(|arguments| arguments[0]).collect()
    }

    #[test]
    fn a_map_survives_a_move_and_a_spill_but_not_a_call() {
        let (spill, fill) = (op(STORE_POINTER, 10, 6, -8, 0), op(LOAD_POINTER, 1, 10, -8, 0));
        let code =
            [map(6, 7), op(MOVE, 1, 6, 0, 0), call(), call(), spill, map(6, 8), fill, call()];
        assert_eq!(first_arguments(&code), [Value::Map(7), Value::Other, Value::Map(7)]);
    }

    #[test]
    fn the_nearest_map_is_not_the_only_one_after_a_branch() {
        let code = [map(1, 7), op(0x15, 2, 0, 2, 0), map(1, 8), call()];
        assert_eq!(first_arguments(&code), [Value::SeveralMaps]);
    }

    #[test]
    fn only_slots_that_a_stack_can_have_are_kept() {
        let mut state = State::entry([Value::Map(7); 5]);
        (i16::MIN..=i16::MAX).for_each(|at| state.step(op(STORE_POINTER, 10, 1, at, 0)[0]));
        assert!(state.slots.len() <= STACK.len() / 8);
    }

    #[test]
    fn a_loop_brings_back_a_later_map() {
        let code = [map(6, 7), op(MOVE, 1, 6, 0, 0), call(), map(6, 8), op(0x15, 0, 0, -5, 0)];
        assert_eq!(first_arguments(&code), [Value::SeveralMaps]);
    }
}

//! Follows maps and constants through registers, the stack and calls, to the places that use them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use perfdata::bpf_code::constant::MAP as MAP_ID;
use perfdata::bpf_code::{CALL, EXIT, GOTO_REGISTER, Instruction, LOAD_CONSTANT};
use perfdata::extension::BpfProgram;

use super::translated;
use super::value::{MapRef, Value};

const FRAME_POINTER: usize = 10;
const MOVE: u8 = 0xbf;
const MOVE_32: u8 = 0xbc;
const MOVE_CONSTANT: u8 = 0xb7;
const MOVE_CONSTANT_32: u8 = 0xb4;
const ADD: u8 = 0x0f;
const ADD_CONSTANT: u8 = 0x07;
const AND_CONSTANT: u8 = 0x57;
const AND_CONSTANT_32: u8 = 0x54;
const JUMP_IF_EQUAL: u8 = 0x15;
const LOAD_POINTER: u8 = 0x79;
const STORE_POINTER: u8 = 0x7b;
const STORE_CONSTANT: u8 = 0x7a;
/// Four times what the verifier allows. Each block holds a copy of the slots, so they need a bound.
const STACK: Range<i32> = -2048..0;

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
    /// The stack slots of which something is known.
    slots: BTreeMap<i32, Value>,
}

impl State {
    fn entry(arguments: [Value; 5]) -> Self {
        let mut registers = [Value::Other; 16];
        for (register, value) in registers[1..].iter_mut().zip(arguments) {
            // The caller's stack is not this function's.
            *register = if matches!(value, Value::Stack(_)) { Value::NoMap } else { value };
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
        let slots = slots.map(|at| (*at, slot(self, at).join(slot(other, at))));
        Self {
            registers: std::array::from_fn(|at| self.registers[at].join(other.registers[at])),
            slots: slots.filter(|(_, value)| *value != Value::Other).collect(),
        }
    }

    /// `outer` has the ids of the maps that hold maps.
    fn step(&mut self, instruction: Instruction, outer: &[u32]) {
        let Instruction { code, destination, source, offset, immediate } = instruction;
        let (old, operand) =
            (self.registers[usize::from(destination)], self.registers[usize::from(source)]);
        let slot = |base| match base {
            Value::Stack(at) => Some(at.wrapping_add(offset.into())),
            _ => None,
        };
        self.registers[usize::from(destination)] = match (code, code & 7, old, operand) {
            (LOAD_CONSTANT, ..) if source == MAP_ID => Value::map(immediate as u32),
            (LOAD_CONSTANT, ..) if source == 0 => Value::constant(immediate),
            // The second half of a constant.
            (0, ..) => old,
            (MOVE, ..) if offset == 0 => operand,
            (MOVE_32, ..) if offset == 0 => operand.compute(|number| number),
            (MOVE_CONSTANT | MOVE_CONSTANT_32, ..) => Value::constant(immediate),
            (AND_CONSTANT | AND_CONSTANT_32, ..) => old.compute(|it| it & immediate as u32),
            (ADD_CONSTANT, _, Value::Stack(at), _) => Value::Stack(at.wrapping_add(immediate)),
            (ADD_CONSTANT, _, Value::Element(_), _) => old,
            (ADD_CONSTANT, ..) => outer_map(old, outer).map_or(Value::NoMap, Value::Element),
            (ADD, _, _, Value::Element(_)) => operand,
            (_, 4 | 7, ..) => Value::NoMap,
            (LOAD_POINTER, _, _, Value::Element(outer)) => Value::inner_map(outer),
            (LOAD_POINTER, ..) => {
                slot(operand).and_then(|at| self.slots.get(&at).copied()).unwrap_or(Value::Other)
            }
            (CALL, ..) => return self.call(instruction),
            (STORE_POINTER, ..) => return self.store(slot(old), operand),
            (STORE_CONSTANT, ..) => return self.store(slot(old), Value::constant(immediate)),
            (_, 2 | 3, ..) => {
                if instruction.is_atomic() {
                    for register in [0, source, destination].map(usize::from) {
                        self.registers[register] = self.registers[register].without_constants();
                    }
                }
                return self.store(slot(old), Value::NoMap);
            }
            (_, 5 | 6, ..) => old,
            _ => Value::Other,
        };
    }

    fn store(&mut self, slot: Option<i32>, value: Value) {
        match slot {
            Some(at) if STACK.contains(&at) && at % 8 == 0 && value != Value::Other => {
                self.slots.insert(at, value);
            }
            Some(at) => drop(self.slots.remove(&(at & !7))),
            None if value.may_be_map() => {
                self.slots.values_mut().for_each(|it| *it = Value::UnknownMap)
            }
            None => self.forget_stored_constants(),
        }
    }

    /// They may be overwritten through any pointer, and by any helper.
    fn forget_stored_constants(&mut self) {
        self.slots.values_mut().for_each(|it| *it = it.without_constants());
    }

    fn call(&mut self, instruction: Instruction) {
        // A function that gets the address of a slot may put another map there, or further on.
        let arguments = self.arguments();
        if instruction.calls_own_function() {
            for argument in arguments {
                if let Value::Stack(at) = argument {
                    self.slots.retain(|&slot, value| slot < at || !value.is_no_map());
                    self.slots.entry(at).and_modify(|value| *value = Value::UnknownMap);
                }
            }
        }
        self.forget_stored_constants();
        self.registers[..=5].fill(Value::Other);
    }

    /// What is known where `jump` leads.
    fn after_jump(&self, jump: Instruction) -> Self {
        let mut state = self.clone();
        let tested = &mut state.registers[usize::from(jump.destination)];
        if (jump.code, jump.immediate) == (JUMP_IF_EQUAL, 0) && matches!(tested, Value::Element(_))
        {
            *tested = Value::constant(0);
        }
        state
    }
}

/// The id of the map of maps that `value` is.
fn outer_map(value: Value, outer: &[u32]) -> Option<u32> {
    match *value.maps() {
        [MapRef { id, is_inner: false }] if outer.contains(&id) => Some(id),
        _ => None,
    }
}

/// Whether the code after a call is the rest of a lookup in a hash of maps, as the verifier
/// writes it out: unless the element is null, step over its key and load the map.
fn loads_from_element(code: &[Instruction]) -> bool {
    let expected = [(JUMP_IF_EQUAL, 0, 2), (ADD_CONSTANT, 0, 0), (LOAD_POINTER, 0, 0)];
    code.iter().take(3).map(|it| (it.code, it.destination, it.offset)).eq(expected)
}

/// `outer` has the ids of the maps that hold maps.
pub(super) fn follow(program: &BpfProgram, code: &[Instruction], outer: &[u32]) -> MapFlow {
    let own_calls = (0..code.len()).filter(|&at| code[at].calls_own_function());
    // Arguments are passed on only if every caller of every function is known.
    let callees: BTreeMap<usize, usize> = own_calls
        .map(|at| Some((at, translated::callee(program, code, at)?)))
        .collect::<Option<_>>()
        .unwrap_or_default();
    let mut functions = BTreeMap::<usize, FunctionFlow>::new();
    for (&call, &start) in &callees {
        functions.entry(start).or_default().calls.push(call);
    }
    let mut walk = Walk {
        code,
        outer,
        functions,
        leaders: (code.iter().enumerate())
            .filter_map(|(at, instruction)| instruction.jump_target(at))
            .chain(callees.keys().copied())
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

#[derive(Default)]
struct FunctionFlow {
    calls: Vec<usize>,
    /// `None` until a walk has reached its end.
    result: Option<Value>,
}

struct Walk<'a> {
    code: &'a [Instruction],
    outer: &'a [u32],
    /// The functions that are called, by their first instruction.
    functions: BTreeMap<usize, FunctionFlow>,
    /// The instructions at which a walk can start anew: the targets of jumps, and own calls.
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

    fn leave(&mut self, exit: usize, value: Value) {
        let Some((_, function)) = self.functions.range_mut(..=exit).next_back() else { return };
        // A tail call or a replaced function may return any number.
        let value = if value.is_no_map() { Value::NoMap } else { value };
        let result = function.result.map_or(value, |known| known.join(value));
        if function.result.replace(result) != Some(result) {
            self.pending.extend(function.calls.iter().filter(|at| self.states.contains_key(at)));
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
            let first_argument = state.registers[1];
            if (instruction.code, instruction.destination) == (ADD_CONSTANT, 1)
                && instruction.immediate != 0
                && first_argument.may_be_map()
            {
                self.flow.inlined_lookups.insert(at, first_argument);
            }
            if instruction.code == CALL {
                self.flow.calls.insert(at, state.arguments());
            }
            if let Some(&callee) = self.callees.get(&at) {
                self.enter(callee, &State::entry(state.arguments()));
            }
            if instruction.code == EXIT {
                self.leave(at, state.registers[0]);
            }
            state.step(instruction, self.outer);
            if let Some(callee) = self.callees.get(&at) {
                // This block is walked again when the callee's result changes.
                let Some(result) = self.functions[callee].result else { return };
                state.registers[0] = result;
            } else if instruction.calls_kernel()
                && let Some(outer) = outer_map(first_argument, self.outer)
            {
                // A lookup is all that a program may do with a map of maps.
                state.registers[0] = match loads_from_element(&self.code[at + 1..]) {
                    true => Value::Element(outer),
                    false => Value::inner_map(outer),
                };
            }
            if let Some(target) = instruction.jump_target(at) {
                self.enter(target, &state.after_jump(instruction));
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

    const OUTER: u32 = 20;

    /// Map 20 holds maps, and the program's own function is the second.
    fn first_arguments(parts: &[Vec<Instruction>]) -> Vec<Value> {
        let program = BpfProgram { functions: vec![Default::default(); 2], ..Default::default() };
        let flow = follow(&program, &parts.concat(), &[OUTER]);
        flow.calls.values().map(|arguments| arguments[0]).collect()
    }

    #[test]
    fn a_map_survives_a_move_and_a_spill_but_not_a_call() {
        let (spill, fill) = (op(STORE_POINTER, 10, 6, -8, 0), op(LOAD_POINTER, 1, 10, -8, 0));
        let code =
            [map(6, 7), op(MOVE, 1, 6, 0, 0), call(), call(), spill, map(6, 8), fill, call()];
        assert_eq!(first_arguments(&code), [Value::map(7), Value::Other, Value::map(7)]);
    }

    #[test]
    fn the_nearest_map_is_not_the_only_one_after_a_branch() {
        let code = [map(1, 7), op(0x15, 2, 0, 2, 0), map(1, 8), call()];
        assert_eq!(first_arguments(&code), [Value::map(7).join(Value::map(8))]);
    }

    #[test]
    fn each_form_of_a_lookup_in_a_map_of_maps_gives_its_inner_map() {
        let (load, null_test) = (op(LOAD_POINTER, 0, 0, 0, 0), |by| op(JUMP_IF_EQUAL, 0, 0, by, 0));
        let array = [
            op(ADD_CONSTANT, 1, 0, 0, 264),
            op(0x61, 0, 2, 0, 0),
            op(0x35, 0, 0, 5, 1),
            op(0x67, 0, 0, 0, 3),
            op(ADD, 0, 1, 0, 0),
            load.clone(),
            null_test(1),
            op(0x05, 0, 0, 1, 0),
            op(MOVE_CONSTANT, 0, 0, 0, 0),
        ];
        let hash = [call(), null_test(2), op(ADD_CONSTANT, 0, 0, 0, 56), load];
        for lookup in [array.concat(), hash.concat(), call()] {
            let code = [map(1, OUTER as i32), lookup, op(MOVE, 1, 0, 0, 0), call()];
            assert_eq!(first_arguments(&code).last(), Some(&Value::inner_map(OUTER)));
        }
        let code = [map(1, 7), hash.concat(), op(MOVE, 1, 0, 0, 0), call()];
        assert_eq!(first_arguments(&code), [Value::map(7), Value::Other]);
    }

    #[test]
    fn a_function_returns_its_map() {
        let (own_call, exit) = (op(CALL, 0, 1, 3, 1), op(EXIT, 0, 0, 0, 0));
        let code = [own_call, op(MOVE, 1, 0, 0, 0), call(), exit.clone(), map(0, 7), exit];
        assert_eq!(first_arguments(&code)[1], Value::map(7));
    }

    #[test]
    fn a_constant_is_kept_only_while_nothing_can_change_it() {
        let set = |number| op(MOVE_CONSTANT, 1, 0, 0, number);
        let either = [set(3), op(0x15, 2, 0, 1, 0), set(5), call()];
        assert_eq!(first_arguments(&either)[0].constants(), [3, 5]);
        let (spill, fill) = (op(STORE_CONSTANT, 10, 0, -8, 3), op(LOAD_POINTER, 1, 10, -8, 0));
        let code = [spill, fill.clone(), call(), fill, call()];
        assert_eq!(first_arguments(&code), [Value::constant(3), Value::NoMap]);
        let (count, fetch_and_add) = (op(ADD_CONSTANT, 1, 0, 0, 1), op(0xdb, 6, 1, 0, 1));
        for change in [count, fetch_and_add] {
            assert_eq!(first_arguments(&[set(3), change, call()]), [Value::NoMap]);
        }
    }

    #[test]
    fn only_slots_that_a_stack_can_have_are_kept() {
        let mut state = State::entry([Value::map(7); 5]);
        (i16::MIN..=i16::MAX).for_each(|at| state.step(op(STORE_POINTER, 10, 1, at, 0)[0], &[]));
        assert!(state.slots.len() <= STACK.len() / 8);
    }

    #[test]
    fn a_loop_brings_back_a_later_map() {
        let code = [map(6, 7), op(MOVE, 1, 6, 0, 0), call(), map(6, 8), op(0x15, 0, 0, -5, 0)];
        assert_eq!(first_arguments(&code), [Value::map(7).join(Value::map(8))]);
    }
}

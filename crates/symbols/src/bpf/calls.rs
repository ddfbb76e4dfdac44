//! Which map each place in a program's machine code works on.
//!
//! The translated instructions know the map, and the samples know only machine code. Both name
//! the callee, the one by its distance from `__bpf_call_base` and the other by its address, so the
//! nth call of a function in the one is the nth in the other.

use std::ops::Range;

use perfdata::bpf_code::{self, Instruction};
use perfdata::extension::BpfProgram;
use rustc_hash::FxHashMap;

use super::dataflow;
use super::value::{MapRef, Value};
use crate::disassemble::{Architecture, Flow, disassemble};

/// What a piece of code does with a map.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct MapUse {
    /// Every map that the code can reach. Empty if they are not known.
    pub maps: Vec<MapRef>,
    /// Such as `lookup`, `update` or `tail call`.
    pub operation: String,
}

/// The calls that a program makes to the kernel, and what took their place.
#[derive(Debug, Default)]
pub struct CallSites {
    /// By address.
    calls: Vec<Call>,
    /// The code of the line records that hold a tail call, or a lookup that the verifier inlined.
    inlined: Vec<(Range<u64>, MapUse)>,
    /// The table and the slot of each tail call.
    tail_calls: Vec<(Value, Value)>,
}

#[derive(Debug)]
struct Call {
    code: Range<u64>,
    target: u64,
    arguments: [Value; 5],
}

/// Each function's address and machine code. It ends early if the code is missing.
pub fn function_code(program: &BpfProgram) -> impl Iterator<Item = (u64, &[u8])> {
    let mut rest = program.code.as_slice();
    program.functions.iter().map_while(move |function| {
        Some((function.address, rest.split_off(..function.len as usize)?))
    })
}

impl CallSites {
    /// `outer_maps` has the ids of the maps that hold maps.
    pub fn find(program: &BpfProgram, outer_maps: &[u32], architecture: Architecture) -> Self {
        let code = bpf_code::decode(&program.translated);
        let flow = dataflow::follow(program, &code, outer_maps);
        let mut calls = machine_calls(program, architecture);
        for (call, at) in pair(program, &code, &calls) {
            calls[call].arguments = flow.calls[&at];
        }
        calls.sort_by_key(|call| call.code.start);

        let tail_calls = flow.calls.iter().filter(|(at, _)| code[**at].is_tail_call());
        let tables = tail_calls.clone().map(|(at, arguments)| (*at, arguments[1], "tail call"));
        let lookups = flow.inlined_lookups.iter().map(|(at, map)| (*at, *map, "lookup"));
        let mut inlined = FxHashMap::<Range<u64>, MapUse>::default();
        for (at, map, operation) in tables.chain(lookups) {
            let Some(range) = code_of_line(program, at) else { continue };
            let found = MapUse { maps: map.maps().to_vec(), operation: operation.to_owned() };
            let entry = inlined.entry(range).or_insert_with(|| found.clone());
            if *entry != found {
                entry.maps.clear();
            }
        }
        let mut inlined: Vec<_> = inlined.into_iter().collect();
        inlined.sort_by_key(|(range, _)| range.start);

        let mut tail_calls: Vec<_> = tail_calls.map(|(_, it)| (it[1], it[2])).collect();
        tail_calls.dedup();
        Self { calls, inlined, tail_calls }
    }

    /// Whether one of the program's tail calls can go through this slot.
    pub fn can_tail_call(&self, table: u32, slot: u32) -> bool {
        self.tail_calls.iter().any(|(tables, slots)| {
            let (tables, slots) = (tables.maps(), slots.constants());
            (tables.is_empty() || tables.iter().any(|it| it.id == table))
                && (slots.is_empty() || slots.contains(&slot))
        })
    }

    /// What the call instruction at `address` calls, if that is in the kernel.
    pub fn target(&self, address: u64) -> Option<u64> {
        self.call(address).map(|call| call.target)
    }

    /// What the call instruction at `address` does with a map, given the name of its target.
    pub fn called_map(&self, address: u64, callee: Option<&str>) -> Option<MapUse> {
        let arguments = self.call(address)?.arguments;
        let (operation, map) = match callee.and_then(operation) {
            Some((operation, argument)) => (operation, arguments[argument]),
            None => {
                let map = arguments.into_iter().find(|value| value.may_be_map())?;
                (callee.map_or("call", |name| name.strip_prefix("bpf_").unwrap_or(name)), map)
            }
        };
        Some(MapUse { maps: map.maps().to_vec(), operation: operation.to_owned() })
    }

    /// The map operation that the program's own code at `address` carries out, with the start of
    /// that code. Machine code is tied to BPF instructions only by line records, so this includes
    /// the few instructions that prepare the operation.
    pub fn inlined_map(&self, address: u64) -> Option<(u64, &MapUse)> {
        let after = self.inlined.partition_point(|(range, _)| range.start <= address);
        let (range, map) = &self.inlined[after.checked_sub(1)?];
        range.contains(&address).then_some((range.start, map))
    }

    fn call(&self, address: u64) -> Option<&Call> {
        let after = self.calls.partition_point(|call| call.code.start <= address);
        Some(&self.calls[after.checked_sub(1)?]).filter(|call| call.code.contains(&address))
    }
}

/// The operation of a kernel function, and which of its arguments is the map. The verifier calls
/// each kind of map's own function, such as `htab_lru_map_update_elem` or `trie_lookup_elem`.
fn operation(callee: &str) -> Option<(&'static str, usize)> {
    const OPERATIONS: &[(&str, &str, usize)] = &[
        ("_lookup_elem", "lookup", 0),
        ("_lookup_percpu_elem", "lookup", 0),
        ("_update_elem", "update", 0),
        ("_delete_elem", "delete", 0),
        ("_push_elem", "push", 0),
        ("_pop_elem", "pop", 0),
        ("_peek_elem", "peek", 0),
        ("bpf_for_each_", "for each", 0),
        ("_map_redirect", "redirect", 0),
        ("bpf_xdp_redirect_map", "redirect", 0),
        ("_storage_get", "lookup", 0),
        ("_storage_delete", "delete", 0),
        ("bpf_ringbuf_output", "output", 0),
        ("bpf_ringbuf_reserve", "reserve", 0),
        ("_event_output", "output", 1),
        ("bpf_get_stackid", "store stack", 1),
    ];
    let found = OPERATIONS.iter().find(|(part, ..)| callee.contains(part));
    found.map(|&(_, operation, argument)| (operation, argument))
}

/// The calls that leave the program, in the order of the translated instructions.
fn machine_calls(program: &BpfProgram, architecture: Architecture) -> Vec<Call> {
    let is_own = |target| program.functions.iter().any(|function| function.address == target);
    let instructions =
        function_code(program).flat_map(|(address, code)| disassemble(architecture, address, code));
    let calls = instructions.filter_map(|instruction| match instruction.flow {
        Flow::Call(target) if !is_own(target) => Some(Call {
            code: instruction.address..instruction.address.saturating_add(instruction.len.into()),
            target,
            arguments: [Value::Other; 5],
        }),
        _ => None,
    });
    calls.collect()
}

/// Pairs the indices of machine calls with those of translated instructions. The compiler inlines
/// some helpers and adds calls of its own, so the two lists need not be alike.
fn pair(program: &BpfProgram, code: &[Instruction], calls: &[Call]) -> Vec<(usize, usize)> {
    let mut by_distance = FxHashMap::<i32, Vec<usize>>::default();
    for (at, instruction) in code.iter().enumerate().filter(|(_, it)| it.calls_kernel()) {
        by_distance.entry(instruction.immediate).or_default().push(at);
    }
    let mut by_target = FxHashMap::<u64, Vec<usize>>::default();
    for (index, call) in calls.iter().enumerate() {
        by_target.entry(call.target).or_default().push(index);
    }

    // Each pair of callees that could be the same one votes for a value of `__bpf_call_base`.
    // The kernel has some hundreds of helpers, so a real program stays far below the limit.
    const MOST_CALLEES: usize = 1024;
    let mut by_base = FxHashMap::<u64, Vec<(usize, usize)>>::default();
    for (&distance, sites) in by_distance.iter().take(MOST_CALLEES) {
        for (target, made) in by_target.iter().take(MOST_CALLEES) {
            let pairs = made.iter().copied().zip(sites.iter().copied());
            let on_same_line = |(call, at): (usize, usize)| {
                code_of_line(program, at).is_none_or(|line| line.contains(&calls[call].code.start))
            };
            if made.len() == sites.len() && pairs.clone().all(on_same_line) {
                let base = target.wrapping_sub(i64::from(distance) as u64);
                by_base.entry(base).or_default().extend(pairs);
            }
        }
    }
    let mut votes: Vec<_> = by_base.into_values().collect();
    votes.sort_by_key(Vec::len);
    let winner = votes.pop().unwrap_or_default();
    if votes.last().is_some_and(|second| second.len() == winner.len()) {
        return Vec::new();
    }
    winner
}

/// The machine code of the line record that holds a translated instruction.
fn code_of_line(program: &BpfProgram, instruction: usize) -> Option<Range<u64>> {
    let after = program.lines.partition_point(|line| line.instruction as usize <= instruction);
    let start = program.lines[after.checked_sub(1)?].address;
    let ranges = program.functions.iter();
    let mut ranges = ranges.map(|it| it.address..it.address.saturating_add(it.len.into()));
    let function = ranges.find(|range| range.contains(&start))?;
    let next = program.lines.get(after).map(|line| line.address);
    Some(start..next.filter(|next| function.contains(next)).unwrap_or(function.end))
}

//! Lists a BPF program as its loader submitted it, which is what exact counts are of.

use std::sync::Arc;

use perfdata::bpf_code;
use perfdata::extension::BpfProgram;
use symbols::bpf::instruction_text;

use super::lines::Lines;
use super::parts::Instruction;
use crate::Recording;
use crate::counts::Counted;

/// One for each function, whose names are `names`. `counted` are the copies whose counts are shown.
pub(super) fn list(
    recording: &Recording,
    program: &BpfProgram,
    names: &[Arc<str>],
    counted: &[&BpfProgram],
) -> Vec<Lines> {
    let code = bpf_code::decode(&program.submitted);
    let starts = || program.functions.iter().map(|it| it.instruction as usize);
    let list_function = |(start, end): (usize, usize)| {
        let (mut listed, mut at) = (Lines::default(), start);
        while let Some(it) = code.get(at).filter(|_| at < end) {
            let (target, jump) = (it.function_target(at), it.jump_target(at));
            let callee = target.and_then(|target| starts().position(|start| start == target));
            let callee = callee.map(|index| names[index].clone());
            let text = match (instruction_text(&code, at), &callee, jump) {
                (text, Some(name), _) => format!("{text} <{name}>"),
                (text, _, Some(target)) => format!("{text} <{target}>"),
                (text, ..) => text,
            };
            let (len, jump) = (8 * it.slots() as u8, jump.map(|target| target as u64));
            let instruction =
                Instruction { index: at, len, text, callee, jump, ..Default::default() };
            let frames = recording.names.bpf.source(program.id, program.address_of(at as u32));
            listed.add(&frames, instruction);
            for copy in counted.iter().filter_map(|copy| Counted::of(copy, at)) {
                listed.count_last(copy);
            }
            at += it.slots();
        }
        listed
    };
    starts().zip(starts().skip(1).chain([code.len()])).map(list_function).collect()
}

//! Turns instructions as the kernel keeps them into instructions as `bpf()` shows them.

use std::ops::Range;

const LOAD_WIDE: u8 = 0x18;
const CALL: u8 = 0x85;
/// Opcodes that exist only inside the kernel.
const TAIL_CALL: u8 = 0xf5;
const CALL_WITH_ARGUMENTS: u8 = 0xe5;
const TAIL_CALL_HELPER: u32 = 12;

const CLASS_MASK: u8 = 0x07;
const CLASS_LOAD_REGISTER: u8 = 0x01;
const MODE_MASK: u8 = 0xe0;
const MODE_PROBE: u8 = 0x20;
const MODE_MEMORY: u8 = 0x60;

const SOURCE_OWN_FUNCTION: u8 = 1;
const SOURCE_MAP: u8 = 1;
const SOURCE_MAP_VALUE: u8 = 2;

/// Where a map is in the kernel's memory.
pub struct MapPlace {
    pub id: u32,
    pub address: u64,
    /// What instructions may point into directly: a section of global variables.
    pub value: Range<u64>,
}

pub fn as_dumped(instructions: &mut [u8], maps: &[MapPlace]) {
    let mut instructions = instructions.as_chunks_mut::<8>().0.iter_mut();
    while let Some(instruction) = instructions.next() {
        match instruction[0] {
            TAIL_CALL => {
                instruction[0] = CALL;
                set_immediate(instruction, TAIL_CALL_HELPER);
            }
            CALL_WITH_ARGUMENTS => instruction[0] = CALL,
            LOAD_WIDE => {
                if let Some(second_half) = instructions.next() {
                    name_map(instruction, second_half, maps);
                }
            }
            code if code & CLASS_MASK == CLASS_LOAD_REGISTER && code & MODE_MASK == MODE_PROBE => {
                instruction[0] = code & !MODE_MASK | MODE_MEMORY;
            }
            _ => {}
        }
    }
}

/// `bpf()` shows a call of a sub-function with its distance and then its index. Newer kernels keep
/// the distance second, after the index or a 0. `starts` has the first instruction of each
/// function, and is empty without BTF.
pub fn number_calls(instructions: &mut [u8], mut starts: Vec<u32>) {
    let calls = (1u32..).zip(instructions.as_chunks_mut::<8>().0).filter_map(|(next, call)| {
        let [CALL, registers, low, high, distance @ ..] = *call else { return None };
        let target = next.wrapping_add(u32::from_le_bytes(distance));
        let index = usize::from(u16::from_le_bytes([low, high]));
        let is_reversed = index == 0 || starts.get(index) == Some(&target);
        (registers >> 4 == SOURCE_OWN_FUNCTION && is_reversed).then_some((target, call))
    });
    let calls: Vec<_> = calls.collect();
    starts.extend(calls.iter().map(|(target, _)| *target).chain([0]));
    starts.sort_unstable();
    starts.dedup();
    for (target, call) in calls {
        call.copy_within(4..6, 2);
        set_immediate(call, starts.partition_point(|&start| start < target) as u32);
    }
}

fn name_map(low: &mut [u8; 8], high: &mut [u8; 8], maps: &[MapPlace]) {
    let half = |instruction: &[u8; 8]| u64::from_le_bytes(*instruction) >> 32;
    let address = half(high) << 32 | half(low);
    let Some(map) = maps.iter().find(|map| map.address == address || map.value.contains(&address))
    else {
        return;
    };
    let (source, offset) = match map.address == address {
        true => (SOURCE_MAP, 0),
        false => (SOURCE_MAP_VALUE, address - map.value.start),
    };
    low[1] = low[1] & 0x0f | source << 4;
    set_immediate(low, map.id);
    set_immediate(high, offset as u32);
}

fn set_immediate(instruction: &mut [u8; 8], value: u32) {
    instruction[4..].copy_from_slice(&value.to_le_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kernels_form_of_a_call_becomes_the_one_that_bpf_shows() {
        let call = |offset, immediate| [CALL, 0x10, offset, 0, immediate, 0, 0, 0];
        for mut kept in [call(11, 1), call(1, 11), call(0, 11)] {
            number_calls(&mut kept, vec![0, 12]);
            assert_eq!(kept, call(11, 1));
        }
    }
}

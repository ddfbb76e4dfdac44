//! The slots that a program's tail calls go through. A reader works them out from its code, so
//! this is only for a program whose code is withheld.

use rustc_hash::FxHashSet;

const TAIL_CALL: [u8; 8] = [0x85, 0, 0, 0, 12, 0, 0, 0];
const SLOT_REGISTER: u8 = 3;
const GOTO_FAR: u8 = 0x06;
const GOTO_REGISTER: u8 = 0x0d;

/// `None` unless each slot is a constant that is set on the straight way to its call.
pub fn constant_slots(translated: &[u8]) -> Option<Vec<u32>> {
    let code = translated.as_chunks::<8>().0;
    let is_jump = |instruction: &[u8; 8]| matches!(instruction[0] & 7, 5 | 6);
    if code.is_empty() || code.iter().any(|instruction| instruction[0] == GOTO_REGISTER) {
        return None;
    }
    let jumps = code.iter().zip(1..).filter(|(instruction, _)| is_jump(instruction));
    let targets = jumps.map(|(&[opcode, _, low, high, far @ ..], next): (_, i64)| match opcode {
        GOTO_FAR => next + i64::from(i32::from_le_bytes(far)),
        _ => next + i64::from(i16::from_le_bytes([low, high])),
    });
    let targets: FxHashSet<i64> = targets.collect();
    let slot_before = |call: usize| {
        let straight = |&at: &usize| !is_jump(&code[at]) && !targets.contains(&(at as i64 + 1));
        let names_it = |it: &[u8; 8]| [it[1] & 15, it[1] >> 4].contains(&SLOT_REGISTER);
        match (0..call).rev().take_while(straight).map(|at| code[at]).find(names_it)? {
            [0xb7 | 0xb4, SLOT_REGISTER, _, _, slot @ ..] => Some(u32::from_le_bytes(slot)),
            _ => None,
        }
    };
    (0..code.len()).filter(|&at| code[at] == TAIL_CALL).map(slot_before).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_constant_only_if_no_other_path_joins() {
        let set = |slot| [0xb7, SLOT_REGISTER, 0, 0, slot, 0, 0, 0];
        let (other, skip_one) = ([0xbf, 0x61, 0, 0, 0, 0, 0, 0], [0x15, 1, 1, 0, 0, 0, 0, 0]);
        let slots = |code: &[[u8; 8]]| constant_slots(code.as_flattened());
        assert_eq!(slots(&[set(4), other, TAIL_CALL, set(7), TAIL_CALL]), Some(vec![4, 7]));
        assert_eq!(slots(&[set(4), skip_one, set(7), TAIL_CALL]), None);
        assert_eq!(slots(&[other]), Some(Vec::new()));
    }
}

//! How long a function is when no table says.

use std::collections::BTreeMap;

use super::{Architecture, Flow, Instruction, disassemble};

const LONGEST: usize = 16 << 10;
const LONGEST_INSTRUCTION: usize = 15;
/// After these, the processor does not go on to the next instruction.
const ENDS: [&str; 11] =
    ["ret", "retq", "jmp", "jmpq", "ud2", "hlt", "b", "br", "retaa", "retab", "brk"];

/// The length of the unbroken code that can be reached from the start of `code`, calls aside.
pub fn reachable_len(architecture: Architecture, code: &[u8]) -> u64 {
    let code = &code[..code.len().min(LONGEST)];
    let longest = if architecture == Architecture::Arm64 { 4 } else { LONGEST_INSTRUCTION };
    let decode = |at: u64| {
        let rest = code.get(at as usize..)?;
        disassemble(architecture, at, &rest[..rest.len().min(longest)]).into_iter().next()
    };
    let (mut reached, mut pending) = (BTreeMap::new(), vec![0]);
    while let Some(at) = pending.pop() {
        if !reached.contains_key(&at)
            && let Some(instruction) = decode(at)
        {
            let next = at + u64::from(instruction.len);
            reached.insert(at, next);
            if let Flow::Jump(target) = instruction.flow {
                pending.push(target);
            }
            if !mnemonics(&instruction).any(|word| ENDS.contains(&word)) {
                pending.push(next);
            }
        }
    }
    // A gap that is more than padding is another function, so a jump across it was a tail call.
    let mut end = 0;
    for (start, next) in reached {
        let mut at = end;
        while at < start {
            match decode(at).filter(is_padding) {
                Some(padding) => at += u64::from(padding.len),
                None => return end,
            }
        }
        end = end.max(next);
    }
    end
}

fn is_padding(instruction: &Instruction) -> bool {
    mnemonics(instruction).any(|word| word.starts_with("nop") || word == "%ax,%ax")
}

/// A prefix may come first.
fn mnemonics(instruction: &Instruction) -> impl Iterator<Item = &str> {
    instruction.text.split_whitespace().take(3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_ends_where_its_branches_do() {
        let x86 = |code: &[u8]| reachable_len(Architecture::X86_64, code);
        // je 1f; ret; nop; 1: ret; then another function
        assert_eq!(x86(&[0x74, 2, 0xc3, 0x90, 0xc3, 0x55, 0xc3]), 5);
        assert_eq!(x86(&[0x74, 3, 0xc3, 0x66, 0x90, 0xc3, 0x55]), 6);
        // jmp 2f; 1: dec %eax; 2: jne 1b; rep ret
        assert_eq!(x86(&[0xeb, 2, 0xff, 0xc8, 0x75, 0xfc, 0xf3, 0xc3, 0x55]), 8);
        // A tail call over another function.
        assert_eq!(x86(&[0xeb, 2, 0x55, 0xc3, 0xc3]), 2);
        // cbz x0, 1f; ret; 1: ret; then another function
        let arm = [0xb400_0040_u32, 0xd65f_03c0, 0xd65f_03c0, 0xd65f_03c0].map(u32::to_le_bytes);
        assert_eq!(reachable_len(Architecture::Arm64, &arm.concat()), 12);
    }
}

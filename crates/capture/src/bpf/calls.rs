//! The kernel functions that a program's machine code calls.
//!
//! The code is scanned, not disassembled. That finds every call, and a few addresses that only
//! look like calls, which cost a symbol in the recording at most.

use perfdata::extension::BpfRecord;

pub fn targets(record: &BpfRecord) -> Vec<u64> {
    let BpfRecord::Program(program) = record else { return Vec::new() };
    let scan = if cfg!(target_arch = "aarch64") { scan_arm64 } else { scan_x86 };
    let (mut rest, mut found) = (&program.code[..], Vec::new());
    for function in &program.functions {
        let Some((code, after)) = rest.split_at_checked(function.len as usize) else { break };
        scan(code, function.address, &mut found);
        rest = after;
    }
    let functions = &program.functions;
    found.retain(|target| {
        functions.iter().all(|own| target.wrapping_sub(own.address) >= own.len.into())
    });
    found.sort_unstable();
    found.dedup();
    found
}

fn scan_x86(code: &[u8], start: u64, found: &mut Vec<u64>) {
    const CALL: u8 = 0xe8;
    const JUMP: u8 = 0xe9;
    for (offset, window) in code.windows(5).enumerate() {
        if let [CALL | JUMP, a, b, c, d] = *window {
            let next = start.wrapping_add(offset as u64 + 5);
            found.push(next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()));
        }
    }
}

/// A far call builds its target in a register, 16 bits at a time.
fn scan_arm64(code: &[u8], start: u64, found: &mut Vec<u64>) {
    const BL: u32 = 0x25;
    const BLR: u32 = 0xd63f_0000;
    const MOVN: u32 = 0x125;
    const MOVZ: u32 = 0x1a5;
    const MOVK: u32 = 0x1e5;
    let mut registers = [0u64; 32];
    for (index, word) in code.as_chunks().0.iter().copied().map(u32::from_le_bytes).enumerate() {
        let (destination, shift) = (word as usize & 31, (word >> 21 & 3) * 16);
        let bits = u64::from(word >> 5 & 0xffff) << shift;
        match word >> 23 {
            MOVN => registers[destination] = !bits,
            MOVZ => registers[destination] = bits,
            MOVK => registers[destination] = registers[destination] & !(0xffff << shift) | bits,
            _ if word >> 26 == BL => {
                let distance = (word << 6) as i32 >> 4;
                found.push(start.wrapping_add_signed(index as i64 * 4 + i64::from(distance)));
            }
            _ if word & !(31 << 5) == BLR => found.push(registers[word as usize >> 5 & 31]),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn x86_call_is_relative_to_its_end() {
        let mut found = Vec::new();
        scan_x86(&[0x90, 0xe8, 0xf0, 0xff, 0xff, 0xff], 0x1000, &mut found);
        assert_eq!(found, [0xff6]);
    }

    #[test]
    fn arm64_finds_near_and_far_calls() {
        // mov x10, #-0x1235; movk x10, #0x8010, lsl 16; movk x10, #0x8000, lsl 32; blr x10; bl .-8
        let words = [0x9282_468a_u32, 0xf2b0_020a, 0xf2d0_000a, 0xd63f_0140, 0x97ff_fffe];
        let mut found = Vec::new();
        scan_arm64(words.map(u32::to_le_bytes).as_flattened(), 0x1000, &mut found);
        assert_eq!(found, [0xffff_8000_8010_edcb, 0x1008]);
    }
}

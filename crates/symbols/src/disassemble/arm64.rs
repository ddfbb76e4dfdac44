//! arm64. The BPF compiler calls a helper by building its address in a register, so constants are
//! followed from one instruction to the next.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{self, InstDecoder, Opcode, Operand};

use super::{Flow, Instruction};

/// A register, and the value that the instructions just before have put in it.
type Constant = Option<(u32, u64)>;

pub(super) fn disassemble(address: u64, code: &[u8]) -> Vec<Instruction> {
    let decoder = InstDecoder::default();
    let mut constant = None;
    let decode = |(index, bytes): (usize, &[u8])| {
        let address = address.wrapping_add(4 * index as u64);
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        let (text, flow) = match decoder.decode(&mut U8Reader::new(bytes)) {
            Ok(decoded) => describe(&decoded, address, word, constant),
            Err(_) => (format!(".inst {word:#010x}"), Flow::Other),
        };
        constant = follow_constant(word, constant);
        let text = match text.split_once(' ') {
            Some((mnemonic, operands)) => format!("{mnemonic:<6} {operands}"),
            None => text,
        };
        Instruction { address, len: bytes.len() as u8, text, flow }
    };
    code.chunks(4).enumerate().map(decode).collect()
}

fn describe(
    decoded: &a64::Instruction,
    address: u64,
    word: u32,
    constant: Constant,
) -> (String, Flow) {
    let mut text = decoded.to_string();
    let target = decoded.operands.iter().find_map(|operand| match operand {
        Operand::PCOffset(offset) => Some(address.wrapping_add_signed(*offset)),
        _ => None,
    });
    let flow = match (decoded.opcode, target, constant) {
        (Opcode::BL, Some(target), _) => Flow::Call(target),
        (
            Opcode::B | Opcode::Bcc(_) | Opcode::CBZ | Opcode::CBNZ | Opcode::TBZ | Opcode::TBNZ,
            Some(target),
            _,
        ) => Flow::Jump(target),
        (Opcode::BLR, _, Some((register, value))) if register == word >> 5 & 31 => {
            return (text, Flow::Call(value));
        }
        _ => return (text, Flow::Other),
    };
    text.truncate(text.rfind(" $").unwrap_or(text.len()));
    (text, flow)
}

/// Follows the 64-bit forms of MOVN, MOVZ and MOVK. Any other instruction ends the constant.
fn follow_constant(word: u32, before: Constant) -> Constant {
    let (register, shift) = (word & 31, (word >> 21 & 3) * 16);
    let bits = u64::from(word >> 5 & 0xffff) << shift;
    match (word >> 23, before) {
        (0x125, _) => Some((register, !bits)),
        (0x1a5, _) => Some((register, bits)),
        (0x1e5, Some((held, value))) if held == register => {
            Some((register, value & !(0xffff << shift) | bits))
        }
        _ => None,
    }
}

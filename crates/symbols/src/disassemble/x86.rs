//! x86-64, in the AT&T syntax that perf and objdump use.

use iced_x86::{Decoder, DecoderOptions, Formatter, GasFormatter, Mnemonic, OpKind};

use super::{Flow, Instruction};

pub(super) fn disassemble(address: u64, code: &[u8]) -> Vec<Instruction> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_first_operand_char_index(7);
    options.set_uppercase_hex(false);
    options.set_small_hex_numbers_in_decimal(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);

    let mut instructions = Vec::new();
    let mut offset = 0;
    while let Some(&first_byte) = code.get(offset) {
        let address = address.wrapping_add(offset as u64);
        let decoded = Decoder::with_ip(64, &code[offset..], address, DecoderOptions::NONE).decode();
        let (mut text, mut flow, mut len) = (String::new(), Flow::Other, decoded.len());
        if decoded.is_invalid() {
            (text, len) = (format!(".byte  {first_byte:#04x}"), 1);
        } else if decoded.op0_kind() == OpKind::NearBranch64 {
            formatter.format_mnemonic(&decoded, &mut text);
            flow = match decoded.mnemonic() {
                Mnemonic::Call => Flow::Call(decoded.near_branch64()),
                _ => Flow::Jump(decoded.near_branch64()),
            };
        } else {
            formatter.format(&decoded, &mut text);
        }
        instructions.push(Instruction { address, len: len as u8, text, flow });
        offset += len;
    }
    instructions
}

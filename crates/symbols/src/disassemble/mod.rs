//! Machine code as text, for either architecture on either host.

mod arm64;
mod extent;
mod x86;

pub(crate) use extent::reachable_len;
pub use unwind::Architecture;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub len: u8,
    /// Without the target of a direct call or jump, so that a name can take its place.
    pub text: String,
    pub flow: Flow,
}

/// Where an instruction may send the processor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// To the next instruction, or to a place that the code alone does not tell.
    Other,
    Call(u64),
    Jump(u64),
}

/// Decodes `code`, which starts at `address`. Bytes that are no instruction are shown as data.
pub fn disassemble(architecture: Architecture, address: u64, code: &[u8]) -> Vec<Instruction> {
    match architecture {
        Architecture::X86_64 => x86::disassemble(address, code),
        Architecture::Arm64 => arm64::disassemble(address, code),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(architecture: Architecture, address: u64, code: &[u8]) -> Vec<(String, Flow)> {
        let instructions = disassemble(architecture, address, code);
        let decoded: usize = instructions.iter().map(|it| usize::from(it.len)).sum();
        assert_eq!(decoded, code.len());
        instructions.into_iter().map(|it| (it.text, it.flow)).collect()
    }

    #[test]
    fn x86_calls_and_jumps_have_targets() {
        let code = [0x48, 0x89, 0xe5, 0xe8, 0xf8, 0x0f, 0, 0, 0x74, 0xf6, 0xff, 0xd0, 0xe8];
        let expected = [
            ("mov    %rsp,%rbp", Flow::Other),
            ("call", Flow::Call(0x2000)),
            ("je", Flow::Jump(0x1000)),
            ("call   *%rax", Flow::Other),
            (".byte  0xe8", Flow::Other),
        ];
        let expected = expected.map(|(text, flow)| (text.to_owned(), flow));
        assert_eq!(listing(Architecture::X86_64, 0x1000, &code), expected);
    }

    #[test]
    fn arm64_calls_through_a_constant_have_targets() {
        // mov x10, #~0x1233; movk x10, #0x8030, lsl 16; movk x10, #0x8000, lsl 32; blr x10;
        // cbz x0, .-16; bl .+8; blr x10
        let words: [u32; 7] =
            [0x9282466a, 0xf2b0060a, 0xf2d0000a, 0xd63f0140, 0xb4ffff80, 0x94000002, 0xd63f0140];
        let code = words.map(u32::to_le_bytes).concat();
        let listing = listing(Architecture::Arm64, 0x1000, &code);
        assert_eq!(listing[3], ("blr    x10".to_owned(), Flow::Call(0xffff_8000_8030_edcc)));
        assert_eq!(listing[4], ("cbz    x0,".to_owned(), Flow::Jump(0x1000)));
        assert_eq!(listing[5], ("bl".to_owned(), Flow::Call(0x101c)));
        assert_eq!(listing[6].1, Flow::Other);
    }
}

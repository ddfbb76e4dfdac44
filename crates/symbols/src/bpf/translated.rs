//! BPF instructions as the kernel returns them after verification.

use perfdata::extension::BpfProgram;

pub(super) const LOAD_CONSTANT: u8 = 0x18;
pub(super) const CALL: u8 = 0x85;
pub(super) const EXIT: u8 = 0x95;
pub(super) const GOTO: u8 = 0x05;
pub(super) const GOTO_FAR: u8 = 0x06;
pub(super) const GOTO_REGISTER: u8 = 0x0d;

/// In the source register of a constant: the constant is the id of a map.
pub(super) const MAP_ID: u8 = 1;
/// In the source register of a call: the callee is one of the program's own functions.
const OWN_FUNCTION: u8 = 1;
/// The verifier turns a tail call into a jump, and shows it as a call of this helper.
const TAIL_CALL: i32 = 12;

#[derive(Debug, Clone, Copy)]
pub(super) struct Instruction {
    pub code: u8,
    pub destination: u8,
    pub source: u8,
    pub offset: i16,
    pub immediate: i32,
}

pub(super) fn decode(program: &BpfProgram) -> Vec<Instruction> {
    let decode = |&[code, registers, o0, o1, i0, i1, i2, i3]: &[u8; 8]| Instruction {
        code,
        destination: registers & 15,
        source: registers >> 4,
        offset: i16::from_le_bytes([o0, o1]),
        immediate: i32::from_le_bytes([i0, i1, i2, i3]),
    };
    program.translated.as_chunks().0.iter().map(decode).collect()
}

impl Instruction {
    pub fn calls_own_function(&self) -> bool {
        self.code == CALL && self.source == OWN_FUNCTION
    }

    pub fn is_tail_call(&self) -> bool {
        self.code == CALL && self.source == 0 && self.immediate == TAIL_CALL
    }

    /// Then `immediate` is the callee's distance from the kernel's `__bpf_call_base`.
    pub fn calls_kernel(&self) -> bool {
        self.code == CALL && !self.calls_own_function() && !self.is_tail_call()
    }

    /// Such an instruction may write to its registers as well as to memory.
    pub fn is_atomic(&self) -> bool {
        self.code & 0xe7 == 0xc3
    }

    pub fn falls_through(&self) -> bool {
        !matches!(self.code, EXIT | GOTO | GOTO_FAR | GOTO_REGISTER)
    }

    /// Where this instruction, at index `at`, may jump to.
    pub fn jump_target(&self, at: usize) -> Option<usize> {
        let distance = match self.code {
            CALL | EXIT | GOTO_REGISTER => return None,
            GOTO_FAR => self.immediate,
            code if matches!(code & 7, 5 | 6) => self.offset.into(),
            _ => return None,
        };
        (at + 1).checked_add_signed(distance as isize)
    }
}

/// The first instruction of the program's own function that is called at index `at`.
pub(super) fn callee(program: &BpfProgram, code: &[Instruction], at: usize) -> Option<usize> {
    // One field holds the distance and the other the function's index. Kernels differ in which.
    let (offset, immediate) = (i32::from(code[at].offset), code[at].immediate);
    let reading = |(distance, index): (i32, i32)| {
        let function = program.functions.get(usize::try_from(index).ok().filter(|&it| it > 0)?)?;
        if program.btf_id != 0 {
            let start = function.instruction as usize;
            // In a long program the distance is cut to 16 bits.
            return (start.wrapping_sub(at + 1) as i16 == distance as i16).then_some(start);
        }
        let start = (at + 1).checked_add_signed(distance as isize)?;
        (!code.get(start.checked_sub(1)?)?.falls_through()).then_some(start)
    };
    match (reading((offset, immediate)), reading((immediate, offset))) {
        (Some(one), Some(other)) if one != other => None,
        (one, other) => one.or(other).filter(|&start| start < code.len()),
    }
}

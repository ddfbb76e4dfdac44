//! BPF instructions, and a program as its loader gives it to the kernel.

use crate::btf::Btf;
use crate::text;

/// It takes two slots. The second has the code 0.
pub const LOAD_CONSTANT: u8 = 0x18;
pub const CALL: u8 = 0x85;
pub const EXIT: u8 = 0x95;
pub const GOTO: u8 = 0x05;
pub const GOTO_FAR: u8 = 0x06;
pub const GOTO_REGISTER: u8 = 0x0d;
pub const MAY_GOTO: u8 = 0xe5;

pub const FRAME_POINTER: u8 = 10;
pub const SLOT_BYTES: u32 = 8;

/// In the source register of a [`LOAD_CONSTANT`]: what the constant stands for.
pub mod constant {
    /// By descriptor as it is submitted, and by id as the kernel returns it.
    pub const MAP: u8 = 1;
    pub const MAP_VALUE: u8 = 2;
    pub const KERNEL_VARIABLE: u8 = 3;
    pub const OWN_FUNCTION: u8 = 4;
    /// By its place in the load's array of descriptors.
    pub const LISTED_MAP: u8 = 5;
    pub const LISTED_MAP_VALUE: u8 = 6;
}

/// In the source register of a [`CALL`]: what is called.
pub mod callee {
    pub const HELPER: u8 = 0;
    pub const OWN_FUNCTION: u8 = 1;
    pub const KERNEL_FUNCTION: u8 = 2;
}

/// The verifier turns a tail call into a jump, and still shows it as a call of this helper.
const TAIL_CALL: i32 = 12;

/// One slot of a program.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub code: u8,
    pub destination: u8,
    pub source: u8,
    pub offset: i16,
    pub immediate: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// A wide constant, or bytes of the packet in the style of classic BPF.
    Special,
    Load,
    StoreConstant,
    Store,
    Arithmetic,
    /// Calls and exits too.
    Jump,
}

pub fn decode(bytes: &[u8]) -> Vec<Instruction> {
    let decode = |&[code, registers, o0, o1, i0, i1, i2, i3]: &[u8; 8]| Instruction {
        code,
        destination: registers & 15,
        source: registers >> 4,
        offset: i16::from_le_bytes([o0, o1]),
        immediate: i32::from_le_bytes([i0, i1, i2, i3]),
    };
    bytes.as_chunks().0.iter().map(decode).collect()
}

pub fn encode(instructions: &[Instruction]) -> Vec<u8> {
    let encode = |it: &Instruction| {
        let ([o0, o1], [i0, i1, i2, i3]) = (it.offset.to_le_bytes(), it.immediate.to_le_bytes());
        [it.code, it.source << 4 | it.destination & 15, o0, o1, i0, i1, i2, i3]
    };
    instructions.iter().flat_map(encode).collect()
}

impl Instruction {
    pub const fn new(code: u8, destination: u8, source: u8, offset: i16, immediate: i32) -> Self {
        Self { code, destination, source, offset, immediate }
    }

    pub fn class(&self) -> Class {
        match self.code & 7 {
            0 => Class::Special,
            1 => Class::Load,
            2 => Class::StoreConstant,
            3 => Class::Store,
            4 | 7 => Class::Arithmetic,
            _ => Class::Jump,
        }
    }

    pub fn slots(&self) -> usize {
        if self.code == LOAD_CONSTANT { 2 } else { 1 }
    }

    /// Of arithmetic and jumps: the second operand is a register, and not `immediate`.
    pub fn has_register_operand(&self) -> bool {
        self.code & 8 != 0
    }

    pub fn is_move(&self) -> bool {
        self.class() == Class::Arithmetic && self.code >> 4 == 0xb
    }

    /// Such an instruction returns 0 from its function if the packet is too short.
    pub fn is_classic_load(&self) -> bool {
        matches!(self.code & 0xe7, 0x20 | 0x40)
    }

    /// The number of the helper that it calls, before the verifier has put an address there.
    pub fn helper(&self) -> Option<i32> {
        (self.code == CALL && self.source == callee::HELPER).then_some(self.immediate)
    }

    /// It either jumps or goes on.
    pub fn is_branch(&self) -> bool {
        self.class() == Class::Jump && self.code != CALL && self.falls_through()
    }

    pub fn calls_own_function(&self) -> bool {
        self.code == CALL && self.source == callee::OWN_FUNCTION
    }

    pub fn is_tail_call(&self) -> bool {
        self.code == CALL && self.source == callee::HELPER && self.immediate == TAIL_CALL
    }

    /// Once it is verified, `immediate` is the callee's distance from `__bpf_call_base`.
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

    /// In a program as it is submitted: the start of the function that this instruction, at index
    /// `at`, calls or takes the address of.
    pub fn function_target(&self, at: usize) -> Option<usize> {
        let is_address = self.code == LOAD_CONSTANT && self.source == constant::OWN_FUNCTION;
        let target = (at + 1).checked_add_signed(self.immediate as isize);
        target.filter(|_| is_address || self.calls_own_function())
    }
}

/// A program before the verifier has seen it, so nothing in it need be valid.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Submitted {
    /// `enum bpf_prog_type`.
    pub kind: u32,
    pub name: String,
    pub instructions: Vec<Instruction>,
    /// Empty if it has none.
    pub btf: Vec<u8>,
    pub functions: Vec<FuncInfo>,
    pub lines: Vec<LineInfo>,
}

/// As the kernel's `bpf_func_info`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FuncInfo {
    pub instruction: u32,
    pub type_id: u32,
}

/// As the kernel's `bpf_line_info`. `file` and `text` are offsets of BTF strings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LineInfo {
    pub instruction: u32,
    pub file: u32,
    pub text: u32,
    pub line_and_column: u32,
}

impl LineInfo {
    /// As `line_and_column`: line 0, in a record that perfbee added and that no object has.
    pub const ADDED: u32 = 0x3ff;
}

impl Submitted {
    /// The kernel takes only 15 characters of it, and BTF has the rest.
    pub fn whole_name(&self) -> String {
        let main = self.functions.first().map(|it| it.type_id);
        let functions = Btf::parse(&self.btf).into_iter().flat_map(|btf| btf.functions());
        let mut names = functions.filter(|it| Some(it.0) == main);
        names.next().map_or_else(|| self.name.clone(), |it| text::from_bytes(it.1).into_owned())
    }

    /// The instructions with 0 for each map's descriptor, which differs from load to load.
    pub fn without_descriptors(&self) -> Vec<Instruction> {
        let clear = |&it: &Instruction| match (it.code, it.source) {
            (LOAD_CONSTANT, constant::MAP | constant::MAP_VALUE) => {
                Instruction { immediate: 0, ..it }
            }
            _ => it,
        };
        self.instructions.iter().map(clear).collect()
    }

    /// Where each function starts, in order. The first is 0.
    pub fn function_starts(&self) -> Vec<u32> {
        let code = self.instructions.iter().enumerate();
        let called = code.filter_map(|(at, it)| it.function_target(at));
        let declared = self.functions.iter().map(|it| it.instruction as usize);
        let inside = called.chain(declared).filter(|&start| start < self.instructions.len());
        let mut starts: Vec<u32> = inside.map(|start| start as u32).chain([0]).collect();
        starts.sort_unstable();
        starts.dedup();
        starts
    }
}

//! What a recording says of BPF programs. When each lived is in the kernel's own `KSYMBOL` and
//! `BPF_EVENT` records.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum BpfRecord {
    /// A later one with the same id replaces an earlier one.
    Program(Box<BpfProgram>),
    /// Written once, before the first program that uses it.
    Btf(BpfBtf),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BpfProgram {
    pub id: u32,
    /// `enum bpf_prog_type`.
    pub kind: u32,
    /// Whole if there is BTF, else cut at 15 characters by the kernel.
    pub name: String,
    pub tag: [u8; 8],
    /// 0 if it has no BTF.
    pub btf_id: u32,
    /// The main function, then its sub-functions.
    pub functions: Vec<BpfFunction>,
    /// The machine code of every function, in that order.
    #[serde(with = "serde_bytes")]
    pub code: Vec<u8>,
    /// BPF instructions as the verifier left them, with map ids in place of pointers.
    #[serde(with = "serde_bytes")]
    pub translated: Vec<u8>,
    pub lines: Vec<BpfLine>,
    pub map_ids: Vec<u32>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BpfFunction {
    pub address: u64,
    pub len: u32,
    pub tag: [u8; 8],
    /// The index of its first translated instruction.
    pub instruction: u32,
    /// Its type in the program's BTF, which has its name.
    pub type_id: u32,
}

/// Where the code of a source line starts. Stored as a tuple, since programs have thousands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "PackedLine", into = "PackedLine")]
pub struct BpfLine {
    pub address: u64,
    /// The index of its first translated instruction.
    pub instruction: u32,
    /// The offset of the file's name among the BTF strings.
    pub file: u32,
    /// The offset of the line's text among the BTF strings.
    pub text: u32,
    pub line_and_column: u32,
}

impl BpfLine {
    /// 0 for code that the compiler made up.
    pub fn line(&self) -> u32 {
        self.line_and_column >> 10
    }

    pub fn column(&self) -> u32 {
        self.line_and_column & 0x3ff
    }
}

type PackedLine = (u64, u32, u32, u32, u32);

impl From<PackedLine> for BpfLine {
    fn from((address, instruction, file, text, line_and_column): PackedLine) -> Self {
        Self { address, instruction, file, text, line_and_column }
    }
}

impl From<BpfLine> for PackedLine {
    fn from(line: BpfLine) -> Self {
        (line.address, line.instruction, line.file, line.text, line.line_and_column)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BpfBtf {
    pub id: u32,
    #[serde(with = "serde_bytes")]
    pub data: Vec<u8>,
}

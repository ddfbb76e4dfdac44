//! What the walkers in `bpf/interpreter` read and write.

use crate::sys::{Packed, Plain, include_skeleton};

include_skeleton!(skeleton, "interpreted");

pub use skeleton::InterpretedSkelBuilder as SkeletonBuilder;
pub use skeleton::types::{
    interpreter as Attached, language as LanguageNumber, program_key as ProgramKey,
    python_layout as PythonLayout, step as Step, step_kind as StepKind,
    steps_header as StepsHeader, text_header as TextHeader, text_part as TextPart,
};

macro_rules! packed {
    ($($name:ty),*) => {$(
        // SAFETY: it holds only integers.
        unsafe impl Plain for $name {}
        // SAFETY: they leave no gaps.
        unsafe impl Packed for $name {}
    )*};
}
packed!(Attached, ProgramKey, Step, StepsHeader, TextHeader);

/// As in `types.h` and `walk.h`.
pub const MOST_STEPS: usize = 1500;
pub const LONGEST_NAME: usize = 2048;
pub const LONGEST_LINE_TABLE: usize = 256 << 10;

/// What is known of a function's code, as the interpreter has it.
#[derive(Debug, Default, Hash)]
pub struct RawCode {
    pub name: String,
    pub file: String,
    pub first_line: u32,
    pub line_table: Option<Vec<u8>>,
}

/// Decodes characters of `width` bytes each. A width of 1 is Latin-1.
pub fn decode(bytes: &[u8], width: usize) -> String {
    let character = |bytes: &[u8]| {
        let number = bytes.iter().rfold(0, |number, &byte| number << 8 | u32::from(byte));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    bytes.chunks_exact(width.clamp(1, 4)).map(character).collect()
}

/// A thread that stays off the CPU while it is read.
pub struct Waiting {
    pub tid: u32,
    pub thread_pointer: u64,
    /// The address that it is in `futex` for, or 0.
    pub futex: u64,
}

/// A [`Step`] with its code in place of a key.
pub enum WaitingStep {
    Frame { code: Option<RawCode>, instruction: i32, delegates: bool },
    Anchor(u64),
    Cut,
}

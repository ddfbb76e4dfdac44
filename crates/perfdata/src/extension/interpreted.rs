//! Frames of interpreted code. A call chain has each as a made-up address, after the native frame
//! that runs it.

use serde::{Deserialize, Serialize};

/// The top byte of a made-up address. No process or kernel has memory there.
const TAG: u64 = 0x7e;
const LINE_BITS: u32 = 24;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum InterpretedRecord {
    Interpreter(Interpreter),
    Function(InterpretedFunction),
    /// No later sample has a function whose id is less.
    Retired {
        below: u32,
    },
}

/// A binary whose interpreted frames are recorded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Interpreter {
    /// Such as `Python 3.12`.
    pub name: String,
    /// As a mapping record has it.
    pub path: String,
    /// If the binary is a program with the interpreter built in: how the interpreter's symbols start.
    pub symbol_prefixes: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct InterpretedFunction {
    pub id: u32,
    pub name: String,
    pub file: String,
    pub first_line: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct InterpretedFrame {
    pub function: u32,
    /// 0 if it is not known.
    pub line: u32,
}

impl InterpretedFrame {
    /// A frame whose code could not be read.
    pub const UNKNOWN: Self = Self { function: 0, line: 0 };
    /// The thread waits for the interpreter's global lock, or hands it over.
    pub const GLOBAL_LOCK: Self = Self { function: 1, line: 0 };
    /// The ids of functions count up from here.
    pub const FIRST_ID: u32 = 16;

    pub fn address(self) -> u64 {
        let line = if self.line >> LINE_BITS == 0 { self.line } else { 0 };
        TAG << 56 | u64::from(self.function) << LINE_BITS | u64::from(line)
    }

    #[inline]
    pub fn at(address: u64) -> Option<Self> {
        let (function, line) = ((address >> LINE_BITS) as u32, address as u32 % (1 << LINE_BITS));
        (address >> 56 == TAG).then_some(Self { function, line })
    }
}

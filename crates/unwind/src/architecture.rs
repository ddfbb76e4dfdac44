//! The registers that unwinding needs, by their DWARF numbers.

pub(crate) const REGISTERS: usize = 33;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Architecture {
    X86_64,
    Arm64,
}

impl Architecture {
    /// From the name that `uname -m` prints and a recording stores.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "x86_64" => Some(Self::X86_64),
            "aarch64" | "arm64" => Some(Self::Arm64),
            _ => None,
        }
    }

    pub(crate) fn frame_pointer(self) -> usize {
        if self == Self::X86_64 { 6 } else { 29 }
    }

    pub(crate) fn stack_pointer(self) -> usize {
        if self == Self::X86_64 { 7 } else { 31 }
    }

    pub(crate) fn return_address(self) -> usize {
        if self == Self::X86_64 { 16 } else { 30 }
    }

    pub(crate) fn program_counter(self) -> usize {
        if self == Self::X86_64 { 16 } else { 32 }
    }

    /// The DWARF number of the register that perf gives this number.
    pub(crate) fn dwarf_number(self, number: usize) -> Option<usize> {
        match (self, number) {
            (Self::X86_64, 0..=8) => Some([0, 3, 2, 1, 4, 5, 6, 7, 16][number]),
            (Self::X86_64, 16..=23) => Some(number - 8),
            (Self::Arm64, 0..=32) => Some(number),
            _ => None,
        }
    }
}

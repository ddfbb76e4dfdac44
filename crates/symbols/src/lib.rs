//! From an address to its function, source line and instructions.

pub mod bpf;
pub mod disassemble;

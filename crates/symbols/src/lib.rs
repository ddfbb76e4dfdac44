//! From an address to its function, source line and instructions.
//!
//! [`Symbolizer`] answers for native, JIT-compiled and kernel code, and [`bpf`] for BPF programs.

mod binary;
pub mod bpf;
mod debuginfod;
mod demangle;
pub mod disassemble;
mod dwarf;
mod elf;
mod files;
mod go;
mod jit;
mod kernel;
mod packing;
mod problems;
mod running;
mod search;
mod shared;
mod stored;
mod symbolizer;
mod table;
mod unwind;
#[cfg_attr(test, allow(unused_mut))]
mod user;

use std::path::PathBuf;
use std::sync::Arc;

pub use jit::JitAddress;
pub use shared::{Jits, Symbolizer};

/// Where to look for symbols, beside the usual places.
#[derive(Debug, Default, Clone)]
pub struct SearchOptions {
    /// A folder that stands for the root of the recorded machine.
    pub symfs: Option<PathBuf>,
    /// A copy of the recorded machine's `/proc/kallsyms`.
    pub kallsyms: Option<PathBuf>,
    pub vmlinux: Option<PathBuf>,
    pub no_demangle: bool,
}

/// A file named in [`SearchOptions`] cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {flag} {}: {cause}", path.display())]
pub struct Error {
    flag: &'static str,
    path: PathBuf,
    cause: String,
}

/// A binary, the kernel, a module, or the JIT-compiled code of one process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ImageId(pub u32);

#[derive(Debug, Clone)]
pub struct Symbol {
    /// Demangled as perf shows it.
    pub name: Arc<str>,
    /// In the same terms as the offset that was asked for.
    pub start: u64,
    pub len: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct SourceFrame {
    pub function: Option<Arc<str>>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    /// The source of the line, for BPF only.
    pub text: Option<Arc<str>>,
}

/// How unwinding a user stack ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unwound {
    /// At the thread's first function.
    Whole,
    /// The callers go on beyond the part of the stack that was copied.
    StackCopyTooShort,
    /// Nothing says where the next caller is.
    Stopped,
}

//! From an address to its function, source line and instructions.
//!
//! [`Symbolizer`] answers for native, JIT-compiled and kernel code, and [`bpf`] for BPF programs.
//! Records go in through `&mut self`. Look-ups take `&self` and may run on many threads: what they
//! answer, and the notices, do not depend on their order.

// Caches that threads share, and files.
mod compression;
mod files;
mod flag;
mod once_map;

// Names and instructions, whatever file they come from.
mod demangle;
pub mod disassemble;
mod symbol_table;

// What one file holds.
mod elf;
mod simpleperf;

// Finding the files, and saying why not.
pub mod archive;
mod debuginfod;
mod problems;
mod running;
mod search;

// A binary with its debug files.
mod dso;
mod dwarf;
mod reopened;

// The kinds of code.
pub mod bpf;
mod jit;
mod kernel;
mod user;

// From a name to places in a file.
pub mod probes;

// The entry to all but BPF.
mod symbolizer;

use std::path::PathBuf;
use std::sync::Arc;

pub use jit::{JitAddress, Jits};
pub use symbolizer::Symbolizer;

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

//! A function and a source line, as a location in a stack has them.

use std::sync::Arc;

use symbols::bpf::COMPILER_GENERATED;

use crate::{CodeKind, Module, UNKNOWN};

#[derive(Debug, Clone)]
pub struct Frame {
    pub module: Arc<Module>,
    pub symbol: Option<Arc<str>>,
    /// The function has no symbol. Its unwind entry bounds it, and `symbol` is made of its binary
    /// and its start.
    pub stripped: bool,
    /// Bytes from the start of the real function.
    pub symbol_offset: u64,
    pub file: Option<Arc<str>>,
    /// 0 for code that the compiler made up.
    pub line: Option<u32>,
    /// The text of the line, which only BPF programs carry.
    pub text: Option<Arc<str>>,
    pub inlined: bool,
}

impl Frame {
    /// The symbol as perf shows it.
    pub fn name(&self) -> &str {
        self.symbol.as_deref().unwrap_or(UNKNOWN)
    }

    /// Its symbol, unless that was made up.
    pub fn own_symbol(&self) -> Option<&str> {
        self.symbol.as_deref().filter(|_| !self.stripped)
    }

    /// The name in the source: a BPF function's without `bpf_prog_` and its tag.
    pub fn plain_name(&self) -> &str {
        tag_and_name(self.name())
            .map(|(_, name)| name)
            .filter(|_| self.module.kind == CodeKind::Bpf)
            .unwrap_or(self.name())
    }

    /// The file without its folders.
    pub fn file_name(&self) -> Option<&str> {
        self.file.as_deref()?.rsplit('/').next()
    }

    /// `file.c:12`.
    pub fn source_line(&self) -> Option<String> {
        Some(match (self.file_name()?, self.line?) {
            (file, 0) => format!("{file}:{}", self.text.as_deref().unwrap_or(COMPILER_GENERATED)),
            (file, line) => format!("{file}:{line}"),
        })
    }
}

/// The parts of a symbol `bpf_prog_TAG_NAME`.
pub(crate) fn tag_and_name(symbol: &str) -> Option<(u64, &str)> {
    let (tag, name) = symbol.strip_prefix("bpf_prog_")?.split_at_checked(16)?;
    Some((u64::from_str_radix(tag, 16).ok()?, name.strip_prefix('_')?))
}

//! From a location to its function and its source line.

use std::sync::Arc;

use symbols::Symbol;
use symbols::bpf::COMPILER_GENERATED;

use crate::location::slot;
use crate::symbol_cache::Function;
use crate::{CodeKind, LocationId, Module, Recording, UNKNOWN};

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
        without_tag(self.name())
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

/// NAME, of a symbol `bpf_prog_TAG_NAME`.
pub(crate) fn without_tag(symbol: &str) -> Option<&str> {
    symbol.strip_prefix("bpf_prog_")?.get(16..)?.strip_prefix('_')
}

impl Recording {
    /// The real function at a location. It reads no debug information.
    pub fn symbol(&mut self, id: LocationId) -> Option<Symbol> {
        Some(self.find_function(id)?.symbol)
    }

    fn find_function(&mut self, id: LocationId) -> Option<Function> {
        if let Some(known) = self.symbol_cache.get(id) {
            return known.clone();
        }
        let location = self.locations.get(id);
        let found = match (&location.module.function, location.module.image) {
            (Some(code), _) => Some(Symbol {
                name: location.module.name.clone(),
                start: code.address,
                len: code.len.into(),
            }),
            (None, Some(image)) => {
                // An interrupted address looks like a return address in a kernel stack. One that is
                // the first byte of a function was not reached by returning.
                let entry = (location.is_return && location.module.kind == CodeKind::Kernel)
                    .then(|| self.symbolizer.symbol(image, location.offset))
                    .flatten()
                    .filter(|symbol| {
                        symbol.start == location.offset && !symbol.name.starts_with("__pfx_")
                    });
                entry.or_else(|| self.symbolizer.symbol(image, location.instruction()))
            }
            (None, None) => None,
        };
        let found = found.map(|symbol| Function { symbol, stripped: false }).or_else(|| {
            let image = location.module.image?;
            let symbol = self.symbolizer.stripped_function(image, location.instruction())?;
            Some(Function { symbol, stripped: true })
        });
        self.symbol_cache.insert(id, &found);
        found
    }

    /// The real function at a location, as a frame without a source line.
    pub fn function(&mut self, id: LocationId) -> Frame {
        let function = self.find_function(id);
        let stripped = function.as_ref().is_some_and(|function| function.stripped);
        let symbol = function.map(|function| function.symbol);
        let location = self.locations.get(id);
        Frame {
            module: location.module.clone(),
            symbol_offset: symbol
                .as_ref()
                .map_or(0, |symbol| location.offset.saturating_sub(symbol.start)),
            symbol: symbol.map(|symbol| symbol.name),
            stripped,
            file: None,
            line: None,
            text: None,
            inlined: false,
        }
    }

    /// The real function at a location, with the innermost line there if lines are wanted.
    pub fn real_frame(&mut self, id: LocationId, with_line: bool) -> Frame {
        let real = self.function(id);
        match with_line {
            true => {
                let Frame { file, line, text, .. } = self.frames(id)[0].clone();
                Frame { file, line, text, ..real }
            }
            false => real,
        }
    }

    /// The frames at a location, with their lines: inlined functions first, the real one last.
    /// There is always at least one. This reads debug information, which can take seconds.
    pub fn frames(&mut self, id: LocationId) -> Arc<[Frame]> {
        if let Some(known) = slot(&mut self.frame_cache, id.index()) {
            return known.clone();
        }
        let real = self.function(id);
        let location = self.locations.get(id);
        let offset = if real.symbol.is_some() && real.symbol_offset == 0 {
            location.offset
        } else {
            location.instruction()
        };
        let sources = match (location.module.program(), location.module.image) {
            (Some(program), _) => self.bpf.source(program, offset),
            (None, Some(image)) => self.symbolizer.source(image, offset),
            (None, None) => Vec::new(),
        };
        let count = sources.len();
        let frames = sources.into_iter().enumerate().map(|(index, source)| {
            let inlined = index + 1 < count;
            // DWARF may know a function whose symbol was stripped.
            let by_source = inlined || real.own_symbol().is_none() && source.function.is_some();
            Frame {
                symbol: if by_source { source.function } else { real.symbol.clone() },
                stripped: real.stripped && !by_source,
                file: source.file,
                line: source.line,
                text: source.text,
                inlined,
                ..real.clone()
            }
        });
        let frames: Arc<[Frame]> =
            if count == 0 { [real.clone()].into() } else { frames.collect() };
        self.frame_cache[id.index()] = Some(frames.clone());
        frames
    }
}

//! The interpreters that a recording names, and their functions.

use std::sync::Arc;

use perfdata::extension::{InterpretedFrame, InterpretedRecord, Interpreter};
use rustc_hash::FxHashMap;

use crate::Module;
use crate::location::{GLOBAL_LOCK, SourceFunction};

/// The module of the frames that stand for no source.
const INTERPRETER: &str = "[interpreter]";

pub struct Interpreted {
    /// By path.
    interpreters: FxHashMap<String, Interpreter>,
    /// By id: the source file, and the function's offset in it.
    functions: FxHashMap<u32, (Arc<Module>, u64)>,
    /// By path: those that new functions go into.
    files: FxHashMap<String, Arc<Module>>,
    /// No later sample has a function whose id is less.
    retired_below: u32,
    /// It has the lock as its first function, and no second.
    sourceless: Arc<Module>,
}

impl Default for Interpreted {
    fn default() -> Self {
        let sourceless = Module::source_file(INTERPRETER, INTERPRETER);
        sourceless.add_source_function(SourceFunction { name: GLOBAL_LOCK.into(), first_line: 0 });
        Self {
            interpreters: FxHashMap::default(),
            functions: FxHashMap::default(),
            files: FxHashMap::default(),
            retired_below: 0,
            sourceless,
        }
    }
}

/// A file whose name many share is known by its folder too.
fn short_name(path: &str) -> &str {
    let parts =
        if path.ends_with("/__init__.py") || path.ends_with("/__main__.py") { 2 } else { 1 };
    path.rmatch_indices('/').nth(parts - 1).map_or(path, |(slash, _)| &path[slash + 1..])
}

impl Interpreted {
    pub(crate) fn add_record(&mut self, record: InterpretedRecord) {
        match record {
            InterpretedRecord::Interpreter(it) => {
                drop(self.interpreters.insert(it.path.clone(), it))
            }
            InterpretedRecord::Function(function) => {
                let module = self
                    .files
                    .entry(function.file)
                    .or_insert_with_key(|path| Module::source_file(short_name(path), path));
                let (name, first_line) = (function.name.into(), function.first_line);
                let offset = module.add_source_function(SourceFunction { name, first_line });
                self.functions.insert(function.id, (module.clone(), offset));
            }
            // A module only grows, so it must go with its functions.
            InterpretedRecord::Retired { below } => {
                self.retired_below = below;
                self.files.clear();
            }
        }
    }

    pub(crate) fn has_interpreters(&self) -> bool {
        !self.interpreters.is_empty()
    }

    pub(crate) fn interpreter(&self, binary: &Module) -> Option<&Interpreter> {
        self.interpreters.get(&*binary.path)
    }

    /// The module and the offset of a frame's location.
    pub(crate) fn place(&self, frame: InterpretedFrame) -> (&Arc<Module>, u64) {
        match self.functions.get(&frame.function) {
            Some((module, offset)) => (module, offset + u64::from(frame.line)),
            None if frame == InterpretedFrame::GLOBAL_LOCK => (&self.sourceless, 0),
            None => (&self.sourceless, 1 << u32::BITS),
        }
    }

    pub(crate) fn forget_history(&mut self) {
        let below = std::mem::take(&mut self.retired_below);
        if below > 0 {
            self.functions.retain(|&id, _| id >= below);
        }
    }
}

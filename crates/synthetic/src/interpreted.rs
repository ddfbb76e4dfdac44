//! Interpreted code, as `record -g` writes it.

use std::collections::HashMap;
use std::sync::Arc;

use perfdata::Extension;
use perfdata::extension::{InterpretedFrame, InterpretedFunction, InterpretedRecord, Interpreter};

use crate::recording::Synthetic;

/// How many lines each function has.
const LINES: u32 = 10;

impl Synthetic {
    /// Says that the binary at `path` is an interpreter. `[GIL]` becomes a frame.
    pub fn interpreter(&mut self, path: &str, symbol_prefixes: &[&str]) -> &mut Self {
        let symbol_prefixes = symbol_prefixes.iter().map(|&it| it.into()).collect();
        let it = Interpreter { name: "Python 3.12".into(), path: path.into(), symbol_prefixes };
        self.add_frames([("[GIL]".into(), InterpretedFrame::GLOBAL_LOCK)]);
        self.extension(Extension::Interpreted(InterpretedRecord::Interpreter(it)))
    }

    /// A function of the running process. `NAME:LINE` becomes a frame for each of its lines.
    pub fn interpreted(&mut self, id: u32, name: &str, file: &str, first_line: u32) -> &mut Self {
        let frame = |line| (format!("{name}:{line}"), InterpretedFrame { function: id, line });
        self.add_frames((first_line..first_line + LINES).map(frame));
        let function = InterpretedFunction { id, name: name.into(), file: file.into(), first_line };
        self.extension(Extension::Interpreted(InterpretedRecord::Function(function)))
    }

    fn add_frames(&mut self, frames: impl IntoIterator<Item = (String, InterpretedFrame)>) {
        let frames: HashMap<_, _> = frames.into_iter().map(|it| (it.0, it.1.address())).collect();
        self.mapped.entry(self.pid).or_default().push((0, Arc::new(frames)));
    }
}

//! Hides an interpreter's own frames from the stacks that have those of the code that it runs.
//!
//! What the interpreter does for a line, such as a look-up or a collection of garbage, becomes that
//! line's own cost. What it calls in other binaries stays, as the line's callee.

use crate::{CodeKind, LocationId, Recording, StackEntry, slot};

/// How `python -X perf` starts the names of the stubs that stand for its functions.
const STUB_PREFIX: &str = "py::";

/// By location: whether it is an interpreter's.
#[derive(Default)]
pub(super) struct InterpreterFrames(Vec<Option<bool>>);

impl InterpreterFrames {
    pub fn has(&mut self, recording: &Recording, at: LocationId) -> bool {
        *slot(&mut self.0, at.index()).get_or_insert_with(|| is_interpreters(recording, at))
    }

    /// Returns whether the stack has interpreted frames. The thread's entry point stays.
    pub fn hide(&mut self, recording: &Recording, stack: &mut Vec<StackEntry>) -> bool {
        let is_interpreted = |entry: &StackEntry| {
            let location = recording.location(entry.location);
            location.module.kind == CodeKind::Interpreted && !location.is_global_lock()
        };
        if !stack.iter().any(is_interpreted) {
            return false;
        }
        let entry_point = stack.pop();
        stack.retain(|entry| !self.has(recording, entry.location));
        stack.extend(entry_point);
        true
    }
}

fn is_interpreters(recording: &Recording, at: LocationId) -> bool {
    let module = &recording.location(at).module;
    let starts_with =
        |prefix: &str| recording.symbol(at).is_some_and(|it| it.name.starts_with(prefix));
    match recording.names.interpreted.interpreter(module).map(|it| &it.symbol_prefixes) {
        _ if module.kind != CodeKind::User => false,
        Some(prefixes) => prefixes.is_empty() || prefixes.iter().any(|it| starts_with(it)),
        None => module.is_jit() && starts_with(STUB_PREFIX),
    }
}

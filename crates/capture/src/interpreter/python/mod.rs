//! CPython 3.9 and later.

mod layout;
mod line_table;
mod scopes;

mod binary;
mod sources;

mod waiting;

pub use binary::{Build, recognize};
pub use layout::known_versions;
pub use line_table::decode as lines;
pub use sources::Sources;
pub use waiting::walk as walk_waiting;

/// How the symbols of its interface start.
pub const SYMBOL_PREFIXES: [&str; 2] = ["Py", "_Py"];

/// Whether code knows the classes and functions that it is defined in.
pub fn has_qualified_names(minor: u16) -> bool {
    minor >= 11
}

/// Whether each frame has a loop of its own, which leaves no address on the stack to find it by.
pub fn has_loop_for_each_frame(minor: u16) -> bool {
    minor < 11
}

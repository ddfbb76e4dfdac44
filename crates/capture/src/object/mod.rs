//! BPF object files: opening them, setting their constants, and loading their programs.
//!
//! Nothing is pinned or attached, and no pinned map is used in place of a new one.

mod elf;
mod handle;
pub(crate) mod types;

mod maps;

mod file;
mod load;

pub use file::{Declared, ObjectFile};
pub use load::{Attempt, Code, LoadedObject, LoadedProgram, Log};
pub use maps::DeclaredMap;

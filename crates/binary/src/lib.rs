//! Which file was mapped. The recorder writes down the answer and keeps a copy; the reader checks
//! the files that it finds against it.

pub mod address_space;
mod build_id;
pub mod cache;
mod content;
mod debug_files;
mod folder;
mod identity;
pub mod inventory;
pub mod kallsyms;
mod outline;
mod source;

pub use build_id::BuildId;
pub use debug_files::{DEBUG_ROOT, DebugPlaces};
pub use folder::{Folder, path_of_descriptor, readable};
pub use identity::{Identities, MappedFile, Proof, VDSO, Version, without_deleted};
pub use outline::Outline;
pub use source::Source;

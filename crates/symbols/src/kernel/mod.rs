//! The kernel and its modules, in run-time addresses.
//!
//! perfbee's recordings carry their kernel symbols. perf's name only a build id, and the address
//! that one symbol had, by which a list from another boot is moved into place.

mod image;
mod kallsyms;
mod module;

pub use image::Kernel;
pub use module::Module;

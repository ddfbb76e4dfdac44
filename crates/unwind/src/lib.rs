//! From registers and a copy of the stack to return addresses, for either architecture on either
//! host. It opens no file: its user makes [`Tables`] of each binary's bytes, and says which
//! [`Code`] is at an address.

mod architecture;
mod bytes;
mod elf;
mod rule;

// Where rules come from.
mod dwarf;
mod go;
mod scan;
mod stubs;

// The rules of one binary.
mod cache;
mod tables;

// One step, and all of them.
mod end;
mod stack;
mod step;
mod walk;

#[cfg(test)]
mod tests;

pub use architecture::Architecture;
pub use dwarf::FrameTable;
pub use end::End;
pub use go::{GoFunction, GoTable};
pub use rule::{Code, Rule};
pub use stack::Piece;
pub use step::Registers;
pub use tables::Tables;
pub use walk::{Frame, Thread, link_register, unwind};

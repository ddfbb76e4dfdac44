//! The cost of each source line and instruction of a function or a BPF program.
//!
//! [`CodeCosts::gather`] sums a profile once, and [`CodeCosts::listing`] then lays out any function.

mod parts;

mod lines;
mod source;

mod submitted;

mod bpf;
mod interpreted;
mod native;

mod costs;

mod choice;

pub use choice::Choice;
pub use costs::CodeCosts;
pub use lines::{Lines, Position};
pub use parts::{Column, Figure, Instruction, Line, ListedFunction, ListedProgram, Listing};

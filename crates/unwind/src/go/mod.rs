//! Go's own tables.

mod frames;
mod table;

pub use table::{GoFunction, GoTable};

//! Samples summed by the keys of `--sort`. A [`Query`] goes into a [`Summation`], and a [`Table`]
//! comes out for each selection of events.

mod cell;
mod program_cells;

mod keys;

mod query;

mod callers;
mod numbers;
mod waited;

mod alike;
mod entries;
mod hierarchy;

mod sums;

mod leaves;

mod summation;
mod whole_programs;

pub use callers::{Branch, Callers, Path};
pub use cell::Cell;
pub use entries::{Entry, Example, Table};
pub use keys::Key;
pub use query::{CallGraph, Label, Query};
pub use summation::Summation;
pub use waited::Waited;
pub use whole_programs::add_whole_programs;

#[cfg(test)]
mod tests;

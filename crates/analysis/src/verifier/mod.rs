//! Reads the verifier's log: what it walked, and why it rejected a program.

mod line;
mod stacks;

mod counts;
mod summary;

mod trail;

mod walker;

mod walk;

mod loops;
mod rejection;

mod findings;

#[cfg(test)]
mod tests;

pub use findings::{Findings, LoopCost, Place};
pub use rejection::Rejection;
pub use summary::Summary;
pub use walk::Walk;

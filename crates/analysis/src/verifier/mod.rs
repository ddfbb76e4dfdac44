//! Reads the verifier's log: what it walked, and why it rejected a program.

mod line;
mod stacks;

mod summary;
mod walker;

mod walk;

mod loops;
mod rejection;

mod findings;

pub use findings::{Findings, LoopCost, Place};
pub use rejection::Rejection;
pub use summary::Summary;
pub use walk::Walk;

//! Code that processes compiled while they ran.

mod dump;
mod followed;
mod functions;
mod image;
mod map;
mod missing;
mod process;
mod processes;
#[cfg(test)]
mod tests;

pub use processes::{JitAddress, Jits};

//! Catching BPF programs, however and whenever they are loaded.

mod hooks;
mod others;
pub mod process;
mod programs;
mod recorded;
mod short_lived;

//! Profiles as folded stacks, SVG, HTML, pprof and Firefox files.
//!
//! Each format writes the rows of one [`analysis::waits::Table`], and the recording's notices.

mod about;
pub mod firefox;
pub mod folded;
mod function;
pub mod html;
pub mod pprof;
pub mod svg;
mod tree;
mod trie;

pub use about::{duration, total};

/// Which frames a stack is made of.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// Read debug information, for the inlined functions of native code.
    pub inline: bool,
}

//! The shapes of a profile as files: folded stacks, SVG, HTML, pprof, Firefox and Perfetto.
//!
//! Each format writes an [`analysis::Selected`], and the recording's notices.

// Modules use only those above them.
mod about;

pub mod firefox;
pub mod folded;
pub mod html;
pub mod lcov;
pub mod perfetto;
pub mod pprof;
pub mod svg;

pub use about::{duration, total};

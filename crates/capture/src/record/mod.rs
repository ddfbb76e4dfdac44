//! Sampling into a stream of perf records.

mod options;
mod source;

pub use options::{CallGraph, Options};
pub use source::{Sink, Source, SourceError};

//! Sampling into a stream of perf records.

mod binaries;
mod cache;
mod cgroups;
mod clock;
mod control;
mod events;
mod existing;
mod header;
mod history;
mod inspect;
mod jit;
mod kallsyms;
mod kernel;
mod notices;
mod options;
mod output;
mod overlap;
mod plan;
mod probe;
mod recorder;
mod remapped;
pub(crate) mod ring;
mod runtime_code;
mod sentinel;
mod siblings;
mod source;

pub use binary::cache::default_folder as default_cache;
pub use cgroups::legacy_controller;
pub use clock::now;
pub use control::Control;
pub use history::Snapshot;
pub use options::{CallGraph, Options, Rate};
pub use output::Output;
pub use probe::probe;
pub use recorder::{Recorder, Summary};
pub use source::{Activity, Sink, Source, SourceError};

use crate::probe::Cause;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot sample {event}: {cause}")]
    Open { event: String, cause: Cause },
    #[error("cannot sample: {0}")]
    Rings(Cause),
    #[error("{0}")]
    Refused(String),
    #[error("cannot write the recording")]
    Write(#[source] std::io::Error),
    #[error("{0}")]
    Source(SourceError),
    #[error(transparent)]
    Target(#[from] crate::target::Error),
    #[error(transparent)]
    Event(#[from] crate::event::Error),
    #[error(transparent)]
    System(#[from] std::io::Error),
}

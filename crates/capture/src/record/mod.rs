//! Sampling into a stream of perf records.

mod binaries;
mod cache;
mod cgroups;
mod control;
mod copying;
mod doctor;
mod events;
mod existing;
mod header;
mod history;
mod inspect;
mod jit;
mod kernel;
mod listing;
mod notices;
mod order;
mod output;
mod overlap;
mod pipeline;
mod plan;
mod recorder;
mod remapped;
mod rings;
mod runtime_code;
mod siblings;
mod sieve;
mod stacks;
mod summary;
mod user;

pub use binary::cache::default_folder as default_cache;
pub use cache::add_to_cache;
pub use cgroups::legacy_controller;
pub use control::{Control, Order};
pub use doctor::probe;
pub use header::machine_features;
pub use history::{Files, Snapshot, Switch};
pub use output::Output;
pub use recorder::Recorder;
pub use summary::Summary;

use crate::source::SourceError;
pub use crate::source::{CallGraph, Gate, Options, Rate};
use crate::sys::Cause;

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

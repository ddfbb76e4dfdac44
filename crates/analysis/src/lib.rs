//! Replays a recording into resolved samples and profiles.
//!
//! A [`Replay`] streams [`Sample`]s in time order. Their threads and locations are ids, which its
//! [`Recording`] turns into names. A [`Profile`] sums samples by stack.

pub mod annotate;
mod backlog;
mod cgroup;
mod context;
pub mod diff;
mod filter;
mod frame;
mod input;
mod location;
mod location_table;
mod losses;
mod profile;
pub mod programs;
mod recording;
mod replay;
pub mod split_event;
mod stacks;
mod symbol_cache;
pub mod tracepoint;
pub mod waits;

pub use cgroup::Container;
pub use context::Context;
pub use filter::{Filter, Names, TimeRanges};
pub use frame::Frame;
pub use location::{BpfFunction, CodeKind, Location, LocationId, Module, slot};
pub use perfdata::extension::Notice;
pub use perfdata::{Event, attr, text};
pub use profile::{Profile, Row, Total};
pub use recording::{History, Recording, Thread, ThreadId};
pub use replay::{Options, Replay, Sample, StackEntry};
pub use stacks::StackId;

/// What stands for a name that the recording does not give.
pub const UNKNOWN: &str = "[unknown]";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}: {cause}")]
    Input { path: String, cause: String },
    #[error("{0}")]
    Options(String),
}

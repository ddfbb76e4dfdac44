//! Replays a recording into resolved samples and profiles.
//!
//! A [`Replay`] streams [`Sample`]s in time order. Their threads and locations are ids, which its
//! [`Recording`] turns into names. A [`Profile`] sums samples by stack.

// Modules use only those above them. First come the plain types and tools.
mod cgroup;
mod estimate;
mod location;
mod marker;
mod numbering;
pub mod parallel;
pub mod split_event;

mod frame;
mod interpreted;

// The three parts of a recording, and a sample of it.
mod ids;
mod names;
mod sample;

mod about;

mod recording;

// What one sample or stack means.
mod context;
pub mod counts;
mod filter;
mod replay;
pub mod tracepoint;
pub mod verifier;

// Sums.
mod profile;
mod selection;

pub mod programs;
pub mod waits;

pub mod path;
mod view;

pub mod function;
mod selected;

// What views show.
pub mod breakdown;
pub mod coverage;
pub mod listing;
pub mod slices;
pub mod timeline;
pub mod tree;

pub mod diff;
mod notices;
pub mod table;

mod shown;

#[cfg(test)]
mod shape_tests;

pub use about::About;
pub use cgroup::Container;
pub use context::{Context, is_idling};
pub use estimate::Estimate;
pub use filter::{Filter, NameList, Parent, SpanChoice, TimeRanges};
pub use frame::Frame;
pub use ids::{Ids, Thread, ThreadId};
pub use location::{BpfFunction, CodeKind, Location, LocationId, Module, slot};
use marker::Marker;
pub use names::Names;
pub use notices::notices;
pub use numbering::Numbering;
pub use perfdata::extension::{Notice, NoticeCode, NoticeSubject};
pub use perfdata::{Event, attr, text};
pub use profile::{Cost, Profile, Row, StackId, Total};
pub use recording::Recording;
pub use replay::{Options, Replay, Samples};
pub use sample::{GapCause, Sample, StackEntry, StackGap, Wait};
pub use selected::Selected;
pub use selection::Selection;
pub use shown::{Shown, is_for_header};

/// What stands for a name that the recording does not give.
pub const UNKNOWN: &str = "[unknown]";
/// The last frame of a stack that could not be finished.
pub const INCOMPLETE: &str = "[incomplete]";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}: {cause}")]
    Input { path: String, cause: String },
    #[error("{0}")]
    Options(String),
}

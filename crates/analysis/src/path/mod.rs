//! Whose time a span is: the critical path through a timeline, and what makes spans slow.

mod threads;

mod stand_in;

mod walk;

mod chains;
mod lanes;

mod charge;

mod excess;
mod sketch;

mod latency;

pub use charge::Paths;
pub use excess::{Excess, Step};
pub use lanes::{Lanes, Spell};
pub use latency::{Bucket, Latency, SlowSpan};
pub use perfdata::extension::{Pause, Span, Waker};
pub use sketch::{Route, Sketch, Turn};
pub use threads::{Followed, Threads};
pub use walk::State;

pub use crate::about::{Life, Schedule};

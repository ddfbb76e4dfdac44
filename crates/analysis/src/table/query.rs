//! What a table shows.

use perfdata::exact::Exact;

use super::keys::Key;
use crate::function::FramePolicy;
use crate::{LocationId, Recording};

#[derive(Debug, Clone)]
pub struct Query {
    pub keys: Vec<Key>,
    /// Callers are charged for what they call too.
    pub children: bool,
    pub graph: Option<CallGraph>,
    pub policy: FramePolicy,
    pub full_paths: bool,
    pub max_stack: usize,
    /// Entries under this share are left out.
    pub percent_limit: f64,
    /// Shares are of the samples that pass the filter.
    pub relative: bool,
}

/// The stacks that are kept under each entry.
#[derive(Debug, Clone, Copy)]
pub struct CallGraph {
    pub from_caller: bool,
    pub label: Label,
    /// Entries under this share get none.
    pub least_percent: f64,
}

/// What tells the frames of a call graph apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Label {
    Function,
    Address,
    Srcline,
}

impl Query {
    /// Each sample's own cost by these keys.
    pub fn by(keys: Vec<Key>) -> Self {
        Self {
            keys,
            children: false,
            graph: None,
            policy: FramePolicy::InlineAll,
            full_paths: false,
            max_stack: usize::MAX,
            percent_limit: 0.0,
            relative: false,
        }
    }

    #[inline]
    pub(super) fn cut<'a>(&self, stack: &'a [LocationId]) -> &'a [LocationId] {
        &stack[..stack.len().min(self.max_stack)]
    }

    pub(super) fn reads_lines(&self) -> bool {
        self.keys.iter().any(|key| key.reads_lines())
    }

    /// Whether its entries are lines, whose hits were counted.
    pub(super) fn shows_counts(&self, recording: &Recording) -> bool {
        let is_counted = |event| Exact::of(event) == Some(Exact::Executed);
        self.keys.contains(&Key::Srcline) && recording.events().iter().any(is_counted)
    }

    pub(super) fn keys_read_stack(&self) -> bool {
        self.keys.iter().any(|key| key.reads_stack())
    }
}

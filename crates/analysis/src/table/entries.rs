//! A finished table.

use super::callers::{Callers, Path};
use super::cell::Cell;
use super::waited::Waited;
use crate::counts::LineCounts;
use crate::programs::Summary;
use crate::{LocationId, Selection, StackId, Total};

pub struct Table {
    pub selection: Selection,
    /// What the shares are of.
    pub total: Total,
    /// The costliest first.
    pub entries: Vec<Entry>,
    pub callers: Callers,
}

#[derive(Default)]
pub struct Entry {
    /// One for each key.
    pub cells: Vec<Cell>,
    pub own: Total,
    /// With what it calls, if the query has children.
    pub whole: Total,
    /// Its stacks, if its call graph is shown.
    pub paths: Vec<Path>,
    /// The waits that `whole` holds.
    pub waited: Option<Box<Waited>>,
    /// Of its source line, in a recording of exact counts.
    pub counts: Option<Box<LineCounts>>,
    /// The BPF program, if it is a whole one.
    pub program: Option<Box<Summary>>,
    pub example: Option<Example>,
}

/// The first of the stacks of an entry, and the first of the locations.
#[derive(Clone, Copy)]
pub struct Example {
    pub stack: StackId,
    pub location: LocationId,
}

impl Table {
    pub fn percent(&self, part: Total) -> f64 {
        part.percent_of(self.total)
    }
}

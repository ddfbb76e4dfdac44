//! One finished table of a report.

use analysis::programs::Summary;
use analysis::waits::{ThreadTotals, View};
use analysis::{LocationId, StackId, Total};

use super::callers::{Callers, Path};
use super::cell::Cell;
use super::wall::Waited;

pub struct Section {
    pub name: String,
    /// What the shares are of.
    pub total: Total,
    /// The costliest first.
    pub entries: Vec<Entry>,
    pub callers: Callers,
    pub view: Option<View>,
    /// Periods are shown as times.
    pub is_time: bool,
    pub threads: Vec<ThreadTotals>,
}

#[derive(Default)]
pub struct Entry {
    /// One for each key.
    pub cells: Vec<Cell>,
    pub own: Total,
    /// With what it calls, if the layout has children.
    pub whole: Total,
    /// Its stacks, if its call graph is shown.
    pub paths: Vec<Path>,
    /// The waits that `whole` holds.
    pub waited: Option<Box<Waited>>,
    /// The BPF program, if it is a whole one.
    pub program: Option<Box<Summary>>,
    pub example: Option<Example>,
}

/// One of the stacks of an entry, and one of the locations.
#[derive(Clone, Copy)]
pub struct Example {
    pub stack: StackId,
    pub location: LocationId,
}

impl Section {
    pub fn percent(&self, part: Total) -> f64 {
        part.percent_of(self.total)
    }
}

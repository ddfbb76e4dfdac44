//! The samples that a screen is made from.

use std::sync::Arc;

use analysis::programs::{self, Grouping, Summary};

use analysis::Selection;
use analysis::{Profile, Recording, Row, Total};

use super::functions::{Function, Functions};
use super::sheet;

/// A whole file, or one interval of a live view.
pub struct Snapshot {
    profile: Profile,
    /// At least one.
    pub selections: Vec<Selection>,
    /// For each table. The kernel's statistics move on, so they are read at once.
    programs: Vec<Vec<Summary>>,
    /// How long the interval was. `None` for a file.
    pub seconds: Option<f64>,
}

/// Narrows every screen to some of the stacks.
#[derive(Clone, PartialEq)]
pub enum Zoom {
    Function(Function),
    Program(Arc<str>),
    Process { pid: u32, name: String },
}

/// Which of a snapshot's samples to look at.
#[derive(Default)]
pub struct Focus {
    /// An index into [`Snapshot::tables`].
    pub selection: usize,
    /// The waits, in place of that table.
    pub waits: bool,
    pub zooms: Vec<Zoom>,
}

pub struct Scope<'a> {
    pub recording: &'a Recording<'a>,
    /// Its rows are only those in focus.
    pub profile: &'a Profile,
    /// Its total is what shares are of.
    pub selection: Selection,
    pub unzoomed: Total,
    /// Of the whole snapshot.
    pub programs: &'a [Summary],
    pub is_zoomed: bool,
    pub is_live: bool,
}

impl Snapshot {
    pub fn new(
        recording: &Recording,
        profile: Profile,
        selections: Vec<Selection>,
        seconds: Option<f64>,
    ) -> Self {
        let summarize = |selection: &Selection| {
            programs::summarize(recording, &profile, &selection.events, Grouping::ByName)
        };
        let mut programs: Vec<Vec<Summary>> = selections.iter().map(summarize).collect();
        // In a live view the kernel's figures and the samples are of slightly different intervals.
        let timed = programs.iter_mut().flatten().filter_map(|summary| summary.kernel.as_mut());
        timed.for_each(|kernel| kernel.disagrees &= seconds.is_none());
        Self { profile, selections, programs, seconds }
    }

    pub fn has_samples(&self) -> bool {
        !self.profile.rows.is_empty()
    }

    pub fn look<T>(
        &mut self,
        recording: &Recording,
        focus: &Focus,
        at: impl FnOnce(&mut Scope<'_>) -> T,
    ) -> T {
        let mut selection = match focus.waits {
            true => Selection::of_waits(recording, &self.profile),
            false => self.selections[focus.selection].clone(),
        };
        let mut rows: Vec<Row> =
            self.profile.rows.iter().copied().filter(|it| selection.has(it)).collect();
        let unzoomed = selection.total;
        for zoom in &focus.zooms {
            zoom.narrow(recording, &self.profile, &mut rows);
            selection.total = Total::default();
            rows.iter().for_each(|row| selection.total.add(row.samples, row.period));
        }
        std::mem::swap(&mut self.profile.rows, &mut rows);
        let seen = at(&mut Scope {
            recording,
            profile: &self.profile,
            selection,
            unzoomed,
            programs: &self.programs[focus.selection],
            is_zoomed: !focus.zooms.is_empty(),
            is_live: self.seconds.is_some(),
        });
        self.profile.rows = rows;
        seen
    }
}

impl Zoom {
    pub fn name(&self) -> String {
        match self {
            Self::Function(function) => function.title(),
            Self::Program(name) => name.to_string(),
            Self::Process { name, .. } => name.clone(),
        }
    }

    fn narrow(&self, recording: &Recording, profile: &Profile, rows: &mut Vec<Row>) {
        let mut functions = Functions::default();
        rows.retain(|row| {
            let stack = profile.stack(row.stack);
            match self {
                Self::Function(function) => stack.iter().any(|&at| {
                    let number = functions.number(recording, at);
                    functions.get(number) == function
                }),
                Self::Program(name) => match programs::innermost(recording, stack) {
                    Some(depth) => programs::name_at(recording, stack[depth]) == *name,
                    None => programs::dispatch(recording, profile, row)
                        .is_some_and(|it| it.name == *name),
                },
                Self::Process { pid, .. } => recording.thread(row.thread).pid == *pid,
            }
        });
    }
}

impl Scope<'_> {
    pub fn percent(&self, part: Total) -> f64 {
        part.percent_of(self.selection.total)
    }

    /// Blank for nothing.
    pub fn share(&self, part: Total) -> String {
        if part == Total::default() { String::new() } else { sheet::share(self.percent(part)) }
    }

    /// The text of the recording's notice with this code.
    pub fn notice(&mut self, code: analysis::NoticeCode) -> Option<String> {
        let mut notices = analysis::notices(self.recording).into_iter();
        notices.find(|notice| notice.code == code).map(|notice| notice.text)
    }
}

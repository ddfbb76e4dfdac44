//! The samples that a screen is made from.

use std::sync::Arc;

use analysis::programs::{self, Grouping, Summary};
use analysis::waits::{Kind, Table};
use analysis::{Profile, Recording, Row, Total};

use super::functions::{Function, Functions};
use super::sheet;
use crate::report::percent;

/// A whole file, or one interval of a live view.
pub struct Snapshot {
    profile: Profile,
    /// At least one.
    pub tables: Vec<Table>,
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
    pub table: usize,
    /// The waits, in place of that table.
    pub waits: bool,
    pub zooms: Vec<Zoom>,
}

pub struct Scope<'a> {
    pub recording: &'a Recording<'a>,
    /// Its rows are only those in focus.
    pub profile: &'a Profile,
    /// Its total is what shares are of.
    pub table: Table,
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
        tables: Vec<Table>,
        seconds: Option<f64>,
    ) -> Self {
        let summarize = |table: &Table| {
            programs::summarize(recording, &profile, &table.events, Grouping::ByName)
        };
        let mut programs: Vec<Vec<Summary>> = tables.iter().map(summarize).collect();
        // In a live view the kernel's figures and the samples are of slightly different intervals.
        let timed = programs.iter_mut().flatten().filter_map(|summary| summary.kernel.as_mut());
        timed.for_each(|kernel| kernel.disagrees &= seconds.is_none());
        Self { profile, tables, programs, seconds }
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
        let mut table = match focus.waits {
            true => self.waits(recording),
            false => self.tables[focus.table].clone(),
        };
        let mut rows: Vec<Row> =
            self.profile.rows.iter().copied().filter(|it| table.has(it)).collect();
        let unzoomed = table.total;
        for zoom in &focus.zooms {
            zoom.narrow(recording, &self.profile, &mut rows);
            table.total = Total::default();
            rows.iter().for_each(|row| table.total.add(row.samples, row.period));
        }
        std::mem::swap(&mut self.profile.rows, &mut rows);
        let seen = at(&mut Scope {
            recording,
            profile: &self.profile,
            table,
            unzoomed,
            programs: &self.programs[focus.table],
            is_zoomed: !focus.zooms.is_empty(),
            is_live: self.seconds.is_some(),
        });
        self.profile.rows = rows;
        seen
    }

    fn waits(&self, recording: &Recording) -> Table {
        let all = recording.events();
        let events: Vec<usize> = (0..all.len()).filter(|&at| Kind::is_wait(&all[at])).collect();
        let mut total = Total::default();
        let totals = events.iter().map(|&event| self.profile.total(event));
        totals.for_each(|sum| total.add(sum.samples, sum.period));
        Table { name: "waiting time".into(), events, total, is_time: true, view: None }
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
        percent(part, self.table.total)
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

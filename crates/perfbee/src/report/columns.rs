//! The columns of a report as text, for the terminal and the browser.

use std::borrow::Cow;
use std::rc::Rc;

use analysis::Recording;
use analysis::counts::Branch;
use analysis::table::{Entry, Key, Table};
use analysis::text::printable;
use analysis::waits::{Kind, Lengths, View};
use export::duration;

use super::layout::Layout;
use super::programs;
use crate::program_facts::NOT_SAMPLED;

/// One long name must not push every other row's columns off the screen.
pub const WIDEST_PADDING: usize = 100;
/// Fields of a cell that get a column of their own, if any row has them.
const EXTRAS: [(Key, &str, &str); 3] = [
    (Key::Cgroup, "container_id", "Container"),
    (Key::Cgroup, "pod_uid", "Pod"),
    (Key::Srcline, "source", "Source"),
];

pub struct Column {
    pub heading: &'static str,
    pub is_number: bool,
    /// Its cells, one after another.
    text: String,
    ends: Vec<usize>,
}

impl Column {
    fn new<'a, Text: AsRef<str>>(
        heading: &'static str,
        is_number: bool,
        table: &'a Table,
        mut cell: impl FnMut(&'a Entry) -> Text,
    ) -> Self {
        let mut text = String::new();
        let ends = table.entries.iter().map(|entry| {
            text.push_str(cell(entry).as_ref());
            text.len()
        });
        Self { heading, is_number, ends: ends.collect(), text }
    }

    pub fn cell(&self, row: usize) -> &str {
        &self.text[row.checked_sub(1).map_or(0, |above| self.ends[above])..self.ends[row]]
    }

    pub fn width(&self) -> usize {
        let widest = (0..self.ends.len()).map(|row| characters(self.cell(row))).max().unwrap_or(0);
        widest.min(WIDEST_PADDING).max(self.heading.len())
    }
}

pub fn characters(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

pub fn columns(layout: &Layout, recording: &Recording, table: &Table) -> Vec<Column> {
    let args = &layout.args;
    // Most rows of a long report have the share of the row above.
    let mut last = (None, Rc::<str>::from(""));
    let mut share = |total| {
        if last.0.replace(total) != Some(total) {
            last.1 = format!("{:7.2}%", table.percent(total)).into();
        }
        last.1.clone()
    };
    let mut columns = Vec::new();
    if layout.query.children {
        columns.push(Column::new("Children", true, table, |entry| share(entry.whole)));
    }
    let own = if layout.query.children { "Self" } else { "Overhead" };
    columns.push(Column::new(own, true, table, |entry| {
        let is_unseen = entry.program.as_ref().is_some_and(|it| it.not_sampled.is_some());
        if is_unseen { NOT_SAMPLED.into() } else { share(entry.own) }
    }));
    let is_wait = |&event: &usize| Kind::is_wait(&recording.events()[event]);
    if table.selection.view.is_some() || table.selection.events.iter().any(is_wait) {
        columns.extend(time_columns(layout, table));
    }
    if args.show_nr_samples {
        columns
            .push(Column::new("Samples", true, table, |entry| format!("{:12}", entry.own.samples)));
    }
    if args.show_total_period {
        columns
            .push(Column::new("Period", true, table, |entry| format!("{:12}", entry.own.period)));
    }
    if table.entries.iter().any(|entry| entry.counts.is_some()) {
        columns.push(Column::new("Hits", true, table, |entry| {
            entry.counts.as_ref().map(|it| it.hits.to_string()).unwrap_or_default()
        }));
        columns.push(Column::new("Taken", true, table, |entry| {
            Branch::shares(entry.counts.iter().flat_map(|it| it.branches()))
        }));
    }
    for (index, key) in layout.query.keys.iter().enumerate() {
        columns.push(Column::new(key.heading(), false, table, |entry| {
            match entry.cells[index].text() {
                Cow::Borrowed(name) => printable(name),
                address => address,
            }
        }));
    }
    // With -t, the columns follow from the flags alone.
    if args.field_separator.is_some() {
        return columns;
    }
    for (key, field, heading) in EXTRAS {
        let Some(index) = layout.query.keys.iter().position(|&it| it == key) else { continue };
        let column = Column::new(heading, false, table, |entry| {
            let value = entry.cells[index].field(field).unwrap_or_default();
            printable(value.as_str().unwrap_or_default()).into_owned()
        });
        columns.extend((!column.text.is_empty()).then_some(column));
    }
    let has_programs = table.entries.iter().any(|entry| entry.program.is_some());
    for (heading, is_number, fact) in programs::FACTS.into_iter().filter(|_| has_programs) {
        let column = Column::new(heading, is_number, table, |entry| {
            printable(&entry.program.as_deref().and_then(fact).unwrap_or_default()).into_owned()
        });
        let is_new = columns.iter().all(|it| it.heading != heading);
        columns.extend((is_new && !column.text.is_empty()).then_some(column));
    }
    columns
}

/// With -t, times are plain nanoseconds.
fn time_columns(layout: &Layout, table: &Table) -> Vec<Column> {
    let time = |nanoseconds: u64| match layout.args.field_separator {
        Some(_) => nanoseconds.to_string(),
        None => duration(nanoseconds),
    };
    let of_waits = |heading, cell: &dyn Fn(&str, &Lengths) -> String| {
        Column::new(heading, true, table, |entry| {
            let longer = entry.waited.as_ref().map(|waited| waited.longer());
            longer.map(|(state, lengths)| cell(state, lengths)).unwrap_or_default()
        })
    };
    let mut columns = vec![Column::new("Time", true, table, |entry| time(entry.whole.period))];
    if table.selection.view == Some(View::Cpu) {
        return columns;
    }
    columns.push(of_waits("Waits", &|_, lengths| lengths.count().to_string()));
    let tells_state = layout.query.keys.iter().any(|key| matches!(key, Key::State | Key::Reason));
    if table.selection.view.is_some() && !tells_state {
        columns.push(of_waits("Of State", &|state, _| state.to_owned()));
    }
    columns.push(of_waits("p50", &|_, lengths| time(lengths.percentile(50.0))));
    columns.push(of_waits("p99", &|_, lengths| time(lengths.percentile(99.0))));
    columns.push(of_waits("Max", &|_, lengths| time(lengths.max())));
    columns
}

//! The columns of a report as text, for the terminal and the browser.

use std::borrow::Cow;
use std::rc::Rc;

use analysis::Recording;
use analysis::counts::Branch;
use analysis::table::{Cell, Entry, Key, Table};
use analysis::text::printable;
use analysis::waits::{Kind, Lengths, View};
use export::duration;

use super::fields::Field;
use super::layout::Layout;
use super::programs;
use crate::program_facts::NOT_SAMPLED;

/// One long name must not push every other row's columns off the screen.
pub const WIDEST_PADDING: usize = 100;
/// For each level of `--hierarchy`.
const INDENT: &str = "   ";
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
    let lists = |field| layout.fields.list.contains(&field);
    if layout.query.children || lists(Field::Children) {
        columns.push(Column::new("Children", true, table, |entry| share(entry.whole)));
    }
    let own = if layout.query.children { "Self" } else { "Overhead" };
    columns.push(Column::new(own, true, table, |entry| {
        let is_unseen = entry.program.as_ref().is_some_and(|it| it.not_sampled.is_some());
        let cell = if is_unseen { NOT_SAMPLED.into() } else { share(entry.own) };
        match args.hierarchy && args.field_separator.is_none() {
            true => {
                let (depth, below) =
                    (entry.cells.len() - 1, layout.query.keys.len() - entry.cells.len());
                format!("{}{cell}{}", INDENT.repeat(depth), INDENT.repeat(below)).into()
            }
            false => cell,
        }
    }));
    let is_wait = |&event: &usize| Kind::is_wait(&recording.events()[event]);
    if table.selection.view.is_some() || table.selection.events.iter().any(is_wait) {
        columns.extend(time_columns(layout, table));
    }
    if args.show_nr_samples || lists(Field::Samples) {
        columns
            .push(Column::new("Samples", true, table, |entry| format!("{:12}", entry.own.samples)));
    }
    if args.show_total_period || lists(Field::Period) {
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
    let keys = &layout.query.keys;
    if args.hierarchy && args.field_separator.is_none() {
        let heading = keys.iter().map(|key| key.heading().trim()).collect::<Vec<_>>().join(" / ");
        let mut column = Column::new("", false, table, |entry| {
            let depth = entry.cells.len() - 1;
            format!("{}{}", INDENT.repeat(depth), name(&entry.cells[depth]).trim_start())
        });
        column.heading = heading.leak();
        columns.push(column);
        return columns;
    }
    for (index, key) in keys.iter().enumerate() {
        columns.push(Column::new(key.heading(), false, table, |entry| {
            entry.cells.get(index).map(name).unwrap_or_default()
        }));
    }
    if layout.fields.replace_figures() {
        columns = in_order_of_fields(layout, columns, own);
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

fn name(cell: &Cell) -> Cow<'_, str> {
    match cell.text() {
        Cow::Borrowed(name) => printable(name),
        address => address,
    }
}

/// The columns that `-F` lists, and then those of the other keys. `own` heads the share.
fn in_order_of_fields(layout: &Layout, mut columns: Vec<Column>, own: &'static str) -> Vec<Column> {
    let heading = |field: &Field| match field {
        Field::Children => "Children",
        Field::Overhead => own,
        Field::Samples => "Samples",
        Field::Period => "Period",
        Field::Key(key) => key.heading(),
    };
    let listed = |column: &Column| {
        let is_key = |field: &Field| matches!(field, Field::Key(_));
        layout
            .fields
            .list
            .iter()
            .position(|it| heading(it) == column.heading && is_key(it) != column.is_number)
    };
    columns.retain(|column| !column.is_number || listed(column).is_some());
    columns.sort_by_key(|column| listed(column).unwrap_or(usize::MAX));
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

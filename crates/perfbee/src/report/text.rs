//! A report in the layout of `perf report --stdio`.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::rc::Rc;

use analysis::text::printable;
use analysis::waits::{Lengths, View};
use analysis::{Notice, Recording};
use export::duration;

use super::keys::Key;
use super::layout::Layout;
use super::section::{Entry, Section};
use super::{Args, programs, wall};
use crate::{csv, output};

/// One long name must not push every other row's columns off the screen.
const WIDEST_PADDING: usize = 100;
const SPACES: &str = match str::from_utf8(&[b' '; WIDEST_PADDING]) {
    Ok(spaces) => spaces,
    Err(_) => "",
};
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
        section: &'a Section,
        mut cell: impl FnMut(&'a Entry) -> Text,
    ) -> Self {
        let mut text = String::new();
        let ends = section.entries.iter().map(|entry| {
            text.push_str(cell(entry).as_ref());
            text.len()
        });
        Self { heading, is_number, ends: ends.collect(), text }
    }

    pub fn cell(&self, row: usize) -> &str {
        &self.text[row.checked_sub(1).map_or(0, |above| self.ends[above])..self.ends[row]]
    }

    fn width(&self) -> usize {
        let widest = (0..self.ends.len()).map(|row| characters(self.cell(row))).max().unwrap_or(0);
        widest.min(WIDEST_PADDING).max(self.heading.len())
    }
}

fn characters(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

pub fn write(
    out: &mut impl Write,
    args: &Args,
    layout: &Layout,
    recording: &Recording,
    sections: &[Section],
    notices: &[Notice],
) -> io::Result<()> {
    if args.header {
        write_loose(out, args, |out| super::write_header(out, recording))?;
    }
    if !args.quiet {
        // A saved report keeps its warnings. A terminal has just shown them.
        if !io::stdout().is_terminal() {
            write_loose(out, args, |out| output::write_warnings(out, notices))?;
        }
        writeln!(out, "#\n# Total Lost Samples: {}", recording.about.lost())?;
    }
    for section in sections {
        if let Some(view) = section.view.filter(|_| !args.quiet) {
            if view == View::Wall && !section.threads.is_empty() {
                writeln!(out, "#")?;
                write_loose(out, args, |out| {
                    wall::write_threads(out, recording, &section.threads)
                })?;
            }
            let (time, samples) = (duration(section.total.period), section.total.samples);
            writeln!(out, "#\n# View '{}': {time} in {samples} samples\n#", view.name())?;
        } else if !args.quiet {
            let (samples, name) = (with_unit(section.total.samples), printable(&section.name));
            write_loose(out, args, |out| {
                writeln!(out, "#\n# Samples: {samples} of event '{name}'")
            })?;
            writeln!(out, "# Event count (approx.): {}\n#", section.total.period)?;
        }
        write_section(out, args, layout, section)?;
        if !args.quiet && args.field_separator.is_none() {
            programs::write_tail_calls(out, section)?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Writes lines that hold names and are no rows.
fn write_loose(
    out: &mut impl Write,
    args: &Args,
    lines: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    let mut text = Vec::new();
    lines(&mut text)?;
    out.write_all(&csv::loose_lines(&text, args.field_separator.as_deref()))
}

fn write_section(
    out: &mut impl Write,
    args: &Args,
    layout: &Layout,
    section: &Section,
) -> io::Result<()> {
    let columns = columns(args, layout, section);
    let widths: Vec<usize> = columns.iter().map(Column::width).collect();
    let separator = args.field_separator.as_deref();
    let mut line = String::new();
    let mut write_line =
        |out: &mut dyn Write, margin: &str, cells: &mut dyn Iterator<Item = &str>| {
            line.clear();
            for (index, ((cell, column), width)) in cells.zip(&columns).zip(&widths).enumerate() {
                line.push_str(if index == 0 { margin } else { separator.unwrap_or("  ") });
                let padding = &SPACES[..width.saturating_sub(characters(cell))];
                match separator {
                    Some(separator) => line.push_str(&as_field(cell, separator, column.is_number)),
                    None if column.is_number => line.extend([padding, cell]),
                    None if index + 1 == columns.len() => line.push_str(cell),
                    None => line.extend([cell, padding]),
                }
            }
            writeln!(out, "{}", if separator.is_some() { &line } else { line.trim_end() })
        };
    if !args.quiet {
        write_line(out, "# ", &mut columns.iter().map(|column| column.heading))?;
        if separator.is_none() {
            let dots: Vec<_> = widths.iter().map(|&width| ".".repeat(width)).collect();
            write_line(out, "# ", &mut dots.iter().map(String::as_str))?;
            writeln!(out, "#")?;
        }
    }
    for (row, entry) in section.entries.iter().enumerate() {
        let margin = if separator.is_some() { "" } else { "  " };
        write_line(out, margin, &mut columns.iter().map(|column| column.cell(row)))?;
        if let Some(style) = &layout.graph {
            match separator {
                Some(_) => write_loose(out, args, |out| style.write(out, section, entry))?,
                None => style.write(out, section, entry)?,
            }
        }
    }
    Ok(())
}

pub fn columns(args: &Args, layout: &Layout, section: &Section) -> Vec<Column> {
    // Most rows of a long report have the share of the row above.
    let mut last = (None, Rc::<str>::from(""));
    let mut share = |total| {
        if last.0.replace(total) != Some(total) {
            last.1 = format!("{:7.2}%", section.percent(total)).into();
        }
        last.1.clone()
    };
    let mut columns = Vec::new();
    if layout.children {
        columns.push(Column::new("Children", true, section, |entry| share(entry.whole)));
    }
    let own = if layout.children { "Self" } else { "Overhead" };
    columns.push(Column::new(own, true, section, |entry| {
        let is_unseen = entry.program.as_ref().is_some_and(|it| it.not_sampled.is_some());
        if is_unseen { crate::program_facts::NOT_SAMPLED.into() } else { share(entry.own) }
    }));
    if section.is_time {
        columns.extend(time_columns(args, layout, section));
    }
    if args.show_nr_samples {
        columns.push(Column::new("Samples", true, section, |entry| {
            format!("{:12}", entry.own.samples)
        }));
    }
    if args.show_total_period {
        columns
            .push(Column::new("Period", true, section, |entry| format!("{:12}", entry.own.period)));
    }
    for (index, key) in layout.keys.iter().enumerate() {
        columns.push(Column::new(key.heading(), false, section, |entry| {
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
        let Some(index) = layout.keys.iter().position(|&it| it == key) else { continue };
        let column = Column::new(heading, false, section, |entry| {
            let value = entry.cells[index].field(field).unwrap_or_default();
            printable(value.as_str().unwrap_or_default()).into_owned()
        });
        columns.extend((!column.text.is_empty()).then_some(column));
    }
    let has_programs = section.entries.iter().any(|entry| entry.program.is_some());
    for (heading, is_number, fact) in programs::FACTS.into_iter().filter(|_| has_programs) {
        let column = Column::new(heading, is_number, section, |entry| {
            printable(&entry.program.as_deref().and_then(fact).unwrap_or_default()).into_owned()
        });
        let is_new = columns.iter().all(|it| it.heading != heading);
        columns.extend((is_new && !column.text.is_empty()).then_some(column));
    }
    columns
}

/// With -t, times are plain nanoseconds.
fn time_columns(args: &Args, layout: &Layout, section: &Section) -> Vec<Column> {
    let time = |nanoseconds: u64| match args.field_separator {
        Some(_) => nanoseconds.to_string(),
        None => duration(nanoseconds),
    };
    let of_waits = |heading, cell: &dyn Fn(&str, &Lengths) -> String| {
        Column::new(heading, true, section, |entry| {
            let longer = entry.waited.as_ref().map(|waited| waited.longer());
            longer.map(|(state, lengths)| cell(state, lengths)).unwrap_or_default()
        })
    };
    let mut columns = vec![Column::new("Time", true, section, |entry| time(entry.whole.period))];
    if section.view == Some(View::Cpu) {
        return columns;
    }
    columns.push(of_waits("Waits", &|_, lengths| lengths.count().to_string()));
    let tells_state = layout.keys.iter().any(|key| matches!(key, Key::State | Key::Reason));
    if section.view.is_some() && !tells_state {
        columns.push(of_waits("Of State", &|state, _| state.to_owned()));
    }
    columns.push(of_waits("p50", &|_, lengths| time(lengths.percentile(50.0))));
    columns.push(of_waits("p99", &|_, lengths| time(lengths.percentile(99.0))));
    columns.push(of_waits("Max", &|_, lengths| time(lengths.max())));
    columns
}

/// A name must not add a column, open a quotation or be run by a spreadsheet.
fn as_field(text: &str, separator: &str, is_number: bool) -> String {
    let text = text.trim();
    if is_number {
        return text.to_owned();
    }
    csv::as_unquoted_text(&text.replace(separator, ".")).into_owned()
}

/// As perf rounds the count in a heading.
fn with_unit(mut count: u64) -> String {
    let mut unit = ' ';
    for next in ['K', 'M', 'G'] {
        if count > 1000 {
            (count, unit) = (count / 1000, next);
        }
    }
    format!("{count}{unit}")
}

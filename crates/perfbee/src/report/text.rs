//! A report in the layout of `perf report --stdio`.

use std::io::{self, IsTerminal, Write};

use analysis::table::Table;
use analysis::text::printable;
use analysis::waits::{ThreadTotals, View};
use analysis::{Notice, Recording, parallel};
use export::duration;

use super::args::Args;
use super::columns::{Column, WIDEST_PADDING, characters, columns};
use super::layout::Layout;
use super::{header, programs, threads};
use crate::{csv, output};

const SPACES: &str = match str::from_utf8(&[b' '; WIDEST_PADDING]) {
    Ok(spaces) => spaces,
    Err(_) => "",
};
/// So many rows are one thread's part, without call graphs and with them.
const ROWS_AT_ONCE: usize = 2048;
const GRAPHS_AT_ONCE: usize = 16;

pub fn write(
    out: &mut impl Write,
    layout: &Layout,
    recording: &Recording,
    tables: &[Table],
    threads: &[ThreadTotals],
    notices: &[Notice],
) -> io::Result<()> {
    let args = &layout.args;
    if args.header {
        write_loose(out, args, |out| header::write_header(out, recording))?;
    }
    if !args.quiet {
        // A saved report keeps its warnings. A terminal has just shown them.
        if !io::stdout().is_terminal() {
            write_loose(out, args, |out| output::write_warnings(out, notices))?;
        }
        writeln!(out, "#\n# Total Lost Samples: {}", recording.about.lost())?;
    }
    for table in tables {
        if let Some(view) = table.selection.view.filter(|_| !args.quiet) {
            if matches!(view, View::Wall | View::CriticalPath) && !threads.is_empty() {
                writeln!(out, "#")?;
                write_loose(out, args, |out| threads::write(out, recording, threads))?;
            }
            let (time, samples) = (duration(table.total.period), table.total.samples);
            writeln!(out, "#\n# View '{}': {time} in {samples} samples\n#", view.name())?;
        } else if !args.quiet && table.selection.is_exact(recording) {
            let (name, count) = (&table.selection.name, table.total.period);
            writeln!(out, "#\n# Event '{name}'\n# Event count (exact): {count}\n#")?;
        } else if !args.quiet {
            let (samples, name) =
                (with_unit(table.total.samples), printable(&table.selection.name));
            write_loose(out, args, |out| {
                writeln!(out, "#\n# Samples: {samples} of event '{name}'")
            })?;
            writeln!(out, "# Event count (approx.): {}\n#", table.total.period)?;
        }
        write_table(out, layout, recording, table)?;
        if !args.quiet && args.field_separator.is_none() {
            programs::write_tail_calls(out, table)?;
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

fn write_table(
    out: &mut impl Write,
    layout: &Layout,
    recording: &Recording,
    table: &Table,
) -> io::Result<()> {
    let (args, columns) = (&layout.args, columns(layout, recording, table));
    let widths: Vec<usize> = columns.iter().map(Column::width).collect();
    let separator = args.field_separator.as_deref();
    let put_line = |text: &mut Vec<u8>, margin: &str, cells: &mut dyn Iterator<Item = &str>| {
        let start = text.len();
        let mut put = |parts: &[&str]| parts.iter().for_each(|part| text.extend(part.as_bytes()));
        for (index, ((cell, column), width)) in cells.zip(&columns).zip(&widths).enumerate() {
            let gap = if index == 0 { margin } else { separator.unwrap_or("  ") };
            let padding = &SPACES[..width.saturating_sub(characters(cell))];
            match separator {
                Some(separator) => put(&[gap, &as_field(cell, separator, column.is_number)]),
                None if column.is_number => put(&[gap, padding, cell]),
                None if index + 1 == columns.len() => put(&[gap, cell]),
                None => put(&[gap, cell, padding]),
            }
        }
        if separator.is_none() {
            text.truncate(start + text[start..].trim_ascii_end().len());
        }
        text.push(b'\n');
    };
    if !args.quiet {
        let mut text = Vec::new();
        put_line(&mut text, "# ", &mut columns.iter().map(|column| column.heading));
        if separator.is_none() {
            let dots: Vec<_> = widths.iter().map(|&width| ".".repeat(width)).collect();
            put_line(&mut text, "# ", &mut dots.iter().map(String::as_str));
            text.extend(b"#\n");
        }
        out.write_all(&text)?;
    }

    let margin = if separator.is_some() { "" } else { "  " };
    let has_graphs = table.entries.iter().rposition(|entry| !entry.paths.is_empty());
    let (with_graphs, without) = table.entries.split_at(has_graphs.map_or(0, |last| last + 1));
    let parts = with_graphs.chunks(GRAPHS_AT_ONCE).chain(without.chunks(ROWS_AT_ONCE));
    let parts =
        parts.scan(0, |next, part| Some((std::mem::replace(next, *next + part.len()), part)));
    let parts: Vec<_> = parts.collect();
    let print = |(): &mut (), part: usize| {
        let (mut text, (first, entries)) = (Vec::new(), parts[part]);
        for (entry, row) in entries.iter().zip(first..) {
            put_line(&mut text, margin, &mut columns.iter().map(|column| column.cell(row)));
            match (&layout.graph, separator) {
                (None, _) => {}
                (Some(style), None) => style.write(&mut text, table, entry)?,
                (Some(style), Some(_)) => {
                    write_loose(&mut text, args, |out| style.write(out, table, entry))?;
                }
            }
        }
        Ok(text)
    };
    let (mut workers, mut written) = (vec![(); parallel::threads(parts.len())], Ok(()));
    parallel::in_order(parts.len(), &mut workers, print, |text: io::Result<Vec<u8>>| {
        if written.is_ok() {
            written = text.and_then(|text| out.write_all(&text));
        }
    });
    written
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

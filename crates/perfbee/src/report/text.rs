//! A report in the layout of `perf report --stdio`.

use std::io::{self, IsTerminal, Write};

use analysis::text::printable;
use analysis::waits::{Lengths, View};
use analysis::{Notice, Recording};
use export::duration;

use super::keys::Key;
use super::table::{Entry, Layout, Section};
use super::{Args, programs, wall};

/// One long name must not push every other row's columns off the screen.
const WIDEST_PADDING: usize = 100;
/// Fields of a cell that get a column of their own, if any row has them.
const EXTRAS: [(&str, &str); 3] =
    [("container_id", "Container"), ("pod_uid", "Pod"), ("source", "Source")];

pub struct Column {
    pub heading: &'static str,
    pub is_number: bool,
    pub cells: Vec<String>,
}

impl Column {
    fn new(
        heading: &'static str,
        is_number: bool,
        section: &Section,
        cell: impl Fn(&Entry) -> String,
    ) -> Self {
        Self { heading, is_number, cells: section.entries.iter().map(cell).collect() }
    }

    fn width(&self) -> usize {
        let widest = self.cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
        widest.min(WIDEST_PADDING).max(self.heading.len())
    }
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
        super::write_header(out, recording)?;
    }
    if !args.quiet {
        // A saved report keeps its warnings. A terminal has just shown them.
        for notice in notices.iter().filter(|notice| notice.warning && !io::stdout().is_terminal())
        {
            writeln!(out, "# Warning: {}", printable(&notice.text))?;
        }
        writeln!(out, "#\n# Total Lost Samples: {}", recording.lost())?;
    }
    for section in sections {
        if let Some(view) = section.view.filter(|_| !args.quiet) {
            if view == View::Wall && !section.threads.is_empty() {
                writeln!(out, "#")?;
                wall::write_threads(out, recording, &section.threads)?;
            }
            let (time, samples) = (duration(section.total.period), section.total.samples);
            writeln!(out, "#\n# View '{}': {time} in {samples} samples\n#", view.name())?;
        } else if !args.quiet {
            let (samples, name) = (with_unit(section.total.samples), printable(&section.name));
            writeln!(out, "#\n# Samples: {samples} of event '{name}'")?;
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

fn write_section(
    out: &mut impl Write,
    args: &Args,
    layout: &Layout,
    section: &Section,
) -> io::Result<()> {
    let columns = columns(args, layout, section);
    let widths: Vec<usize> = columns.iter().map(Column::width).collect();
    let line = |cell: &dyn Fn(usize) -> String| match args.field_separator.as_deref() {
        Some(separator) => {
            let cells = (0..columns.len())
                .map(|index| as_field(&cell(index), separator, columns[index].is_number));
            cells.collect::<Vec<_>>().join(separator)
        }
        None => {
            let padded =
                columns.iter().zip(&widths).enumerate().map(|(index, (column, &width))| {
                    let cell = cell(index);
                    if column.is_number {
                        format!("{cell:>width$}")
                    } else {
                        format!("{cell:<width$}")
                    }
                });
            padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
        }
    };
    let separated = args.field_separator.is_some();
    if !args.quiet {
        writeln!(out, "# {}", line(&|index| columns[index].heading.to_owned()))?;
        if !separated {
            writeln!(out, "# {}\n#", line(&|index| ".".repeat(widths[index])))?;
        }
    }
    for (row, entry) in section.entries.iter().enumerate() {
        let margin = if separated { "" } else { "  " };
        writeln!(out, "{margin}{}", line(&|index| columns[index].cells[row].clone()))?;
        if let Some(style) = &layout.graph {
            style.write(out, section, entry)?;
        }
    }
    Ok(())
}

pub fn columns(args: &Args, layout: &Layout, section: &Section) -> Vec<Column> {
    let share = |total| format!("{:7.2}%", section.percent(total));
    let mut columns = Vec::new();
    if layout.children {
        columns.push(Column::new("Children", true, section, |entry| share(entry.whole)));
    }
    let own = if layout.children { "Self" } else { "Overhead" };
    columns.push(Column::new(own, true, section, |entry| {
        let is_unseen = entry.program.as_ref().is_some_and(|it| it.not_sampled.is_some());
        if is_unseen { programs::NOT_SAMPLED.into() } else { share(entry.own) }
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
        let text = |entry: &Entry| printable(&entry.cells[index].text).into_owned();
        columns.push(Column::new(key.heading(), false, section, text));
    }
    // With -t, the columns follow from the flags alone.
    for (field, heading) in EXTRAS.into_iter().filter(|_| args.field_separator.is_none()) {
        let column = Column::new(heading, false, section, |entry| {
            let value = entry.cells.iter().find_map(|cell| cell.field(field)?.as_str());
            printable(value.unwrap_or_default()).into_owned()
        });
        columns.extend(column.cells.iter().any(|cell| !cell.is_empty()).then_some(column));
    }
    for (heading, is_number, fact) in programs::FACTS {
        let column = Column::new(heading, is_number, section, |entry| {
            printable(&entry.program.as_deref().and_then(fact).unwrap_or_default()).into_owned()
        });
        let is_new =
            args.field_separator.is_none() && columns.iter().all(|it| it.heading != heading);
        columns.extend((is_new && column.cells.iter().any(|it| !it.is_empty())).then_some(column));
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
    let is_active = text.len() > 1 && text.starts_with(['"', '=', '+', '-', '@']);
    format!("{}{}", if is_active { "'" } else { "" }, text.replace(separator, "."))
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

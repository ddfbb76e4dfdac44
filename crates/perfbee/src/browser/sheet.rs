//! Rows and columns of text. Every screen of the browser is one, and plain output prints the same.

use std::io::{self, Write};

use analysis::breakdown::Zoom;
use analysis::text::printable;
use analysis::{CodeKind, Notice};
use ratatui::text::Span;

use super::place::Place;

/// One long name must not push every other row's columns out of sight.
const WIDEST_PADDING: usize = 60;

#[derive(Default)]
pub struct Sheet {
    /// Sentences above the rows.
    pub intro: Vec<String>,
    pub columns: Vec<Column>,
    pub lines: Vec<Line>,
    /// Beside those of the recording.
    pub notices: Vec<Notice>,
    /// Its lines make sense only together, so a search hides none.
    pub is_listing: bool,
    /// What it is about did not occur in this profile.
    pub is_absent: bool,
}

pub struct Column {
    pub heading: &'static str,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Number,
    /// What the row is about, which is the last to be cut short.
    Name,
    Text,
}

#[derive(Default)]
pub struct Line {
    /// Safe to print.
    pub cells: Vec<String>,
    pub look: Look,
    /// Its share in percent, which colours its numbers.
    pub heat: f64,
    /// The same for the same thing in a later profile.
    pub key: String,
    /// Shown while it is selected.
    pub detail: String,
    pub open: Option<Place>,
    pub zoom: Option<Zoom>,
    /// The index of the line that it is folded under.
    pub parent: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Look {
    #[default]
    Plain,
    Kernel,
    Bpf,
    Heading,
    Faint,
}

impl From<CodeKind> for Look {
    fn from(kind: CodeKind) -> Self {
        match kind {
            CodeKind::User | CodeKind::Interpreted | CodeKind::Incomplete => Self::Plain,
            CodeKind::Kernel => Self::Kernel,
            CodeKind::Bpf => Self::Bpf,
        }
    }
}

impl Column {
    pub fn number(heading: &'static str) -> Self {
        Self { heading, role: Role::Number }
    }

    pub fn name(heading: &'static str) -> Self {
        Self { heading, role: Role::Name }
    }

    pub fn text(heading: &'static str) -> Self {
        Self { heading, role: Role::Text }
    }
}

impl Line {
    pub fn new(cells: impl IntoIterator<Item = String>) -> Self {
        let cells = cells.into_iter().map(|cell| printable(&cell).into_owned()).collect();
        Self { cells, ..Self::default() }
    }
}

impl Sheet {
    /// Only says something.
    pub fn saying(text: impl Into<String>) -> Self {
        Self { intro: vec![text.into()], ..Self::default() }
    }

    /// The width that each column needs: for all its numbers, or for the text of the first `rows`.
    pub fn widths(&self, rows: usize) -> Vec<usize> {
        let mut widths: Vec<usize> = self.columns.iter().map(|it| it.heading.len()).collect();
        for (row, line) in self.lines.iter().enumerate() {
            for ((most, cell), column) in widths.iter_mut().zip(&line.cells).zip(&self.columns) {
                if row < rows || column.role == Role::Number {
                    *most = width(cell).max(*most);
                }
            }
        }
        widths
    }

    /// Prints the intro and the headings as comments, and the first `rows`.
    pub fn write(&self, out: &mut impl Write, rows: usize) -> io::Result<()> {
        let widths = self.widths(rows);
        let mut write = |margin: &str, cells: &mut dyn Iterator<Item = &str>| {
            let mut text = margin.to_owned();
            for ((cell, column), &room) in cells.zip(&self.columns).zip(&widths) {
                let padding = " ".repeat(room.min(WIDEST_PADDING).saturating_sub(width(cell)));
                let is_number = column.role == Role::Number;
                text.extend(if is_number {
                    [&padding, cell, "  "]
                } else {
                    [cell, &padding, "  "]
                });
            }
            writeln!(out, "{}", text.trim_end())
        };
        for sentence in &self.intro {
            write(&format!("# {}", printable(sentence)), &mut std::iter::empty())?;
        }
        if !self.lines.is_empty() {
            write("# ", &mut self.columns.iter().map(|column| column.heading))?;
        }
        let mut lines = self.lines.iter().take(rows);
        lines.try_for_each(|line| write("  ", &mut line.cells.iter().map(String::as_str)))
    }
}

/// The cells of a terminal that text takes.
pub fn width(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { Span::raw(text).width() }
}

pub fn share(percent: f64) -> String {
    format!("{percent:.2}%")
}

/// A count or a rate in at most six characters.
pub fn short(number: f64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match units.into_iter().find(|&(scale, _)| number >= f64::max(scale, 1e4)) {
        Some((scale, unit)) => format!("{:.1}{unit}", number / scale),
        None if number < 10.0 && number.fract() != 0.0 => format!("{number:.1}"),
        None => format!("{number:.0}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_command_the_terminal_or_shift_a_column() {
        let sheet = Sheet {
            intro: vec!["a\nb".into()],
            columns: vec![Column::name("Name"), Column::number("N")],
            lines: vec![
                Line::new(["\x1b[2J".into(), "1".into()]),
                Line::new(["名前".into(), "22".into()]),
            ],
            ..Sheet::default()
        };
        let mut out = Vec::new();
        sheet.write(&mut out, 9).unwrap();
        let expected = "# a\\nb\n# Name      N\n  \\x1b[2J   1\n  名前     22\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }

    #[test]
    fn numbers_are_short() {
        assert_eq!(
            [0.0, 0.5, 9999.0, 12_345.0, 2.5e6].map(short),
            ["0", "0.5", "9999", "12.3k", "2.5M"]
        );
    }
}

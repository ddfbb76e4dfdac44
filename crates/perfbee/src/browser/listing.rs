//! Lays listings out, for text and for the browser alike.

use analysis::listing::{self, Figure, Instruction, Line, ListedFunction, ListedProgram, Listing};
use analysis::{Cost, Total};

use super::place::{Place, line_key};
use super::shares::Shares;
use super::sheet::{self, Column, Look, Sheet};
use crate::program_facts::{describe_ids, describe_tail_calls};

const HOTTEST_LINES: usize = 10;

#[derive(Clone, Copy)]
pub struct Style {
    pub counts: bool,
    pub full_paths: bool,
    pub source: bool,
    pub instructions: bool,
    /// A function's file is named once, in its heading.
    pub narrow: bool,
}

/// The ids in a recording of exact counts are made up.
fn describe_copies(program: &ListedProgram) -> String {
    match (program.is_exact, program.ids.len()) {
        (false, _) => format!(", {}", describe_ids(&program.ids)),
        (true, 1) => String::new(),
        (true, copies) => format!(", {copies} copies"),
    }
}

pub struct Layout<'a> {
    listings: &'a [Listing],
    columns: Vec<listing::Column>,
    figures: Vec<Figure>,
    /// The costs are counts of instructions, and the number of samples means nothing.
    is_exact: bool,
    shares: &'a Shares,
    style: Style,
}

impl<'a> Layout<'a> {
    pub fn new(listings: &'a [Listing], shares: &'a Shares, style: Style) -> Self {
        let (columns, figures) = (Listing::columns(listings), Listing::figures(listings));
        let is_exact = listings.iter().flat_map(|it| &it.program).any(|it| it.is_exact);
        Self { listings, columns, figures, is_exact, shares, style }
    }

    /// What is shown, and what its shares are of.
    pub fn intro(&self, event: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for Listing { subject, program, .. } in self.listings {
            let name = subject.name();
            lines.push(match (program, subject.dso()) {
                (Some(it), _) => {
                    format!("{name}: BPF {} program{}", it.kind, describe_copies(it))
                }
                (None, Some(dso)) => format!("{name}: function in {dso}"),
                (None, None) => format!("{name}: BPF program"),
            });
            let calls = program.iter().filter(|_| !self.style.narrow);
            let calls = calls.filter_map(|program| describe_tail_calls(&program.tail_calls));
            lines.extend(calls.map(|calls| format!("  {calls}")));
        }
        let Shares { shown, all, .. } = *self.shares;
        let base = if self.shares.is_local() { "these" } else { "all" };
        let amount = match self.is_exact {
            true => format!("{} instructions", shown.period),
            false => format!("{} samples", shown.samples),
        };
        let share = shown.percent_of(all);
        lines.push(format!("{amount}, {share:.2}% of {event}; shares are of {base}"));
        lines
    }

    pub fn hottest_lines(&self) -> Sheet {
        let mut lines = Listing::hottest_lines(self.listings);
        lines.truncate(HOTTEST_LINES);
        let width = lines.iter().map(|line| self.place(line, None).chars().count()).max();
        let mut sheet = self.empty("Hottest lines");
        let rows = lines.iter().map(|line| self.source_line(line, None, width.unwrap_or(0)));
        sheet.lines.extend(rows);
        sheet
    }

    pub fn sheet(&self) -> Sheet {
        let mut sheet = self.empty(if self.style.source { "Source" } else { "Instruction" });
        for (listing, function) in self.functions() {
            if !sheet.lines.is_empty() {
                sheet.lines.push(sheet::Line::default());
            }
            self.add_function(listing, function, &mut sheet.lines);
        }
        sheet
    }

    fn functions(&self) -> impl Iterator<Item = (&Listing, &ListedFunction)> {
        self.listings.iter().flat_map(|it| it.functions.iter().map(move |function| (it, function)))
    }

    fn empty(&self, heading: &'static str) -> Sheet {
        let mut columns: Vec<_> = self.columns.iter().map(|it| Column::number(it.name)).collect();
        let amount = if self.is_exact { "Count" } else { "Samples" };
        columns.extend(self.shows_amounts().then(|| Column::number(amount)));
        columns.extend(self.figures.iter().map(|it| Column::number(it.name)));
        columns.push(Column::name(heading));
        Sheet { columns, is_listing: true, ..Sheet::default() }
    }

    /// Beside hits, a count of instructions is shown only on request.
    fn shows_amounts(&self) -> bool {
        self.style.counts || self.is_exact && self.figures.is_empty()
    }

    fn row(&self, cost: Cost, figure: impl Fn(&Figure) -> String, text: String) -> sheet::Line {
        let unless_zero = |part: Total, text| if part.samples > 0 { text } else { String::new() };
        let share = |part| unless_zero(part, sheet::share(self.shares.percent(part)));
        let mut cells: Vec<_> = self.columns.iter().map(|it| share((it.part)(cost))).collect();
        let total = cost.total();
        let amount = if self.is_exact { total.period } else { total.samples };
        cells.extend(self.shows_amounts().then(|| unless_zero(total, amount.to_string())));
        cells.extend(self.figures.iter().map(figure));
        cells.push(text);
        sheet::Line { heat: self.shares.percent(total), ..sheet::Line::new(cells) }
    }

    fn add_function(
        &self,
        listing: &Listing,
        function: &ListedFunction,
        out: &mut Vec<sheet::Line>,
    ) {
        let file = function.lines.iter().find_map(|line| line.file.as_deref());
        let file = file.filter(|_| self.style.narrow);
        let title = match file {
            Some(file) => format!("{} in {}", function.name, self.file_name(file)),
            None => format!("{}:", function.name),
        };
        let key = format!("{}/{}", listing.subject.name(), function.name);
        let heading = self.row(function.cost, |_| String::new(), title);
        out.push(sheet::Line { look: Look::Heading, heat: 0.0, key: key.clone(), ..heading });

        let instruction = |it: &Instruction, width| sheet::Line {
            key: format!("{key}+{}", it.index),
            ..self.instruction(listing, it, width)
        };
        if !self.style.source || function.lines.iter().all(|line| line.line.is_none()) {
            let mut all: Vec<_> = function.lines.iter().flat_map(|it| &it.instructions).collect();
            all.sort_by_key(|it| it.index);
            return out.extend(all.into_iter().map(|it| instruction(it, 0)));
        }
        let widths = function.lines.iter().map(|line| self.place(line, file).chars().count());
        let width = widths.max().unwrap_or(0);
        for line in &function.lines {
            let parent = Some(out.len());
            let row = self.source_line(line, file, width);
            out.push(sheet::Line { key: format!("{key} {}", row.key), ..row });
            let instructions = line.instructions.iter().filter(|_| self.style.instructions);
            out.extend(instructions.map(|it| sheet::Line {
                parent,
                look: Look::Faint,
                ..instruction(it, width)
            }));
        }
    }

    fn file_name<'f>(&self, file: &'f str) -> &'f str {
        if self.style.full_paths { file } else { file.rsplit('/').next().unwrap_or(file) }
    }

    /// `file.c:12`, or only the number in the file that goes without saying.
    fn place(&self, line: &Line, understood: Option<&str>) -> String {
        match (line.file.as_deref(), line.line) {
            (file, Some(0)) if file == understood => String::new(),
            (file, Some(number)) if file == understood => number.to_string(),
            (Some(file), Some(number @ 1..)) => format!("{}:{number}", self.file_name(file)),
            (Some(file), _) => self.file_name(file).to_owned(),
            (None, _) => String::new(),
        }
    }

    fn source_line(&self, line: &Line, understood: Option<&str>, width: usize) -> sheet::Line {
        let source = match (line.text.as_deref(), line.line) {
            (None, None) => "[no source line]".to_owned(),
            (text, _) => text.unwrap_or_default().trim().replace('\t', " "),
        };
        let mut remarks: Vec<_> = line.maps().iter().map(|map| format!("map {map}")).collect();
        remarks.extend(line.inlined.iter().map(|function| format!("in {function}")));
        let remarks: String = remarks.iter().map(|remark| format!("  [{remark}]")).collect();
        let (place, whole) = (self.place(line, understood), self.place(line, None));
        sheet::Line {
            detail: format!("{whole}{remarks}  {source}"),
            key: format!("{}{source}", line_key(line.file.as_deref(), line.line)),
            ..self.row(
                line.cost,
                |it| (it.of_line)(line),
                format!("{place:<width$}  {source}{remarks}"),
            )
        }
    }

    fn instruction(
        &self,
        listing: &Listing,
        instruction: &Instruction,
        indent: usize,
    ) -> sheet::Line {
        let map = instruction.map.as_ref().map(|map| format!("  [map {map}]")).unwrap_or_default();
        let place =
            instruction.offset.map_or(instruction.index.to_string(), |it| format!("{it:x}"));
        let text = format!("{place:>6}:  {}{map}", instruction.text);
        let callee = instruction.callee.clone();
        sheet::Line {
            open: callee.map(|name| Place::Callee { name, of: listing.subject.clone() }),
            detail: text.trim_start().to_owned(),
            ..self.row(
                instruction.cost,
                |it| (it.of_instruction)(instruction),
                format!("{:indent$}{text}", ""),
            )
        }
    }
}

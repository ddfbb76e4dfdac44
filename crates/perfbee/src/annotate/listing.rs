//! Lays annotations out, for text and for the browser alike.

use std::cmp::Reverse;

use analysis::Cost;
use analysis::Total;
use analysis::annotate::{Annotation, Function, Instruction, Line};

use super::shares::Shares;
use crate::browser::Place;
use crate::browser::sheet::{self, Column, Look, Sheet};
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

pub struct Listing<'a> {
    pub annotations: &'a [Annotation],
    pub shares: &'a Shares,
    pub style: Style,
}

impl Listing<'_> {
    /// What is shown, and what its shares are of.
    pub fn intro(&self, event: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for Annotation { subject, program, .. } in self.annotations {
            let name = &subject.name;
            lines.push(match (program, subject.dso()) {
                (Some(it), _) => {
                    format!("{name}: BPF {} program, {}", it.kind, describe_ids(&it.ids))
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
        lines.push(format!(
            "{} samples, {:.2}% of {event}; shares are of {base}",
            shown.samples,
            shown.percent_of(all)
        ));
        lines
    }

    pub fn hottest_lines(&self) -> Sheet {
        let mut lines: Vec<&Line> = self.functions().flat_map(|(_, it)| &it.lines).collect();
        lines.retain(|line| line.cost.total().samples > 0 && line.line.is_some());
        lines.sort_by_key(|line| Reverse((line.cost.total().period, line.cost.total().samples)));
        lines.truncate(HOTTEST_LINES);
        let width = lines.iter().map(|line| self.place(line, None).chars().count()).max();
        let mut sheet = self.empty("Hottest lines");
        let rows = lines.iter().map(|line| self.source_line(line, None, width.unwrap_or(0)));
        sheet.lines.extend(rows);
        sheet
    }

    pub fn sheet(&self) -> Sheet {
        let mut sheet = self.empty(if self.style.source { "Source" } else { "Instruction" });
        for (annotation, function) in self.functions() {
            if !sheet.lines.is_empty() {
                sheet.lines.push(sheet::Line::default());
            }
            self.add_function(annotation, function, &mut sheet.lines);
        }
        sheet
    }

    fn functions(&self) -> impl Iterator<Item = (&Annotation, &Function)> {
        self.annotations
            .iter()
            .flat_map(|it| it.functions.iter().map(move |function| (it, function)))
    }

    fn has_calls(&self) -> bool {
        self.annotations.iter().any(|annotation| annotation.cost.called.samples > 0)
    }

    fn empty(&self, heading: &'static str) -> Sheet {
        let is_bpf = self.annotations.iter().all(|annotation| annotation.program.is_some());
        let mut columns = vec![Column::number("Own")];
        columns.extend(
            self.has_calls().then(|| Column::number(if is_bpf { "Helpers" } else { "Called" })),
        );
        columns.extend(self.style.counts.then(|| Column::number("Samples")));
        columns.push(Column::name(heading));
        Sheet { columns, is_listing: true, ..Sheet::default() }
    }

    fn row(&self, cost: Cost, text: String) -> sheet::Line {
        let unless_zero = |part: Total, text| if part.samples > 0 { text } else { String::new() };
        let share = |part| unless_zero(part, sheet::share(self.shares.percent(part)));
        let mut cells = vec![share(cost.own)];
        cells.extend(self.has_calls().then(|| share(cost.called)));
        let total = cost.total();
        cells.extend(self.style.counts.then(|| unless_zero(total, total.samples.to_string())));
        cells.push(text);
        sheet::Line { heat: self.shares.percent(total), ..sheet::Line::new(cells) }
    }

    fn add_function(
        &self,
        annotation: &Annotation,
        function: &Function,
        out: &mut Vec<sheet::Line>,
    ) {
        let file = function.lines.iter().find_map(|line| line.file.as_deref());
        let file = file.filter(|_| self.style.narrow);
        let title = match file {
            Some(file) => format!("{} in {}", function.name, self.file_name(file)),
            None => format!("{}:", function.name),
        };
        let key = format!("{}/{}", annotation.subject.name, function.name);
        let heading = self.row(function.cost, title);
        out.push(sheet::Line { look: Look::Heading, heat: 0.0, key: key.clone(), ..heading });

        let instruction = |it: &Instruction, width| sheet::Line {
            key: format!("{key}+{}", it.offset),
            ..self.instruction(annotation, it, width)
        };
        if !self.style.source || function.lines.iter().all(|line| line.line.is_none()) {
            let mut all: Vec<_> = function.lines.iter().flat_map(|it| &it.instructions).collect();
            all.sort_by_key(|it| it.offset);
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

    fn file_name<'a>(&self, file: &'a str) -> &'a str {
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
            ..self.row(line.cost, format!("{place:<width$}  {source}{remarks}"))
        }
    }

    fn instruction(
        &self,
        annotation: &Annotation,
        instruction: &Instruction,
        indent: usize,
    ) -> sheet::Line {
        let map = instruction.map.as_ref().map(|map| format!("  [map {map}]")).unwrap_or_default();
        let text = format!("{:6x}:  {}{map}", instruction.offset, instruction.text);
        let callee = instruction.callee.clone();
        sheet::Line {
            open: callee.map(|name| Place::Callee { name, of: annotation.subject.clone() }),
            detail: text.trim_start().to_owned(),
            ..self.row(instruction.cost, format!("{:indent$}{text}", ""))
        }
    }
}

/// What the key of a source line's row contains.
pub fn line_key(file: Option<&str>, line: Option<u32>) -> String {
    format!("<{}:{}>", file.unwrap_or_default(), line.unwrap_or(0))
}

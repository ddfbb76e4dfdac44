//! The page's listings: what `annotate` shows of the functions and programs that have samples.

use std::cmp::Reverse;
use std::sync::Arc;

use analysis::function::Function;
use analysis::listing::{CodeCosts, Column, Figure, Instruction, Line, Listing};
use analysis::text::printable;
use analysis::{CodeKind, Cost, Numbering, Selected, slot};
use rustc_hash::FxHashSet;
use serde_json::{Value, json};

/// Lines and instructions in all views together. Those of BPF programs that have samples come on top.
const MOST_ROWS: usize = 120_000;
/// Of native and interpreted code, in one view. Each reads its files anew.
const MOST_FUNCTIONS: usize = 600;
const LONGEST_LINE: usize = 400;

pub struct Sources {
    /// A listing has its number in every view.
    pub subjects: Numbering<Function>,
    /// Those that the page has text of, the hottest first.
    pub files: Numbering<Arc<str>>,
    pub has_text: bool,
    rows_in_view: usize,
}

/// Which of a listing's lines and instructions without samples are kept.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Idle {
    Nothing,
    Lines,
    /// With all the instructions of lines that have samples.
    Neighbours,
    Everything,
}

impl Sources {
    pub fn new(has_text: bool, views: usize) -> Self {
        let (subjects, files) = Default::default();
        Self { subjects, files, has_text, rows_in_view: MOST_ROWS / views.max(1) }
    }

    /// By number, the costliest programs first. One that has lines, but did not fit, is `null`.
    pub fn describe(&mut self, selected: &Selected) -> Vec<(u32, Value)> {
        let wanted = self.subjects_with_lines(selected);
        if wanted.is_empty() {
            return Vec::new();
        }
        let costs = CodeCosts::gather(selected);
        let mut subjects = costs.subjects();
        subjects.retain(|(subject, _)| wanted.contains(subject));
        let (programs, functions): (Vec<_>, Vec<_>) =
            subjects.into_iter().partition(|(it, _)| it.kind == CodeKind::Bpf);

        let (mut listings, mut room) = (Vec::new(), self.rows_in_view);
        let programs = programs.into_iter().map(|(subject, _)| (0, subject));
        for (rank, subject) in programs.chain(by_interest(functions).enumerate()) {
            let is_bpf = subject.kind == CodeKind::Bpf;
            let listing = (is_bpf || room > 0 && rank < MOST_FUNCTIONS).then(|| {
                let most = if is_bpf { Idle::Everything } else { Idle::Neighbours };
                self.listing(&costs.listing(selected.recording, subject), most, &mut room)
            });
            listings.push((self.subjects.index_of(subject), listing.into()));
        }
        listings
    }

    /// To list any other would only disassemble it, and for the kernel maybe download its image.
    fn subjects_with_lines(&self, selected: &Selected) -> FxHashSet<Function> {
        let (recording, mut seen, mut subjects) =
            (selected.recording, vec![], FxHashSet::default());
        for &at in selected.rows().flat_map(|(_, stack)| stack) {
            if std::mem::replace(slot(&mut seen, at.index()), true) {
                continue;
            }
            let is_bpf = recording.location(at).module.kind == CodeKind::Bpf;
            if is_bpf || self.has_text && recording.frames(at)[0].line.is_some() {
                subjects.insert(Function::real(recording, at).whole());
            }
        }
        subjects
    }

    fn listing(&mut self, listing: &Listing, most: Idle, room: &mut usize) -> Value {
        let lines = || listing.functions.iter().flat_map(|function| &function.lines);
        let rows = |idle: Idle| -> usize {
            lines().filter(|it| idle.keeps(it)).map(|it| 1 + idle.instructions(it).count()).sum()
        };
        let fitting = [most, Idle::Lines].into_iter().find(|&idle| rows(idle) <= *room);
        let idle = fitting.unwrap_or(Idle::Nothing);
        *room = room.saturating_sub(rows(idle));

        let columns = Listing::columns(std::slice::from_ref(listing));
        let figures = Listing::figures(std::slice::from_ref(listing));
        let functions = listing.functions.iter().map(|function| {
            let lines = function.lines.iter().filter(|line| idle.keeps(line));
            let lines =
                Value::from_iter(lines.map(|line| self.line(line, idle, &columns, &figures)));
            json!({"name": printable(&function.name), "lines": lines})
        });
        let mut remarks: Vec<_> = listing.notices.iter().map(|it| printable(&it.text)).collect();
        if idle < most {
            let text = "to keep the page small, some code without samples is left out; \
                        `perfbee annotate` shows all of it";
            remarks.push(text.into());
        }
        json!({
            "name": printable(listing.subject.name()),
            "isProgram": listing.subject.kind == CodeKind::Bpf,
            "cost": listing.cost.total().period,
            "copies": listing.program.as_ref().map_or(1, |program| program.ids.len()),
            "columns": Value::from_iter(columns.iter().map(|it| it.name)),
            "figures": Value::from_iter(figures.iter().map(|it| it.name)),
            "functions": Value::from_iter(functions),
            "remarks": remarks,
        })
    }

    fn line(&mut self, line: &Line, idle: Idle, columns: &[Column], figures: &[Figure]) -> Value {
        let cells = |cost| Value::from_iter(columns.iter().map(|it| (it.part)(cost).period));
        // An array, since a page has many thousands.
        let instruction = |it: &Instruction| {
            // The page shows a number in hex, and text as it is.
            let place = it.offset.map_or_else(|| json!(it.index.to_string()), Value::from);
            let mut row = vec![place, json!(printable(&it.text))];
            row.extend([it.cost.total().period.into(), cells(it.cost)]);
            let counts = figures.iter().map(|figure| (figure.of_instruction)(it));
            row.extend((!figures.is_empty()).then(|| Value::from_iter(counts)));
            Value::Array(row)
        };
        let text = line.text.as_deref().filter(|_| self.has_text);
        if let Some(file) = line.file.as_ref().filter(|_| text.is_some() && line.line != Some(0)) {
            self.files.index_of(file);
        }
        let text = text.map(|text| {
            let kept = &text[..text.floor_char_boundary(LONGEST_LINE)];
            let end = if kept.len() < text.len() { "…" } else { "" };
            format!("{}{end}", printable(kept.replace('\t', "  ").trim_end()))
        });
        let maps: Vec<_> = line.maps().iter().map(ToString::to_string).collect();
        json!({
            "file": line.file.as_deref().map(printable),
            "number": line.line,
            "text": text,
            "inlined": line.inlined.as_deref().map(printable),
            "maps": printable(&maps.join(", ")),
            "cost": line.cost.total().period,
            "cells": cells(line.cost),
            "figures": Value::from_iter(figures.iter().map(|it| (it.of_line)(line))),
            "instructions": Value::from_iter(idle.instructions(line).map(instruction)),
        })
    }
}

impl Idle {
    fn keeps(self, line: &Line) -> bool {
        self >= Self::Lines || has_samples(line.cost)
    }

    fn instructions(self, line: &Line) -> impl Iterator<Item = &Instruction> {
        let all = self == Self::Everything || self == Self::Neighbours && has_samples(line.cost);
        line.instructions.iter().filter(move |it| all || has_samples(it.cost))
    }
}

fn has_samples(cost: Cost) -> bool {
    cost.total().samples > 0
}

/// Takes turns between the top of the table of functions, and the widest frames of the graph.
fn by_interest(by_own_cost: Vec<(&Function, Cost)>) -> impl Iterator<Item = &Function> {
    let mut by_total = by_own_cost.clone();
    by_total.sort_by_key(|(_, cost)| Reverse(cost.total().period));
    let mut seen = FxHashSet::default();
    let turns = by_own_cost.into_iter().zip(by_total).flat_map(|(own, total)| [own.0, total.0]);
    turns.filter(move |&subject| seen.insert(subject))
}

//! `-g`: the call graph under a row, in perf's layouts.

use std::io::{self, Write};

use analysis::Total;
use analysis::table::{Branch, CallGraph, Entry, Label, Table};
use analysis::text::printable;
use anyhow::{Result, bail};

use super::args::{Args, parse_percent};

const MARGIN: &str = "            ";

pub struct Style {
    shape: Shape,
    threshold: f64,
    most_paths: usize,
    from_caller: bool,
    label: Label,
    value: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Graph,
    /// Each share is of the branch above it.
    Fractal,
    Flat,
    Folded,
}

#[derive(Clone, Copy)]
enum Value {
    Percent,
    Period,
    Count,
}

impl Style {
    /// `None` if no graphs are wanted. JSON has them only when asked.
    pub(super) fn parse(args: &Args) -> Result<Option<Self>> {
        let mut style = Self {
            shape: Shape::Graph,
            threshold: args.percent_limit.unwrap_or(0.5),
            most_paths: usize::MAX,
            from_caller: args.inverted || !args.no_children,
            label: Label::Function,
            value: Value::Percent,
        };
        let (mut wanted, mut has_threshold) = (args.call_graph.is_some() || !args.json, false);
        for word in args.call_graph.iter().flat_map(|list| list.split(',')) {
            match (word, parse_percent(word), word.parse()) {
                ("none", ..) => wanted = false,
                ("graph", ..) => style.shape = Shape::Graph,
                ("fractal", ..) => style.shape = Shape::Fractal,
                ("flat", ..) => style.shape = Shape::Flat,
                ("folded", ..) => style.shape = Shape::Folded,
                ("caller" | "callee", ..) => style.from_caller = word == "caller",
                ("function", ..) => style.label = Label::Function,
                ("address", ..) => style.label = Label::Address,
                ("srcline", ..) => style.label = Label::Srcline,
                ("percent", ..) => style.value = Value::Percent,
                ("period", ..) => style.value = Value::Period,
                ("count", ..) => style.value = Value::Count,
                (_, Ok(percent), _) if !has_threshold => {
                    (style.threshold, has_threshold) = (percent, true)
                }
                (_, _, Ok(0)) if has_threshold => {}
                (_, _, Ok(paths)) if has_threshold => style.most_paths = paths,
                _ => bail!(
                    "-g does not know `{word}`; write, for example, -g graph,0.5,caller or -g none"
                ),
            }
        }
        Ok(wanted.then_some(style))
    }

    pub fn call_graph(&self) -> CallGraph {
        let least_percent = if self.shape == Shape::Fractal { 0.0 } else { self.threshold };
        CallGraph { from_caller: self.from_caller, label: self.label, least_percent }
    }

    /// An entry's distinct stacks, as far as they are shown.
    pub fn stacks<'a>(&self, table: &'a Table, entry: &Entry) -> Vec<(Vec<&'a str>, Total)> {
        let distinct = table.callers.distinct(&entry.paths).into_iter();
        let shown = distinct.filter(|(_, total)| table.percent(*total) >= self.threshold);
        let names = |labels: &[u32]| labels.iter().map(|&it| table.callers.label(it)).collect();
        shown.take(self.most_paths).map(|(labels, total)| (names(labels), total)).collect()
    }

    pub fn write(&self, out: &mut impl Write, table: &Table, entry: &Entry) -> io::Result<()> {
        if matches!(self.shape, Shape::Graph | Shape::Fractal) {
            return self.write_tree(out, table, entry);
        }
        for (names, total) in self.stacks(table, entry) {
            let value = self.value(total, table.total);
            if self.shape == Shape::Folded {
                let names = names.iter().map(|name| printable(name).replace(';', ":"));
                writeln!(out, "{value} {}", names.collect::<Vec<_>>().join(";"))?;
                continue;
            }
            writeln!(out, "{MARGIN}{value}")?;
            names.iter().try_for_each(|name| writeln!(out, "{MARGIN}    {}", printable(name)))?;
            writeln!(out)?;
        }
        Ok(())
    }

    /// A loop and no recursion, since a file may hold stacks thousands of frames deep.
    fn write_tree(&self, out: &mut impl Write, table: &Table, entry: &Entry) -> io::Result<()> {
        struct Pending {
            branch: Branch,
            indent: String,
            base: Total,
            is_last: bool,
        }
        let mut pending = Vec::new();
        let push = |pending: &mut Vec<Pending>, paths: &[_], indent: &str, above: Total| {
            let base = if self.shape == Shape::Fractal { above } else { table.total };
            let branches =
                table.callers.branches(paths, |it| it.percent_of(base) >= self.threshold);
            for (index, branch) in branches.into_iter().rev().enumerate() {
                pending.push(Pending {
                    branch,
                    indent: indent.to_owned(),
                    base,
                    is_last: index == 0,
                });
            }
        };
        push(&mut pending, &entry.paths, MARGIN, entry.whole);
        let mut is_trunk = matches!(&pending[..], [only] if only.branch.total == entry.whole);
        let (mut paths, any) = (0, !pending.is_empty());
        while let Some(Pending { branch, indent, base, is_last }) =
            pending.pop().filter(|_| paths < self.most_paths)
        {
            let stem = if is_last { ' ' } else { '|' };
            let (mut lead, inner) = match std::mem::take(&mut is_trunk) {
                true => (format!("{indent}---"), format!("{indent}   ")),
                false => {
                    let value = self.value(branch.total, base);
                    (format!("{indent}{stem}--{value}--"), format!("{indent}{stem}{:10}", ""))
                }
            };
            writeln!(out, "{indent}|")?;
            for &label in &branch.labels {
                writeln!(out, "{lead}{}", printable(table.callers.label(label)))?;
                lead.clone_from(&inner);
            }
            let before = pending.len();
            push(&mut pending, &branch.paths, &inner, branch.total);
            paths += usize::from(pending.len() == before);
        }
        if any { writeln!(out) } else { Ok(()) }
    }

    fn value(&self, total: Total, of: Total) -> String {
        match self.value {
            Value::Percent => format!("{:.2}%", total.percent_of(of)),
            Value::Period => total.period.to_string(),
            Value::Count => total.samples.to_string(),
        }
    }
}

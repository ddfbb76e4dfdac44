//! A comparison for programs to read.

use std::io::{self, Write};

use analysis::Selection;
use analysis::diff::{Basis, Diff, Entry, FunctionName, LinePair, Program};
use serde_json::{Value, json};

use super::{Args, verdict};

pub fn write(
    diff: &Diff,
    args: &Args,
    selection: &Selection,
    out: &mut impl Write,
) -> io::Result<()> {
    let paths = args.paths();
    let [old, new] = [0, 1].map(|side| {
        let files: Vec<_> = paths[side].iter().map(|path| path.to_string_lossy()).collect();
        let total = diff.totals[side].sum();
        json!({"file": files[0], "files": files, "samples": total.samples, "period": total.period})
    });
    let basis = match diff.basis {
        Basis::Share => "share",
        Basis::Total => "total",
        Basis::Second => "second",
        Basis::Span => "span",
        Basis::Typical => "typical",
    };
    let total = Entry { what: (), costs: diff.totals.clone(), change: diff.total() };
    let functions = diff.functions.iter().map(|entry| row(function(&entry.what), entry));
    let document = json!({
        "event": selection.name,
        "absolute": diff.basis != Basis::Share,
        "basis": basis,
        "old": old,
        "new": new,
        "total": row(json!({}), &total),
        "programs": Value::from_iter(diff.programs.iter().map(program)),
        "functions": Value::from_iter(functions),
        "lines": Value::from_iter(diff.lines.iter().map(line)),
        "notices": diff.notices,
    });
    crate::output::write_json(&mut *out, &document)?;
    writeln!(out)
}

fn program(entry: &Entry<Program>) -> Value {
    let mut row = row(json!({"prog": *entry.what.name}), entry);
    for (index, side) in ["old", "new"].into_iter().enumerate() {
        row[side]["ns_per_run"] = json!(entry.what.nanoseconds_per_run.map(|times| times[index]));
    }
    row
}

fn function(FunctionName { dso, program, symbol, inlined }: &FunctionName) -> Value {
    json!({"symbol": symbol, "dso": **dso, "prog": program.as_deref(), "inlined": inlined})
}

fn line(entry: &Entry<LinePair>) -> Value {
    let mut row = row(function(&entry.what.function), entry);
    for (side, line) in ["old", "new"].into_iter().zip(&entry.what.lines) {
        row[side]["file"] = json!(line.as_ref().map(|line| &line.file));
        row[side]["line"] = json!(line.as_ref().map(|line| line.number));
        row[side]["text"] = json!(line.as_ref().and_then(|line| line.text.as_deref()));
    }
    row
}

fn row<What>(mut names: Value, Entry { costs, change, .. }: &Entry<What>) -> Value {
    for (side, cost, percent) in
        [("old", costs[0].sum(), change.old), ("new", costs[1].sum(), change.new)]
    {
        names[side] = json!({"samples": cost.samples, "period": cost.period, "percent": percent});
    }
    names["delta"] = change.delta.into();
    names["noise"] = change.noise.into();
    names["verdict"] = verdict(change).into();
    names
}

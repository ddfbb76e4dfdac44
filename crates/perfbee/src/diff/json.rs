//! A comparison for programs to read.

use std::io::{self, Write};

use analysis::diff::{Diff, Entry, LinePair, Owner};
use analysis::waits::Table;
use serde_json::{Value, json};

use super::{Args, verdict};

pub fn write(diff: &Diff, args: &Args, table: &Table, out: &mut impl Write) -> io::Result<()> {
    let [old, new] = [(&args.old, diff.totals[0]), (&args.new, diff.totals[1])].map(|(path, total)| {
        json!({"file": path.to_string_lossy(), "samples": total.samples, "period": total.period})
    });
    let programs = diff.programs.iter().map(|entry| row(json!({"prog": *entry.what}), entry));
    let functions = diff.functions.iter().map(|entry| row(function(&entry.what), entry));
    let document = json!({
        "event": table.name,
        "absolute": args.absolute,
        "old": old,
        "new": new,
        "programs": Value::from_iter(programs),
        "functions": Value::from_iter(functions),
        "lines": Value::from_iter(diff.lines.iter().map(line)),
        "notices": diff.notices,
    });
    crate::output::write_json(&mut *out, &document)?;
    writeln!(out)
}

fn function(owner: &Owner) -> Value {
    json!({"symbol": owner.symbol, "dso": *owner.dso, "prog": owner.program.as_deref()})
}

fn line(entry: &Entry<LinePair>) -> Value {
    let mut row = row(function(&entry.what.owner), entry);
    for (side, line) in ["old", "new"].into_iter().zip(&entry.what.lines) {
        row[side]["file"] = json!(line.as_ref().map(|line| &line.file));
        row[side]["line"] = json!(line.as_ref().map(|line| line.number));
        row[side]["text"] = json!(line.as_ref().and_then(|line| line.text.as_deref()));
    }
    row
}

fn row<What>(mut names: Value, Entry { costs, change, .. }: &Entry<What>) -> Value {
    for (side, cost, percent) in [("old", costs[0], change.old), ("new", costs[1], change.new)] {
        names[side] = json!({"samples": cost.samples, "period": cost.period, "percent": percent});
    }
    names["delta"] = change.delta.into();
    names["noise"] = change.noise.into();
    names["verdict"] = verdict(change).into();
    names
}

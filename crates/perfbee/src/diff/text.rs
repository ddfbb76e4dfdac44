//! A comparison as tables.

use std::io::{self, Write};

use analysis::diff::{Basis, Diff, Entry, FunctionName, LinePair, Program, Run};
use analysis::text::printable;

use super::counts::Whole;
use super::{Args, names, verdict};

pub fn write(
    diff: &Diff,
    args: &Args,
    sides: &[Vec<Run>; 2],
    out: &mut impl Write,
) -> io::Result<()> {
    for (side, (label, paths)) in ["Old", "New"].into_iter().zip(args.paths()).enumerate() {
        for (index, (path, run)) in paths.into_iter().zip(&sides[side]).enumerate() {
            let (path, total) = (names(&[path]), diff.totals[side].get(index));
            let cost = export::total(&run.selection, total.period);
            let samples = format!("{} samples, ", total.samples);
            let samples = if run.is_exact() { "" } else { &samples };
            writeln!(out, "# {label}: {}, {samples}{cost}", printable(&path))?;
        }
    }
    let whole = match diff.basis {
        Basis::Share => "each recording's total, so a growth makes the other rows shrink",
        Basis::Total => "the old total",
        Basis::Second => "the old total, second for second",
        Basis::Span => "the old total, span for span",
        Basis::Typical => "the old total, for an estimate of the same work",
    };
    let exact = Whole::of(diff, sides[0].len());
    match exact {
        Some(_) => writeln!(out, "# Costs are exact counts, which have no noise.")?,
        None => writeln!(out, "# Costs are shares of {whole}.")?,
    }
    let limit = args.percent_limit;
    if diff.basis != Basis::Share {
        let total = Entry { what: (), costs: diff.totals.clone(), change: diff.total() };
        table(out, "Total", &[total], 0.0, exact, |()| "all work".into())?;
    }
    let (per_run, programs): (Vec<_>, Vec<_>) =
        diff.programs.iter().cloned().partition(|it| it.what.nanoseconds_per_run.is_some());
    table(out, "BPF program's time per run, of its own old time", &per_run, limit, exact, program)?;
    table(out, "BPF program, with its helpers", &programs, limit, exact, program)?;
    table(out, "Function", &diff.functions, limit, exact, function)?;
    table(out, "Source line (for BPF, with its helpers)", &diff.lines, limit, exact, line)?;
    if diff.total().is_noise()
        && diff.programs.iter().all(|program| program.change.is_noise())
        && diff.functions.iter().all(|function| function.change.is_noise())
        && diff.lines.iter().all(|line| line.change.is_noise())
    {
        writeln!(out, "\nNothing changed{}.", if exact.is_some() { "" } else { " beyond noise" })?;
    }
    Ok(())
}

fn table<What>(
    out: &mut impl Write,
    heading: &str,
    entries: &[Entry<What>],
    limit: f64,
    exact: Option<Whole>,
    name: impl Fn(&What) -> String,
) -> io::Result<()> {
    let is_shown = |Entry { change, .. }: &&Entry<What>| {
        !change.is_noise() || change.old.max(change.new) >= limit
    };
    for (index, Entry { what, change, .. }) in entries.iter().filter(is_shown).enumerate() {
        if let Some([old, new, delta]) = exact.map(|exact| exact.counts(change)) {
            if index == 0 {
                writeln!(
                    out,
                    "\n#{:>11} {:>12} {:>12}  Verdict  {heading}",
                    "Old", "New", "Delta"
                )?;
            }
            let (delta, verdict) = match change.is_noise() {
                true => ("0".to_owned(), "same"),
                false => (format!("{delta:+}"), verdict(change)),
            };
            writeln!(
                out,
                "{old:12} {new:12} {delta:>12}  {verdict:7}  {}",
                printable(&name(what))
            )?;
            continue;
        }
        if index == 0 {
            writeln!(out, "\n#    Old      New    Delta    Noise  Verdict  {heading}")?;
        }
        let noise = format!("±{:.2}", change.noise);
        write!(out, "{:7.2}% {:7.2}% {:+8.2} {noise:>8}", change.old, change.new, change.delta)?;
        writeln!(out, "  {:7}  {}", verdict(change), printable(&name(what)))?;
    }
    Ok(())
}

fn program(Program { name, nanoseconds_per_run }: &Program) -> String {
    match nanoseconds_per_run {
        Some([old, new]) => format!("{name} ({old:.1} ns → {new:.1} ns)"),
        None => name.to_string(),
    }
}

fn function(FunctionName { dso, program, symbol, inlined }: &FunctionName) -> String {
    let inlined = if *inlined { "inlined in " } else { "" };
    format!("{symbol} ({inlined}{})", program.as_ref().unwrap_or(dso))
}

/// `file.c:12`, in the new version if the line is there.
pub fn place(LinePair { lines: [old, new], .. }: &LinePair) -> String {
    let line = new.as_ref().or(old.as_ref());
    line.map(|line| format!("{}:{}", line.file, line.number)).unwrap_or_default()
}

fn line(pair: &LinePair) -> String {
    let history = match &pair.lines {
        [Some(old), Some(new)] if old.text != new.text => format!(" (line {}, edited)", old.number),
        [Some(old), Some(new)] if old.number != new.number => format!(" (was {})", old.number),
        [Some(old), None] if old.text.is_some() => " (removed)".to_owned(),
        [None, Some(new)] if new.text.is_some() => " (added)".to_owned(),
        _ => String::new(),
    };
    let text = pair.lines.iter().flatten().next_back().and_then(|line| line.text.as_deref());
    let text = text.map(|text| format!(": {}", text.replace('\t', " "))).unwrap_or_default();
    format!("{}{history} in {}{text}", place(pair), pair.function.symbol)
}

//! A comparison as tables.

use std::io::{self, Write};

use analysis::diff::{Diff, Entry, LinePair, Owner};
use analysis::text::printable;
use analysis::waits::Table;

use super::{Args, verdict};

pub fn write(
    diff: &Diff,
    args: &Args,
    tables: [&Table; 2],
    out: &mut impl Write,
) -> io::Result<()> {
    for (side, (label, path)) in [("Old", &args.old), ("New", &args.new)].into_iter().enumerate() {
        let (path, total) = (path.to_string_lossy(), diff.totals[side]);
        let cost = export::total(tables[side], total.period);
        writeln!(out, "# {label}: {}, {} samples, {cost}", printable(&path), total.samples)?;
    }
    let whole = if args.absolute {
        "the old total"
    } else {
        "each recording's total, so a growth makes the other rows shrink"
    };
    writeln!(out, "# Costs are shares of {whole}.")?;
    let limit = args.percent_limit;
    table(out, "BPF program, with its helpers", &diff.programs, limit, |name| name.to_string())?;
    table(out, "Function", &diff.functions, limit, function)?;
    table(out, "Source line (for BPF, with its helpers)", &diff.lines, limit, line)?;
    if super::changes(diff).all(|(_, change)| change.is_noise())
        && diff.lines.iter().all(|line| line.change.is_noise())
    {
        writeln!(out, "\nNothing changed beyond noise.")?;
    }
    Ok(())
}

fn table<What>(
    out: &mut impl Write,
    heading: &str,
    entries: &[Entry<What>],
    limit: f64,
    name: impl Fn(&What) -> String,
) -> io::Result<()> {
    let is_shown = |Entry { change, .. }: &&Entry<What>| {
        !change.is_noise() || change.old.max(change.new) >= limit
    };
    for (index, Entry { what, change, .. }) in entries.iter().filter(is_shown).enumerate() {
        if index == 0 {
            writeln!(out, "\n#    Old      New    Delta    Noise  Verdict  {heading}")?;
        }
        let noise = format!("±{:.2}", change.noise);
        write!(out, "{:7.2}% {:7.2}% {:+8.2} {noise:>8}", change.old, change.new, change.delta)?;
        writeln!(out, "  {:7}  {}", verdict(change), printable(&name(what)))?;
    }
    Ok(())
}

fn function(owner: &Owner) -> String {
    format!("{} ({})", owner.symbol, owner.program.as_ref().unwrap_or(&owner.dso))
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
    format!("{}{history} in {}{text}", place(pair), pair.owner.symbol)
}

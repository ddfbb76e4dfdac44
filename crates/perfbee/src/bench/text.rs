//! A benchmark as tables.

use std::io::{self, Write};

use analysis::Estimate;
use analysis::diff::LineCost;
use analysis::text::printable;
use capture::bench::{Census, Differences, Hook};

use super::outcome::{Outcome, Side, direction};

const LINES: usize = 10;
const DIFFERENCES: usize = 20;

pub fn write(outcome: &Outcome, out: &mut dyn Write) -> io::Result<()> {
    let Outcome { pcap, hook, census, sides, .. } = outcome;
    let kind = kind(*hook);
    let (run, passes) = (census.run, sides[0].passes);
    writeln!(out, "# {}: {}, {passes} timed passes", printable(pcap), packets(census))?;
    for (label, side) in labels(sides.len()).iter().zip(sides) {
        writeln!(
            out,
            "\n# {label}{} ({kind}) in {}",
            printable(&side.program),
            printable(&side.object)
        )?;
        writeln!(out, "# Packets  ns/packet       95% interval  Mpps/core  Verdict")?;
        row(out, run, &side.time, "all")?;
        side.verdicts.iter().try_for_each(|it| row(out, it.packets, &it.time, &it.name))?;
    }
    match &outcome.change {
        Some(change) => comparison(outcome, change, out),
        None => details(&sides[0], out),
    }
}

pub fn kind(hook: Hook) -> String {
    let start = hook.header().map(|header| format!(", from the {header} header"));
    format!("{}{}", hook.name(), start.unwrap_or_default())
}

pub fn packets(Census { run, read, .. }: &Census) -> String {
    if run < read { format!("{run} of {read} packets") } else { format!("{run} packets") }
}

pub fn labels(sides: usize) -> &'static [&'static str] {
    if sides == 1 { &[""] } else { &["Old: ", "New: "] }
}

fn row(out: &mut dyn Write, packets: u64, time: &Estimate, name: &str) -> io::Result<()> {
    let (value, interval) = (time.value, format!("{:.1} to {:.1}", time.low, time.high));
    writeln!(out, "{packets:9} {value:10.1} {interval:>18} {:10.3}  {name}", 1e3 / value)
}

fn details(side: &Side, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "\n#  Packet         ns  Bytes  Verdict of the slowest packets")?;
    for it in &side.slowest {
        let cold = if it.is_first { " (the first of a pass, with cold caches)" } else { "" };
        writeln!(
            out,
            "{:9} {:10.1} {:6}  {}{cold}",
            it.number, it.nanoseconds, it.length, it.verdict
        )?;
    }
    for (index, line) in side.lines.hottest().into_iter().take(LINES).enumerate() {
        if index == 0 {
            let samples = side.lines.total.samples;
            writeln!(
                out,
                "\n#   Share  ns/packet  Hottest lines, with their helpers ({samples} samples)"
            )?;
        }
        let (share, time) = (line.cost.percent_of(side.lines.total), side.line_time(line).0);
        writeln!(out, "{share:8.1}% {time:10.1}  {}", describe(line, ""))?;
    }
    Ok(())
}

fn comparison(outcome: &Outcome, change: &Estimate, out: &mut dyn Write) -> io::Result<()> {
    let (Estimate { value, low, high }, direction) = (change, direction(change));
    writeln!(out, "\nChange: {value:+.1}% ({low:+.1}% to {high:+.1}%), {direction}")?;
    let changes = outcome.line_changes();
    for (index, it) in changes.iter().filter(|it| !it.is_noise()).take(LINES).enumerate() {
        if index == 0 {
            writeln!(
                out,
                "\n#  Old ns   New ns    Delta    Noise  Lines that changed beyond noise"
            )?;
        }
        let ([old, new], delta, noise) = (it.times, it.delta(), format!("±{:.1}", it.noise));
        writeln!(out, "{old:9.1} {new:8.1} {delta:+8.1} {noise:>8}  {}", changed_line(it.lines))?;
    }
    differences(&outcome.differences, out)
}

pub fn differences(differences: &Differences, out: &mut dyn Write) -> io::Result<()> {
    if differences.redirected > 0 {
        let count = differences.redirected;
        writeln!(out, "\nBoth redirect {count} packets. Redirect targets are not compared.")?;
    }
    if differences.count == 0 {
        let output = if differences.redirected > 0 { "bytes" } else { "output" };
        return writeln!(out, "\nEvery packet has the same verdict and {output}.");
    }
    writeln!(out, "\n#  Packet  Difference")?;
    for it in differences.first.iter().take(DIFFERENCES) {
        let [old, new] = &it.verdicts;
        match &it.output {
            Some(output) => writeln!(out, "{:9}  {old}, {output}", it.number)?,
            None => writeln!(out, "{:9}  {old} → {new}", it.number)?,
        }
    }
    match differences.count.saturating_sub(DIFFERENCES as u64) {
        0 => Ok(()),
        more => writeln!(out, "# and {more} more"),
    }
}

pub fn changed_line(lines: [Option<&LineCost>; 2]) -> String {
    match lines {
        [Some(old), Some(new)] if old.line.text != new.line.text => describe(new, " (edited)"),
        [Some(old), Some(new)] => {
            describe(&LineCost { map: new.map.clone().or(old.map.clone()), ..new.clone() }, "")
        }
        [Some(old), None] => describe(old, " (removed)"),
        [None, new] => new.map(|new| describe(new, " (added)")).unwrap_or_default(),
    }
}

pub fn describe(LineCost { line, map, .. }: &LineCost, history: &str) -> String {
    let text = line.text.as_deref().filter(|text| !text.is_empty());
    let text = text.map(|text| format!("  {}", text.replace('\t', " "))).unwrap_or_default();
    let map = map.as_ref().map(|map| format!("  [map {map}]")).unwrap_or_default();
    printable(&format!("{}:{}{history}{text}{map}", line.file, line.number)).into_owned()
}

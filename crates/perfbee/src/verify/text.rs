//! The results as tables.

use std::io::{self, Write};

use analysis::text::printable;
use analysis::verifier::{Findings, Place, Rejection};
use perfdata::extension::program_kind_name;

use super::results::{Results, Verified, percent};

/// `most` bounds each list of lines.
pub fn write(results: &Results, most: usize, out: &mut impl Write) -> io::Result<()> {
    programs(results, out)?;
    let lines = results.lines(most).into_iter().map(|(it, place, walked)| {
        let share = share(walked, it);
        vec![walked.to_string(), share, it.name.clone(), name(&place), source(&place)]
    });
    table(out, "\n", &[">Walked", ">Of program", "Program", "Line", "Source"], lines)?;
    for it in &results.verified {
        let (findings, title) = (results.findings(it), printable(&it.name));
        match (&it.measured.rejection, it.budget) {
            (Some(rejection), _) => {
                writeln!(out, "\n{title} is rejected:")?;
                reason(findings, rejection, out)?;
                match rejection.is_too_large {
                    true => multipliers(findings, it, most, out)?,
                    false => path(findings, most.saturating_mul(2), out)?,
                }
            }
            (None, Some(budget)) if it.is_over_budget() => {
                let over = it.measured.summary.walked - budget;
                writeln!(out, "\n{title} is over its budget of {budget} instructions, by {over}.")?;
                multipliers(findings, it, most, out)?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn programs(results: &Results, out: &mut impl Write) -> io::Result<()> {
    const HEADINGS: [&str; 10] = [
        "Program",
        "Type",
        "Verdict",
        ">Walked",
        ">Of limit",
        ">States",
        ">Stack",
        ">Size",
        ">Time",
        "From",
    ];
    let verified = results.verified.iter().map(|it| {
        let (program, summary) = (&it.measured.program, &it.measured.summary);
        let verdict = match it.measured.rejection {
            Some(_) => "rejected",
            None if it.is_over_budget() => "over budget",
            None => "accepted",
        };
        vec![
            it.name.clone(),
            program_kind_name(program.kind).into(),
            verdict.into(),
            summary.walked.to_string(),
            format!("{:.2}%", it.percent_of_limit()),
            summary.states.to_string(),
            it.stack_depth().map_or("-".into(), |bytes| bytes.to_string()),
            program.instructions.len().to_string(),
            format!("{:.2} ms", summary.time.as_secs_f64() * 1e3),
            it.origin.to_string(),
        ]
    });
    let unverified = results.unverified.iter().map(|it| {
        let mut row = vec!["-".to_owned(); HEADINGS.len()];
        (row[0], row[2], row[9]) = (it.name.clone(), "not verified".into(), it.origin.to_string());
        row
    });
    table(out, "", &HEADINGS, verified.chain(unverified))
}

fn reason(findings: Findings, rejection: &Rejection, out: &mut impl Write) -> io::Result<()> {
    for line in rejection.reason.iter().map(String::as_str).chain(rejection.hint) {
        writeln!(out, "  {}", printable(line))?;
    }
    let Some(at) = rejection.at else { return Ok(()) };
    let line = |place: &Place| {
        let function = place.function.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
        printable(&format!("{}{function}: {}", name(place), source(place))).into_owned()
    };
    let place = findings.place(at);
    writeln!(out, "\n  at {}", line(&place))?;
    if place.instruction.is_none() {
        writeln!(out, "     instruction {at}: {}", findings.instruction(at))?;
    }
    findings.callers(at).iter().try_for_each(|it| writeln!(out, "  from {}", line(it)))
}

fn path(findings: Findings, most: usize, out: &mut impl Write) -> io::Result<()> {
    let path = findings.path();
    let skipped = path.len().saturating_sub(most);
    let title = match skipped {
        _ if !findings.walk.path_has_start(findings.program) => {
            "\n  The end of the path that led there, whose start is unknown:\n".to_owned()
        }
        0 => "\n  The path that led there:\n".to_owned(),
        _ => format!("\n  The path that led there, without its first {skipped} lines:\n"),
    };
    let rows =
        path[skipped..].iter().map(|(at, times)| vec![times.to_string(), name(at), source(at)]);
    table(out, &title, &[">  Times", "Line", "Source"], rows)
}

fn multipliers(
    findings: Findings,
    it: &Verified,
    most: usize,
    out: &mut impl Write,
) -> io::Result<()> {
    let loops = findings.loops().into_iter().take(most).map(|found| {
        let (walked, place) = (found.walked, &found.place);
        vec![
            walked.to_string(),
            share(walked, it),
            found.turns.to_string(),
            name(place),
            source(place),
        ]
    });
    let title = "\n  Loops, with all that they hold and their turns on all paths:\n";
    table(out, title, &[">   Walked", ">Share", ">Turns", "Line", "Source"], loops)?;
    let branches = findings.branches(most).into_iter();
    let branches = branches.map(|(at, paths)| vec![paths.to_string(), name(&at), source(&at)]);
    let title = "\n  Branches, with the paths that they added:\n";
    table(out, title, &[">    Paths", "Line", "Source"], branches)
}

fn share(walked: u64, of: &Verified) -> String {
    format!("{:.2}%", percent(walked, of.measured.summary.walked))
}

fn name(place: &Place) -> String {
    let file = place.file.as_deref().and_then(|file| file.rsplit('/').next()).unwrap_or_default();
    match place.instruction {
        Some(at) => format!("instruction {at}"),
        None => format!("{file}:{}", place.line.unwrap_or(0)),
    }
}

fn source(place: &Place) -> String {
    place.text.replace('\t', " ")
}

/// A heading that starts with `>` is of a column of figures. Without rows, nothing is written.
fn table(
    out: &mut impl Write,
    title: &str,
    headings: &[&str],
    rows: impl Iterator<Item = Vec<String>>,
) -> io::Result<()> {
    let head = headings.iter().map(|it| it.trim_start_matches('>').to_owned()).collect();
    let shown = |row: Vec<String>| row.iter().map(|cell| printable(cell).into_owned()).collect();
    let rows: Vec<Vec<String>> = std::iter::once(head).chain(rows.map(shown)).collect();
    if rows.len() == 1 {
        return Ok(());
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..headings.len()).filter_map(width).collect();
    write!(out, "{title}")?;
    for row in &rows {
        let cells = row.iter().zip(&widths).zip(headings).map(|((cell, width), heading)| {
            if heading.starts_with('>') {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        });
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

//! Exact counts as an lcov tracefile, for genhtml and coverage services.

use std::io::{self, Write};

use analysis::coverage::{File, Files};
use analysis::text::printable;

pub fn write(files: &Files, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "TN:")?;
    for (path, file) in files {
        writeln!(out, "SF:{}", printable(path))?;
        write_functions(file, out)?;
        write_branches(file, out)?;
        for (line, hits) in &file.lines {
            writeln!(out, "DA:{line},{hits}")?;
        }
        write_totals(out, "L", file.lines.values().copied())?;
        writeln!(out, "end_of_record")?;
    }
    Ok(())
}

fn write_functions(file: &File, out: &mut impl Write) -> io::Result<()> {
    let name = |name: &str| printable(name).replace(',', "_");
    for (function, (line, _)) in &file.functions {
        writeln!(out, "FN:{line},{}", name(function))?;
    }
    for (function, (_, calls)) in &file.functions {
        writeln!(out, "FNDA:{calls},{}", name(function))?;
    }
    write_totals(out, "FN", file.functions.values().map(|(_, calls)| *calls))
}

/// Each conditional jump of a line is a block, whose first branch is the way on.
fn write_branches(file: &File, out: &mut impl Write) -> io::Result<()> {
    let (mut last_line, mut block) = (0, 0);
    for (&(line, ..), branch) in &file.branches {
        block = if std::mem::replace(&mut last_line, line) == line { block + 1 } else { 0 };
        for (number, count) in [branch.not_taken, branch.taken].into_iter().enumerate() {
            match (branch.not_taken, branch.taken) {
                (0, 0) => writeln!(out, "BRDA:{line},{block},{number},-")?,
                _ => writeln!(out, "BRDA:{line},{block},{number},{count}")?,
            }
        }
    }
    write_totals(out, "BR", file.branches.values().flat_map(|it| [it.not_taken, it.taken]))
}

/// How many were found, and how many of them were hit.
fn write_totals(
    out: &mut impl Write,
    kind: &str,
    counts: impl Iterator<Item = u64>,
) -> io::Result<()> {
    let (found, hit) = counts.fold((0, 0), |(found, hit), it| (found + 1, hit + u64::from(it > 0)));
    writeln!(out, "{kind}F:{found}\n{kind}H:{hit}")
}

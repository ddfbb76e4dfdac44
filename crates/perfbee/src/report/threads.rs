//! The table of threads above a report of wall-clock time.

use std::io::{self, Write};

use analysis::Recording;
use analysis::text::printable;
use analysis::waits::ThreadTotals;
use export::duration;
use serde_json::{Value, json};

/// The table in text sums the threads after these.
const MOST_THREADS: usize = 20;

fn times(totals: &ThreadTotals) -> [u64; 5] {
    [totals.running, totals.blocked, totals.runnable, totals.total, totals.unaccounted()]
}

pub fn as_json(recording: &Recording, threads: &[ThreadTotals]) -> Value {
    let one = |totals: &ThreadTotals| {
        let thread = recording.thread(totals.thread);
        let [running, blocked, runnable, total, unaccounted] = times(totals);
        json!({
            "pid": thread.pid, "tid": thread.tid, "comm": &*thread.comm,
            "running_ns": running, "blocked_ns": blocked, "runnable_ns": runnable,
            "total_ns": total, "unaccounted_ns": unaccounted,
        })
    };
    threads.iter().map(one).collect()
}

pub fn write(
    out: &mut impl Write,
    recording: &Recording,
    threads: &[ThreadTotals],
) -> io::Result<()> {
    let mut line = |cells: [String; 5], who: &str| {
        let cells = cells.map(|cell| format!("{cell:>11}"));
        writeln!(out, "# {}  {who}", cells.join(" "))
    };
    let sum = |threads: &[ThreadTotals]| {
        let column =
            |at: usize| threads.iter().map(|one| times(one)[at]).fold(0, u64::saturating_add);
        std::array::from_fn(column).map(duration)
    };
    let headings = ["Running", "Blocked", "Runnable", "Total", "Unaccounted"];
    line(headings.map(String::from), "    Tid:Command")?;
    line(headings.map(|_| ".".repeat(11)), &".".repeat(23))?;
    let (shown, rest) = threads.split_at(threads.len().min(MOST_THREADS));
    for totals in shown {
        let thread = recording.thread(totals.thread);
        line(
            times(totals).map(duration),
            &format!("{:7}:{}", thread.tid, printable(&thread.comm)),
        )?;
    }
    if !rest.is_empty() {
        line(sum(rest), &format!("{} more, which --json lists", rest.len()))?;
    }
    if threads.len() > 1 {
        line(sum(threads), &format!("all {} threads", threads.len()))?;
    }
    Ok(())
}

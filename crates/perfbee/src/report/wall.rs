//! What a report adds for time off the CPU: its keys, the lengths of waits and the table of threads.

use std::io::{self, Write};

use analysis::text::printable;
use analysis::waits::{self, Kind, Lengths, ThreadTotals};
use analysis::{Profile, Recording, Row};
use anyhow::{Result, bail};
use export::duration;
use serde_json::{Value, json};

use super::cell::Cell;
use super::keys::Key;

/// The table in text sums the threads after these.
const MOST_THREADS: usize = 20;
const STATES: [&str; 2] = ["blocked", "runnable"];

/// Refuses a key that the recording cannot answer.
pub fn check(key: Key, recording: &Recording) -> Result<()> {
    let (needs, flags) = match key {
        Key::Waker | Key::WakerStack => (Kind::Waker, "--off-cpu --wakers"),
        Key::Preemptor => (Kind::Preemptor, "--off-cpu"),
        _ => (Kind::Blocked, "--off-cpu"),
    };
    if !recording.events().iter().any(|event| Kind::of(event) == Some(needs)) {
        bail!("--sort {} needs a recording made with `perfbee record {flags}`", key.name());
    }
    Ok(())
}

pub fn cell(key: Key, recording: &Recording, profile: &Profile, row: &Row) -> Cell {
    match key {
        Key::Reason => Cell::plain(key, waits::reason(recording, profile, row)),
        Key::Site => Cell::plain(key, &waits::site(recording, profile, row)),
        Key::Waker => Cell::plain(key, &waits::waker(recording, profile, row)),
        Key::WakerStack => {
            let stack = waits::waker_stack(recording, profile, row);
            Cell::new(&stack, vec![("waker_stack", json!(stack))])
        }
        Key::Preemptor => {
            let (who, cgroup) = waits::preemptor(recording, profile, row);
            let text = cgroup.as_ref().map_or(who.clone(), |cgroup| format!("{who} in {cgroup}"));
            Cell::new(text, vec![("preemptor", json!(who)), ("preemptor_cgroup", json!(cgroup))])
        }
        _ => Cell::plain(key, waits::state(recording, row)),
    }
}

/// The waits of one entry, by state.
#[derive(Default)]
pub struct Waited([Lengths; 2]);

impl Waited {
    /// `None` for a row without single waits.
    pub fn of<'a>(
        recording: &Recording,
        profile: &'a Profile,
        row: &Row,
    ) -> Option<(usize, &'a Lengths)> {
        let kind = Kind::of(&recording.events()[usize::from(row.event)])?;
        Some((usize::from(kind == Kind::Runnable), profile.waits.lengths(row)?))
    }

    pub fn add(&mut self, (state, lengths): (usize, &Lengths)) {
        self.0[state].merge(lengths);
    }

    /// The state that holds more time, and its waits.
    pub fn longer(&self) -> (&'static str, &Lengths) {
        let state = usize::from(self.0[1].time() > self.0[0].time());
        (STATES[state], &self.0[state])
    }

    pub fn add_to_json(&self, row: &mut Value) {
        for (state, lengths) in STATES.iter().zip(&self.0).filter(|(_, all)| all.time() > 0) {
            row[format!("{state}_waits")] = json!({
                "count": lengths.count(),
                "p50_ns": lengths.percentile(50.0),
                "p99_ns": lengths.percentile(99.0),
                "max_ns": lengths.max(),
            });
        }
    }
}

fn times(totals: &ThreadTotals) -> [u64; 5] {
    [totals.running, totals.blocked, totals.runnable, totals.total, totals.unaccounted()]
}

pub fn threads_as_json(recording: &Recording, threads: &[ThreadTotals]) -> Value {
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

pub fn write_threads(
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

//! `perfbee stat`. Every watcher attaches to a workload that waits for its orders, so several can
//! count the very same work.

mod cgroups;
mod hotplug;
mod layouts;
mod programs;
mod shared;
mod tasks;
mod variant_icount;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};

use serde_json::Value;

use crate::support::{Running, Scratch, perfbee_path, wait_until, workload};

const SHARED: &str = "--bpf-counters";
/// The flags for each way to count tasks, CPUs and cgroups.
const MODES: [&[&str]; 2] = [&[], &[SHARED]];

/// A process that answers each line with a line.
struct Worker {
    process: Running,
    answers: BufReader<ChildStdout>,
}

impl Worker {
    fn start(command: &mut Command) -> Self {
        let mut process = Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        Self { answers: BufReader::new(process.0.stdout.take().unwrap()), process }
    }

    /// `c/counts.c`, once it has finished starting.
    fn counts() -> Self {
        let mut worker = Self::start(&mut Command::new(workload("counts")));
        worker.order("touch 1");
        worker
    }

    fn pid(&self) -> String {
        self.process.pid()
    }

    /// Empty if it has exited.
    fn answer(&mut self) -> String {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        line.trim().to_owned()
    }

    fn try_order(&mut self, order: &str) -> String {
        let _ = writeln!(self.process.0.stdin.as_ref().unwrap(), "{order}");
        self.answer()
    }

    #[track_caller]
    fn order(&mut self, order: &str) -> String {
        let answer = self.try_order(order);
        assert!(!answer.is_empty(), "no answer to `{order}`");
        answer
    }
}

/// A `stat` whose command is `cat`: it counts once that echoes, and until its input ends.
struct Watcher {
    cat: Worker,
    scratch: Scratch,
}

impl Watcher {
    #[track_caller]
    fn start(args: &[&str]) -> Self {
        Self::launch(&perfbee_path(), args).counting()
    }

    fn launch(program: &Path, args: &[&str]) -> Self {
        let scratch = Scratch::new();
        let mut command = scratch.command(program);
        command
            .args(["stat", "-j", "-o", "counts"])
            .args(args)
            .args(["--", "cat"])
            .env("LC_ALL", "C");
        let cat = Worker::start(command.stderr(File::create(scratch.path("errors")).unwrap()));
        Self { cat, scratch }
    }

    #[track_caller]
    fn counting(mut self) -> Self {
        assert_eq!(self.cat.try_order("ready"), "ready", "{}", self.read("errors"));
        self
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.scratch.path(file)).unwrap()
    }

    fn so_far(&self) -> Counts {
        Counts::parse(&self.read("counts"))
    }

    #[track_caller]
    fn finish(mut self) -> Counts {
        let process = &mut self.cat.process.0;
        drop(process.stdin.take());
        wait_until("stat ends", || process.try_wait().unwrap().is_some());
        assert!(process.wait().unwrap().success(), "{}", self.read("errors"));
        self.so_far()
    }
}

/// The lines of `stat -j`.
#[derive(Debug)]
struct Counts {
    rows: Vec<Value>,
    notices: Vec<Value>,
}

impl Counts {
    fn parse(text: &str) -> Self {
        let lines =
            text.split_inclusive('\n').filter(|line| line.starts_with('{') && line.ends_with('\n'));
        let lines = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
        let (notices, rows): (Vec<_>, _) = lines.partition(|line| line.get("notice").is_some());
        Self { rows, notices: notices.iter().map(|line| line["notice"].clone()).collect() }
    }

    #[track_caller]
    fn of(args: &[&str]) -> Self {
        Self::parse(&Scratch::new().ok(&[&["stat", "-j"], args].concat()).stderr)
    }

    fn only(&self, key: &str, value: &str) -> Self {
        let rows = self.rows.iter().filter(|row| row[key] == value).cloned().collect();
        Self { rows, notices: self.notices.clone() }
    }

    #[track_caller]
    fn row(&self, event: &str) -> &Value {
        let found = self.rows.iter().find(|row| row["event"] == event);
        found.unwrap_or_else(|| panic!("no {event} in {self:#?}"))
    }

    /// Over every row of the event that has a number. There must be one.
    #[track_caller]
    fn sum(&self, event: &str) -> f64 {
        let numbers: Vec<f64> = self.only("event", event).rows.iter().filter_map(number).collect();
        assert!(!numbers.is_empty(), "no count of {event} in {self:#?}");
        numbers.iter().sum()
    }

    fn says(&self, code: &str) -> bool {
        self.notices.iter().any(|notice| notice["code"] == code)
    }
}

/// Keeps a worker, or else this thread and what it starts, on one CPU.
fn pin(worker: Option<&Worker>, cpu: usize) {
    let mut only = rustix::thread::CpuSet::new();
    only.set(cpu);
    let pid = worker.map(|worker| rustix::process::Pid::from_child(&worker.process.0));
    rustix::thread::sched_setaffinity(pid, &only).unwrap();
}

fn number(row: &Value) -> Option<f64> {
    row["counter-value"].as_str()?.parse().ok()
}

#[track_caller]
fn assert_near(what: &str, got: f64, expected: f64, percent: f64) {
    let is_near = (got - expected).abs() <= expected * percent / 100.0;
    assert!(is_near, "{what}: {got} is not within {percent}% of {expected}");
}

/// The faults that were ordered, and at most `extra` for code, stacks and copied pages.
#[track_caller]
fn assert_faults(counts: &Counts, ordered: u32, extra: u32) {
    let range = f64::from(ordered)..=f64::from(ordered + extra);
    let faults = counts.sum("faults");
    assert!(range.contains(&faults), "{faults} is not in {range:?}: {counts:#?}");
}

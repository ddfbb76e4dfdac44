//! `record --off-cpu`, and the reports of it. The workload is `crates/workloads/c/waits.c`.

mod causes;
mod paths;
mod perf;
mod scale;
mod spans;
mod stacks;
pub mod targets;
mod timeline;
mod totals;
mod whole;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Running, Scratch, guest, wait_until, workload};

const MS: u64 = 1_000_000;

/// A process that is steered by lines.
struct Talker {
    process: Running,
    output: BufReader<ChildStdout>,
}

impl Talker {
    fn start(command: &mut Command) -> Self {
        let mut process = Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        Self { output: BufReader::new(process.0.stdout.take().unwrap()), process }
    }

    fn workload(scratch: &Scratch, name: &str, args: &[&str]) -> Self {
        Self::start(scratch.command(workload(name)).args(args))
    }

    /// Starts `record --off-cpu` on a target that exists, and returns once it is recording.
    fn recorder(scratch: &Scratch, args: &[&str]) -> Self {
        let mut recorder = Self::start(record(scratch, args).args(["--", "cat"]));
        recorder.say();
        recorder.hear();
        recorder
    }

    fn say(&mut self) {
        self.process.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    #[track_caller]
    fn hear(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.output.read_line(&mut line).unwrap(), 0, "it ended early");
        line.trim_end().to_owned()
    }

    /// Waits until the workload has said so and all its threads are blocked. Returns its pid.
    #[track_caller]
    fn ready(&mut self) -> String {
        let pid = self.hear().strip_prefix("ready ").unwrap().to_owned();
        wait_until_blocked(&pid);
        pid
    }

    #[track_caller]
    fn interrupt(self) {
        self.process.signal(Signal::INT);
        self.ends();
    }

    #[track_caller]
    fn ends(mut self) {
        wait_until("it ends", || self.process.0.try_wait().unwrap().is_some());
        assert!(self.process.0.wait().unwrap().success());
    }
}

/// Few CPU samples, which are dear in a guest.
fn record(scratch: &Scratch, args: &[&str]) -> Command {
    let mut command =
        scratch.perfbee(&["record", "-q", "--off-cpu", "-e", "cpu-clock", "-F", "200"]);
    command.args(["--bpf-capture", "user"]).args(args);
    command
}

fn tids(pid: &str) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    tasks.map(|task| task.unwrap().file_name().into_string().unwrap()).collect()
}

fn of_thread(tid: &str, file: &str) -> String {
    fs::read_to_string(format!("/proc/{tid}/task/{tid}/{file}")).unwrap().trim_end().to_owned()
}

/// The kernel shows a system call only for a thread that is off the CPU and not waiting for one.
fn wait_until_blocked(pid: &str) {
    let is_blocked = |tid: &String| {
        of_thread(tid, "stat").contains(") S ") && of_thread(tid, "syscall") != "running"
    };
    // Twice, since one thread may wake another that has been looked at.
    wait_until("all threads block", || (0..2).all(|_| tids(pid).iter().all(is_blocked)));
}

fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1000 * MS + time.tv_nsec as u64
}

/// Time that a hypervisor has taken, which the scheduler charges to no thread.
fn stolen() -> u64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    stat.split_whitespace().nth(8).unwrap().parse::<u64>().unwrap() * 10 * MS
}

fn host_or_guest<T>(on_host: T, in_guest: T) -> T {
    if guest().is_none() { on_host } else { in_guest }
}

struct Report(Value);

impl Report {
    /// Charges only the top of each stack, unless `args` says `--children`.
    #[track_caller]
    fn of(scratch: &Scratch, args: &[&str]) -> Self {
        let flat = ["report", "--json", "--no-inline", "-g", "none", "--no-children"];
        Self(scratch.ok(&[&flat, args].concat()).json())
    }

    fn list(&self, name: &str) -> &[Value] {
        self.0["events"][0][name].as_array().unwrap_or_else(|| panic!("no {name}: {}", self.0))
    }

    fn threads(&self, comm: &str) -> Vec<&Value> {
        self.list("threads").iter().filter(|thread| thread["comm"] == comm).collect()
    }

    #[track_caller]
    fn thread(&self, comm: &str) -> &Value {
        let [thread] = self.threads(comm)[..] else { panic!("not one {comm}: {}", self.0) };
        thread
    }

    /// The rows in which each field has its text.
    fn rows(&self, having: &[(&str, &str)]) -> Vec<&Value> {
        let has = |row: &&Value| having.iter().all(|(field, text)| row[field] == *text);
        self.list("rows").iter().filter(has).collect()
    }

    #[track_caller]
    fn row(&self, having: &[(&str, &str)]) -> &Value {
        self.rows(having).first().unwrap_or_else(|| panic!("no row has {having:?}: {}", self.0))
    }

    fn time(&self, having: &[(&str, &str)]) -> u64 {
        sum(self.rows(having), "period")
    }

    fn warns(&self, code: &str) -> bool {
        let mut notices = self.0["notices"].as_array().unwrap().iter();
        notices.any(|notice| notice["code"] == code && notice["warning"] == true)
    }
}

#[track_caller]
fn number(of: &Value, field: &str) -> u64 {
    of[field].as_u64().unwrap_or_else(|| panic!("no {field} in {of}"))
}

fn sum<'a>(of: impl IntoIterator<Item = &'a Value>, field: &str) -> u64 {
    of.into_iter().map(|one| number(one, field)).sum()
}

#[track_caller]
fn assert_near(what: &str, found: u64, expected: u64, margin: u64) {
    assert!(found.abs_diff(expected) <= margin, "{what}: {found}, not {expected} ± {margin}");
}

//! Runs lines of shell in a scratch folder, and reads what they recorded.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};

use serde_json::Value;

use crate::support::{Ran, Running, Scratch, perfbee_path, run, succeed, wait_until, workload};

/// Samples every page fault of user code. It attaches no BPF program, which is slow in a guest.
pub const FAULTS: &str = "-e page-faults:u -c 1 --bpf-capture user";
/// Samples every page fault of user code, and time besides.
pub const FAULTS_AND_TIME: &str = "-e page-faults/period=1/u -e cpu-clock -F 499";

/// perfbee and the workloads are on its `PATH`, and `$PERFBEE` and `$WORKLOADS` are their paths.
pub struct Shell(Scratch);

impl Shell {
    pub fn new() -> Self {
        Self(Scratch::new())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
    }

    fn command(&self, line: &str) -> Command {
        let (perfbee, workloads) = (perfbee_path(), workload(""));
        let folder = perfbee.parent().unwrap().display();
        let path = format!("{folder}:{workloads}:{}", std::env::var("PATH").unwrap());
        let mut command = self.0.command("/bin/sh");
        command.args(["-c", line]).env("PATH", path).env("WORKLOADS", workloads);
        command.env("PERFBEE", &perfbee).env_remove("PERF_BUILDID_DIR");
        command
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Ran {
        run(&mut self.command(line))
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Ran {
        succeed(&mut self.command(line))
    }

    /// The line must fail, with one line of error that has `cause` in it.
    #[track_caller]
    pub fn refuses(&self, line: &str, cause: &str) {
        let ran = self.run(line);
        assert!(matches!(ran.code, Some(1 | 2)), "{line} should fail: {ran:#?}");
        assert_eq!(ran.stderr.lines().count(), 1, "{line} should say one line: {ran:#?}");
        assert!(ran.stderr.contains(cause), "{line} should say `{cause}`: {ran:#?}");
    }

    /// Starts one command, which gets the shell's process id.
    pub fn start(&self, line: &str) -> Job {
        let errors = tempfile::NamedTempFile::new().unwrap();
        let mut command = self.command(&format!("exec {line}"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.reopen().unwrap());
        let mut process = Running::start(&mut command);
        Job { output: BufReader::new(process.0.stdout.take().unwrap()), process, errors }
    }

    /// Starts `perfbee record`, and returns once it samples.
    pub fn start_recording(&self, file: &str, flags: &str) -> Job {
        let mut job = self.start(&format!("perfbee record -o {file} {flags}"));
        job.wait_until("sampling has begun", |_| self.path(file).exists());
        job
    }

    /// A file that is still being written is refused until it has a sample.
    pub fn has_samples(&self, file: &str) -> bool {
        self.run(&format!("perfbee report -i {file} --stats")).code == Some(0)
    }

    #[track_caller]
    pub fn report(&self, file: &str, keys: &str) -> Report {
        Report(self.ok(&format!("perfbee report -i {file} --no-children --json -s {keys}")).json())
    }

    /// The faults of `touch_pages`, by thread name.
    #[track_caller]
    pub fn touches(&self, file: &str) -> Counts {
        self.report(file, "comm,symbol").touches("comm")
    }

    #[track_caller]
    pub fn samples(&self, file: &str) -> Vec<Value> {
        self.ok(&format!("perfbee script -i {file} --json")).json_lines()
    }
}

/// A command in the background.
pub struct Job {
    pub process: Running,
    output: BufReader<ChildStdout>,
    errors: tempfile::NamedTempFile,
}

impl Job {
    /// Reads up to a line that starts with `word`, and returns the rest of that line.
    #[track_caller]
    pub fn expect(&mut self, word: &str) -> String {
        let mut lines = (&mut self.output).lines().map_while(Result::ok);
        let rest = lines.find_map(|line| Some(line.strip_prefix(word)?.trim().to_owned()));
        rest.unwrap_or_else(|| panic!("it never said `{word}`: {}", self.errors()))
    }

    /// Gives it a line of input.
    pub fn proceed(&mut self) {
        self.process.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    pub fn errors(&self) -> String {
        fs::read_to_string(self.errors.path()).unwrap()
    }

    /// It must keep running meanwhile.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut done: impl FnMut(&Self) -> bool) {
        wait_until(what, || {
            let ended = self.process.0.try_wait().unwrap();
            done(self) || ended.is_some_and(|end| panic!("{end} before {what}: {}", self.errors()))
        });
    }

    /// Its standard input stays open, for what it has started.
    pub fn exit_code(&mut self) -> Option<i32> {
        wait_until("the command has ended", || self.process.0.try_wait().unwrap().is_some());
        self.process.0.try_wait().unwrap().and_then(|status| status.code())
    }

    #[track_caller]
    pub fn succeeds(&mut self) {
        assert_eq!(self.exit_code(), Some(0), "{}", self.errors());
    }

    #[track_caller]
    pub fn interrupt(&mut self) {
        self.process.signal(rustix::process::Signal::INT);
        self.succeeds();
    }
}

pub type Counts = BTreeMap<String, u64>;

pub fn counts(pairs: &[(&str, u64)]) -> Counts {
    pairs.iter().map(|&(name, count)| (name.to_owned(), count)).collect()
}

/// What `report --json` printed.
#[derive(Debug)]
pub struct Report(pub Value);

impl Report {
    pub fn events(&self) -> &[Value] {
        self.0["events"].as_array().unwrap()
    }

    /// The rows of each event whose name has `event` in it.
    pub fn rows(&self, event: &str) -> Vec<&Value> {
        let events = self.events().iter().filter(|e| e["event"].as_str().unwrap().contains(event));
        events.flat_map(|event| event["rows"].as_array().unwrap()).collect()
    }

    /// The page faults in `touch`, by `key`. It must be sorted by that and by symbol.
    pub fn touches(&self, key: &str) -> Counts {
        let mut counts = Counts::new();
        for row in self.rows("-faults").into_iter().filter(|row| row["symbol"] == "touch") {
            let name = row[key].as_str().map_or_else(|| row[key].to_string(), str::to_owned);
            *counts.entry(name).or_default() += row["samples"].as_u64().unwrap();
        }
        counts
    }

    /// Whether a row of cpu-clock has `text` in this field.
    pub fn has_time_in(&self, key: &str, text: &str) -> bool {
        self.rows("cpu-clock").iter().any(|row| row[key].as_str().is_some_and(|v| v.contains(text)))
    }

    pub fn notice(&self, code: &str) -> Option<&Value> {
        self.0["notices"].as_array().unwrap().iter().find(|notice| notice["code"] == code)
    }

    /// It must have this notice, with `part` in its text.
    #[track_caller]
    pub fn says(&self, code: &str, part: &str) {
        let text = self.notice(code).and_then(|notice| notice["text"].as_str());
        assert!(
            text.is_some_and(|text| text.contains(part)),
            "{code}, {part}: {:#}",
            self.0["notices"]
        );
    }
}

/// The names in a sample's stack, from the leaf on.
pub fn symbols(sample: &Value) -> Vec<&str> {
    let frames = sample["stack"].as_array().unwrap().iter();
    frames.map(|frame| frame["symbol"].as_str().unwrap_or("[unknown]")).collect()
}

pub fn now(clock: rustix::time::ClockId) -> u64 {
    let time = rustix::time::clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Copies a file that has no path of its own any more.
pub fn copy(mut from: &File, to: &Path) {
    std::io::copy(&mut from, &mut File::create(to).unwrap()).unwrap();
}

//! Workloads and recorders that a test steers.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::PathBuf;
use std::process::{ChildStdout, Command, Stdio};

use perfdata::RawRecord;
use perfdata::record::kind;
use rustix::process::Signal;

use crate::support::{Running, Scratch, guest, wait_until, workload};

/// A process that says what it has done, and waits for a line to go on.
pub struct Talker {
    pub process: Running,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Talker {
    pub fn start(command: &mut Command) -> Self {
        let mut process = Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        Self { process, lines }
    }

    pub fn workload(name: &str, args: &[&str]) -> Self {
        Self::start(Command::new(workload(name)).args(args))
    }

    /// Waits for a line that starts with `word`, and returns the rest of it.
    #[track_caller]
    pub fn hear(&mut self, word: &str) -> String {
        let rest = |line: String| Some(line.strip_prefix(word)?.trim().to_owned());
        let heard = self.lines.by_ref().map(Result::unwrap).find_map(rest);
        heard.unwrap_or_else(|| panic!("it ended without saying {word:?}"))
    }

    #[track_caller]
    pub fn id(&mut self, word: &str) -> u32 {
        self.hear(word).parse().unwrap()
    }

    pub fn say(&mut self, line: &str) {
        writeln!(self.process.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Lets a workload that has said "loaded" do its runs.
    pub fn run(&mut self) {
        self.say("");
        self.hear("done");
    }

    /// Lets it run to its end, and returns the rest of what it said.
    #[track_caller]
    pub fn finish(mut self) -> String {
        drop(self.process.0.stdin.take());
        let said = self.lines.map(|line| line.unwrap() + "\n").collect();
        assert!(self.process.0.wait().unwrap().success(), "{said}");
        said
    }
}

/// The flags of every recording here. An emulated CPU takes long over each sample.
pub fn record_flags() -> [&'static str; 6] {
    ["record", "-N", "-e", "cpu-clock", "-F", if guest().is_some() { "499" } else { "9973" }]
}

/// `perfbee record`, writing perf.data. A command that it runs talks through `command`.
pub struct Recorder {
    pub command: Talker,
    file: PathBuf,
    log: PathBuf,
}

impl Recorder {
    /// Returns once sampling has begun.
    pub fn start(scratch: &Scratch, args: &[&str]) -> Self {
        Self::start_with(scratch, scratch.perfbee(&record_flags()).args(args))
    }

    pub fn start_with(scratch: &Scratch, command: &mut Command) -> Self {
        let (file, log) = (scratch.path("perf.data"), scratch.path("record.log"));
        let _ = fs::remove_file(&file);
        let mut command = Talker::start(command.stderr(File::create(&log).unwrap()));
        wait_until("the recording begins", || {
            let ended = command.process.0.try_wait().unwrap().is_some();
            assert!(!ended || file.exists(), "{}", fs::read_to_string(&log).unwrap());
            file.exists()
        });
        Self { command, file, log }
    }

    /// While it is stopped, only the kernel can catch a program.
    pub fn while_stopped<T>(&self, work: impl FnOnce() -> T) -> T {
        let process = &self.command.process;
        process.signal(Signal::STOP);
        wait_until("every thread has stopped", || {
            let mut threads = fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap();
            threads.all(|thread| {
                let stat = fs::read_to_string(thread.unwrap().path().join("stat"));
                stat.map_or(true, |stat| stat.contains(") T "))
            })
        });
        let result = work();
        process.signal(Signal::CONT);
        result
    }

    pub fn wait_for_more_samples(&self, count: usize) {
        let written = || {
            let bytes = fs::read(&self.file).unwrap();
            let start = u64::from_le_bytes(bytes[40..48].try_into().unwrap()) as usize;
            RawRecord::all(&bytes[start..]).filter(|record| record.kind == kind::SAMPLE).count()
        };
        let goal = written() + count;
        wait_until("there are enough samples", || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            written() >= goal
        });
    }

    /// Returns what it printed.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.command.process.signal(Signal::INT);
        let status = self.command.process.0.wait().unwrap();
        let log = fs::read_to_string(&self.log).unwrap();
        assert!(status.success(), "{log}");
        log
    }
}

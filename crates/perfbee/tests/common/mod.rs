//! What both test programs need: the binary, a scratch folder and a way to skip.

#![allow(dead_code, reason = "each program uses a part")]

pub mod chromium;
pub mod exports;
pub mod json;
pub mod markdown;
pub mod page;
pub mod tmux;
pub mod views;

use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};
use std::time::{Duration, Instant};

use serde_json::Value;
use synthetic::Synthetic;

/// Ends a test that cannot run here. `reason` must be listed in `tests/allowed-skips.txt`.
macro_rules! skip {
    ($reason:expr) => {{
        $crate::common::announce_skip($reason);
        return;
    }};
}

pub fn announce_skip(reason: &str) {
    let thread = std::thread::current();
    let line = format!("SKIP {} {reason}\n", thread.name().unwrap_or("unnamed"));
    // Written past the harness's capture, which hides the output of a test that passes.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    if let Some(log) = std::env::var_os("PERFBEE_SKIP_LOG") {
        let mut log = std::fs::File::options().create(true).append(true).open(log).unwrap();
        log.write_all(line.as_bytes()).unwrap();
    }
}

pub fn perfbee_path() -> PathBuf {
    std::env::var_os("PERFBEE_BIN").unwrap_or_else(|| env!("CARGO_BIN_EXE_perfbee").into()).into()
}

pub fn which(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|dir| dir.join(program)).find(|path| path.is_file())
}

/// A scratch folder. Commands run in it and have it as their home, so the build-id cache is theirs.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With this recording as its `perf.data`.
    pub fn with(recording: &Synthetic) -> Self {
        let scratch = Self::new();
        recording.save(scratch.path("perf.data"));
        scratch
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir()).env("HOME", self.dir()).env_remove("DEBUGINFOD_URLS");
        command
    }

    pub fn perfbee(&self, args: &[&str]) -> Command {
        let mut command = self.command(perfbee_path());
        command.args(args);
        command
    }

    /// Runs perfbee, which must succeed.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> Ran {
        succeed(&mut self.perfbee(args))
    }

    /// Runs perfbee, which must fail with one line on standard error. Returns that line.
    #[track_caller]
    pub fn refused(&self, args: &[&str]) -> String {
        let ran = run(&mut self.perfbee(args));
        assert!(ran.code.is_some_and(|code| code != 0), "{args:?} should fail: {ran:#?}");
        assert_eq!(ran.stderr.lines().count(), 1, "{args:?} should say one line: {ran:#?}");
        ran.stderr
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

#[track_caller]
pub fn run(command: &mut Command) -> Ran {
    command.output().unwrap_or_else(|error| panic!("{command:?}: {error}")).into()
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Ran {
    let ran = run(command);
    assert_eq!(ran.code, Some(0), "{command:?}\n{}\n{}", ran.stdout, ran.stderr);
    ran
}

/// A process that the test started, killed when the test ends.
pub struct Running(pub Child);

impl Running {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    pub fn pid(&self) -> String {
        self.0.id().to_string()
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Polls until `done`. The limit only ends a test that hangs; it measures nothing.
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

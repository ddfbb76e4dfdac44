//! Python's functions in the stacks of `record -g`. The workload is
//! `crates/workloads/python/scenes.py`.

mod finding;
mod stacks;
mod throwing;
mod waits;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};

use serde_json::Value;

use crate::support::{Running, Scratch, guest, wait_until, workload};

const SYSTEMS: &str = "/usr/bin/python3";
const SCENES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../workloads/python/scenes.py");

/// A version that `scripts/need` has installed.
pub fn installed(version: &str) -> Option<String> {
    let path = format!("{}/{version}/bin/python3", std::env::var("PERFBEE_PYTHONS").ok()?);
    Path::new(&path).exists().then_some(path)
}

/// Declares a test that calls `$check` for the system's Python, and one for each other version.
macro_rules! for_each_python {
    ($check:ident) => {
        #[test]
        fn the_systems_python() {
            $check(super::SYSTEMS);
        }
        super::for_each_python!($check: python_3_9 "3.9", python_3_10 "3.10", python_3_12 "3.12",
            python_3_13 "3.13", python_3_14 "3.14", python_3_15 "3.15");
    };
    ($check:ident: $($name:ident $version:literal),*) => {$(
        #[test]
        fn $name() {
            host_only!();
            let Some(python) = super::installed($version) else { skip!("needs-python") };
            $check(&python);
        }
    )*};
}
use for_each_python;

/// The arguments that make Python play these scenes of `script`.
fn playing(script: &str, scenes: &[&str]) -> Vec<String> {
    // A guest on a busy machine misses many of its timer's ticks.
    let seconds = if guest().is_some() { "0.3" } else { "0.03" };
    let folder = workload("");
    ["-IS", script, &folder, seconds].iter().chain(scenes).map(|&it| it.into()).collect()
}

fn recorder(scratch: &Scratch, flags: &[&str]) -> Command {
    let mut recorder = scratch.perfbee(&["record", "-q", "-N", "-g", "-e", "cpu-clock"]);
    if !flags.contains(&"-F") {
        recorder.args(["-F", if guest().is_some() { "199" } else { "999" }]);
    }
    recorder.args(flags);
    recorder
}

/// A process that is steered by lines.
struct Stage {
    process: Running,
    output: BufReader<ChildStdout>,
}

impl Stage {
    fn start(command: &mut Command) -> Self {
        let mut process = Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        Self { output: BufReader::new(process.0.stdout.take().unwrap()), process }
    }

    fn say(&mut self) {
        self.process.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    #[track_caller]
    fn hear(&mut self, wanted: &str) {
        let mut lines = (&mut self.output).lines();
        assert!(lines.any(|line| line.unwrap() == wanted), "it never said {wanted:?}");
    }

    /// Returns what it has printed since it was last heard.
    #[track_caller]
    fn finish(mut self) -> String {
        drop(self.process.0.stdin.take());
        let mut printed = String::new();
        self.output.read_to_string(&mut printed).unwrap();
        assert!(self.process.0.wait().unwrap().success(), "{printed}");
        printed
    }
}

/// Records `command`, which plays scenes once the recorder has met it, however busy the machine is.
#[track_caller]
fn record(scratch: &Scratch, flags: &[&str], command: &[&str], arguments: &[String]) -> String {
    let mut stage = Stage::start(recorder(scratch, flags).arg("--").args(command).args(arguments));
    stage.hear("ready");
    wait_for_text(scratch, "Python");
    stage.finish()
}

#[track_caller]
fn wait_for_text(scratch: &Scratch, text: &str) {
    wait_until(&format!("the recording holds {text:?}"), || {
        let recording = fs::read(scratch.path("perf.data")).unwrap_or_default();
        recording.windows(text.len()).any(|bytes| bytes == text.as_bytes())
    });
}

/// The line of scenes.py that ends with this comment.
fn line_of(comment: &str) -> usize {
    1 + fs::read_to_string(SCENES).unwrap().lines().position(|it| it.ends_with(comment)).unwrap()
}

/// Every sample's stack, from the leaf on.
fn stacks(scratch: &Scratch, flags: &[&str]) -> Vec<Vec<Value>> {
    let samples = scratch.ok(&[&["script", "--json", "--no-inline"], flags].concat()).json_lines();
    samples.iter().filter_map(|sample| sample["stack"].as_array().cloned()).collect()
}

fn symbol(frame: &Value) -> &str {
    frame["symbol"].as_str().unwrap_or_default()
}

fn is_python(frame: &Value) -> bool {
    frame["file"].as_str().is_some_and(|file| file.ends_with("scenes.py") || file == "<string>")
}

/// The functions of scenes.py in a stack, and the one of its C module.
fn outline(stack: &[Value]) -> String {
    let own = stack.iter().filter(|frame| is_python(frame) || symbol(frame) == "relay");
    own.map(symbol).collect::<Vec<_>>().join(" ")
}

/// The outlines of all stacks in `spin`, sorted.
fn outlines_in_spin(stacks: &[Vec<Value>]) -> Vec<String> {
    let all = stacks.iter().map(|stack| outline(stack)).filter(|it| it.starts_with("spin"));
    all.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

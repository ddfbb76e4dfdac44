//! Symbols as people have them: stripped, moved, rebuilt, in containers or compiled at run time.

mod agreement;
mod builds;
mod cache;
mod debuginfod;
mod identity;
mod jit;
mod kernel;
mod languages;
mod paths;
mod stripped;
mod toolchains;
mod unwinding;

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use perfdata::Features;
use perfdata::record::Mmap;
use serde_json::Value;
use synthetic::Synthetic;

use crate::support::{Ran, Running, Scratch, guest, succeed, wait_until, workload};

const UNKNOWN: &str = "[unknown]";
/// No process has it.
const PID: u32 = 4_200_000;
const FEWEST_SAMPLES: usize = 5;
const CALLERS_SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../workloads/c/callers.c");
const SCRIPT: [&str; 4] = ["script", "--no-inline", "-F", "ip,sym,symoff,dso"];

/// Gives its command a `/tmp`, a working folder and pids of its own, and the files of `image/`.
const CONTAINER: [&str; 9] = [
    "unshare",
    "-m",
    "-p",
    "-f",
    "--mount-proc",
    "sh",
    "-c",
    r#"mount -t tmpfs tmpfs /tmp && mkdir -p "$PWD" && mount -t tmpfs tmpfs "$PWD" &&
       cp image/* "$PWD" && cd "$PWD" && exec "$@""#,
    "container",
];

/// CPU time for a workload. A guest on a busy machine misses many of its timer's ticks.
fn milliseconds() -> &'static str {
    if guest().is_some() { "400" } else { "60" }
}

fn recorder(scratch: &Scratch, options: &[&str], command: &[&str]) -> Command {
    let mut recorder = scratch.perfbee(&["record", "-e", "cpu-clock:u", "-F", "499"]);
    recorder.args(options).arg("--").args(command);
    recorder
}

#[track_caller]
fn record(scratch: &Scratch, options: &[&str], command: &[&str]) {
    succeed(&mut recorder(scratch, options, command));
}

#[track_caller]
fn record_by_perf(scratch: &Scratch, perf: &Path, options: &[&str], command: &[&str]) -> Ran {
    let mut recorder = scratch.command(perf);
    succeed(
        recorder
            .args(["record", "-o", "perf.data", "-F", "999"])
            .args(options)
            .arg("--")
            .args(command),
    )
}

/// Records a command that waits for its input to end, which it does once the recording holds
/// `seen`. So the recorder has met the process, however busy the machine is.
#[track_caller]
fn record_until(scratch: &Scratch, seen: &str, options: &[&str], command: &[&str]) {
    let _ = fs::remove_file(scratch.path("perf.data"));
    let mut recorder = Running::start(
        recorder(scratch, options, command).stdin(Stdio::piped()).stderr(Stdio::null()),
    );
    wait_until(&format!("the recording holds {seen:?}"), || {
        let recording = fs::read(scratch.path("perf.data")).unwrap_or_default();
        recording.windows(seen.len()).any(|bytes| bytes == seen.as_bytes())
            || recorder.0.try_wait().unwrap().is_some()
    });
    assert!(recorder.0.wait().unwrap().success(), "{command:?}");
}

/// Copies a workload into the scratch folder, as a new file.
fn install(scratch: &Scratch, name: &str, path: &str) {
    let path = scratch.path(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let _ = fs::remove_file(&path);
    // Another test's fork could inherit a descriptor of ours, and make the copy too busy to run.
    succeed(Command::new("cp").arg(workload(name)).arg(path));
}

#[track_caller]
fn shell(scratch: &Scratch, script: &str) -> String {
    succeed(scratch.command("sh").args(["-ec", script])).stdout
}

fn build_id(scratch: &Scratch, file: &str) -> String {
    shell(scratch, &format!("readelf -n {file} | sed -n 's/.*Build ID: //p'")).trim().to_owned()
}

#[derive(Debug, Clone, PartialEq)]
struct Frame {
    symbol: String,
    offset: Option<u64>,
    dso: String,
}

impl Frame {
    /// Takes `ADDRESS SYMBOL+0xOFFSET (DSO)`.
    fn parse(line: &str) -> Option<Self> {
        let (_, rest) = line.trim().split_once(' ')?;
        let rest = rest.strip_suffix(')')?.trim_end_matches(" (deleted)");
        let (named, dso) = rest.rsplit_once(" (")?;
        let (symbol, offset) = named.rsplit_once("+0x").unwrap_or((named, ""));
        Some(Self {
            symbol: symbol.into(),
            offset: u64::from_str_radix(offset, 16).ok(),
            dso: dso.into(),
        })
    }
}

/// What `script` showed.
#[derive(Debug)]
struct Shown {
    stacks: Vec<Vec<Frame>>,
    notices: String,
}

impl From<Ran> for Shown {
    fn from(ran: Ran) -> Self {
        // A stack's frames begin with a tab. A sample without callers is one line.
        let mut stacks: Vec<Vec<Frame>> = Vec::new();
        let mut in_stack = false;
        for line in ran.stdout.lines() {
            let is_frame = line.starts_with('\t');
            match (Frame::parse(line), stacks.last_mut()) {
                (Some(frame), Some(stack)) if is_frame && in_stack => stack.push(frame),
                (frame, _) => stacks.extend(frame.map(|frame| vec![frame])),
            }
            in_stack = is_frame;
        }
        Self { stacks, notices: ran.stderr }
    }
}

#[track_caller]
fn script(scratch: &Scratch, flags: &[&str]) -> Shown {
    succeed(scratch.perfbee(&SCRIPT).args(flags)).into()
}

impl Shown {
    fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.stacks.iter().flatten()
    }

    fn leaves(&self) -> Vec<&str> {
        self.stacks.iter().map(|stack| stack[0].symbol.as_str()).collect()
    }

    /// The stacks of the samples in `function`, of which there must be several.
    #[track_caller]
    fn samples_in(&self, function: &str) -> Vec<&[Frame]> {
        let stacks = self.stacks.iter().filter(|stack| stack[0].symbol == function);
        let stacks: Vec<_> = stacks.map(Vec::as_slice).collect();
        assert!(
            stacks.len() >= FEWEST_SAMPLES,
            "few samples in {function}: {:?}\n{}",
            self.leaves(),
            self.notices
        );
        stacks
    }

    /// There are samples in the file, and none has a name.
    #[track_caller]
    fn assert_unnamed(&self, dso: &str) {
        let inside =
            self.stacks.iter().map(|stack| &stack[0]).filter(|leaf| leaf.dso.ends_with(dso));
        let inside: Vec<_> = inside.filter(|leaf| !leaf.symbol.ends_with("plt")).collect();
        assert!(
            inside.len() >= FEWEST_SAMPLES && inside.iter().all(|leaf| leaf.symbol == UNKNOWN),
            "{inside:?}"
        );
    }

    #[track_caller]
    fn assert_says(&self, parts: &[&str]) {
        let says = |line: &str| parts.iter().all(|part| line.contains(part));
        assert!(self.notices.lines().any(says), "no line has {parts:?}:\n{}", self.notices);
    }

    #[track_caller]
    fn assert_no_warning_of(&self, subject: &str) {
        let warns = |line: &str| line.contains("warning") && line.contains(subject);
        assert!(!self.notices.lines().any(warns), "{}", self.notices);
    }
}

/// The stacks of `script --json`, which has source lines and inlined functions.
fn source_stacks(ran: Ran) -> Vec<Vec<Value>> {
    ran.json_lines().iter().map(|sample| sample["stack"].as_array().unwrap().clone()).collect()
}

/// `burn` in callers.c has its loop in two inlined functions.
#[track_caller]
fn assert_has_inlined_frames(json: Ran) {
    let source = fs::read_to_string(CALLERS_SOURCE).unwrap();
    let line = |mark| 1 + source.lines().position(|line| line.ends_with(mark)).unwrap();
    let expected = [
        format!("\"inlined_inner\" callers.c:{} true", line("the hot line")),
        format!("\"inlined_outer\" callers.c:{} true", line("the inner call")),
        format!("\"burn\" callers.c:{} false", line("the outer call")),
    ];
    let describe = |frame: &Value| {
        let file = frame["file"].as_str().unwrap_or_default().rsplit('/').next().unwrap();
        format!("{} {file}:{} {}", frame["symbol"], frame["line"], frame["inlined"])
    };
    let stacks: Vec<Vec<_>> =
        source_stacks(json).iter().map(|stack| stack.iter().map(describe).collect()).collect();
    let right = stacks.iter().filter(|stack| stack.starts_with(&expected)).count();
    let in_burn = stacks
        .iter()
        .filter(|stack| stack.iter().any(|frame| frame.starts_with("\"burn\"")))
        .count();
    // A sample may fall on the function's return, which is outside the loop.
    assert!(right >= FEWEST_SAMPLES && right * 2 > in_burn, "{stacks:?}");
}

/// Writes a `perf.data` with a sample at each address, as perf would.
fn write_samples(scratch: &Scratch, features: Features, mappings: &[Mmap<'_>], addresses: &[u64]) {
    let mut file = Synthetic::by_perf(features);
    file.without_stacks().thread(PID, PID, "made-up");
    mappings.iter().for_each(|mapping| _ = file.mmap(*mapping));
    addresses.iter().for_each(|address| _ = file.sample_at(&[*address]));
    file.save(scratch.path("perf.data"));
}

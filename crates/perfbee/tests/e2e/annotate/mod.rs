//! What BPF programs cost: by line, map, inlined function and copy.

mod copies;
mod debian;
mod lines;
mod maps;
mod tail_calls;

use serde_json::Value;

use crate::bpf::process::{Recorder, record_flags};
use crate::common::json::*;
use crate::support::{Scratch, workload};

/// Milliseconds of CPU time that no test waits for.
pub const FOR_EVER: &str = "120000";

/// Records `bpf_run OBJECT` with stacks until there are this many samples.
pub fn record_program(scratch: &Scratch, object: &str, samples: usize) {
    let mut recorder =
        Recorder::start(scratch, &["-g", "--", &workload("bpf_run"), object, FOR_EVER]);
    recorder.command.hear("id");
    recorder.wait_for_more_samples(samples);
    recorder.stop();
}

/// Records a command to its end, and returns what it printed.
pub fn record(scratch: &Scratch, args: &[&str]) -> String {
    scratch.ok(&[&record_flags()[..], args].concat()).stdout
}

/// Allows four standard errors, and `slack` points for what the construction leaves open.
#[track_caller]
fn assert_share(what: &str, (part, whole): (u64, u64), percent: f64, slack: f64) {
    let error = (percent * (100.0 - percent) / whole as f64).sqrt();
    let found = 100.0 * part as f64 / whole as f64;
    let is_near = (found - percent).abs() <= 4.0 * error + slack;
    assert!(is_near && whole >= 200, "{what} has {part} of {whole} samples, not {percent}%");
}

/// The number of the line that holds `text`, in a file of `crates/workloads`.
pub fn line_of(file: &str, text: &str) -> usize {
    let path = format!("{}/../workloads/{file}", env!("CARGO_MANIFEST_DIR"));
    let source = std::fs::read_to_string(path).unwrap();
    1 + source.lines().position(|line| line.contains(text)).expect(text)
}

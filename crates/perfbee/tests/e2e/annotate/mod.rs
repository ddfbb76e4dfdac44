//! What BPF programs cost: by line, map, inlined function and copy.

mod copies;
mod debian;
mod dispatch;
mod lines;
mod made_up;
mod maps;
mod names;
mod tail_calls;

use serde_json::Value;

use crate::bpf::process::{Recorder, record_flags};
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

/// What `annotate --json` says of the first event, and its notices.
fn annotations(scratch: &Scratch, args: &[&str]) -> (Vec<Value>, Vec<Value>) {
    let json = scratch.ok(&[&["annotate", "--json"], args].concat()).json();
    (list(&json["events"][0]["annotations"]), list(&json["notices"]))
}

/// The same for `report --json --sort KEYS`.
fn rows(scratch: &Scratch, keys: &str, args: &[&str]) -> (Vec<Value>, Vec<Value>) {
    let json = scratch.ok(&[&["report", "--json", "--sort", keys], args].concat()).json();
    (list(&json["events"][0]["rows"]), list(&json["notices"]))
}

#[track_caller]
fn list(value: &Value) -> Vec<Value> {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list")).clone()
}

/// The members of the list `field` of each value.
fn all(values: &[Value], field: &str) -> Vec<Value> {
    values.iter().flat_map(|value| list(&value[field])).collect()
}

fn lines(annotations: &[Value]) -> Vec<Value> {
    all(&all(annotations, "functions"), "lines")
}

#[track_caller]
fn with<'a>(values: &'a [Value], field: &str, wanted: impl Into<Value>) -> &'a Value {
    let wanted = wanted.into();
    let found = values.iter().find(|value| value[field] == wanted);
    found.unwrap_or_else(|| panic!("no {field} is {wanted} in {}", Value::from(values)))
}

fn samples<'a>(values: impl IntoIterator<Item = &'a Value>) -> u64 {
    values.into_iter().map(|value| value["samples"].as_u64().unwrap()).sum()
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

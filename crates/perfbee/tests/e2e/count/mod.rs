//! Exact counts of BPF instructions, lines and branches.

mod debian;
mod forms;
mod lines;

use serde_json::Value;

use crate::common::json::*;
use crate::support::{Ran, Scratch, workload};

/// Counts a workload, into `perf.data`.
fn count(scratch: &Scratch, name: &str, args: &[&str]) -> Ran {
    scratch.ok(&[&["record", "--bpf-count", "--", &workload(name)], args].concat())
}

/// How many instructions a program ran.
fn executed(programs: &[Value], name: &str) -> u64 {
    with(programs, "prog", name)["period"].as_u64().unwrap()
}

/// How often a program's first instruction ran.
fn runs(scratch: &Scratch, name: &str) -> u64 {
    let instructions = all(&lines(&annotations(scratch, &[name]).0), "instructions");
    with(&instructions, "index", 0)["hits"].as_u64().unwrap()
}

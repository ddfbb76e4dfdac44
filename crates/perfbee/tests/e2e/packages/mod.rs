//! perfbee as it reaches users: each way to install it, and recordings from another architecture.

use std::path::Path;

use serde_json::Value;

use crate::support::{Scratch, succeed, workload};

mod arm64;
mod installed;

/// The values of `key` in the rows of `report --json`, hottest first.
fn column(report: &Value, key: &str) -> Vec<String> {
    let rows = report["events"][0]["rows"].as_array().unwrap();
    rows.iter().map(|row| row[key].as_str().unwrap().to_owned()).collect()
}

/// Profiles a BPF program with the binary `perfbee`, down to its source lines.
fn does_the_main_job(perfbee: &Path) {
    let scratch = Scratch::new();
    let run = |args: &[&str]| succeed(scratch.command(perfbee).args(args));
    run(&["record", "-g", "--", &workload("bpf_run"), "three_lines", "500"]);
    let report = run(&["report", "--no-children", "--sort", "srcline", "--json"]).json();
    let lines = column(&report, "srcline");
    assert!(lines[..3].iter().all(|line| line.contains("three_lines.bpf.c:")), "{lines:?}");
    assert!(run(&["annotate", "--stdio"]).stdout.contains("FIRST_COST"));
}

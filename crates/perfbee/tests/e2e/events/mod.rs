//! What `-e` takes: its list, probes, filters, levels and times.

mod flags;
mod list;
mod probes;

use serde_json::Value;

use crate::record::shell::Shell;

/// With its own copy of `probed`, which no other test's probes touch.
fn with_probed() -> Shell {
    let shell = Shell::new();
    shell.ok("cp $WORKLOADS/probed .");
    shell
}

/// The count of each row of `stat`.
#[track_caller]
fn counts(shell: &Shell, line: &str) -> Vec<u64> {
    let rows = shell.ok(&format!("perfbee stat -j -o - {line}")).json_lines();
    rows.iter().filter(|row| row.get("notice").is_none()).map(count).collect()
}

#[track_caller]
fn count(row: &Value) -> u64 {
    let number = row["counter-value"].as_str().and_then(|it| it.parse::<f64>().ok());
    number.unwrap_or_else(|| panic!("{row}")) as u64
}

#[track_caller]
fn samples_of(shell: &Shell, event: &str) -> Vec<Value> {
    shell.samples("perf.data").into_iter().filter(|sample| sample["event"] == event).collect()
}

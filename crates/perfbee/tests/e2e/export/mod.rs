//! `perfbee export`, on recordings of real programs.

mod formats;
mod hostile;
mod page;

use crate::support::Scratch;

/// Records a command with call graphs, into perf.data.
fn record(flags: &[&str], command: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    scratch.ok(&[&["record", "-e", "cpu-clock", "-g"], flags, &["--"], command].concat());
    scratch
}

/// The numbers of the lines of a BPF workload's source that hold `text`.
pub fn lines_with(source: &str, text: &str) -> Vec<u64> {
    let path = format!("{}/../workloads/bpf/{source}", env!("CARGO_MANIFEST_DIR"));
    let source = std::fs::read_to_string(path).unwrap();
    (1..).zip(source.lines()).filter(|(_, line)| line.contains(text)).map(|(at, _)| at).collect()
}

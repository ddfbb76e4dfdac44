//! `-g`: whole stacks of code without frame pointers, unwound while recording.

mod events;
mod limits;
mod outputs;
mod processes;
mod shapes;

use serde_json::Value;

use crate::record::shell::{Shell, symbols};
use crate::support::guest;

const INCOMPLETE: &str = "[incomplete]";
/// Room for every copy of a test, however long a busy machine holds up the recorder.
const ROOMY: &str = "-m 16M";
const PLAIN: &str = "_start;main;plain;work;burn";

/// The flags of `record`. An emulator copies too slowly for more samples.
fn whole() -> String {
    format!("-g -e cpu-clock -F {} --bpf-capture user", if guest().is_some() { 199 } else { 999 })
}

/// The CPU time for each shape, which is worth 60 samples.
fn milliseconds() -> u32 {
    if guest().is_some() { 300 } else { 60 }
}

/// The workload's own functions from the outermost on, and `[incomplete]`. The C library's have
/// names only where its debug package is.
fn own_frames(sample: &Value) -> String {
    let frames = sample["stack"].as_array().unwrap().iter().zip(symbols(sample)).rev();
    let own = frames.filter(|(frame, name)| {
        *name == INCOMPLETE || frame["dso"].as_str().is_some_and(|dso| dso.contains("stack_shapes"))
    });
    own.map(|(_, name)| name).collect::<Vec<_>>().join(";")
}

/// The stack of each sample that is in `function`, or in what that has called.
#[track_caller]
fn stacks_in(shell: &Shell, file: &str, function: &str) -> Vec<String> {
    let samples = shell.samples(file);
    samples.iter().filter(|sample| symbols(sample).contains(&function)).map(own_frames).collect()
}

/// Each stack must be one of those expected, and each of those must be there.
#[track_caller]
fn assert_stacks(stacks: &[String], expected: &[&str]) {
    for stack in stacks {
        assert!(expected.contains(&stack.as_str()), "{stack} is none of {expected:#?}");
    }
    for wanted in expected {
        let count = stacks.iter().filter(|stack| stack == wanted).count();
        assert!(count >= 5, "{count} of {} samples have {wanted}", stacks.len());
    }
}

/// Records the workload with these arguments, and checks the stacks of its samples in `burn`.
#[track_caller]
fn assert_shapes(program: &str, shapes: &str, expected: &[&str]) -> Shell {
    let shell = Shell::new();
    let flags = format!("{} {}", whole(), if shapes.contains("large") { ROOMY } else { "" });
    shell.ok(&format!("perfbee record {flags} -- {program} {} {shapes}", milliseconds()));
    assert_stacks(&stacks_in(&shell, "perf.data", "burn"), expected);
    shell
}

#[track_caller]
pub fn assert_plain_is_whole() {
    assert_shapes("stack_shapes", "plain", &[PLAIN]);
}

/// Whether the recording has a sample with the whole stack of `stack_shapes plain`.
pub fn has_plain(shell: &Shell, file: &str) -> bool {
    shell.has_samples(file) && stacks_in(shell, file, "burn").iter().any(|stack| stack == PLAIN)
}

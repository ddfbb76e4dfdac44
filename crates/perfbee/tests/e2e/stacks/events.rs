//! Each kind of event has its own hook, which must give every sample its own stack.

use super::{PLAIN, ROOMY, assert_stacks, milliseconds, stacks_in, whole};
use crate::record::shell::Shell;

/// `hits` has the same registers under `left` as under `right`.
#[track_caller]
fn assert_hits(event: &str) {
    let shell = Shell::new();
    let flags = format!("-v -g -e {event} -c 1 --bpf-capture user");
    let said = shell.ok(&format!("perfbee record {flags} -- stack_shapes 0 hits")).stderr;
    assert!(said.contains("BPF copies stacks") && said.contains("sample_stack_user: 0,"), "{said}");
    let stacks = stacks_in(&shell, "perf.data", "hit");
    let sides = ["left", "right", "right"].map(|side| format!("_start;main;hits;{side};hit"));
    // The first hit also has the loader look up a function.
    let expected: Vec<_> = sides.iter().cycle().take(300).skip(1).collect();
    assert!(stacks.len() >= 300, "{}", stacks.len());
    assert_eq!(Vec::from_iter(&stacks[stacks.len() - 299..]), expected);
}

#[test]
fn a_software_event() {
    assert_hits("page-faults:u");
}

#[test]
fn a_tracepoint() {
    assert_hits("raw_syscalls:sys_enter");
}

#[test]
fn a_system_calls_tracepoint() {
    assert_hits("syscalls:sys_enter_getppid");
}

#[test]
fn the_default_event_and_a_second_clock() {
    for events in ["", "-e cpu-clock -e task-clock"] {
        let shell = Shell::new();
        let flags = format!("-g {events} {ROOMY} -F 199 --bpf-capture user");
        shell.ok(&format!(
            "perfbee record {flags} -- stack_shapes {} plain large",
            (2 * milliseconds()).max(150)
        ));
        let large = "_start;main;large;work;burn";
        assert_stacks(&stacks_in(&shell, "perf.data", "burn"), &[PLAIN, large]);
    }
}

#[test]
fn samples_are_taken_where_the_kernel_runs_no_program_on_an_event() {
    let shell = Shell::new();
    let workload = format!("stack_shapes {} update_map", 4 * milliseconds());
    shell.ok(&format!("perfbee record {} -- {workload}", whole()));
    let stacks = stacks_in(&shell, "perf.data", "array_map_update_elem");
    assert_stacks(&stacks, &["_start;main;update_map"]);
}

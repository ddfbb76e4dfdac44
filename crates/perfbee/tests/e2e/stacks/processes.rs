//! Processes whose binaries come and go, or are out of the recorder's sight.

use std::fs;

use super::{PLAIN, assert_shapes, assert_stacks, milliseconds, own_frames, stacks_in, whole};
use crate::record::shell::Shell;

#[test]
fn from_the_first_sample_after_exec_and_dlopen() {
    let shapes = "brief $WORKLOADS/stack_shapes library $WORKLOADS/stack_shapes.so";
    assert_shapes("stack_shapes", shapes, &[PLAIN, "_start;main;library;in_library;work;burn"]);
}

#[test]
fn no_fault_of_a_short_life_has_an_incomplete_stack() {
    let shell = Shell::new();
    let flags = "-g -e page-faults -c 1 --bpf-capture user";
    shell.ok(&format!("perfbee record {flags} -- stack_shapes 15 brief $WORKLOADS/stack_shapes"));
    let samples = shell.samples("perf.data");
    assert!(samples.len() > 100, "{}", samples.len());
    for sample in samples {
        assert!(!own_frames(&sample).contains(super::INCOMPLETE), "{sample:#}");
    }
}

#[test]
fn a_running_process_whose_binary_is_deleted() {
    let shell = Shell::new();
    shell.ok("cp $WORKLOADS/stack_shapes .");
    let shapes = "delete stack_shapes pause plain";
    let mut job = shell.start(&format!("./stack_shapes {} {shapes}", milliseconds()));
    job.expect("");
    let flags = format!("{} -p {}", whole(), job.process.pid());
    let mut recorder = shell.start_recording("perf.data", &flags);
    job.proceed();
    job.succeeds();
    recorder.succeeds();
    assert_stacks(&stacks_in(&shell, "perf.data", "burn"), &[PLAIN]);
}

#[test]
fn short_lives_in_a_container_whose_files_are_its_own() {
    let shell = Shell::new();
    let runs = milliseconds() / 5;
    let inside = format!(
        "cp $WORKLOADS/stack_shapes own/; \
         for run in \\$(seq {runs}); do own/stack_shapes 5 plain; done; read line"
    );
    shell.ok("mkdir own");
    let container = format!("confine -C -t $PWD/own:16m /bin/sh -c \"{inside}\"");
    let mut recorder = shell.start_recording("perf.data", &format!("{} -- {container}", whole()));
    recorder.wait_until("it has samples", |_| shell.has_samples("perf.data"));
    recorder.proceed();
    recorder.succeeds();
    assert_stacks(&stacks_in(&shell, "perf.data", "burn"), &[PLAIN]);
}

#[test]
fn a_binary_is_let_go_after_its_last_process() {
    let shell = Shell::new();
    shell.ok("cp $WORKLOADS/stack_shapes passing");
    let flags = format!("{} -- sh -c './passing 20 plain pause; read line'", whole());
    let mut recorder = shell.start_recording("perf.data", &flags);
    let maps = format!("/proc/{}/maps", recorder.process.pid());
    let is_held = || fs::read_to_string(&maps).unwrap().contains("/passing");
    recorder.wait_until("it has the binary", |_| is_held());
    recorder.proceed();
    recorder.wait_until("it has let go", |_| !is_held());
    recorder.proceed();
    recorder.succeeds();
}

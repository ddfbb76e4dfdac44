//! Without privileges, without room, and with a binary that changes under the recorder.

use rustix::process::Signal;

use super::{INCOMPLETE, PLAIN, ROOMY, assert_stacks, milliseconds, stacks_in, whole};
use crate::record::shell::{Shell, symbols};
use crate::support::guest;

const LARGE: &str = "_start;main;large;work;burn";

#[test]
fn without_privileges_a_fixed_copy_is_unwound() {
    let shell = Shell::new();
    shell.ok("cp $WORKLOADS/stack_shapes . && chmod 777 .");
    let workload = format!("./stack_shapes {} plain large", milliseconds());
    // CAP_PERFMON alone, since some kernels let nobody sample without it.
    let user = "confine -u 1000 -c 38 $PERFBEE";
    shell.ok(&format!("{user} record {} -- {workload}", whole()));
    let cut = format!("{INCOMPLETE};large;work;burn");
    assert_stacks(&stacks_in(&shell, "perf.data", "burn"), &[PLAIN, &cut]);
    shell.report("perf.data", "symbol").says("stack-copy-short", "CAP_BPF");
    let doctor = shell.run(&format!("{user} doctor")).stdout;
    assert!(
        doctor.lines().any(|it| it.contains("whole-stacks") && it.contains("fallback")),
        "{doctor}"
    );
}

/// Runs `workload` from its pause on, and then `afterwards`, while its recorder is stopped. Returns
/// what that has said.
#[track_caller]
fn record_held_up(shell: &Shell, workload: &str, afterwards: &str) -> String {
    let mut job = shell.start(workload);
    job.expect("");
    let flags = format!("{} -p {}", whole(), job.process.pid());
    let mut recorder = shell.start_recording("perf.data", &flags);
    recorder.process.signal(Signal::STOP);
    job.proceed();
    job.succeeds();
    shell.ok(afterwards);
    recorder.process.signal(Signal::CONT);
    recorder.succeeds();
    recorder.errors()
}

#[test]
fn large_stacks_at_a_high_rate_are_whole() {
    let (shell, rate) = (Shell::new(), if guest().is_some() { 999 } else { 5000 });
    let flags = format!("-g -e cpu-clock -F {rate} {ROOMY} --bpf-capture user");
    shell.ok(&format!("perfbee record {flags} -- stack_shapes {} large", milliseconds()));
    assert_stacks(&stacks_in(&shell, "perf.data", "burn"), &[LARGE]);
}

#[test]
fn samples_that_are_thinned_out_leave_their_time_to_the_rest() {
    host_only!();
    let shell = Shell::new();
    shell.ok("perfbee record -g -e cpu-clock -c 50000 -- stack_shapes 300 large");
    let mut samples = shell.samples("perf.data");
    samples.retain(|sample| symbols(sample).contains(&"burn"));
    let sampled: u64 = samples.iter().map(|sample| sample["period"].as_u64().unwrap()).sum();
    assert!((225..400).contains(&(sampled / 1_000_000)), "{sampled} ns");
    shell.report("perf.data", "symbol").says("rate-lowered", "stands for several");
}

#[test]
fn a_recorder_that_is_held_up_loses_stacks_and_no_samples() {
    let shell = Shell::new();
    let workload = format!("taskset 1 stack_shapes {} pause large", 5 * milliseconds());
    let said = record_held_up(&shell, &workload, "true");
    assert!(said.contains("could not keep up"), "{said}");

    let stacks = stacks_in(&shell, "perf.data", "burn");
    let whole = stacks.iter().filter(|stack| *stack == LARGE).count();
    let marked = stacks.iter().filter(|stack| stack.starts_with(INCOMPLETE)).count();
    let all = stacks.len();
    assert!(whole >= 5 && marked >= 5 && whole + marked == all, "{whole} + {marked} of {all}");
    assert_eq!(shell.report("perf.data", "symbol").notice("lost-records"), None);
}

#[test]
fn a_binary_that_is_emptied_before_its_samples_are_unwound() {
    let shell = Shell::new();
    shell.ok("cp $WORKLOADS/stack_shapes .");
    let workload = format!("./stack_shapes {} pause plain", milliseconds());
    record_held_up(&shell, &workload, ": >stack_shapes");
    let samples = shell.samples("perf.data");
    let marked = samples.iter().filter(|it| super::own_frames(it).starts_with(INCOMPLETE)).count();
    assert!(marked >= 5, "{marked} of {}", samples.len());
}

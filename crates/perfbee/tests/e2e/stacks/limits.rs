//! Without privileges, without room, and with a binary that changes under the recorder.

use rustix::process::Signal;

use super::{INCOMPLETE, PLAIN, assert_stacks, milliseconds, stacks_in, whole};
use crate::record::shell::Shell;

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

#[test]
fn a_recorder_that_is_held_up_loses_stacks_and_no_samples() {
    let shell = Shell::new();
    let mut job =
        shell.start(&format!("taskset 1 stack_shapes {} pause large", 5 * milliseconds()));
    job.expect("");
    let flags = format!("{} -p {}", whole(), job.process.pid());
    let mut recorder = shell.start_recording("perf.data", &flags);
    recorder.process.signal(Signal::STOP);
    job.proceed();
    job.succeeds();
    recorder.process.signal(Signal::CONT);
    recorder.succeeds();
    assert!(recorder.errors().contains("could not keep up"), "{}", recorder.errors());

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
    let mut job = shell.start(&format!("./stack_shapes {} pause plain", milliseconds()));
    job.expect("");
    let flags = format!("{} -p {}", whole(), job.process.pid());
    let mut recorder = shell.start_recording("perf.data", &flags);
    recorder.process.signal(Signal::STOP);
    job.proceed();
    job.succeeds();
    shell.ok(": >stack_shapes");
    recorder.process.signal(Signal::CONT);
    recorder.succeeds();
    let samples = shell.samples("perf.data");
    let marked = samples.iter().filter(|it| super::own_frames(it).starts_with(INCOMPLETE)).count();
    assert!(marked >= 5, "{marked} of {}", samples.len());
}

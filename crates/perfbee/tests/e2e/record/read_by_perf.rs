//! perf reads our files and pipes without complaint, and finds the same in them.

use super::shell::{Counts, Shell, symbols};
use crate::support::perfs;

const COMMAND: &str = "sh -c 'touch_pages -f main 50; bpf_run three_lines 100'";

/// Counts a sample under its event, and under its function if that is one of the workload's.
fn count(counts: &mut Counts, event: &str, symbol: &str) {
    let known = ["touch", "sub_function_of_three", "three_lines_tail_call_target"];
    let function = known.iter().find(|name| symbol.ends_with(**name)).unwrap_or(&"");
    *counts.entry(format!("{event} {function}")).or_default() += 1;
}

fn compare(flags: &str) {
    let shell = Shell::new();
    shell.ok(&format!("perfbee record {flags} -o file -- {COMMAND}"));
    shell.ok(&format!("perfbee record {flags} -o - -- {COMMAND} >pipe"));
    for (file, feed, input) in [("file", "", "file"), ("pipe", "cat pipe |", "-")] {
        let mut ours = Counts::new();
        for sample in shell.samples(file) {
            count(&mut ours, sample["event"].as_str().unwrap(), symbols(&sample)[0]);
        }
        assert!(ours.keys().any(|key| key.ends_with("sub_function_of_three")), "{ours:?}");
        for perf in perfs() {
            let read = |command: &str| {
                let ran = shell.ok(&format!("{feed} {} {command} -i {input}", perf.display()));
                assert_eq!(ran.stderr, "", "{perf:?} {command} of a {file} with {flags}");
                ran.stdout
            };
            read("report --stdio --header");
            let mut theirs = Counts::new();
            for line in read("script -G -F event,ip,sym").lines() {
                // From a pipe, perf prints stacks and other fields whatever it is asked for.
                let words: Vec<_> = line.split_whitespace().collect();
                if let Some(event) = words.first().and_then(|word| word.strip_suffix(':')) {
                    count(&mut theirs, event, words.last().unwrap());
                }
            }
            assert_eq!(theirs, ours, "{perf:?}, of a {file} with {flags}");
        }
    }
}

#[test]
fn stacks() {
    host_only!();
    compare("-g -e page-faults/period=1/u -e cpu-clock");
}

#[test]
fn compressed_stack_copies() {
    host_only!();
    compare("-z --call-graph dwarf,1024 -F 999 -e cpu-clock");
}

#[test]
fn perf_unwinds_stack_copies_through_libc() {
    host_only!();
    let shell = Shell::new();
    shell.ok("perfbee record --call-graph dwarf -e syscalls:sys_enter_prctl -- touch_pages a 1");
    for perf in perfs() {
        let stack = shell.ok(&format!("{} script --no-inline -F ip,sym", perf.display())).stdout;
        assert!(stack.contains(" fault_as\n") && stack.contains(" main\n"), "{perf:?}: {stack}");
    }
}

#[test]
fn groups_and_tracepoints() {
    host_only!();
    compare("-e '{cpu-clock,task-clock}' -e sched:sched_process_exit");
}

//! What is written: ordinary call chains, wherever they go.

use std::fs;

use super::{PLAIN, assert_shapes, assert_stacks, milliseconds, stacks_in, whole};
use crate::record::shell::Shell;
use crate::support::perfs;

#[test]
fn nothing_of_the_stack_is_in_the_file() {
    let has_secret = |shell: &Shell| {
        let secret: Vec<u8> = (b'a'..=b'z').rev().collect();
        fs::read(shell.path("perf.data")).unwrap().windows(26).any(|bytes| bytes == secret)
    };
    let shell = assert_shapes("stack_shapes", "secret", &["_start;main;secret;work;burn"]);
    assert!(!has_secret(&shell));
    shell.ok(
        "perfbee record --call-graph dwarf -F 499 --bpf-capture user -- stack_shapes 50 secret",
    );
    assert!(has_secret(&shell));
}

#[test]
fn perf_shows_the_same_stacks_and_no_registers() {
    let expected = [PLAIN, "_start;main;altstack;handler;work;burn"];
    let shell = assert_shapes("stack_shapes", "plain altstack", &expected);
    let mut ours = stacks_in(&shell, "perf.data", "burn");
    ours.sort();
    for perf in perfs() {
        let perf = perf.display();
        let attributes = shell.ok(&format!("{perf} evlist -v")).stdout;
        assert!(attributes.contains("CALLCHAIN") && !attributes.contains("_USER"), "{attributes}");
        let script = shell.ok(&format!("{perf} script --no-inline -F ip,sym,dso")).stdout;
        let own_frames = |sample: &str| {
            let own = sample.lines().rev().filter(|line| line.contains("stack_shapes"));
            own.map(|line| line.split_whitespace().nth(1).unwrap()).collect::<Vec<_>>().join(";")
        };
        let theirs = script.split("\n\n").map(own_frames).filter(|stack| stack.ends_with("burn"));
        let mut theirs: Vec<_> = theirs.collect();
        theirs.sort();
        assert_eq!(theirs, ours, "{perf}");
    }
}

#[test]
fn through_a_pipe_and_from_memory() {
    let (shell, flags) = (Shell::new(), whole());
    let workload = format!("stack_shapes {} plain", milliseconds());
    shell.ok(&format!("perfbee record {flags} -o - -- {workload} >pipe.data"));
    shell.ok(&format!("perfbee record {flags} --overwrite -o last.data -- {workload}"));
    for file in ["pipe.data", "last.data"] {
        assert_stacks(&stacks_in(&shell, file, "burn"), &[PLAIN]);
    }
}

//! Stacks that are hard to copy or to unwind.

use super::{PLAIN, assert_shapes, own_frames};
use crate::record::shell::symbols;

#[test]
fn large_frames_and_deep_stacks() {
    let deep = format!("_start;main;deep;{}work;burn", "level;".repeat(500));
    let expected = [
        "_start;main;large;work;burn",
        "_start;main;sparse;work;burn",
        &deep,
        "in_thread;large;work;burn",
    ];
    assert_shapes("stack_shapes", "sparse large deep thread", &expected);
}

#[test]
fn signal_handlers_fibers_and_a_jits_code() {
    let expected = [
        "_start;main;signalled;handler;work;burn",
        "_start;main;altstack;handler;work;burn",
        "in_fiber;work;burn",
        "_start;main;jit;work;burn",
    ];
    assert_shapes("stack_shapes", "signalled altstack fiber jit", &expected);
}

#[test]
fn a_leaf_has_its_caller_with_frame_pointers_too() {
    assert_shapes("stack_shapes_fp", "plain", &[PLAIN]);
}

#[test]
fn the_vdso_has_its_callers() {
    let shell = assert_shapes("stack_shapes", "vdso vdso", &[]);
    let samples = shell.samples("perf.data");
    let in_vdso = samples.iter().filter(|sample| {
        sample["stack"].as_array().unwrap().iter().any(|frame| frame["dso"] == "[vdso]")
    });
    let mut in_the_loop = 0;
    for sample in in_vdso {
        assert!(own_frames(sample).starts_with("_start;main;vdso;"), "{:?}", symbols(sample));
        in_the_loop += usize::from(own_frames(sample).ends_with(";read_clock"));
    }
    assert!(in_the_loop >= 5, "{in_the_loop} of {}", samples.len());
}

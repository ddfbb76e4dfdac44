//! JIT maps and jitdumps, from a JIT whose answers are known.

use std::fs;

use super::{
    CONTAINER, Shown, install, milliseconds, record_by_perf, record_until, script, source_stacks,
};
use crate::support::{Scratch, perfs, workload};

fn record_jit(kind: &str, options: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    install(&scratch, "jit", "image/jit");
    record_until(
        &scratch,
        "JitFiles",
        options,
        &[&CONTAINER[..], &["./jit", kind, milliseconds()]].concat(),
    );
    scratch
}

/// A frame pointer gives the wrong caller until the function has set it, so one of the two
/// functions that call may be missing from a stack.
#[track_caller]
fn assert_named_by_time(shown: &Shown) {
    for (compiled, right, wrong) in [
        ("compiled first", "call_first", "call_second"),
        ("compiled second", "call_second", "call_first"),
    ] {
        let stacks = shown.samples_in(compiled);
        let called_by = |caller| {
            stacks.iter().filter(|stack| stack.iter().any(|frame| frame.symbol == caller)).count()
        };
        assert!(called_by(wrong) == 0 && called_by(right) * 2 > stacks.len(), "{stacks:#?}");
    }
}

#[test]
fn a_jitdump_from_a_container_names_reused_memory_by_time() {
    let scratch = record_jit("dump", &["--call-graph", "dwarf"]);
    let shown = script(&scratch, &[]);
    assert_named_by_time(&shown);
    shown.assert_no_warning_of("JIT");
    for stack in source_stacks(scratch.ok(&["script", "--json", "--max-stack", "1"])) {
        let names = ["compiled first", "compiled second"];
        if let Some(index) = names.iter().position(|name| stack[0]["symbol"] == *name) {
            assert!(stack[0]["file"] == "hot.src" && stack[0]["line"] == index + 1, "{}", stack[0]);
        }
    }
}

#[test]
fn a_map_from_a_container_has_no_times_and_says_so() {
    let shown = script(&record_jit("map", &[]), &[]);
    shown.samples_in("compiled second");
    shown.assert_says(&["warning: names may be wrong in jit", "jitdump"]);
}

#[test]
fn a_missing_map_is_told() {
    host_only!();
    let shown = script(&record_jit("none", &[]), &[]);
    shown.assert_unnamed(".map");
    shown.assert_says(&["no names for JIT-compiled code in jit", "/tmp/perf-PID.map"]);
}

#[test]
fn perfs_recordings_use_the_files_where_they_lie() {
    host_only!();
    for (perf, kind) in perfs().into_iter().flat_map(|perf| [(perf.clone(), "map"), (perf, "dump")])
    {
        let scratch = Scratch::new();
        let command = format!("echo $$; exec {} {kind} 60", workload("jit"));
        let options = ["-e", "cpu-clock:u", "-g", "-k", "monotonic"];
        let pid = record_by_perf(&scratch, &perf, &options, &["sh", "-c", &command]).stdout;
        let shown = script(&scratch, &[]);
        let prefix = if kind == "map" { "perf" } else { "jit" };
        fs::remove_file(format!("/tmp/{prefix}-{}.{kind}", pid.trim())).unwrap();
        shown.samples_in("compiled second");
        if kind == "dump" {
            assert_named_by_time(&shown);
        }
    }
}

//! JIT maps and jitdumps, from a JIT whose answers are known.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use super::{
    CONTAINER, FEWEST_SAMPLES, Shown, install, milliseconds, record_by_perf, record_until,
    recorder, script, source_stacks,
};
use crate::support::{Running, Scratch, perfs, wait_until, workload};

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

fn start(command: &mut Command) -> Running {
    Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()))
}

/// Lets `runtime_code` take a step each time that the recording holds the next of `steps`.
fn step_through(scratch: &Scratch, workload: &mut Running, steps: &[&str]) {
    for step in steps {
        wait_until(&format!("the recording holds {step:?}"), || {
            let recording = fs::read(scratch.path("perf.data")).unwrap_or_default();
            recording.windows(step.len()).any(|bytes| bytes == step.as_bytes())
        });
        workload.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }
    assert!(workload.0.wait().unwrap().success());
}

/// Most samples under each thread name are in its function, and none is in that of another.
#[track_caller]
fn assert_ran(scratch: &Scratch, expected: &[(&str, &str)]) {
    let ran = scratch.ok(&["script", "--no-inline", "-F", "comm,ip,sym"]);
    let mut counts = BTreeMap::<_, usize>::new();
    for line in ran.stdout.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        *counts.entry((words[0], words[2..].join(" "))).or_default() += 1;
    }
    let gone = format!("no symbols for {} (", scratch.path("jit").display());
    let is_uncached = |line: &str| line.contains(&gone);
    let count = |thread, name: &str| counts.get(&(thread, name.into())).copied().unwrap_or(0);
    for &(thread, own) in expected {
        let mut others = expected.iter().filter(|it| it.1 != own && it.1 != super::UNKNOWN);
        assert!(count(thread, own) >= FEWEST_SAMPLES, "{counts:?}\n{}", ran.stderr);
        assert!(others.all(|other| count(thread, other.1) == 0), "{counts:?}");
    }
    // With `-N`, a container's binaries go with it, and a stray sample may be in one.
    let is_fault = |line: &str| line.contains("warning") && !is_uncached(line);
    assert!(!ran.stderr.lines().any(is_fault), "{}", ran.stderr);
}

const STEPS: [&str; 2] = ["compiled first", "compiled second"];

#[test]
fn a_map_in_a_container_names_reused_memory_by_time_and_for_a_child() {
    let scratch = Scratch::new();
    install(&scratch, "runtime_code", "image/jit");
    let command = [&CONTAINER[..], &["./jit", "anonymous", milliseconds()]].concat();
    step_through(&scratch, &mut start(&mut recorder(&scratch, &["-N"], &command)), &STEPS);
    assert_ran(&scratch, &[("first", STEPS[0]), ("second", STEPS[1]), ("child", STEPS[0])]);
}

#[test]
fn a_map_names_code_in_any_kind_of_memory() {
    for mode in ["memfd", "zero", "sysv", "unlinked", "file"] {
        let scratch = Scratch::new();
        let command = [&workload("runtime_code"), mode, milliseconds()];
        step_through(&scratch, &mut start(&mut recorder(&scratch, &[], &command)), &STEPS);
        assert_ran(&scratch, &[("first", STEPS[0]), ("second", STEPS[1])]);
    }
}

const COPY_THEN_OTHER: [(&str, &str); 2] = [("copy", "moved"), ("other", super::UNKNOWN)];

#[test]
fn copied_text_keeps_its_names_and_other_code_at_its_address_gets_none() {
    for mode in ["copy", "copy-memfd", "copy-mremap"] {
        let scratch = Scratch::new();
        let command = [&workload("runtime_code"), mode, milliseconds()];
        step_through(&scratch, &mut start(&mut recorder(&scratch, &[], &command)), &["JitFiles"]);
        assert_ran(&scratch, &COPY_THEN_OTHER);
    }
}

#[test]
fn text_that_was_copied_before_the_recording_keeps_its_names() {
    for mode in ["copy", "copy-memfd"] {
        let scratch = Scratch::new();
        let mut target =
            start(scratch.command(workload("runtime_code")).args([mode, milliseconds()]));
        BufReader::new(target.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let flags = ["record", "-e", "cpu-clock:u", "-F", "499", "-p", &target.pid()];
        let mut recorder = start(&mut scratch.perfbee(&flags));
        step_through(&scratch, &mut target, &["JitFiles"]);
        assert!(recorder.0.wait().unwrap().success());
        assert_ran(&scratch, &COPY_THEN_OTHER);
    }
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
        match kind {
            "dump" => assert_named_by_time(&shown),
            _ => shown.assert_says(&["warning: names may be wrong in jit", "jitdump"]),
        }
    }
}

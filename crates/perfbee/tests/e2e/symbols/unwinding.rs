//! `--call-graph dwarf` on code without frame pointers.

use super::{Frame, Shown, UNKNOWN, assert_has_inlined_frames, milliseconds, record, script};
use crate::bpf::process::Recorder;
use crate::support::{Scratch, guest, workload};

fn unwound(program: &str, mode: &str, call_graph: &str) -> Shown {
    let scratch = Scratch::new();
    record(&scratch, &["--call-graph", call_graph], &[&workload(program), mode, milliseconds()]);
    script(&scratch, &[])
}

/// The workload's own functions. The C library's have names only where its debug package is.
fn own_frames(stack: &[Frame]) -> Vec<&str> {
    let is_own = |frame: &&Frame| frame.dso.rsplit('/').next().unwrap().starts_with("callers");
    let is_system = |frame: &Frame| frame.dso.contains("libc.so") || frame.dso == "[vdso]";
    assert!(stack.iter().all(|frame| is_own(&frame) || is_system(frame)), "{stack:#?}");
    stack.iter().filter(is_own).map(|frame| frame.symbol.as_str()).collect()
}

#[track_caller]
fn assert_stacks(shown: &Shown, expected: &[&str]) {
    for stack in shown.samples_in("burn") {
        assert_eq!(own_frames(stack), expected, "{stack:#?}");
    }
}

/// Its frames before the one that says so.
#[track_caller]
fn unfinished(stack: &[Frame]) -> &[Frame] {
    let (last, known) = stack.split_last().unwrap();
    assert_eq!(last.symbol, "[incomplete]", "{stack:#?}");
    known
}

#[test]
fn through_a_library_that_calls_back() {
    assert_stacks(
        &unwound("callers", "sort", "dwarf"),
        &["burn", "work", "compare", "main", "_start"],
    );
}

#[test]
fn following_frame_pointers_that_are_not_there_has_a_warning() {
    // An emulated loader, which has no frame pointers either, would take too many of the samples.
    host_only!();
    let is_warned = |program: &str, call_graph| {
        let scratch = Scratch::new();
        let args = ["--call-graph", call_graph, "--", &workload(program), "600000"];
        let recorder = Recorder::start(&scratch, &args);
        recorder.wait_for_more_samples(300);
        recorder.stop();
        let shown = script(&scratch, &[]);
        let has_caller = |stack: &&[Frame]| stack.len() > 1 && stack[1].symbol != UNKNOWN;
        let is_whole = shown.samples_in("heavy").iter().any(has_caller);
        (shown.notices.contains("end at their first user frame"), is_whole)
    };
    assert_eq!(is_warned("spin", "fp"), (false, true));
    assert_eq!(is_warned("spin_no_frame_pointers", "dwarf"), (false, true));
    // On arm64 the C library's frame pointer is still there, and skips the callers unseen.
    if cfg!(target_arch = "x86_64") {
        assert_eq!(is_warned("spin_no_frame_pointers", "fp"), (true, false));
    }
}

#[test]
fn through_a_signal_handler() {
    let expected = ["burn", "work", "handler", "interrupted", "main", "_start"];
    assert_stacks(&unwound("callers", "signal", "dwarf,16384"), &expected);
}

#[test]
fn a_handler_on_an_alternate_stack_gets_no_advice_to_copy_more() {
    let shown = unwound("callers", "altstack", "dwarf,16384");
    for stack in shown.samples_in("burn") {
        assert_eq!(own_frames(unfinished(stack))[..3], ["burn", "work", "handler"]);
    }
    shown.assert_says(&["warning", "alternate stack", "record -g"]);
    shown.assert_no_warning_of("dwarf,");
}

#[test]
fn to_the_start_of_a_fiber() {
    assert_stacks(&unwound("callers", "fiber", "dwarf"), &["burn", "work", "fiber"]);
}

#[test]
fn by_instructions_alone() {
    let expected = ["burn", "work", "compare", "main", "_start"];
    assert_stacks(&unwound("callers_no_tables", "sort", "dwarf"), &expected);
}

#[test]
fn a_frame_larger_than_any_copy_is_passed_by_frame_pointers_or_not_at_all() {
    for stack in unwound("callers_frame_pointers", "big", "dwarf").samples_in("burn") {
        let own = stack.iter().map(|frame| frame.symbol.as_str()).take(4);
        assert_eq!(own.collect::<Vec<_>>(), ["burn", "work", "big", "main"]);
    }
    // arm64 saves the return address at the near end of a frame.
    let shown = unwound("callers", "big", "dwarf");
    for stack in shown.samples_in("burn") {
        assert!(["burn", "work", "big", "main"].starts_with(&own_frames(unfinished(stack))));
    }
    shown.assert_says(&["warning", "beyond the copied bytes", "record -g"]);
    shown.assert_no_warning_of("dwarf,");
}

#[test]
fn to_the_start_of_a_thread() {
    assert_stacks(&unwound("callers", "thread", "dwarf"), &["burn", "work", "thread_start"]);
}

#[test]
fn by_debug_frame_alone() {
    assert_stacks(
        &unwound("callers_debug_frame", "sort", "dwarf"),
        &["burn", "work", "compare", "main", "_start"],
    );
}

#[test]
fn a_stack_deeper_than_its_copy_is_cut_and_the_advice_works() {
    let whole = [&["burn", "work"][..], &["deep"; 20], &["main", "_start"]].concat();
    let cut = unwound("callers", "deep", "dwarf");
    for stack in cut.samples_in("burn").into_iter().map(unfinished) {
        assert!(
            (5..15).contains(&stack.len()) && whole.starts_with(&own_frames(stack)),
            "{stack:#?}"
        );
    }
    cut.assert_says(&["warning", "in callers;", "--call-graph dwarf,32768"]);
    assert_stacks(&unwound("callers", "deep", "dwarf,32768"), &whole);
}

#[test]
fn a_stub_has_the_name_of_its_target_and_its_callers() {
    let scratch = Scratch::new();
    // Only a few samples in a hundred fall in the stub, on some processors.
    let milliseconds = if guest().is_some() { "1000" } else { "600" };
    record(
        &scratch,
        &["--call-graph", "dwarf,1024"],
        &[&workload("callers"), "stubs", milliseconds],
    );
    let shown = script(&scratch, &[]);
    let in_stub: Vec<_> =
        shown.stacks.iter().filter(|stack| stack[0].symbol == "labs@plt").collect();
    assert!(!in_stub.is_empty(), "{:?}", shown.leaves());
    for stack in in_stub {
        assert_eq!(own_frames(&stack[..3]), ["labs@plt", "call_stubs", "main"]);
    }
}

#[test]
fn the_vdso_has_names_and_callers() {
    let shown = unwound("callers", "clock", "dwarf");
    let in_vdso = shown.stacks.iter().filter(|stack| stack[0].dso == "[vdso]");
    let in_vdso: Vec<_> = in_vdso.collect();
    assert!(in_vdso.len() >= super::FEWEST_SAMPLES, "{:?}", shown.leaves());
    for stack in in_vdso {
        assert!(stack[0].symbol.contains("clock_gettime"), "{stack:#?}");
        assert!(own_frames(stack).ends_with(&["main", "_start"]), "{stack:#?}");
    }
}

#[test]
fn inlined_functions_are_frames_with_their_lines() {
    host_only!();
    let scratch = Scratch::new();
    record(&scratch, &["-g"], &[&workload("callers"), "plain", milliseconds()]);
    assert_has_inlined_frames(scratch.ok(&["script", "--json", "--max-stack", "1"]));
    let text = scratch.ok(&["script", "--max-stack", "1"]).stdout;
    assert!(
        text.lines().any(|line| line.contains(" inlined_inner") && line.ends_with("(inlined)")),
        "{text}"
    );
    script(&scratch, &[]).samples_in("burn");
}

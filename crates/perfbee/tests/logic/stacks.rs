//! Stacks that are not whole: their last frame, and their warnings.

use perfdata::call_chain::StackEnd;
use perfdata::{Sample, Words};
use serde_json::Value;
use synthetic::{Binary, Synthetic, words};

use crate::common::Scratch;
use crate::common::exports::{export, firefox, folded};
use crate::common::json::{rows, with};

fn with_binaries() -> (Scratch, Synthetic) {
    let (scratch, mut file) = (Scratch::new(), Synthetic::new());
    let app = Binary::write(scratch.path("app"), &["main", "work"]);
    let library = Binary::write(scratch.path("libfast.so"), &["kernel"]);
    file.thread(20, 20, "other").map(&app).map(&library);
    file.thread(10, 10, "app").map(&app).map(&library);
    (scratch, file)
}

/// Samples that the recorder has unwound.
fn unwound(file: &mut Synthetic, count: usize, stack: &[&str], end: StackEnd) {
    let mut chain = [vec![perfdata::sample::context::USER], file.addresses(stack)].concat();
    chain.extend(end.marks());
    for _ in 0..count {
        let (ip, bytes, sample) = (chain[1], words(&chain), file.next_sample());
        file.write_sample(0, Sample { ip, callchain: Words::new(&bytes), ..sample });
    }
}

fn notices(scratch: &Scratch, flags: &[&str]) -> Vec<Value> {
    let report = scratch.ok(&[&["report", "--json", "--children"], flags].concat()).json();
    report["notices"].as_array().unwrap().clone()
}

#[test]
fn an_unfinished_stack_ends_in_a_frame_that_every_view_shows() {
    let (scratch, mut file) = with_binaries();
    unwound(&mut file, 3, &["work", "main"], StackEnd::Whole);
    unwound(&mut file, 1, &["kernel", "work"], StackEnd::CopyTooShort);
    file.save(scratch.path("perf.data"));

    let stacks: Vec<_> = folded(&scratch, &[]).into_iter().map(|it| it.0.join(";")).collect();
    assert!(stacks[0].starts_with("[warning: 1 stacks (25.0%)"), "{stacks:?}");
    assert_eq!(stacks[1..], ["app;[incomplete];work;kernel", "app;main;work"]);
    let script = scratch.ok(&["script", "-F", "sym"]).stdout;
    assert_eq!(
        script.split_whitespace().skip(6).collect::<Vec<_>>(),
        ["kernel", "work", "[incomplete]"]
    );
    assert_eq!(
        scratch.ok(&["script", "--json"]).json_lines()[3]["stack"][2]["symbol"],
        "[incomplete]"
    );
    assert!(scratch.ok(&["script"]).stdout.contains(" [incomplete] ([incomplete])"));
    with(&rows(&scratch, "symbol", &["--children"]).0, "symbol", "[incomplete]");
    assert_eq!(firefox(&scratch, &[]).0[0].to_string().matches("\"[incomplete]\"").count(), 1);
    assert!(
        std::fs::read_to_string(export(&scratch, "out.svg", &[])).unwrap().contains("[incomplete]")
    );
    scratch.refused(&["annotate", "--stdio", "[incomplete]"]);
}

#[test]
fn the_missing_callers_are_no_site() {
    let (scratch, mut file) = with_binaries();
    file.map(&Binary::write(scratch.path("libc.so.6"), &["read"]));
    file.blocked(synthetic::SECOND, &["read"; 127]).save(scratch.path("perf.data"));
    let shown = scratch.ok(&["report", "--stdio", "--sort", "site", "--no-children", "-g", "none"]);
    assert!(shown.stderr.contains("depth limit"), "{}", shown.stderr);
    assert!(
        shown.stdout.contains("read") && !shown.stdout.contains("[incomplete]"),
        "{}",
        shown.stdout
    );
}

#[test]
fn a_whole_stack_may_be_as_short_or_as_deep_as_it_likes() {
    let (scratch, mut file) = with_binaries();
    unwound(&mut file, 30, &["main"], StackEnd::Whole);
    unwound(&mut file, 30, &["work"; 127], StackEnd::Whole);
    file.save(scratch.path("perf.data"));
    assert_eq!(notices(&scratch, &[]), Vec::<Value>::new());
}

#[test]
fn a_warning_counts_the_samples_that_are_shown_and_names_the_binary() {
    let (scratch, mut file) = with_binaries();
    file.samples(25, &["kernel"]);
    unwound(&mut file, 5, &["work", "kernel"], StackEnd::NoTable);
    file.switch_to(20, 20).samples(970, &["work", "main"]).save(scratch.path("perf.data"));

    let diluted = notices(&scratch, &[]);
    assert!(diluted.len() == 1 && diluted[0]["warning"] == false, "{diluted:?}");
    assert!(notices(&scratch, &["--comms", "other"]).is_empty());
    for command in [&["report", "--children"][..], &["script"], &["export", "-o", "out.folded"]] {
        let said = scratch.ok(&[command, &["--comms", "app"]].concat()).stderr;
        for start in
            ["warning: 25 stacks (83.3%) end at their first", "warning: 5 stacks (16.7%) lack"]
        {
            assert!(
                said.lines().any(|it| it.contains(start) && it.contains("in libfast.so;")),
                "{said}"
            );
        }
    }
}

#[test]
fn only_advice_that_would_help_is_given() {
    for (end, code, advice) in [
        (StackEnd::CopyTooShort, "stack-copy-short", None),
        (StackEnd::SignalStack, "stack-copy-short", None),
        (
            StackEnd::Skipped,
            "stack-copy-short",
            Some("sample less often, or record with a larger -m"),
        ),
        (StackEnd::TooDeep, "stacks-truncated", None),
        (StackEnd::StackSwitch, "unwind-stopped", None),
        (StackEnd::InterpretedFrames, "unwind-stopped", None),
        (StackEnd::InException, "unwind-stopped", None),
        (StackEnd::NoTable, "unwind-stopped", Some("build it with -fasynchronous-unwind-tables")),
    ] {
        let (scratch, mut file) = with_binaries();
        unwound(&mut file, 30, &["work"], end);
        file.save(scratch.path("perf.data"));
        let all = notices(&scratch, &[]);
        let text = with(&all, "code", code)["text"].as_str().unwrap();
        assert_eq!(text.split_once("; ").map(|it| it.1), advice);
        let has_place = !matches!(end, StackEnd::Skipped | StackEnd::InterpretedFrames);
        assert_eq!(text.contains("in app"), has_place, "{text}");
        assert_eq!(text.contains("more frames than"), end == StackEnd::TooDeep, "{text}");
    }
}

#[test]
fn javas_flag_is_advised_only_for_java() {
    for library in ["libjvm.so", "libpython3.so"] {
        let (scratch, mut file) = with_binaries();
        file.map(&Binary::write(scratch.path(library), &["run"]));
        file.mmap(synthetic::mapping("//anon", 0x1000, 0x1000, 0x1000, None));
        unwound(&mut file, 30, &["0x1010"], StackEnd::NoTable);
        file.save(scratch.path("perf.data"));
        let all = notices(&scratch, &[]);
        let text = with(&all, "code", "unwind-stopped")["text"].as_str().unwrap();
        assert_eq!(text.contains("PreserveFramePointer"), library == "libjvm.so", "{text}");
    }
}

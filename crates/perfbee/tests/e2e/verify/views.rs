//! The recording, in the other commands.

use serde_json::Value;

use super::{line, verify, whole_programs};
use crate::support::chromium::Chromium;
use crate::support::exports::{export, folded, pprof};
use crate::support::json::{annotations, lines, list, rows};
use crate::support::views::agreed_periods;
use crate::support::{Scratch, guest, perfs, run, succeed, workload};

fn record(scratch: &Scratch, program: &str) -> Value {
    let object = workload("walked_calls.bpf.o");
    verify(scratch, &["-o", "perf.data", "--lines", "99", &object, "--prog", program], 0)
}

/// What the stacks cost that end with these frames.
fn cost(stacks: &[(Vec<String>, u64)], frames: &[&str]) -> u64 {
    let ends_so =
        |stack: &[String]| stack.iter().rev().zip(frames.iter().rev()).all(|(a, b)| a == b);
    stacks.iter().filter(|(stack, _)| ends_so(stack)).map(|(_, cost)| cost).sum()
}

#[test]
fn sub_functions_have_their_callers_and_inlined_ones_their_frames() {
    let scratch = Scratch::new();
    let results = record(&scratch, "calls");
    let stacks = folded(&scratch, &[]);
    assert_eq!(cost(&stacks, &[]), whole_programs(&results)[0]["walked"]);
    // Only under the first can the pointer be null, which costs 100.
    assert!((101..125).contains(&cost(&stacks, &["calls", "with_unknown", "check"])), "{stacks:?}");
    assert!((1..25).contains(&cost(&stacks, &["calls", "with_known", "check"])), "{stacks:?}");
    assert_eq!(cost(&stacks, &["calls", "inlined_steps"]), 30, "{stacks:?}");
    assert!((50..60).contains(&cost(&stacks, &["verified_alone"])), "{stacks:?}");
    assert_eq!(line(&results["lines"], "STEPS(30)")["function"], "inlined_steps");

    if guest().is_none_or(|guest| guest != "5.10") {
        whole_programs(&record(&scratch, "calls_back"));
        assert!(cost(&folded(&scratch, &[]), &["calls_back", "turn"]) > 40);
    }
}

#[test]
fn every_view_opens_the_recording() {
    host_only!();
    let scratch = Scratch::new();
    let walked = record(&scratch, "calls")["programs"][0]["walked"].as_u64().unwrap();
    let (rows, notices) = rows(&scratch, "srcline", &["--no-children"]);
    assert_eq!(rows.iter().map(|row| row["period"].as_u64().unwrap()).sum::<u64>(), walked);
    assert_eq!((&line(&rows.into(), "STEPS(50)")["period"], notices), (&50.into(), vec![]));
    let listed = lines(&annotations(&scratch, &[]).0);
    let fifty = listed.iter().find(|line| line["line"] == 39).unwrap();
    assert_eq!((&fifty["period"], list(&fifty["instructions"]).len()), (&50.into(), 50));
    let graph = std::fs::read_to_string(export(&scratch, "out.svg", &[])).unwrap();
    assert!(graph.contains(&format!("{walked} instructions-walked")), "{graph}");
    // The browser, the page, folded stacks and diff.
    let periods = agreed_periods(&scratch, &mut Chromium::start(), &[], &["inlined_steps"]);
    assert_eq!(periods, [[30, 30]]);
    let top = pprof(&scratch, &[], &["-top"]);
    assert!(top.contains(&format!("of {walked} total")) && top.contains("with_unknown"), "{top}");
    for perf in perfs() {
        let report = succeed(scratch.command(perf).args(["report", "--stdio"])).stdout;
        assert!(report.contains(&format!("(approx.): {walked}\n")), "{report}");
    }
}

#[test]
fn diff_sees_seven_instructions_and_nothing_else() {
    let (scratch, object) = (Scratch::new(), workload("three_loops.bpf.o"));
    verify(&scratch, &["-o", "old", &object], 0);
    verify(&scratch, &["-o", "same", "--", &workload("bpf_run"), "three_loops", "0"], 0);
    verify(&scratch, &["-o", "new", &object, "--set", "takes_detour=true"], 0);
    scratch.ok(&["diff", "old", "same", "--fail-above", "0"]);

    let ran = run(&mut scratch.perfbee(&["diff", "--json", "old", "new", "--fail-above", "0"]));
    let mut changed = list(&ran.json()["lines"]);
    changed.retain(|line| line["verdict"] != "noise");
    let [grown] = &changed[..] else { panic!("{ran:#?}") };
    assert_eq!([&grown["old"]["period"], &grown["new"]["period"]], [0, 7]);
    assert_eq!((ran.code, &grown["noise"]), (Some(3), &0.0.into()));

    let ran = run(&mut scratch.perfbee(&[
        "diff",
        "old",
        "new",
        "--fail-above",
        "0",
        "--percent-limit",
        "0",
    ]));
    let row = |text: &str| {
        let row = ran.stdout.lines().find(|row| row.contains(text)).unwrap();
        row.split_whitespace().take(4).collect::<Vec<_>>()
    };
    assert_eq!(row("STEPS(7)"), ["0", "7", "+7", "grew"]);
    assert_eq!(row("COUNT_DOWN(600)")[2..], ["0", "same"]);
    assert!(ran.stderr.contains("grew by 7, from "), "{ran:#?}");
}

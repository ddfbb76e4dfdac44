//! `perfbee diff`, on recordings of real programs.

use crate::common::json::with_verdict;
use crate::export::lines_with;
use crate::support::{Scratch, run, workload};

fn record(scratch: &Scratch, file: &str, object: &str) {
    scratch.ok(&[
        "record",
        "-e",
        "cpu-clock",
        "-g",
        "-o",
        file,
        "--",
        &workload("bpf_run"),
        object,
        "800",
    ]);
}

#[test]
fn it_names_the_one_slower_bpf_line_and_nothing_between_equal_runs() {
    host_only!();
    let scratch = Scratch::new();
    record(&scratch, "old", "three_lines");
    record(&scratch, "again", "three_lines");
    record(&scratch, "new", "three_lines_slower");

    scratch.ok(&["diff", "old", "again", "--fail-above", "10"]);
    // The kernel's own work does change, with what the other tests load and attach.
    let own = [
        "-S",
        "first_sub_function_of_three,second_sub_function_of_three,three_lines_tail_call_target",
    ];
    let same =
        scratch.ok(&[&["diff", "old", "again", "--fail-above", "0"], &own[..]].concat()).stdout;
    assert!(
        same.ends_with("Nothing changed beyond noise.\n") && same.contains("SECOND_COST"),
        "{same}"
    );

    let diff = scratch.ok(&[&["diff", "old", "new", "--json"], &own[..]].concat()).json();
    let [line] = with_verdict(&diff, "lines", "grew")[..] else { panic!("{diff:#}") };
    let numbers =
        [&line["old"]["line"], &line["new"]["line"]].map(|number| number.as_u64().unwrap());
    assert_eq!(numbers[..], lines_with("three_lines.bpf.c", "BURN(value, SECOND_COST)"));
    assert_eq!(line["new"]["text"], "BURN(value, SECOND_COST);");
    assert_eq!(line["prog"], "three_lines_entry_point");
    let [function] = with_verdict(&diff, "functions", "grew")[..] else { panic!("{diff:#}") };
    assert_eq!(function["symbol"], "second_sub_function_of_three");

    let gate = run(&mut scratch.perfbee(&["diff", "old", "new", "--fail-above", "5"]));
    assert_eq!(gate.code, Some(3), "{gate:#?}");
    let place = format!("three_lines.bpf.c:{} (was {})", numbers[1], numbers[0]);
    assert!(
        gate.stdout.lines().any(|row| row.contains("grew") && row.contains(&place)),
        "{gate:#?}"
    );
    scratch.ok(&["diff", "old", "new", "--fail-above", "70"]);
    // Each runs for a fixed time, so the lines that did not change take more of it this way.
    scratch.ok(&["diff", "new", "old", "--fail-above", "10"]);
}

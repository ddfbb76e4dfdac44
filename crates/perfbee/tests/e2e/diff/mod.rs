//! `perfbee diff`. What it finds does not depend on the kernel, so the host runs it all.

mod gate;

use serde_json::Value;

use crate::export::lines_with;
use crate::export::synthetic::Synthetic;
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

fn with_verdict<'a>(diff: &'a Value, list: &str, verdict: &str) -> Vec<&'a Value> {
    diff[list].as_array().unwrap().iter().filter(|row| row["verdict"] == verdict).collect()
}

/// Function `n` gets `counts[n]` samples.
fn write(scratch: &Scratch, name: &str, counts: &[u64]) {
    let mut file = Synthetic::new(&scratch.path(name));
    for (function, &count) in (0..).zip(counts) {
        (0..count).for_each(|_| file.sample(1, &[function], 1000));
    }
    file.finish();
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

#[test]
fn a_growth_within_noise_passes_the_gate_with_a_warning() {
    host_only!();
    let scratch = Scratch::new();
    write(&scratch, "perf.data.old", &[30, 70]);
    write(&scratch, "perf.data", &[40, 60]);
    let diff = scratch.ok(&["diff", "--json", "--fail-above", "5"]).json();
    assert_eq!(with_verdict(&diff, "functions", "noise").len(), 2);
    assert_eq!(diff["notices"][0]["code"], "diff-inconclusive");
    let saved = scratch.ok(&["diff", "--fail-above", "5"]).stdout;
    assert!(saved.starts_with("# Warning: ") && saved.contains("within the noise"), "{saved}");
}

#[test]
fn an_even_slowdown_is_noted_and_fails_the_gate() {
    host_only!();
    let scratch = Scratch::new();
    write(&scratch, "old", &[1000, 3000]);
    write(&scratch, "new", &[2000, 6000]);
    assert!(scratch.ok(&["diff", "old", "new"]).stderr.contains("+100%"));
    let gate = run(&mut scratch.perfbee(&["diff", "old", "new", "--json", "--fail-above", "80"]));
    assert_eq!(gate.code, Some(3), "{gate:#?}");
    let deltas: Vec<_> = with_verdict(&gate.json(), "functions", "grew")
        .iter()
        .map(|row| row["delta"].as_f64())
        .collect();
    assert_eq!(deltas, [Some(75.0), Some(25.0)]);
}

#[test]
fn the_flame_graph_shows_what_came_and_what_went() {
    host_only!();
    let scratch = Scratch::new();
    write(&scratch, "old", &[1000, 1000, 0]);
    write(&scratch, "new", &[1000, 0, 1000]);
    let picture = scratch.ok(&["diff", "old", "new", "--format", "svg"]).stdout;
    for (title, colour) in [
        ("function_0 (50.00% → 50.00%, +0.00, within noise)", "#e4e2dc"),
        ("function_1 (50.00% → 0.00%, -50.00)", "#6e87ff"),
        ("function_2 (0.00% → 50.00%, +50.00)", "#ff6e6e"),
    ] {
        assert!(
            picture.lines().any(|frame| frame.contains(title) && frame.contains(colour)),
            "{title}: {picture}"
        );
    }
}

#[test]
fn what_cannot_be_compared_is_refused() {
    host_only!();
    const PAGE_FAULTS: u64 = 2;
    let scratch = Scratch::new();
    write(&scratch, "clock", &[10]);
    write(&scratch, "empty", &[]);
    let mut faults = Synthetic::of_event(&scratch.path("faults"), "page-faults", PAGE_FAULTS);
    faults.sample(1, &[0], 1);
    faults.finish();
    for (arguments, cause) in [
        (&[][..], "perf.data.old"),
        (&["clock"], "NEW"),
        (&["--old", "clock"], "--new"),
        (&["clock", "clock", "--new", "clock"], "cannot be used with"),
        (&["--old", "clock", "./clock", "--new", "clock"], "twice"),
        (&["--old", "clock", "--new", "clock", "faults"], "faults measures page-faults"),
        (&["clock", "absent"], "absent"),
        (&["clock", "empty"], "empty: the recording has no samples"),
        (&["clock", "faults"], "faults measures page-faults"),
        (&["clock", "clock", "-C", "nobody"], "filters"),
        (&["clock", "clock", "--fail-above", "lots"], "percentage"),
        (&["clock", "clock", "--output", "clock"], "the recording being read"),
        (&["clock", "clock", "--compute", "ratio"], "--compute"),
    ] {
        let error = scratch.refused(&[&["diff"], arguments].concat());
        assert!(error.contains(cause), "{arguments:?}: {error}");
    }
}

//! `perfbee diff`.

mod gate;

use synthetic::Synthetic;

use crate::common::json::with_verdict;
use crate::common::{Scratch, run};

/// Function `n` gets `counts[n]` samples.
fn write(scratch: &Scratch, name: &str, counts: &[u64]) {
    let mut file = Synthetic::new();
    for (function, &count) in (0..).zip(counts) {
        (0..count).for_each(|_| _ = file.numbered_sample(1, &[function], 1000));
    }
    file.save(scratch.path(name));
}

#[test]
fn a_growth_within_noise_passes_the_gate_with_a_warning() {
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
    const PAGE_FAULTS: u64 = 2;
    let scratch = Scratch::new();
    write(&scratch, "clock", &[10]);
    write(&scratch, "empty", &[]);
    let mut faults = Synthetic::new();
    (faults.events[0].name, faults.events[0].attr.config) = ("page-faults".into(), PAGE_FAULTS);
    faults.numbered_sample(1, &[0], 1).save(scratch.path("faults"));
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

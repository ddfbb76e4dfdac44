//! Lines whose counts are known by construction, in every view.

use std::collections::BTreeMap;

use serde_json::json;

use super::*;
use crate::annotate::line_of;
use crate::support::{run, succeed};

const SOURCE: &str = include_str!("../../../../workloads/bpf/line_counts.bpf.c");

/// By line, for so many runs.
fn expected(runs: u64) -> BTreeMap<u64, u64> {
    let hits = |line: &str| Some(runs * line.split_once("// hits: ")?.1.parse::<u64>().unwrap());
    (1..).zip(SOURCE.lines()).filter_map(|(number, line)| Some((number, hits(line)?))).collect()
}

fn line(text: &str) -> usize {
    line_of("bpf/line_counts.bpf.c", text)
}

#[test]
fn each_line_has_the_number_of_times_that_it_ran() {
    let scratch = Scratch::new();
    let ran = count(&scratch, "bpf_repeat", &["line_counts", "4", "250"]);
    assert_eq!(ran.stdout, "returns 2\n".repeat(4));
    assert!(!ran.stderr.contains("warning"), "{ran:?}");

    let tracefile = scratch.ok(&["export", "--format", "lcov", "-o", "-"]).stdout;
    let counts = tracefile.lines().filter_map(|it| it.strip_prefix("DA:")?.split_once(','));
    let mut found: BTreeMap<u64, u64> =
        counts.map(|(line, hits)| (line.parse().unwrap(), hits.parse().unwrap())).collect();
    let expected = expected(1000);
    found.retain(|line, _| expected.contains_key(line));
    assert_eq!(found, expected);
    for function in ["1000,count_lines", "2000,global_function", "0,never_called", "0,never_run"] {
        assert!(tracefile.contains(&format!("\nFNDA:{function}\n")), "{tracefile}");
    }

    let listed = lines(&annotations(&scratch, &["count_lines"]).0);
    let (reported, _) = rows(&scratch, "srcline", &[]);
    for view in [&listed, &reported] {
        assert_eq!(with(view, "line", line("value * 33"))["hits"], 600_000);
        let ways = with(view, "line", line("i % 4 == 1"))["branches"].clone();
        let either = |a, b| json!([{"taken": a, "not_taken": b}]);
        assert!([either(16_000, 48_000), either(48_000, 16_000)].contains(&ways), "{ways}");
    }
    let dead = with(&listed, "line", line("bpf_ktime_get_ns"));
    assert!(dead["hits"] == 0 && dead["period"] == 0, "{dead}");
    let (functions, _) = rows(&scratch, "symbol", &["--children"]);
    let whole = functions.iter().find(|it| it["symbol"].to_string().contains("count_lines"));
    assert_eq!(
        whole.unwrap()["children_period"],
        executed(&rows(&scratch, "prog", &[]).0, "count_lines")
    );
}

#[test]
fn genhtml_and_the_text_views_show_hits_and_branches() {
    host_only!();
    let scratch = Scratch::new();
    count(&scratch, "bpf_repeat", &["line_counts", "1", "1000"]);
    for view in [&["annotate", "--stdio"][..], &["report", "--stdio", "--sort", "srcline"]] {
        let text = scratch.ok(view).stdout;
        let row = text.lines().find(|it| it.contains("i % 4 == 1")).expect(&text);
        assert!(
            row.contains(" 64000 ") && (row.contains(" 25.0%") || row.contains(" 75.0%")),
            "{row}"
        );
    }
    scratch.ok(&["export", "-o", "coverage.info"]);
    let mut genhtml = scratch.command("genhtml");
    let ran = succeed(genhtml.args(["--branch-coverage", "-o", "html", "coverage.info"]));
    assert!(ran.stdout.contains("(7 of 9 functions)") && ran.stderr.is_empty(), "{ran:?}");
}

#[test]
fn one_more_turn_fails_a_gate_that_the_same_work_never_does() {
    let scratch = Scratch::new();
    for (file, object) in [("a", "line_counts"), ("b", "line_counts"), ("c", "line_counts_longer")]
    {
        scratch.ok(&[
            "record",
            "--bpf-count",
            "-z",
            "-o",
            file,
            &workload("bpf_repeat"),
            object,
            "1",
            "10",
        ]);
    }
    let gate = |new| run(&mut scratch.perfbee(&["diff", "a", new, "--fail-above", "0.01"])).code;
    assert_eq!([gate("b"), gate("c")], [Some(0), Some(3)]);
}

#[test]
fn a_program_that_never_ran_has_zeros() {
    let scratch = Scratch::new();
    count(&scratch, "bpf_repeat", &["line_counts", "0", "0"]);
    for name in [&[][..], &["count_lines"]] {
        let listed = lines(&annotations(&scratch, name).0);
        assert_eq!(with(&listed, "line", line("value * 33"))["hits"], 0);
    }
    let text = scratch.ok(&["annotate", "--stdio"]).stdout;
    assert!(text.contains("value * 33") && !text.contains("NaN"), "{text}");
}

#[test]
fn a_program_that_runs_with_interrupts_off_has_counts() {
    let scratch = Scratch::new();
    let ran = count(&scratch, "bpf_switches", &["20"]);
    let listed = lines(&annotations(&scratch, &["on_switch"]).0);
    let own = listed.iter().find(|it| it["source"].to_string().contains("state.switches")).unwrap();
    assert_eq!(format!("switches {}\n", own["hits"]), ran.stdout);
    assert!(own["hits"].as_u64() > Some(0), "{own}");
}

#[test]
fn what_cannot_be_counted_is_refused() {
    let scratch = Scratch::new();
    for flags in
        [&["-a", "--", "true"][..], &["-F", "99", "--", "true"], &["--off-cpu", "true"], &[]]
    {
        assert_eq!(
            run(&mut scratch.perfbee(&[&["record", "--bpf-count"], flags].concat())).code,
            Some(2)
        );
    }
    let ran = run(&mut scratch.perfbee(&["record", "--bpf-count", "--", "sh", "-c", "exit 7"]));
    assert!(ran.code == Some(7) && ran.stderr.contains("loaded no BPF program"), "{ran:?}");
    assert!(scratch.refused(&["export", "--format", "lcov"]).contains("--bpf-count"));
}

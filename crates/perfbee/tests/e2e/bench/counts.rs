//! `--count`.

use super::*;
use crate::common::json::{list, rows, with};
use crate::support::run;

#[test]
fn one_pass_is_counted_and_one_more_turn_fails_the_gate() {
    let scratch = with_frames(vec![udp(53); 10]);
    let [old, new] = ["line_counts.bpf.o", "line_counts_longer.bpf.o"].map(workload);
    let bench = |more: &[&str]| {
        let flags =
            ["bench", "--pcap", "in.pcap", "--count", "--json", "--prog", "count_lines", &old];
        run(&mut scratch.perfbee(&[&flags, more].concat()))
    };
    let alone = bench(&["-o", "perf.data"]).json();
    let turns = |lines: &[Value]| lines.iter().map(|line| line["hits"].as_u64()).max().flatten();
    let (reported, _) = rows(&scratch, "srcline", &[]);
    assert_eq!([turns(&list(&alone["lines"])), turns(&reported)], [Some(6000); 2]);
    assert_eq!(
        alone["instructions"],
        with(&rows(&scratch, "prog", &[]).0, "prog", "count_lines")["period"]
    );
    assert!(alone.get("ns_per_run").is_none(), "{alone}");

    assert_eq!(bench(&[&old, "--fail-above", "0"]).code, Some(0));
    let compared = bench(&[&new, "--fail-above", "0"]);
    assert_eq!(compared.code, Some(3));
    let changed = list(&compared.json()["lines"]);
    assert!(
        changed.len() == 2 && changed.iter().all(|it| it["new"]["hits"] == 6010),
        "{changed:?}"
    );
}

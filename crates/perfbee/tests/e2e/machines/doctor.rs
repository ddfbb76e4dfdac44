//! `perfbee doctor`, and the pages that repeat what it says.

use std::fs;

use super::Diagnosis;
use crate::record::shell::Shell;
use crate::support::guest;

fn page(name: &str) -> String {
    fs::read_to_string(format!("{}/../../docs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The cells of the table whose first heading is `feature`, headings included.
fn feature_table(page: &str) -> Vec<Vec<&str>> {
    let lines = page.lines().skip_while(|line| !line.starts_with("| feature |"));
    let rows = lines.take_while(|line| line.starts_with('|')).filter(|row| !row.contains("|---"));
    rows.map(|row| row.split('|').skip(1).map(|cell| cell.trim_matches([' ', '`'])).collect())
        .collect()
}

fn column<'a>(diagnosis: &'a Diagnosis<'_>, field: &str) -> Vec<&'a str> {
    diagnosis.features().iter().map(|finding| finding[field].as_str().unwrap()).collect()
}

#[test]
fn the_table_of_kernels_is_true_and_nothing_is_changed() {
    guest_only!();
    let shell = Shell::new();
    let state = "cat /proc/mounts /proc/sys/kernel/perf_event_* /proc/sys/kernel/kptr_restrict \
                 /proc/sys/kernel/bpf_stats_enabled /proc/sys/net/core/bpf_jit_*; ls -A";
    let before = shell.ok(state).stdout;
    let diagnosis = Diagnosis::new(&shell, "perfbee");
    assert_eq!(shell.ok(state).stdout, before);

    let page = page("compatibility.md");
    let table = feature_table(&page);
    let kernel = table[0].iter().position(|heading| Some(*heading) == guest().as_deref()).unwrap();
    let claimed: Vec<_> = table[1..].iter().map(|row| (row[0], row[kernel])).collect();
    let found = column(&diagnosis, "feature").into_iter().zip(column(&diagnosis, "status"));
    assert_eq!(claimed, found.collect::<Vec<_>>(), "{:#}", diagnosis.json);
}

#[test]
fn every_feature_is_described_and_printed() {
    host_only!();
    let shell = Shell::new();
    let diagnosis = Diagnosis::new(&shell, "perfbee");
    assert_eq!(diagnosis.json["privilege"], "admin");
    let page = page("commands/doctor.md");
    let described: Vec<_> = feature_table(&page)[1..].iter().map(|row| row[0]).collect();
    assert_eq!(described, column(&diagnosis, "feature"));

    let text = shell.ok("perfbee doctor").stdout;
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for finding in diagnosis.features() {
        let words = ["feature", "status", "detail"].map(|field| finding[field].as_str().unwrap());
        let fix = finding["fix"].as_str().map(|fix| format!(" fix: {fix}")).unwrap_or_default();
        assert!(text.contains(&(words.join(" ") + &fix)), "no {finding} in {text}");
    }
}

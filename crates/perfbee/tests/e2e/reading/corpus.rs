//! Recordings that other tools made, in the folder that `PERFBEE_CORPUS` names.

use std::collections::HashSet;
use std::path::PathBuf;

use crate::support::Scratch;

#[test]
fn every_file_gives_its_expected_samples() {
    host_only!();
    let Some(corpus) = std::env::var_os("PERFBEE_CORPUS").map(PathBuf::from) else {
        skip!("no-corpus");
    };
    let scratch = Scratch::new();
    let expected = std::fs::read_to_string(corpus.join("expected.tsv")).unwrap();
    assert!(expected.lines().count() > 1);
    for line in expected.lines().skip(1) {
        let columns: Vec<_> = line.split('\t').collect();
        let path = corpus.join(columns[0]);
        let input = ["-f", "--no-itrace", "-i", path.to_str().unwrap()];

        let script = scratch.ok(&[&["script", "-G", "-F", "tid,period,ip"], &input[..]].concat());
        let rows: Vec<Vec<_>> =
            script.stdout.lines().map(|row| row.split_whitespace().collect()).collect();
        let period: u64 = rows.iter().map(|row| row[1].parse::<u64>().unwrap()).sum();
        let distinct =
            |column: usize| rows.iter().map(|row| row[column]).collect::<HashSet<_>>().len();
        let found = format!("{} {period} {} {}", rows.len(), distinct(0), distinct(2));
        assert_eq!(found, columns[1..5].join(" "), "{}", columns[0]);

        let report = scratch.ok(&[&["report", "--json"], &input[..]].concat()).json();
        let rows = report["events"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|event| event["rows"].as_array().unwrap());
        assert_eq!(
            rows.map(|row| row["period"].as_u64().unwrap()).sum::<u64>(),
            period,
            "{}",
            columns[0]
        );
    }
}

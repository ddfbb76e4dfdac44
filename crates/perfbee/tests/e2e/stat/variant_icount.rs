//! Hardware events, on the emulated arm64 PMU that counts instructions exactly.

use super::programs::Loader;
use super::*;

#[test]
fn instructions_per_run_are_the_known_count_once_the_probes_are_taken_off() {
    guest_only!();
    let mut loader = Loader::new("counted", 1, &["counted_program"]);
    let watcher = Watcher::start(&["-b", &loader.name, "-e", "instructions,cycles"]);
    loader.run(5000);
    let counts = watcher.finish();
    assert_eq!(counts.sum("bpf-runs"), 5000.0);
    let row = counts.row("instructions");
    let own = row["metric-value"].as_f64().unwrap() - row["probe-cost"].as_f64().unwrap();
    assert_near("instructions a run", own, 3500.0, 2.0);
}

#[test]
fn ten_watchers_take_turns_unless_they_share() {
    guest_only!();
    let mut worker = Worker::counts();
    let args = ["-e", "instructions,cycles", "-p", &worker.pid()];
    let mut count = |watchers: usize, mode: &[&str]| {
        let watchers: Vec<_> =
            (0..watchers).map(|_| Watcher::start(&[&args, mode].concat())).collect();
        worker.order("touch 100000");
        watchers.into_iter().map(Watcher::finish).collect::<Vec<_>>()
    };
    let alone = count(1, &[])[0].sum("instructions");
    let coverage = |row: &Value| row["pcnt-running"].as_f64().unwrap();
    for counts in count(10, &[SHARED]) {
        assert_eq!(counts.rows.iter().map(coverage).collect::<Vec<_>>(), [100.0, 100.0]);
        assert_near("shared", counts.sum("instructions"), alone, 2.0);
    }
    for counts in count(10, &[]) {
        assert!(coverage(counts.row("instructions")) < 60.0, "{counts:#?}");
        assert_near("scaled", counts.sum("instructions"), alone, 10.0);
    }
}

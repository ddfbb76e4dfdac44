//! Each wait is charged to the code that waited.

use super::*;
use crate::support::succeed;

/// Returns the report with callers, and the time off the CPU that each site measured for itself.
fn sites(
    scratch: &Scratch,
    flags: &[&str],
    microseconds: &str,
    rounds: &str,
) -> (Report, [u64; 2]) {
    let program = workload("waits_no_frame_pointers");
    let ran = succeed(record(scratch, flags).args([&program, "sites", microseconds, rounds]));
    let mut measured = ran.stdout.split_whitespace().map(|time| time.parse().unwrap());
    let report = Report::of(scratch, &["--view", "off-cpu", "--children", "--sort", "symbol"]);
    (report, [measured.next().unwrap(), measured.next().unwrap()])
}

fn charged(report: &Report, function: &str) -> u64 {
    sum(report.rows(&[("symbol", function)]), "children_period")
}

/// The host may pause an emulated CPU between a wake-up and the switch. The scheduler charges that
/// as CPU time, so the workload does not measure it as a wait.
fn paused(report: &Report) -> u64 {
    host_or_guest(0, sum(report.list("threads"), "runnable_ns"))
}

fn long_sleeps_show_one_to_three(flags: &[&str]) {
    let (scratch, stolen_before) = (Scratch::new(), stolen());
    let (report, measured) = sites(&scratch, flags, "20000", "7");
    let margin = (measured[0] + measured[1]) * host_or_guest(1, 5) / 100 + stolen() - stolen_before;
    for (site, measured, sleep) in
        [("short_site", measured[0], 20 * MS), ("long_site", measured[1], 60 * MS)]
    {
        assert_near(site, charged(&report, site), measured, margin + paused(&report));
        assert!(charged(&report, site) >= 7 * sleep * 95 / 100, "{}", report.0);
        let waits = &report.row(&[("symbol", site)])["blocked_waits"];
        let [p50, p99, max] = ["p50_ns", "p99_ns", "max_ns"].map(|field| number(waits, field));
        assert!(sleep * 97 / 100 <= p50 && p50 <= p99 && p99 <= max, "{waits}");
        assert!(guest().is_some() || p50 < sleep * 5 / 4, "{waits}");
    }
    assert!(
        charged(&report, "main") >= charged(&report, "long_site") + charged(&report, "short_site")
    );

    let flat = Report::of(&scratch, &["--min-wait", "10ms", "--sort", "reason,site,symbol"]);
    let sleeps = flat.rows(&[("reason", "sleep")]);
    assert_eq!(sum(sleeps.iter().map(|row| &row["blocked_waits"]), "count"), 14, "{}", flat.0);
    assert!(sleeps.iter().all(|row| row["symbol"] == "hrtimer_nanosleep"), "{sleeps:?}");
    let none = scratch.ok(&["report", "--json", "--min-wait", "1000s"]).json();
    assert_eq!(none["events"], serde_json::json!([]));
    let unused = scratch.ok(&["report", "--json", "--view", "cpu", "--min-wait", "10ms"]).stderr;
    assert!(unused.contains("--view cpu has none"), "{unused}");
}

#[test]
fn dwarf_stacks_divide_long_sleeps() {
    long_sleeps_show_one_to_three(&["--call-graph", "dwarf"]);
}

#[test]
fn plain_stacks_divide_long_sleeps_without_frame_pointers() {
    host_only!();
    long_sleeps_show_one_to_three(&["-g"]);
}

#[test]
fn short_sleeps_are_sampled_without_bias() {
    let (scratch, stolen_before) = (Scratch::new(), stolen());
    // In a guest, sleeps and the threshold are ten times as long, as the time around them is.
    let (sleep, rounds, threshold) = host_or_guest(("100", 3000, "10"), ("1000", 400, "100"));
    let flags = ["--call-graph", "dwarf", "--off-cpu-thresh", threshold];
    let (report, measured) = sites(&scratch, &flags, sleep, &rounds.to_string());
    let (all, spacing) = (measured[0] + measured[1], threshold.parse::<u64>().unwrap() * MS / 10);
    // Four standard errors of a share of one in four, from one sample in each spacing.
    let noise = (4.0 * (0.25 * 0.75 * all as f64 * spacing as f64).sqrt()) as u64;
    let margin = noise + all * 3 / 100 + stolen() - stolen_before;
    for (site, measured) in ["short_site", "long_site"].into_iter().zip(measured) {
        assert_near(site, charged(&report, site), measured, margin + paused(&report));
    }
    let thread = &report.list("threads")[0];
    let waited = number(thread, "blocked_ns") + number(thread, "runnable_ns");
    assert_eq!(report.time(&[]), waited);
    assert!(number(&report.0["events"][0], "samples") < waited / spacing * 5 / 4 + 30);
    let counted = number(&report.row(&[("symbol", "long_site")])["blocked_waits"], "count");
    assert_near("the estimated count", counted, rounds, rounds * host_or_guest(25, 50) / 100);
}

const BLOCKERS: [(&str, &str); 6] = [
    ("lock", "in_lock"),
    ("pipe", "in_pipe"),
    ("network", "in_socket"),
    ("poll", "in_poll"),
    ("sleep", "in_sleep"),
    ("child", "in_wait"),
];

/// The threads are blocked before the recording starts. They stay so, or are woken by the exit.
fn blocked_threads_have_stacks(program: &str, flag: &str, exits: bool) {
    let scratch = Scratch::new();
    let mut workload = Talker::workload(&scratch, program, &["reasons"]);
    let pid = workload.ready();
    let spawned = now();
    let recorder = Talker::recorder(&scratch, &["-p", &pid, flag]);
    let started = now();
    std::thread::sleep(std::time::Duration::from_millis(100));
    let shortest = now() - started;
    if exits {
        workload.say();
        recorder.ends();
    } else {
        recorder.interrupt();
    }
    let span = shortest..=now() - spawned;
    let report = Report::of(&scratch, &["--children", "--sort", "comm,reason,symbol"]);
    for (reason, function) in BLOCKERS {
        let row = report.row(&[("comm", reason), ("reason", reason), ("symbol", function)]);
        assert!(span.contains(&number(row, "children_period")), "{row} is not in {span:?}");
    }
    let hidden = ["schedule", "bpf_", "finish_task_switch", "irq_work"];
    let blocked = report.list("rows").iter().filter(|row| row["blocked_waits"].is_object());
    for row in blocked.filter(|row| row["reason"] == row["comm"]) {
        assert!(!hidden.iter().any(|part| row["symbol"].as_str().unwrap().contains(part)), "{row}");
    }
}

#[test]
fn threads_blocked_throughout_keep_the_caller_of_libc() {
    blocked_threads_have_stacks("waits", "-g", false);
}

#[test]
fn stacks_can_be_taken_from_an_interrupt_on_any_kernel() {
    host_only!();
    let flags = ["--off-cpu-capture", "interrupt"];
    let (report, _) = sites(&Scratch::new(), &flags, "2000", "20");
    assert!(charged(&report, "long_site") > 100 * MS, "{}", report.0);
    assert_eq!(charged(&report, "finish_task_switch"), 0, "{}", report.0);
}

#[test]
fn threads_blocked_throughout_have_dwarf_stacks() {
    blocked_threads_have_stacks("waits_no_frame_pointers", "--call-graph=dwarf", false);
}

#[test]
fn threads_blocked_from_before_the_start_keep_the_caller_of_libc() {
    blocked_threads_have_stacks("waits", "-g", true);
}

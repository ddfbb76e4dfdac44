//! Many threads, full buffers, and a target that does nothing.

use super::*;
use crate::support::succeed;

fn no_time_is_lost(mode: &str, count: u64) {
    let scratch = Scratch::new();
    succeed(&mut record(&scratch, &[&workload("waits"), mode, &count.to_string()]));
    let report = Report::of(&scratch, &["--view", "off-cpu", "--sort", "state"]);
    assert!(report.time(&[]) >= count * 20 * MS, "{}", report.time(&[]));
    if report.warns("off-cpu-totals-lost") {
        return;
    }
    assert_eq!(report.threads("one-of-many").len() as u64, count);
    for state in ["blocked", "runnable"] {
        let total = sum(report.list("threads"), &format!("{state}_ns"));
        assert_eq!(report.time(&[("state", state)]), total);
    }
    let total = sum(report.list("threads"), "total_ns");
    assert!(sum(report.list("threads"), "unaccounted_ns") <= total / 100);
}

#[test]
fn ten_thousand_threads() {
    host_only!();
    no_time_is_lost("threads", 10_000);
}

#[test]
fn ten_thousand_children() {
    no_time_is_lost("children", host_or_guest(10_000, 100));
}

#[test]
fn short_waits_of_many_threads_give_few_samples() {
    host_only!();
    let scratch = Scratch::new();
    let began = now();
    succeed(&mut record(&scratch, &[&workload("waits"), "pool", "2000", "100"]));
    let (milliseconds, cpus) =
        ((now() - began) / MS, capture::sys::cpus::online().unwrap().len() as u64);
    let all = Report::of(&scratch, &["--view", "off-cpu", "--sort", "state"]);
    let long = Report::of(&scratch, &["--min-wait", "10", "--sort", "state"]);
    let long = long.0["events"][0]["samples"].as_u64().unwrap_or(0);
    let short = number(&all.0["events"][0], "samples") - long;
    // Each thread's first waits and last sums, and each CPU's time to adapt.
    let start = 100 * 18 + cpus * 1500;
    assert!(short < start + 3 * cpus * milliseconds, "{short} samples in {milliseconds} ms");
    assert_eq!(all.time(&[("state", "blocked")]), sum(all.list("threads"), "blocked_ns"));
}

#[test]
fn time_that_overflows_the_buffer_is_under_lost() {
    host_only!();
    let scratch = Scratch::new();
    let mut workload = Talker::workload(&scratch, "waits", &["pingpong", "20000"]);
    let recorder = Talker::recorder(&scratch, &["-p", &workload.ready(), "--off-cpu-thresh", "0"]);
    recorder.process.signal(Signal::STOP);
    workload.say();
    workload.ends();
    recorder.process.signal(Signal::CONT);
    recorder.ends();
    let report = Report::of(&scratch, &["--view", "off-cpu", "--sort", "symbol"]);
    assert!(
        report.warns("off-cpu-lost") && report.time(&[("symbol", "[lost]")]) > 0,
        "{}",
        report.0
    );
    let waited = ["blocked_ns", "runnable_ns"].map(|state| sum(report.list("threads"), state));
    assert_eq!(report.time(&[]), waited[0] + waited[1]);
}

#[test]
fn the_recorder_idles_with_its_target_and_ends_with_it() {
    // It wakes for each BPF program that is loaded, and on the host other tests load many.
    guest_only!();
    let scratch = Scratch::new();
    let mut workload = Talker::workload(&scratch, "waits", &["reasons"]);
    let recorder = Talker::start(&mut record(&scratch, &["-p", &workload.ready()]));
    wait_until("it records", || scratch.path("perf.data").exists());
    let pid = recorder.process.pid();
    let work = || {
        let status = of_thread(&pid, "status");
        let sleeps = status.split_once("\nvoluntary_ctxt_switches:").unwrap().1;
        let sleeps: u64 = sleeps.split_whitespace().next().unwrap().parse().unwrap();
        let ran: u64 = of_thread(&pid, "schedstat").split(' ').next().unwrap().parse().unwrap();
        [now(), sleeps, ran]
    };
    // It first has symbols to read.
    wait_until("the recorder idles for a second", || {
        let before = work();
        std::thread::sleep(std::time::Duration::from_secs(1));
        let after = work();
        let [elapsed, sleeps, ran] = std::array::from_fn(|at| after[at] - before[at]);
        sleeps < elapsed / (50 * MS) && ran < elapsed / 5
    });
    workload.say();
    recorder.ends();
    let waits = Report::of(&scratch, &["--view", "off-cpu"]);
    assert!(number(&waits.0["events"][0], "samples") < 50, "{}", waits.0);
}

//! Time off the CPU.

use perfdata::attr::{field, software};
use perfdata::sample::context;
use perfdata::{Features, Sample};
use serde_json::json;
use synthetic::{MILLISECOND as MS, Synthetic, words};

use crate::common::Scratch;
use crate::common::json::{rows, with};

/// Two waits of thread 7, as perf writes them: one of 600 ms, and a sum of 250 ms with no time.
fn as_perf_writes(in_payload: bool) -> Scratch {
    let mut file = Synthetic::by_perf(Features::default());
    let event = &mut file.events[0];
    (event.name, event.attr.config) = ("offcpu-time".into(), software::BPF_OUTPUT);
    if in_payload {
        event.attr.sample_type ^= field::RAW | field::CALLCHAIN;
    }
    file.thread(6, 7, "sleeper");
    for (time, period) in [(1000 * MS, 600 * MS), (!0 << 32, 250 * MS)] {
        if in_payload {
            let raw = &words(&[7 << 32 | 6, period, 3, context::USER, 0x1000, 0x2000, 0]);
            // Its own fields are those of the task that was leaving the CPU.
            file.write_sample(0, Sample { time, raw, period: 1, ..Sample::default() });
        } else {
            (file.time, file.period) = (time, period);
            file.sample_at(&[0x1000, 0x2000]);
        }
    }
    Scratch::with(&file)
}

#[test]
fn both_of_perfs_layouts_open() {
    for in_payload in [false, true] {
        let flags = ["--view", "off-cpu", "--children", "-g", "none"];
        let (rows, notices) = rows(&as_perf_writes(in_payload), "comm,symbol", &flags);
        assert_eq!(with(&notices, "code", "perf-off-cpu")["warning"], true);
        let caller = with(&rows, "address", "0x0000000000002000");
        assert_eq!(caller["comm"], "sleeper");
        assert_eq!(caller["children_period"], 850 * MS);
        assert_eq!(caller["blocked_waits"]["count"], 1);
        assert_eq!(caller["blocked_waits"]["max_ns"], 600 * MS);
    }
}

#[test]
fn each_wait_has_its_cause_and_the_thread_its_totals() {
    let mut file = Synthetic::new();
    (file.period, file.interval) = (MS, MS);
    file.thread(2, 2, "writer").thread(3, 3, "hog").thread(1, 1, "reader").samples(4, &["parse"]);
    file.woken_by((2, 2), &["pipe_write"]).blocked(50 * MS, &["__schedule", "pipe_read"]);
    file.preempted_by((3, 3)).runnable(6 * MS, &["parse"]).thread_times(4 * MS, 50 * MS, 6 * MS);
    let scratch = Scratch::with(&file);
    let (rows, _) = rows(&scratch, "state,symbol,waker,preemptor", &["--no-children"]);
    let fields = ["state", "symbol", "waker", "preemptor", "period"];
    let rows: Vec<_> = rows.iter().map(|row| json!(fields.map(|field| &row[field]))).collect();
    let expected = [
        json!(["blocked", "pipe_read", "2:writer", "-", 50 * MS]),
        json!(["runnable", "parse", "-", "3:hog", 6 * MS]),
        json!(["running", "parse", "-", "-", 4 * MS]),
    ];
    assert_eq!(rows, expected);
    let thread = &scratch.ok(&["report", "--json"]).json()["events"][0]["threads"][0];
    let times = ["running_ns", "blocked_ns", "runnable_ns"].map(|state| &thread[state]);
    assert_eq!(times, [4 * MS, 50 * MS, 6 * MS]);
}

#[test]
fn samples_of_user_code_alone_do_not_share_the_time_in_the_kernel() {
    let mut file = Synthetic::new();
    file.events[0].attr.flags |= perfdata::attr::flag::EXCLUDE_KERNEL;
    file.thread(1, 1, "dd").samples(1, &["0x1000"]).blocked(MS, &["nap"]).thread_times(
        60 * MS,
        MS,
        0,
    );
    let (rows, notices) = rows(&Scratch::with(&file), "symbol", &["--no-children"]);
    assert_eq!(with(&rows, "symbol", "[not sampled]")["period"], 60 * MS);
    assert_eq!(with(&notices, "code", "running-time-not-sampled")["warning"], false);
}

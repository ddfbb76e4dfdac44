//! `perfbee latency`.

use perfdata::extension::{CountedSpans, TimelineRecord, TimelineStart, Waker};
use serde_json::json;
use synthetic::{MILLISECOND as MS, Synthetic};

use super::{folded, server, timeline};
use crate::common::Scratch;
use crate::common::json::list;

#[test]
fn it_gives_the_lengths_the_slowest_and_what_sets_them_apart() {
    let scratch = Scratch::with(&server(100));
    let latency = scratch.ok(&["latency", "--json", "-n", "2"]).json();
    let serve = &latency["spans"][0];
    let figures =
        ["name", "count", "p50_ns", "p90_ns", "p99_ns", "mean_ns"].map(|field| &serve[field]);
    assert_eq!(
        json!([latency["count"], figures]),
        json!([100, ["serve", 100, 5 * MS, 5 * MS, 35 * MS, 8 * MS]])
    );
    let counts: Vec<_> = list(&serve["histogram"]).iter().map(|it| it["count"].clone()).collect();
    assert_eq!(counts, [90, 0, 0, 10]);
    let slow = ["id", "start_ns", "length_ns", "comm"].map(|field| &serve["slowest"][1][field]);
    assert_eq!(json!(slow), json!([20, 1901 * MS, 35 * MS, "front"]));
    assert_eq!(serve["slowest"][1]["mostly"]["comm"], "holder");
    let place = |it: &serde_json::Value| {
        json!([it["slow_ns"], it["typical_ns"], it["chain"][2]["comm"], it["chain"][2]["state"]])
    };
    let excess: Vec<_> = list(&serve["excess"]).iter().map(place).collect();
    assert_eq!(
        excess,
        [json!([20 * MS, 0, "holder", "runs"]), json!([10 * MS, 0, "holder", "waits for disk"])]
    );

    assert_eq!(scratch.ok(&["latency", "--json", "--min-span", "20ms"]).json()["count"], 10);
    assert_eq!(scratch.ok(&["latency", "--json", "--min-span", "1s"]).json()["count"], 0);
    let text = scratch.ok(&["latency"]).stdout;
    assert!(
        text.starts_with("serve: 100 spans\n") && text.contains("for holder, which waits for disk"),
        "{text}"
    );
}

#[test]
fn spans_that_were_only_counted_are_in_the_figures_and_in_no_view() {
    let mut file = timeline(&["serve"], 0);
    let start =
        TimelineStart { span_names: vec!["serve".into()], min_span: 20 * MS, ..Default::default() };
    file.timeline_record(TimelineRecord::Start(start));
    file.timeline_record(TimelineRecord::Counted(vec![CountedSpans {
        name: 0,
        length: MS,
        count: 999,
    }]));
    file.thread(1, 1, "front").at(500 * MS).runs(2 * MS, &["parse"]).sleeps(
        28 * MS,
        Waker::Timer,
        &["nap"],
    );
    // The recorder kept this sample, and not its pause.
    file.span_since(0, 500 * MS).at(531 * MS).blocked(MS, &["later"]).thread_times(
        400 * MS,
        130 * MS,
        0,
    );
    let scratch = Scratch::with(&file);
    let serve = &scratch.ok(&["latency", "--json"]).json()["spans"][0];
    let figures = ["count", "kept", "p999_ns", "max_ns"].map(|field| &serve[field]);
    assert_eq!(figures, [1000, 1, MS, 30 * MS]);
    assert!(scratch.refused(&["latency", "--comms", "front"]).contains("were only counted"));
    server(1).save(scratch.path("all.data"));
    let diff = ["diff", "--view", "critical-path", "perf.data", "all.data"];
    assert!(scratch.refused(&diff).contains("keep different spans"));
    assert_eq!(folded(&scratch, "wall", &[]), ["front;nap;[blocked] 28", "front;parse 2"]);
}

#[test]
fn without_spans_it_lists_the_longest_waits() {
    let mut file = Synthetic::new();
    file.thread(2, 2, "writer")
        .thread(1, 1, "reader")
        .blocked(10 * MS, &["nap"])
        .blocked(MS, &["blink"]);
    file.woken_by((2, 2), &["pipe_write", "send"]).blocked(50 * MS, &["pipe_read", "receive"]);
    let scratch = Scratch::with(&file);
    let latency = scratch.ok(&["latency", "--json", "--min-span", "5ms"]).json();
    let fields = ["length_ns", "start_ns", "comm", "stack", "waker", "waker_stack"];
    let longest = json!([
        50 * MS,
        11 * MS,
        "reader",
        ["pipe_read", "receive"],
        "2:writer",
        ["pipe_write", "send"]
    ]);
    assert_eq!(json!(fields.map(|field| &latency["waits"][0][field])), longest);
    assert_eq!((&latency["count"], list(&latency["waits"]).len()), (&json!(0), 2));
    assert!(scratch.ok(&["latency"]).stdout.contains("waker: 2:writer"));
    assert!(
        Scratch::with(&Synthetic::example()).refused(&["latency"]).contains("record with --span")
    );
}

//! Lanes, spans and critical paths.

use perfdata::extension::Waker;
use serde_json::{Value, json};
use synthetic::{Binary, MILLISECOND, Synthetic};

use super::in_one_browser;
use crate::common::Scratch;
use crate::common::chromium::Chromium;
use crate::common::exports::report;
use crate::common::page::{duration, follow, table, visit, width};

#[test]
fn a_timeline_has_lanes_spans_and_their_paths() {
    in_one_browser(&[
        spans_are_those_of_latency,
        a_click_on_a_slow_span_shows_its_critical_path,
        chosen_spans_have_the_figures_of_the_report,
        very_many_switches_are_blended,
    ]);
}

const HOSTILE: &str = "<b id=x>";

/// 50 requests of 2 ms, each followed by 1 ms of sleep. The 20th also waits 30 ms for a thread that
/// is in `hold`. That thread sleeps before and after.
fn server() -> Scratch {
    let (scratch, mut file) = (Scratch::new(), Synthetic::new());
    let app = Binary::write(scratch.path("app"), &["main", "serve", "lock", "hold"]);
    (file.period, file.interval) = (MILLISECOND, MILLISECOND);
    file.timeline(&["request"], 0).thread(1, 2, HOSTILE).map(&app).thread(1, 1, "front");
    for request in 1..=50 {
        let start = file.time;
        file.runs(2 * MILLISECOND, &["serve", "main"]);
        if request == 20 {
            file.sleeps(
                30 * MILLISECOND,
                Waker::Thread(2),
                &["futex_wait", "lock", "serve", "main"],
            );
        }
        file.span_since(0, start).sleeps(MILLISECOND, Waker::Timer, &["do_nanosleep", "main"]);
    }
    file.thread_times(100 * MILLISECOND, 80 * MILLISECOND, 0).switch_to(1, 2).at(0);
    file.sleeps(50 * MILLISECOND, Waker::Timer, &["do_nanosleep", "main"]);
    file.runs(40 * MILLISECOND, &["hold", "main"]);
    file.sleeps(90 * MILLISECOND, Waker::StillWaiting, &["do_nanosleep", "main"]);
    file.thread_times(40 * MILLISECOND, 140 * MILLISECOND, 0).save(scratch.path("perf.data"));
    scratch
}

/// Each lane's thread, and its milliseconds running, blocked and runnable in the time shown.
fn lanes(browser: &mut Chromium) -> Value {
    browser.eval(
        "page.lanes.shown.map(lane => [lane.tid,
            ...statesIn(lane, page.lanes.start, page.lanes.end, 7).sums.map(sums => Math.round(sums.reduce((a, b) => a + b) / 1e6))])",
    )
}

fn spans_are_those_of_latency(browser: &mut Chromium) {
    let scratch = server();
    visit(browser, &scratch, &[]);
    assert_eq!(lanes(browser), json!([[1, 100, 80, 0], [2, 40, 140, 0]]));
    let latency = scratch.ok(&["latency", "--json"]).json();
    let (all, slowest) = (&latency["spans"][0], &latency["spans"][0]["slowest"][0]);
    let [p50, p90, p99, max] =
        ["p50", "p90", "p99", "max"].map(|it| duration(&all[format!("{it}_ns")]));
    assert_eq!(
        browser.text("#spans .scope"),
        format!("50 spans in all · p50 {p50} · p90 {p90} · p99 {p99} · max {max}")
    );
    let counts = "[...document.querySelectorAll('.histogram .count')].map(it => it.textContent)";
    assert_eq!(browser.eval(counts), json!(["49", "", "", "", "1"]));
    assert_eq!(
        table(browser, "spans", &["Slowest", "Length", "Thread", "Most of its path"])[0],
        [
            &format!("span {}", slowest["id"]),
            "32.00 ms",
            "front 1",
            &format!("{HOSTILE} 2, 93.75%")
        ]
    );
    assert!(browser.text(".excess").contains("runs in hold"));
    assert_eq!(browser.eval("byId('x')"), Value::Null);
}

fn a_click_on_a_slow_span_shows_its_critical_path(browser: &mut Chromium) {
    let scratch = server();
    let check = |browser: &mut Chromium| {
        let total = report(&scratch, &["--view", "critical-path", "--span-id", "20"]).1;
        assert_eq!(browser.eval("page.costs.total"), total);
        assert_eq!(width(browser, "hold"), 30.0 / 32.0);
        assert_eq!(lanes(browser), json!([[1, 2, 30, 0], [2, 32, 0, 0]]));
        let path = "page.lanes.span.path.map(([lane, from, to]) => [page.profile.timeline.lanes[lane].tid, to - from])";
        assert_eq!(browser.eval(path), json!([[1, 2 * MILLISECOND], [2, 30 * MILLISECOND]]));
    };
    visit(browser, &scratch, &[]);
    browser.click("document.querySelector('#spans .name')");
    check(browser);
    let link = browser.eval("location.hash");
    browser.click("byId('all-spans')");
    assert_eq!(browser.eval("page.costs.total"), report(&scratch, &["--view", "critical-path"]).1);

    let in_lane = browser.eval(
        "(({ x, y }) => [x + page.lanes.x(page.lanes.slow[0].start + 16e6), y + 8])(byId('lanes').getBoundingClientRect())",
    );
    browser.click_at(in_lane[0].as_f64().unwrap(), in_lane[1].as_f64().unwrap());
    check(browser);
    follow(browser, &scratch.path("out.html"), link.as_str().unwrap());
    check(browser);
}

fn chosen_spans_have_the_figures_of_the_report(browser: &mut Chromium) {
    let scratch = server();
    visit(browser, &scratch, &["--min-span", "20ms", "--view", "critical-path"]);
    for (view, milliseconds) in [("cpu", 2), ("off-cpu", 30), ("wall", 32)] {
        browser.press("v");
        assert_eq!(
            report(&scratch, &["--min-span", "20ms", "--view", view]).1,
            milliseconds * MILLISECOND
        );
        assert_eq!(browser.eval("page.costs.total"), milliseconds * MILLISECOND, "{view}");
    }
    assert_eq!(table(browser, "waits", &["Site", "Count", "p50"]), [["lock", "1", "30.00 ms"]]);
}

fn very_many_switches_are_blended(browser: &mut Chromium) {
    let mut file = Synthetic::new();
    file.timeline(&[], 0).thread(1, 1, "busy").samples(1, &["work"]).at(0);
    for turn in 0..120_000 {
        let left = turn * 10_000 + 5000;
        file.at(left + 5000).pause(left, left + 4000, Waker::Timer);
    }
    file.thread_times(600 * MILLISECOND, 480 * MILLISECOND, 120 * MILLISECOND);
    visit(browser, &Scratch::with(&file), &[]);
    assert_eq!(lanes(browser), json!([[1, 600, 480, 120]]));
    assert_eq!(browser.eval("page.lanes.shown[0].isBlend.length <= 100000"), true);
}

//! The page's tables have the figures of `report`, for any view, thread and range.

use perfdata::attr::{flag, kind};
use serde_json::Value;
use synthetic::{Binary, MILLISECOND, Program, Synthetic, XDP};

use super::in_one_browser;
use crate::common::Scratch;
use crate::common::chromium::Chromium;
use crate::common::exports::report;
use crate::common::page::{click_frame, duration, select_time, table, visit};

#[test]
fn the_tables_have_the_figures_of_the_report() {
    in_one_browser(&[
        in_each_view_and_range,
        under_the_filters_of_the_export,
        when_time_is_estimated_from_cycles,
        inside_the_zoomed_frame,
    ]);
}

/// A server whose waits grow and have two wakers, and a helper that has one sample, at the start.
/// Neither ran for as long as its samples say.
fn server() -> Scratch {
    let (scratch, mut file) = (Scratch::new(), Synthetic::new());
    let app = Binary::write(scratch.path("app"), &["main:5", "work:11", "work:12", "take:20"]);
    let filter = Program::new(1, XDP, "filter").with_code(&["filter:7 | count++;"]);
    (file.period, file.interval) = (MILLISECOND, MILLISECOND);
    file.load(&filter).thread(7, 7, "client").thread(1, 2, "helper").map(&app);
    file.samples(1, &["main:5"]).thread(1, 1, "server");
    let (mut blocked, mut runnable) = (0, 0);
    for turn in 1..=40 {
        file.samples(turn % 7, &["work:11", "main:5"]).samples(2, &["work:12", "main:5"]);
        file.samples(turn / 10, &["helper", "filter:7", "main:5"]);
        file.samples(1, &["filter:7", "main:5"]);
        let (waker, call) =
            if turn % 3 == 0 { ((7, 7), "pipe_read") } else { ((1, 2), "futex_wait") };
        file.woken_by(waker, &["wake"]).blocked(turn * 731_003, &[call, "take:20", "main:5"]);
        file.runnable(turn * 20_011, &["work:11", "main:5"]);
        (blocked, runnable) = (blocked + turn * 731_003, runnable + turn * 20_011);
    }
    let length = file.time;
    file.thread_times(length - blocked - runnable, blocked, runnable);
    file.switch_to(1, 2).thread_times(length, 0, 0).save(scratch.path("perf.data"));
    scratch
}

fn rows(scratch: &Scratch, keys: &str, flags: &[&str]) -> Vec<Value> {
    let args = [&["report", "--json", "--no-children", "--sort", keys], flags].concat();
    serde_json::from_value(scratch.ok(&args).json()["events"][0]["rows"].take()).unwrap()
}

/// `flags` make the report show what the page does.
#[track_caller]
fn check(browser: &mut Chromium, scratch: &Scratch, flags: &[&str]) {
    let total = report(scratch, flags).1;
    assert_eq!(browser.eval("page.costs.total"), total, "{flags:?}");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let share =
        |row: &Value| format!("{:.2}%", 100.0 * row["period"].as_f64().unwrap() / total as f64);
    let mut compare = |id, headings: &[&str], mut expected: Vec<Vec<String>>| {
        let mut shown = table(browser, id, headings);
        shown.sort();
        expected.sort();
        assert_eq!(shown, expected, "{id} {flags:?}");
    };

    let lines = rows(scratch, "srcline", flags).into_iter().filter(|row| row["line"].is_u64());
    let mut lines: Vec<_> = lines.map(|row| vec![text(&row["srcline"]), share(&row)]).collect();
    lines.retain(|line| line[1] != "0.00%");
    compare("hot-lines", &["Line", "Own"], lines);

    let waits = rows(scratch, "site,reason,waker", flags).into_iter().filter_map(|row| {
        let lengths = row.get("blocked_waits").or(row.get("runnable_waits"))?;
        let names = ["site", "reason", "waker"].map(|key| text(&row[key]));
        let times = [&row["period"], &lengths["p50_ns"], &lengths["p99_ns"]].map(duration);
        Some([&names[..], &times, &[lengths["count"].to_string(), share(&row)]].concat())
    });
    let headings = ["Site", "Reason", "Waker", "Time", "p50", "p99", "Count", "Share"];
    compare("waits", &headings, waits.collect());
}

fn in_each_view_and_range(browser: &mut Chromium) {
    let scratch = server();
    visit(browser, &scratch, &[]);
    assert_eq!(
        table(browser, "waits", &["Waker", "Count"]),
        [["2:helper", "27"], ["7:client", "13"], ["-", "40"]]
    );
    let lines = table(browser, "hot-lines", &["Function", "Source", "Helpers"]);
    assert!(
        lines.iter().any(|it| it[..2] == ["filter", "count++;"] && !it[2].is_empty()),
        "{lines:?}"
    );
    for range in [None, Some((0.0, 0.2)), Some((0.83, 0.41))] {
        let time = range.map_or(vec![], |(from, to)| select_time(browser, from, to));
        let time: Vec<_> = time.iter().map(String::as_str).collect();
        for view in ["cpu", "off-cpu", "wall"] {
            browser.press("v");
            check(browser, &scratch, &[&["--view", view], &time[..]].concat());
        }
    }
    assert!(browser.text("#functions").contains("[not sampled]"));
    let time = browser.text("#range-flag");
    browser.eval("byId('threads').value = '1/1'; byId('threads').onchange()");
    check(browser, &scratch, &["--tid", "1", "--time", time.trim_start_matches("--time ")]);
}

fn under_the_filters_of_the_export(browser: &mut Chromium) {
    let scratch = server();
    for flags in [["--symbols", "work"], ["--min-wait", "9ms"], ["--time", "0.1003,0.7"]] {
        visit(browser, &scratch, &flags);
        check(browser, &scratch, &flags);
        let time = select_time(browser, 0.3, 0.6);
        let others = if flags[0] == "--time" { &[][..] } else { &flags };
        check(browser, &scratch, &[others, &[&time[0], &time[1]]].concat());
    }
}

fn when_time_is_estimated_from_cycles(browser: &mut Chromium) {
    let mut file = Synthetic::new();
    let cycles = &mut file.events[0];
    (cycles.name, cycles.attr.kind, cycles.attr.sample_period) =
        ("cycles".into(), kind::HARDWARE, 1000);
    cycles.attr.flags |= flag::FREQ;
    file.interval = MILLISECOND;
    for turn in 0..200 {
        file.numbered_sample(1 + turn % 2, &[u64::from(turn % 3)], 1000 + 37 * u64::from(turn));
    }
    let scratch = Scratch::with(&file);
    for view in ["cpu", "events"] {
        visit(browser, &scratch, &["--view", view]);
        let time = select_time(browser, 0.1, 0.35);
        let flags = ["--view", view, &time[0], &time[1]];
        assert_eq!(browser.eval("page.costs.total"), report(&scratch, &flags).1, "{view}");
    }
}

fn inside_the_zoomed_frame(browser: &mut Chromium) {
    visit(browser, &server(), &["--view", "off-cpu"]);
    click_frame(browser, "pipe_read");
    assert_eq!(
        table(browser, "waits", &["Reason", "Waker", "Count"]),
        [["pipe", "7:client", "13"]]
    );
    assert_eq!(browser.text("#waits .scope"), "in the zoomed pipe_read");
}

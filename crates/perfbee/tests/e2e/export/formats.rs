//! What each format holds.

use super::record;
use crate::common::chromium::Chromium;
use crate::common::exports::{check_totals, firefox, numbers, pprof, report};
use crate::support::workload;

#[test]
fn totals_equal_the_reports_in_each_view_and_the_timeline_has_the_waits() {
    host_only!();
    let script = format!("{} 100; sleep 0.4", workload("spin"));
    let (scratch, mut browser) =
        (record(&["--off-cpu"], &["sh", "-c", &script]), Chromium::start());
    for view in ["cpu", "off-cpu", "wall"] {
        let flags = ["--view", view];
        let (milliseconds, kind) = check_totals(&scratch, &mut browser, &flags);
        assert_eq!(kind, "tracing-ms");
        assert!((milliseconds - report(&scratch, &flags).1 as f64 / 1e6).abs() < 1e-3, "{view}");
    }

    let (threads, _) = firefox(&scratch, &[]);
    let sleep = threads.iter().find(|thread| thread["name"] == "sleep").unwrap();
    let markers = &sleep["markers"];
    let (starts, ends) = (numbers(&markers["startTime"]), numbers(&markers["endTime"]));
    let is_the_sleep = |&at: &usize| {
        let name = &sleep["stringArray"][markers["name"][at].as_u64().unwrap() as usize];
        name == "Blocked" && ends[at] - starts[at] > 200.0
    };
    let found = (0..starts.len()).find(is_the_sleep).unwrap_or_else(|| panic!("{markers}"));
    assert!(markers["data"][found]["cause"]["stack"].is_u64());
}

#[test]
fn pprof_reads_units_mappings_lines_and_thread_labels() {
    host_only!();
    let spin = workload("spin");
    let scratch = record(&[], &[&spin, "200"]);
    let raw = pprof(&scratch, &[], &["-raw"]);
    assert!(raw.contains("samples/count cpu/nanoseconds"), "{raw}");
    assert!(raw.contains("comm:[spin]") && raw.contains(" tid:["), "{raw}");

    let main = raw.split_once("Mappings\n").unwrap().1.lines().next().unwrap();
    let build_id =
        main.split_once(&spin).unwrap_or_else(|| panic!("{main}")).1.split_whitespace().next();
    assert_eq!(build_id.map(str::len), Some(40), "{main}");

    let top = pprof(&scratch, &[], &["-top", "-lines"]);
    let hottest = top.split_once("cum%\n").unwrap().1.lines().next().unwrap();
    let line: usize = hottest.rsplit_once("spin.c:").unwrap().1.parse().unwrap();
    let source = include_str!("../../../../workloads/c/spin.c").lines().nth(line - 1).unwrap();
    assert!(
        hottest.contains(" heavy ")
            && (source.contains("sink += i") || source.contains("3 * ROUND")),
        "{top}"
    );
}

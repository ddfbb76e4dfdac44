//! What each format holds.

use serde_json::Value;

use super::chromium::Chromium;
use super::readers::{export, firefox, folded, numbers, pprof, report, weight};
use super::record;
use super::synthetic::Synthetic;
use crate::support::{Scratch, workload};

/// Checks every format against the report. Returns the sum of the Firefox weights, and their type.
#[track_caller]
fn check_totals(scratch: &Scratch, browser: &mut Chromium, flags: &[&str]) -> (f64, Value) {
    let (_, period) = report(scratch, flags);
    assert!(period > 0, "{flags:?}");
    assert_eq!(
        folded(scratch, flags).iter().map(|(_, cost)| cost).sum::<u64>(),
        period,
        "{flags:?}"
    );

    let top = pprof(scratch, flags, &["-top", "-unit=ns"]);
    assert!(top.contains(&format!(" of {period}ns total")), "{flags:?}: {period}: {top}");

    browser.open(&export(scratch, "out.html", flags));
    assert_eq!(browser.eval("opened.then(page => page.costs.total)"), period, "{flags:?}");

    browser.open(&export(scratch, "out.svg", flags));
    let (scale, unit) = if period >= 1_000_000_000 { (1e9, "s") } else { (1e6, "ms") };
    let expected = format!("all ({:.2} {unit}, 100.00%)", period as f64 / scale);
    assert_eq!(browser.text("#frames title"), expected, "{flags:?}");

    let (threads, _) = firefox(scratch, flags);
    (threads.iter().map(weight).sum(), threads[0]["samples"]["weightType"].clone())
}

#[test]
fn totals_equal_the_reports_with_and_without_filters() {
    host_only!();
    let (scratch, mut browser) = (record(&[], &[&workload("spin"), "300"]), Chromium::start());
    for flags in [&[][..], &["-S", "heavy"], &["--time", "25%-50%"]] {
        let (weight, kind) = check_totals(&scratch, &mut browser, flags);
        assert_eq!((weight.round() as u64, kind), (report(&scratch, flags).0, "samples".into()));
    }
    assert_eq!(browser.mishaps, [] as [Value; 0]);
}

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

#[test]
fn a_compact_pprof_fits_pyroscope_and_keeps_its_total() {
    host_only!();
    let scratch = Scratch::new();
    let mut file = Synthetic::new(&scratch.path("perf.data"));
    (0..17_000).for_each(|n| file.sample(1, &[n % 100, n / 100, 0], 1000));
    file.finish();
    let raw = pprof(&scratch, &["--compact"], &["-raw"]);
    assert!((8000..=16_000).contains(&raw.matches("comm:[thread_1]").count()));
    assert!(raw.contains("Period: 1000\n") && !raw.contains("tid:["));
    let top = pprof(&scratch, &["--compact"], &["-top", "-unit=ns"]);
    assert!(top.contains(" of 17000000ns total") && top.contains("[merged]"), "{top}");
    assert!(scratch.refused(&["export", "--compact"]).contains("--format pprof"));
}

#[test]
fn containers_and_warnings_are_in_every_format() {
    host_only!();
    let (scratch, mut browser) = (Scratch::new(), Chromium::start());
    let (id, pod) = ("0123456789abcdef".repeat(4), "6f1c2a9e-3b4d-4c5e-8f70-112233445566");
    let mut file = Synthetic::new(&scratch.path("perf.data"));
    file.enter(&format!("/kubepods/burstable/pod{pod}/{id}"));
    file.sample(1, &[1, 0], 3000);
    file.lose(7);
    file.enter("/system.slice/cron.service");
    file.sample(2, &[0], 1000);
    file.finish();
    let report = scratch.ok(&["report", "--json"]).json();
    let warning = report["notices"][0]["text"].as_str().unwrap();
    assert!(report["notices"][0]["warning"] == true && warning.contains('7'), "{report}");
    assert!(scratch.ok(&["export"]).stderr.contains(warning));
    let (pod_frame, container_frame) = (format!("[pod {pod}]"), format!("[container {id}]"));

    let lines: Vec<_> = folded(&scratch, &[])
        .iter()
        .map(|(stack, cost)| format!("{} {cost}", stack.join(";")))
        .collect();
    assert_eq!(lines[0], format!("[warning: {}] 0", warning.replace(';', ",")));
    let stacks = [
        format!("{pod_frame};{container_frame};thread_1;function_0;function_1 3000"),
        "thread_2;function_0 1000".into(),
    ];
    assert!(lines.ends_with(&stacks), "{lines:#?}");

    for label in [format!("container_id={id}"), format!("pod_uid={pod}"), "cgroup=kubepods".into()]
    {
        let top = pprof(&scratch, &[], &["-top", "-unit=ns", &format!("-tagfocus={label}")]);
        assert!(top.contains("3000ns, 75.00% of 4000ns total"), "{label}: {top}");
    }
    assert!(pprof(&scratch, &[], &["-comments"]).contains(warning));

    let (threads, meta) = firefox(&scratch, &[]);
    assert_eq!(threads[0]["processName"], "thread_1 (container 0123456789ab)");
    let labels = &threads[0]["markers"]["data"][0];
    assert!(labels["container_id"] == *id && labels["pod_uid"] == pod, "{labels}");
    assert_eq!(meta["extra"][0]["entries"][0]["value"], format!("warning: {warning}"));
    // The weights are the samples, shared out by period.
    assert_eq!(threads.iter().map(weight).collect::<Vec<_>>(), [1.5, 0.5]);

    browser.open(&export(&scratch, "out.svg", &[]));
    let picture = browser.text("svg").replace('\n', "");
    assert!(
        [warning, &pod_frame, &container_frame].iter().all(|text| picture.contains(text)),
        "{picture}"
    );

    browser.open(&export(&scratch, "out.html", &[]));
    let names = browser.eval("opened.then(page => page.graph.boxes.map(box => page.profile.functions[box.frame.func].name))");
    assert!(
        [pod_frame, container_frame]
            .iter()
            .all(|name| names.as_array().unwrap().contains(&name.as_str().into()))
    );
    assert_eq!(browser.text(".notice.warning:not(noscript *)"), format!("Warning: {warning}"));
}

//! What each format holds.

use serde_json::Value;
use synthetic::{MILLISECOND, Synthetic};

use crate::common::Scratch;
use crate::common::chromium::Chromium;
use crate::common::exports::{check_totals, export, firefox, folded, pprof, report, weight};

#[test]
fn totals_equal_the_reports_with_and_without_filters() {
    let mut file = Synthetic::new();
    file.period = MILLISECOND;
    file.samples(225, &["heavy", "main"]).samples(75, &["light", "main"]);
    let (scratch, mut browser) = (Scratch::with(&file), Chromium::start());
    for flags in [&[][..], &["-S", "heavy"], &["--time", "25%-50%"]] {
        let (weight, kind) = check_totals(&scratch, &mut browser, flags);
        assert_eq!((weight.round() as u64, kind), (report(&scratch, flags).0, "samples".into()));
    }
    assert_eq!(browser.mishaps, [] as [Value; 0]);
}

#[test]
fn a_compact_pprof_fits_pyroscope_and_keeps_its_total() {
    let mut file = Synthetic::new();
    (0..17_000).for_each(|n| _ = file.numbered_sample(1, &[n % 100, n / 100, 0], 1000));
    let scratch = Scratch::with(&file);
    let raw = pprof(&scratch, &["--compact"], &["-raw"]);
    assert!((8000..=16_000).contains(&raw.matches("comm:[thread_1]").count()));
    assert!(raw.contains("Period: 1000\n") && !raw.contains("tid:["));
    let top = pprof(&scratch, &["--compact"], &["-top", "-unit=ns"]);
    assert!(top.contains(" of 17000000ns total") && top.contains("[merged]"), "{top}");
    assert!(scratch.refused(&["export", "--compact"]).contains("--format pprof"));
}

#[test]
fn containers_and_warnings_are_in_every_format() {
    let (scratch, mut browser) = (Scratch::new(), Chromium::start());
    let (id, pod) = ("0123456789abcdef".repeat(4), "6f1c2a9e-3b4d-4c5e-8f70-112233445566");
    let mut file = Synthetic::new();
    file.enter_cgroup(&format!("/kubepods/burstable/pod{pod}/{id}"));
    file.numbered_sample(1, &[1, 0], 3000);
    file.lose(7);
    file.enter_cgroup("/system.slice/cron.service");
    file.numbered_sample(2, &[0], 1000);
    file.save(scratch.path("perf.data"));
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

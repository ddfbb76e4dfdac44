//! Values as people type and save them, and names that must stay text.

use std::fs;

use serde_json::{Value, json};

use crate::export::synthetic::Synthetic;
use crate::support::{Running, Scratch, run, succeed, wait_until};

/// Thread `n` has one sample of `n` in function `n`.
fn three_samples() -> Scratch {
    let scratch = Scratch::new();
    let mut file = Synthetic::new(&scratch.path("perf.data"));
    (1..=3).for_each(|n| file.sample(n, &[n.into()], n.into()));
    file.finish();
    scratch
}

#[test]
fn padded_lists_and_spans_choose_the_same_samples() {
    let scratch = three_samples();
    fs::write(scratch.path("saved"), "\u{feff}function_1 \r\n\r\nfunction_2\r\n").unwrap();
    let second = scratch.ok(&["script", "--json"]).json_lines()[1]["time"].as_u64().unwrap();
    let until_second = format!(" 0, 0.{second:09}");
    for (flag, value) in [
        ("--symbols", "function_1, function_2"),
        ("--symbols", "file://saved"),
        ("--comms", "thread_1\r\nthread_2\n"),
        ("--pid", "1 2"),
        ("--tid", "\u{feff}1,\n2"),
        ("--time", &*until_second),
    ] {
        let ran = scratch.ok(&["script", "-F", "tid\n", flag, value]);
        assert_eq!(ran.stdout.split_whitespace().collect::<Vec<_>>(), ["1", "2"], "{value:?}");
        assert!(!ran.stderr.contains("no sample"), "{ran:?}");
    }
    fs::write(scratch.path("wide"), b"\xff\xfea\0").unwrap();
    assert!(scratch.refused(&["report", "-S", "file://wide"]).contains("UTF-16"));
    assert_eq!(run(&mut scratch.perfbee(&["report", "-S", "file://absent"])).code, Some(1));
    assert!(scratch.refused(&["stat", "-p", "", "--", "true"]).contains("the list is empty"));
}

#[test]
fn every_reader_names_each_filter_that_matches_nothing() {
    let scratch = three_samples();
    let export = ["export", "--format", "folded"];
    for command in [&["report"][..], &["script"], &export, &["diff", "perf.data", "perf.data"]] {
        let filters = ["--comms", "thread_1,a,b", "--symbols", "function_1,function_2,c"];
        let said = scratch.ok(&[command, &filters, &["--pid", "1,9"]].concat()).stderr;
        for unmatched in ["matches `a` or `b` of --comms", "matches `c` of --sy", "`9` of --pid"] {
            assert!(said.contains(unmatched), "{command:?}: {said}");
        }
    }
    for command in [&["annotate"][..], &export] {
        let error = scratch.refused(&[command, &["--dsos", "a,b"]].concat());
        assert!(error.contains("`a` or `b` of --dsos"), "{error}");
    }
}

#[test]
fn the_last_sample_in_json_carries_the_notices() {
    let samples = three_samples().ok(&["script", "--json", "--tid", "1,2,9"]).json_lines();
    let codes = |sample: &Value| {
        let notices = sample["notices"].as_array()?;
        Some(notices.iter().any(|notice| notice["code"] == "filter-unmatched"))
    };
    assert_eq!(samples.iter().map(codes).collect::<Vec<_>>(), [None, Some(true)]);
    assert_eq!(samples[1]["tid"], 2);
}

#[test]
fn json_has_the_typed_fields_of_a_tracepoint() {
    let scratch = Scratch::new();
    let script = "trap '' USR1; kill -USR1 $$";
    scratch.ok(&["record", "-N", "-e", "signal:signal_generate", "--", "sh", "-c", script]);
    let sample = &scratch.ok(&["script", "--json"]).json_lines()[0];
    let fields = &sample["fields"];
    assert_eq!([&fields["sig"], &fields["comm"]], [&json!(10), &json!("sh")], "{sample}");
    assert_eq!(fields["pid"], sample["pid"]);
    assert!(scratch.ok(&["script", "-C", "0,60000"]).stderr.contains("no CPU 60000"));
    assert!(sample["trace"].as_str().unwrap().starts_with("sig=10 "), "{sample}");
}

#[test]
fn a_packed_recording_is_named_with_the_way_out() {
    host_only!();
    let scratch = three_samples();
    succeed(scratch.command("sh").args(["-c", "gzip -k perf.data; tar cf all perf.data"]));
    assert!(scratch.refused(&["report", "-i", "perf.data.gz"]).contains("gzip -d"));
    assert!(scratch.refused(&["script", "-i", "all"]).contains("tar xf"));
    for (start, tool) in
        [(&b"\x28\xb5\x2f\xfd"[..], "zstd"), (b"\xfd7zXZ\0", "xz"), (b"BZh9", "bzip2")]
    {
        fs::write(scratch.path("packed"), start).unwrap();
        assert!(scratch.refused(&["export", "-i", "packed"]).contains(&format!("`{tool} -d")));
    }
}

#[test]
fn stat_takes_the_lines_of_pgrep_and_keeps_formulas_as_text() {
    let scratch = Scratch::new();
    let names = ["=HYPERLINK(1)", "+1", "-1", "@A1", " =1"];
    let threads = names.map(|name| {
        let mut shell = scratch.command("sh");
        shell.args(["-c", "printf %s \"$0\" >/proc/$$/comm; read line", name]);
        let shell = Running::start(shell.stdin(std::process::Stdio::piped()));
        let comm = || fs::read_to_string(format!("/proc/{}/comm", shell.pid())).unwrap();
        wait_until("it has its name", || comm().trim_end() == name);
        shell
    });
    let pids = threads.each_ref().map(Running::pid).join("\n");
    let flags = ["--per-thread", "-x,", "-e", "cs,\n", "-I", "0.1s", "--interval-count", "1"];
    let csv = scratch.ok(&[&["stat", "-p", &pids][..], &flags].concat()).stderr;
    for (name, thread) in names.iter().zip(&threads) {
        assert!(csv.contains(&format!(",'{name}-{},", thread.pid())), "{csv}");
    }
    let seconds: f64 = csv.split(',').next().unwrap().trim().parse().unwrap();
    assert!(seconds >= 0.1, "{csv}");
}

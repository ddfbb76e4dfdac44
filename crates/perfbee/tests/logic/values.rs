//! Values as people type and save them.

use std::fs;

use serde_json::Value;
use synthetic::Synthetic;

use crate::common::{Scratch, run, succeed};

/// Thread `n` has one sample of `n` in function `n`.
fn three_samples() -> Scratch {
    let mut file = Synthetic::new();
    (1..=3).for_each(|n| _ = file.numbered_sample(n, &[n.into()], n.into()));
    Scratch::with(&file)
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
fn a_packed_recording_is_named_with_the_way_out() {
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

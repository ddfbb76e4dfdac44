//! The times are those of the capture's own paths. Each is compared with another of the same run.

use serde_json::{Value, json};

use super::{PATHS, arguments, bench, udp, warnings, with_frames};
use crate::support::{Scratch, run, workload};

/// Compares a program with `steady`, which does the costly work for every packet.
fn beside_steady(scratch: &Scratch, program: &str) -> Value {
    let flags = ["--prog", program, &workload(PATHS), "--duration", "50ms"];
    bench(scratch, "steady", &flags)
}

#[track_caller]
fn assert_only_tx_is_costly(result: &Value, share: f64) {
    let of_steady = |time: &Value| {
        time["ns_per_run"].as_f64().unwrap() / result["old"]["ns_per_run"].as_f64().unwrap()
    };
    let new = &result["new"];
    let [costly, cheap] = ["XDP_TX", "XDP_PASS"].map(|it| of_steady(&new["by_verdict"][it]));
    assert!(costly > 0.6 && cheap < costly / 2.0, "{costly} and {cheap}: {result}");
    assert!((0.6 * share..0.9).contains(&of_steady(new)), "{result}");
    assert_eq!(warnings(result), ["bench-outputs-differ"]);
}

#[test]
fn a_stripped_header_is_there_again_for_each_run() {
    let tagged = [&udp(1)[..12], &[0x81, 0, 0, 7], &udp(1)[12..]].concat();
    let result = beside_steady(&with_frames([udp(1), tagged, udp(1)]), "strip_tag");
    assert_eq!(result["new"]["verdicts"], json!({"XDP_PASS": 2, "XDP_TX": 1}));
    assert_eq!(result["new"]["slowest"][0]["packet"], 2);
    assert_only_tx_is_costly(&result, 1.0 / 3.0);
}

#[test]
fn a_flow_is_new_once_in_each_pass() {
    let result = beside_steady(&with_frames((0..40).map(|it| udp(it % 10))), "track_flows");
    assert_eq!(result["new"]["verdicts"], json!({"XDP_PASS": 30, "XDP_TX": 10}));
    let slowest = result["new"]["slowest"].as_array().unwrap();
    assert!(slowest.iter().all(|it| it["packet"].as_u64().unwrap() <= 10), "{result}");
    assert_only_tx_is_costly(&result, 0.25);
}

#[test]
fn an_edit_is_found_by_line_and_by_packet_and_fails_the_gate() {
    let scratch = with_frames((1..=5).map(udp));
    let (old, new) = (workload(PATHS), workload("packet_paths_edited.bpf.o"));
    let flags =
        [&new, "--prog", "steady", "--fail-above", "20", "--duration", "150ms", "-o", "out"];
    let ran = run(&mut scratch.perfbee(&arguments(&old, &flags)));
    assert_eq!(ran.code, Some(3), "{ran:#?}");
    let result = ran.json();
    assert!((50.0..150.0).contains(&result["change"]["percent"].as_f64().unwrap()), "{result}");
    let added = result["lines"].as_array().unwrap().iter().find(|line| line["old"].is_null());
    assert!(added.unwrap()["new"]["text"].as_str().unwrap().ends_with("// added"), "{result}");
    let differences = json!([
        {"packet": 2, "old": "XDP_PASS", "new": "XDP_DROP", "output": null},
        {"packet": 4, "old": "XDP_PASS", "new": "XDP_PASS", "output": "byte 22: 0x40 → 0x3f"},
    ]);
    assert_eq!(result["differences"], differences);
    for (file, has_edit) in [("out", true), ("out.old", false)] {
        let report =
            scratch.ok(&["report", "--stdio", "-g", "none", "--sort", "prog", "-i", file]).stdout;
        assert!(report.contains("steady") && !report.contains("[not BPF]"), "{report}");
        assert_eq!(scratch.ok(&["annotate", "-i", file]).stdout.contains("// added"), has_edit);
    }
}

#[test]
fn a_declared_tail_call_is_followed() {
    let object = workload("tail_slots.bpf.o");
    // The caller returns 0, and its target the lowest bit of the length.
    let scratch = with_frames([udp(1), [udp(1), vec![0]].concat()]);
    let result = scratch.ok(&arguments(&object, &["--prog", "slots_constant"])).json();
    let verdicts = json!({"TC_ACT_OK": 1, "TC_ACT_RECLASSIFY": 1});
    assert_eq!((&result["verdicts"], warnings(&result)), (&verdicts, vec![]));
}

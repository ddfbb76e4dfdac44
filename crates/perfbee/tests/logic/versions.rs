//! A recording of each released format version must open whole. Never change these files.

use std::fs::File;

use serde_json::{Value, json};

use crate::common::Scratch;

/// Made in the 7.x guest by `record -N -F 199 -g --off-cpu --wakers --bpf-stats --all-cgroups --
/// sh -c 'sleep 0.1; bpf_run three_lines 300'`, with the build folder's name replaced.
const FORMAT_1: &[u8] = include_bytes!("../fixtures/format-1.data.gz");

pub fn format_1() -> Scratch {
    let scratch = Scratch::new();
    let mut file = File::create(scratch.path("perf.data")).unwrap();
    std::io::copy(&mut flate2::read::GzDecoder::new(FORMAT_1), &mut file).unwrap();
    scratch
}

#[test]
fn format_1_opens_whole() {
    let scratch = format_1();
    // With no user binaries to find, everything comes from the file.
    let report = |flags: &str| -> Value {
        let line = format!("report --json --no-children --symfs . {flags}");
        scratch.ok(&line.split(' ').collect::<Vec<_>>()).json()
    };

    let stats = report("--stats");
    let samples = stats["events"].as_array().unwrap().iter().map(|event| event["samples"].clone());
    assert_eq!(samples.collect::<Value>(), json!([273, 2, 15, 11, 2]));
    for code in ["damaged", "unclosed", "unreadable", "unknown"] {
        assert!(!stats["notices"].to_string().contains(&format!("\"code\":\"{code}")), "{stats}");
    }

    let wall = &report("--sort state,srcline,cgroup")["events"][0];
    let sleeper = &wall["threads"][1];
    let times = ["running_ns", "blocked_ns", "runnable_ns"].map(|state| &sleeper[state]);
    assert_eq!(json!(times), json!([103_627_847, 101_410_649, 6_880_065]));
    assert_eq!(wall["rows"][0]["srcline"], "do_wait+88");
    let line = ["srcline", "source", "cgroup", "samples"].map(|field| &wall["rows"][1][field]);
    assert_eq!(json!(line), json!(["three_lines.bpf.c:15", "BURN(value, FIRST_COST);", "/", 28]));

    assert_eq!(report("--view off-cpu --sort waker")["events"][0]["rows"][0]["waker"], "152:sleep");
    let program = &report("--view cpu --sort prog")["events"][0]["rows"][1];
    assert_eq!(program["prog"], "three_lines_entry_point");
    assert_eq!(program["kernel"]["runs"], 2219);
    assert_eq!(program["loaders"][0]["comm"], "bpf_run");
    assert_eq!(program["tail_calls"][0]["table"], "three_lines_tail_calls");
    assert!(
        scratch.ok(&["annotate", "--stdio", "first_sub_function_of_three"]).stdout.contains("imul")
    );
}

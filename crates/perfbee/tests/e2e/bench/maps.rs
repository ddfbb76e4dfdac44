//! The state that a pass starts from, and that each pass starts from it.

use std::fs;

use serde_json::json;

use super::{PATHS, bench, refusal, udp, warnings, with_frames};
use crate::support::{succeed, workload};

#[test]
fn every_pass_starts_from_the_same_maps_and_variables() {
    let scratch = with_frames([1, 1, 2, 3, 4, 5, 6].map(udp));
    let result =
        bench(&scratch, "ration", &["--set", "allowed=9", "--set", " blocked.ports[1] = 0x4"]);
    assert_eq!(result["verdicts"], json!({"XDP_PASS": 5, "XDP_DROP": 2}));
    assert!(result["passes"].as_u64().unwrap() > 20 && warnings(&result).is_empty(), "{result}");
}

#[test]
fn a_ring_buffer_never_fills_and_chance_is_told() {
    let scratch = with_frames((0..60).map(udp));
    let result = bench(&scratch, "report_each", &[]);
    assert_eq!((&result["verdicts"], warnings(&result)), (&json!({"XDP_PASS": 60}), vec![]));
    assert_eq!(warnings(&bench(&scratch, "by_chance", &[])), ["bench-unsteady", "bench-cold"]);
}

#[test]
fn a_table_that_overflows_starts_empty_in_each_pass() {
    let flow = |port: u16| [&udp(0)[..36], &port.to_be_bytes(), &udp(0)[38..]].concat();
    let result = bench(&with_frames((0..1100).map(flow)), "track_recent", &[]);
    assert_eq!((&result["verdicts"], warnings(&result)), (&json!({"XDP_TX": 1100}), vec![]));
}

#[test]
fn a_setting_must_fit_its_variable() {
    let scratch = with_frames([udp(1)]);
    for (setting, expected) in [
        ("allowed=256", "from 0 to 255"),
        ("blocked.ports[2]=1", "only 2 elements"),
        ("blocked.port=1", "only unused, ports"),
        ("built_in=2", "const volatile"),
        ("alowed=1", "allowed"),
    ] {
        let line = refusal(&scratch, &["--prog", "ration", "--set", setting]);
        assert!(line.contains(expected), "{setting}: {line}");
    }
}

#[test]
fn maps_are_filled_from_what_bpftool_writes() {
    host_only!();
    let scratch = with_frames([1, 2, 2, 3, 3, 3].map(udp));
    let script = "mount -t bpf bpf /sys/fs/bpf
        bpftool prog loadall \"$0\" /sys/fs/bpf/programs type xdp pinmaps /sys/fs/bpf/maps
        map() { command=$1 name=$2; shift 2; bpftool map $command pinned /sys/fs/bpf/maps/$name \"$@\"; }
        map update rules_by_destination_port key 1 0 value 11 0 0 0 3 0 0 0 188 2 100 110 115 0 0 0
        map update untyped key 2 0 0 0 value 1
        map update seen_by_port key 3 0 0 0 value 1 0 0 0
        map dump rules_by_destination_port >rules
        map dump untyped -j >bytes
        map dump untyped >text
        map dump seen_by_port -p >per-cpu";
    let object = workload("packet_paths_xdp.bpf.o");
    succeed(scratch.command("unshare").args(["--mount", "sh", "-ec", script, &object]));
    let result = bench(&scratch, "follow_rules", &["--maps", "rules", "--maps", "untyped=bytes"]);
    assert_eq!(result["verdicts"], json!({"XDP_TX": 1, "XDP_DROP": 2, "XDP_PASS": 3}));
    let result = bench(&scratch, "ration", &["--maps", "per-cpu"]);
    assert_eq!(result["verdicts"], json!({"XDP_PASS": 2, "XDP_DROP": 4}));
    assert!(refusal(&scratch, &["--prog", "ration", "--maps", "text"]).contains("bpftool -j"));
}

#[test]
fn a_dump_may_name_its_maps_and_hold_global_data() {
    let scratch = with_frames([1, 2, 3, 4].map(udp));
    let dump = "\u{feff}[{\"id\": 7, \"name\": \"packet_.bss\", \"elements\":\r\n\
        [{\"value\": {\".bss\": [{\"passed\": 2}]}}]}]\r\n\
        {\"seen_by_port\": [{\"key\": 1, \"values\": [{\"cpu\": 0, \"value\": 1}, {\"cpu\": 1, \"value\": 0}]}]}";
    fs::write(scratch.path("dump"), dump).unwrap();
    let passed = |flags: &[&str]| bench(&scratch, "ration", flags)["verdicts"]["XDP_PASS"].clone();
    assert_eq!(passed(&["--maps", "dump"]), 1);
    assert_eq!(passed(&["--maps", "dump", "--set", "passed=0", "--set", "allowed=9"]), 3);
    let line = refusal(&scratch, &["--prog", "ration", "--maps", "flaws=dump"]);
    assert!(line.contains(&format!("{PATHS} has no map `flaws`; it has flows")), "{line}");
}

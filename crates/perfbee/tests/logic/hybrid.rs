//! Recordings of a CPU with two kinds of core, where one event has a part for each.

use perfdata::attr::{flag, kind};
use perfdata::extension::{BpfRecord, BpfStats};
use serde_json::Value;
use synthetic::{PERIOD, Program, Synthetic, XDP};

use crate::common::Scratch;
use crate::common::exports::{export, firefox, folded, weight};
use crate::example;

const ATOM: u64 = 10 << 32;
const CORE: u64 = 4 << 32;
const PARTS: [(&str, u64); 2] = [("cpu_atom/cycles/", ATOM), ("cpu_core/cycles/", CORE)];

/// Each event is its name and config.
fn hybrid(events: &[(&str, u64)]) -> Synthetic {
    let mut file = Synthetic::new();
    events[1..].iter().for_each(|&(name, config)| _ = file.add_event(name, kind::HARDWARE, config));
    let first = &mut file.events[0];
    (first.name, first.attr.kind, first.attr.config) =
        (events[0].0.into(), kind::HARDWARE, events[0].1);
    file
}

/// The first event has 10 samples in `small` and 5 in `both`. The last has 70 in `big` and 15 in
/// `both`.
fn recording(events: &[(&str, u64)]) -> Scratch {
    let mut file = hybrid(events);
    file.thread(10, 10, b"app");
    let last = events.len() - 1;
    for (event, function, count) in
        [(0, "small", 10), (last, "big", 70), (0, "both", 5), (last, "both", 15)]
    {
        file.event = event;
        file.samples(count, &[function]);
    }
    Scratch::with(&file)
}

/// Each table as its name, and each row's `key` and samples.
fn tables(scratch: &Scratch, key: &str, flags: &[&str]) -> Vec<String> {
    let report = scratch.ok(&[&["report", "--json", "--sort", key], flags].concat()).json();
    let row = |row: &Value| format!(" {}={}", row[key].as_str().unwrap(), row["samples"]);
    let table = |table: &Value| {
        let rows: String = table["rows"].as_array().unwrap().iter().map(row).collect();
        format!("{}{rows}", table["event"].as_str().unwrap())
    };
    report["events"].as_array().unwrap().iter().map(table).collect()
}

fn exported_samples(scratch: &Scratch, flags: &[&str]) -> u64 {
    folded(scratch, flags).iter().map(|(_, period)| period / PERIOD).sum()
}

#[test]
fn a_report_has_one_table_and_can_show_the_split() {
    let scratch = recording(&PARTS);
    // Each way of summing: straight from the samples, in parts, and from the whole profile.
    for flags in [&["--no-children", "-g", "none"][..], &["-g", "none"], &[]] {
        assert_eq!(tables(&scratch, "symbol", flags), ["cycles big=70 both=20 small=10"]);
        assert_eq!(tables(&scratch, "pmu", flags), ["cycles cpu_core=85 cpu_atom=15"]);
        assert_eq!(
            tables(&scratch, "symbol", &[flags, &["--view", "events"]].concat()),
            ["cpu_atom/cycles/ small=10 both=5", "cpu_core/cycles/ big=70 both=15"]
        );
    }
    let refusal = example().refused(&["report", "--sort", "pmu"]);
    assert!(refusal.contains("kinds of core"), "{refusal}");
}

#[test]
fn an_export_has_every_part_unless_one_is_named() {
    let older_perf = [("cpu_atom/cycles:ppp/", ATOM), ("cpu_core/cycles:ppp/", CORE)];
    for scratch in [recording(&PARTS), recording(&older_perf)] {
        assert_eq!(exported_samples(&scratch, &[]), 100);
        for (event, samples) in
            [("cycles", 100), ("cpu_core/cycles/", 85), ("cpu_atom/cycles/", 15)]
        {
            assert_eq!(exported_samples(&scratch, &["-e", event]), samples, "{event}");
        }
        assert_eq!(scratch.ok(&["export", "--format", "folded"]).stderr, "");
        assert_eq!(firefox(&scratch, &[]).0.iter().map(weight).sum::<f64>(), 100.0);
        let svg = std::fs::read_to_string(export(&scratch, "out.svg", &[])).unwrap();
        assert!(svg.contains("big") && svg.contains("small"));
    }
    assert_eq!(exported_samples(&recording(&PARTS[1..]), &["-e", "cycles"]), 100);
}

#[test]
fn the_kernels_timing_of_a_program_is_set_beside_every_part() {
    let mut file = hybrid(&PARTS);
    for event in &mut file.events {
        // A sample each millisecond.
        event.attr.set(flag::FREQ, true);
    }
    let stats = BpfStats {
        program: 7,
        until: 1_000_000_000,
        runs: 1000,
        nanoseconds: 100_000_000,
        ..BpfStats::default()
    };
    // All on the second kind of core.
    file.event = 1;
    file.load(&Program::new(7, XDP, "filter")).samples(100, &["filter"]);
    file.bpf(BpfRecord::Stats(vec![stats]));
    let report = Scratch::with(&file).ok(&["report", "--json", "--sort", "prog"]).json();
    let row = &report["events"][0]["rows"][0];
    assert_eq!(row["kernel"]["sampled_ns"], 100_000_000, "{report:#}");
}

#[test]
fn a_hybrid_recording_compares_with_a_plain_one() {
    let (hybrid, plain) = (recording(&PARTS), recording(&[("cycles:P", 0)]));
    let plain = plain.path("perf.data");
    let diff = hybrid.ok(&["diff", "--json", plain.to_str().unwrap(), "perf.data"]).json();
    assert_eq!([&diff["old"]["samples"], &diff["new"]["samples"]], [100, 100], "{diff:#}");
}

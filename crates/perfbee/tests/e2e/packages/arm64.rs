//! The arm64 guest makes a recording, and `make test-kernels` then opens it on the host.

use std::path::{Path, PathBuf};

use super::column;
use crate::bpf::process::Recorder;
use crate::support::{Ran, Scratch, guest, succeed, wait_until, workload};

const WITH_STACKS: [&str; 2] = ["dwarf.data", "frameless.data"];

/// Runs perfbee with `home` as its folder and its home, so that the build-id cache travels too.
fn perfbee(home: &Path, args: &[&str]) -> Ran {
    succeed(Scratch::new().perfbee(args).current_dir(home).env("HOME", home))
}

fn has_whole_stacks(home: &Path, file: &str) -> String {
    let script = perfbee(home, &["script", "-i", file, "--json"]);
    let mut in_heavy = 0;
    for sample in script.json_lines() {
        let stack = sample["stack"].as_array().unwrap();
        let symbols: Vec<_> = stack.iter().map(|frame| frame["symbol"].as_str()).collect();
        if symbols.first() == Some(&Some("heavy")) {
            assert!(symbols.starts_with(&["heavy", "work", "main"].map(Some)), "{symbols:?}");
            assert!(stack[0]["file"].as_str().unwrap().ends_with("spin.c"), "{sample}");
            in_heavy += 1;
        }
    }
    assert!(in_heavy >= 20, "{in_heavy} samples in heavy()");
    perfbee(home, &["script", "-i", file, "-F", "time,ip,sym"]).stdout
}

fn has_bpf_source_and_disassembly(home: &Path) -> String {
    let report = perfbee(home, &["report", "-i", "bpf.data", "--sort", "srcline", "--json"]).json();
    assert!(column(&report, "srcline")[0].contains("three_lines.bpf.c:"), "{report}");
    let name = "first_sub_function_of_three";
    let listing = perfbee(home, &["annotate", "-i", "bpf.data", "--stdio", name]).stdout;
    for part in ["FIRST_COST", "stp", "x29"] {
        assert!(listing.contains(part), "no {part} in {listing}");
    }
    listing
}

#[test]
fn records_for_another_machine() {
    if guest().as_deref() != Some("arm64") {
        skip!("needs-arm64");
    }
    let home = PathBuf::from(std::env::var_os("PERFBEE_GUEST_OUT").unwrap());
    let record = |file, flags: &[&str], program, args: &[&str]| {
        let scratch = Scratch::new();
        let mut command = scratch.perfbee(&["record", "-e", "cpu-clock", "-F", "199"]);
        command.args(flags).arg("--").arg(workload(program)).args(args).arg("600000");
        let recorder = Recorder::start_with(&scratch, command.env("HOME", &home));
        // An emulated loader can take hundreds of samples.
        let in_work = || {
            recorder.wait_for_more_samples(100);
            let shown = scratch.ok(&["script", "-G", "-F", "sym"]).stdout;
            shown.lines().filter(|name| *name == " heavy" || name.contains("_of_three")).count()
        };
        wait_until("the workload has samples", || in_work() >= 100);
        recorder.stop();
        std::fs::copy(scratch.path("perf.data"), home.join(file)).unwrap();
    };
    record("dwarf.data", &["--call-graph", "dwarf"], "spin_no_frame_pointers", &[]);
    record("bpf.data", &[], "bpf_run", &["three_lines"]);
    // Only the link register names the caller of a function without a frame.
    record("frameless.data", &["--call-graph", "fp"], "spin_frameless", &[]);
    for file in WITH_STACKS {
        std::fs::write(home.join(format!("{file}.txt")), has_whole_stacks(&home, file)).unwrap();
    }
    std::fs::write(home.join("listing.txt"), has_bpf_source_and_disassembly(&home)).unwrap();
}

#[test]
fn opens_here_as_it_did_there() {
    let Some(home) = std::env::var_os("PERFBEE_ARM64_OUT") else { skip!("needs-arm64") };
    let home = PathBuf::from(home);
    let there = |name: &str| std::fs::read_to_string(home.join(name)).unwrap();
    for file in WITH_STACKS {
        assert_eq!(has_whole_stacks(&home, file), there(&format!("{file}.txt")));
    }
    assert_eq!(has_bpf_source_and_disassembly(&home), there("listing.txt"));
}

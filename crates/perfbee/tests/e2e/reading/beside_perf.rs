//! Recordings that perf has just made, in each of its formats.

use std::path::Path;

use crate::support::{Scratch, perfs, succeed, workload};

fn perf_record(scratch: &Scratch, perf: &Path, flags: &str, command: &[&str]) {
    let mut record = scratch.command(perf);
    record
        .args(["record", "-q", "-e", "cpu-clock", "-o", "perf.data"])
        .args(flags.split_whitespace());
    let output = record.arg("--").args(command).output().unwrap();
    assert!(output.status.success(), "{flags}: {}", String::from_utf8_lossy(&output.stderr));
    if flags.contains("-o -") {
        std::fs::write(scratch.path("perf.data"), output.stdout).unwrap();
    }
}

#[test]
fn each_format_gives_the_samples_that_perf_sees() {
    host_only!();
    let script =
        ["script", "-G", "--ns", "-F", "comm,pid,tid,time,event,period,ip", "-i", "perf.data"];
    for perf in perfs() {
        for flags in ["-z -g", "-o -", "--threads=cpu", "-e page-faults -c 20000 -d --sample-cpu"] {
            let scratch = Scratch::new();
            let flags = format!("--no-bpf-event -N {flags}");
            perf_record(&scratch, &perf, &flags, &[&workload("spin"), "40"]);
            let theirs = succeed(scratch.command(&perf).args(script)).stdout;
            let ours = scratch.ok(&script).stdout;
            assert!(!ours.is_empty());
            // The widths of pid and tid changed after perf 6.1.
            let words = |text: &str| text.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
            assert_eq!(words(&ours), words(&theirs), "{perf:?} record {flags}");
        }
    }
}

#[test]
fn tracepoints_read_as_in_perf() {
    host_only!();
    let scratch = Scratch::new();
    let events =
        "sched:sched_process_exec,sched:sched_switch,syscalls:sys_enter_exit_group,kmem:kmalloc";
    scratch.ok(&["record", "-e", events, "--", "sh", "-c", "sleep 0.01; (exit 8); true"]);
    let script = ["script", "-F", "event,trace", "-i", "perf.data"];
    let ours = scratch.ok(&script).stdout;
    for part in ["filename=/", "prev_state=S ==>", "error_code: 0x00000008", "gfp_flags=GFP_KERNEL"]
    {
        assert!(ours.contains(part), "no {part} in {ours}");
    }
    // perf has plugins that print the others in ways of their own.
    let plain = |text: &str| {
        let is_plain = |line: &&str| line.contains("_exec:") || line.contains("_exit_group:");
        text.lines().filter(is_plain).map(|line| line.trim().to_owned()).collect::<Vec<_>>()
    };
    for perf in perfs() {
        assert_eq!(plain(&ours), plain(&succeed(scratch.command(&perf).args(script)).stdout));
    }
}

#[test]
fn bpf_lines_come_from_perfs_own_recording() {
    host_only!();
    for perf in perfs() {
        let scratch = Scratch::new();

        // perf saves a program only if its side thread finds it still loaded.
        perf_record(&scratch, &perf, "-N", &[&workload("bpf_run"), "one_line", "1000"]);
        let report = scratch.ok(&["report", "--json", "--sort", "srcline"]).json();
        let hottest = &report["events"][0]["rows"][0];
        assert!(
            hottest["srcline"].as_str().unwrap().starts_with("one_line.bpf.c:"),
            "{perf:?}: {hottest}"
        );
        assert!(hottest["source"].is_string(), "{hottest}");
    }
}

//! `--overwrite`.

use std::fs;

use rustix::process::Signal;
use rustix::time::ClockId;

use super::shell::{FAULTS, FAULTS_AND_TIME, Job, Shell, counts, now, symbols};
use crate::support::perfs;

fn start(shell: &Shell, flags: &str) -> Job {
    let mut recorder = shell.start(&format!("perfbee record {flags}"));
    recorder.wait_until("sampling has begun", |job| job.errors().contains("kill -USR2"));
    recorder
}

/// Returns the name of the new file.
fn take_snapshot(recorder: &mut Job) -> String {
    let names = |job: &Job| -> Vec<String> {
        let said = job.errors();
        let name = |line: &str| Some(line.split_once(" samples to ")?.1.split_once(' ')?.0.into());
        said.lines().filter_map(name).collect()
    };
    let before = names(recorder).len();
    recorder.process.signal(Signal::USR2);
    recorder.wait_until("the snapshot is written", |job| names(job).len() > before);
    names(recorder).remove(before)
}

#[test]
fn a_snapshot_names_code_whose_load_has_been_overwritten() {
    let shell = Shell::new();
    let command = "sh -c 'touch_pages old 300; exec bpf_run three_lines 100000'";
    let mut recorder = start(&shell, &format!("--overwrite=8K -g {FAULTS_AND_TIME} -- {command}"));
    recorder.expect("id");
    // Each of these snapshots begins after the one before was taken.
    let mut file = String::new();
    for _ in 0..2 {
        let since = now(ClockId::Monotonic);
        crate::support::wait_until("earlier samples are overwritten", || {
            file = take_snapshot(&mut recorder);
            let samples = shell.samples(&file);
            samples.len() >= 10 && samples[0]["time"].as_u64().unwrap() > since
        });
    }
    recorder.interrupt();

    let report = shell.report(&file, "comm,symbol,srcline");
    report.says("overwritten", "only the last");
    assert!(report.notice("unclosed").is_none(), "{report:?}");
    assert!(report.rows("").iter().all(|row| row["comm"] == "bpf_run"), "{report:?}");
    assert!(report.has_time_in("source", "BURN(value, "), "{report:?}");
    let samples = shell.samples(&file);
    for name in ["bpf_prog_test_run_skb", "syscall"] {
        let has_name = |sample| symbols(sample).contains(&name);
        assert!(samples.iter().any(has_name), "no {name} in {samples:?}");
    }
    for perf in perfs() {
        let ran = shell.ok(&format!("{} script -G -F comm,ip,sym -i {file}", perf.display()));
        assert_eq!((ran.stdout.lines().count(), ran.stderr.as_str()), (samples.len(), ""));
        assert!(ran.stdout.contains("_sub_function_of_three"), "{ran:?}");
    }
}

#[test]
fn nothing_is_written_until_it_is_asked_for() {
    host_only!();
    let shell = Shell::new();
    let command = "sh -c 'touch_pages first 100; touch_pages -w second 200'";
    let mut recorder = start(&shell, &format!("--overwrite=1G -N {FAULTS} -- {command}"));
    recorder.expect("ready");
    assert_eq!(shell.ok("ls -A").stdout, "");
    let file = take_snapshot(&mut recorder);
    assert_eq!(shell.touches(&file), counts(&[("first", 100)]));
    recorder.proceed();
    recorder.succeeds();
    assert_eq!(shell.touches("perf.data"), counts(&[("first", 100), ("second", 200)]));
    assert_eq!(shell.ok("ls -A").stdout, format!("perf.data\n{file}\n"));
}

#[test]
fn memory_does_not_follow_what_was_sampled() {
    host_only!();
    let shell = Shell::new();
    // 4,000 samples of 64 KiB each.
    let flags = "--overwrite=1M -m 4M -e cpu-clock --call-graph dwarf,65528";
    let mut recorder = start(&shell, &format!("{flags} -- sh -c 'spin 1000; echo done; read a'"));
    recorder.expect("done");
    take_snapshot(&mut recorder);
    let status = fs::read_to_string(format!("/proc/{}/status", recorder.process.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with("RssAnon")).unwrap();
    let kilobytes: u64 = line.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(kilobytes < 100_000, "{line}");
    recorder.interrupt();
    shell.report("perf.data", "comm").says("overwritten", "only the last");
}

//! `--filter`, `--all-user`, `--all-kernel`, and the events that are times.

use super::{counts, samples_of};
use crate::record::shell::Shell;
use crate::support::perfs;

/// `probed 10` makes 40 such calls, and half of them fail.
const EXITS: &str = "syscalls:sys_exit_getpgid";

#[test]
fn a_filter_applies_to_the_events_before_it() {
    let shell = Shell::new();
    let flags = format!(
        "-e {EXITS} --filter 'ret < 0' -e {EXITS} -e {EXITS} --filter 'ret < 0' --filter 'ret > 0'"
    );
    assert_eq!(counts(&shell, &format!("{flags} probed 10")), [20, 40, 0]);
    for perf in perfs() {
        let said = shell.ok(&format!("{} stat -x, {flags} probed 10", perf.display())).stderr;
        let counts: Vec<_> = said.lines().filter_map(|line| line.split(',').next()).collect();
        assert_eq!(counts, ["20", "40", "0"]);
    }
    shell.ok(&format!("perfbee record --bpf-capture user -e {EXITS} --filter 'ret < 0' probed 10"));
    assert_eq!(samples_of(&shell, EXITS).len(), 20);
}

#[test]
fn wrong_filters_are_refused() {
    let shell = Shell::new();
    for command in ["stat", "record"] {
        for (flags, cause) in [
            (format!("--filter 'ret < 0' -e {EXITS}"), "must follow"),
            (format!("-e cs,{EXITS} --filter 'ret < 0'"), "cs is no tracepoint"),
            (format!("-e {EXITS} --filter 'rte < 0'"), "common_pid, __syscall_nr, ret"),
        ] {
            shell.refuses(&format!("perfbee {command} {flags} true"), cause);
        }
    }
}

#[test]
fn a_level_overrides_the_modifiers() {
    let shell = Shell::new();
    let faults = |level| counts(&shell, &format!("{level} -e faults,faults:k touch_pages a 2000"));
    let (user, kernel) = (faults("--all-user"), faults("--all-kernel"));
    assert!(user[0] >= 2000 && user[1] == user[0] && kernel[0] < 200, "{user:?} {kernel:?}");
    shell.ok("perfbee record --bpf-capture user --all-user touch_pages a 20000");
    let report = shell.ok("perfbee report --stdio --sort dso").stdout;
    assert!(!report.contains("kernel"), "{report}");
}

#[test]
fn the_times_agree_with_the_clock() {
    let shell = Shell::new();
    let events = "duration_time,user_time,system_time,task-clock";
    let times = counts(&shell, &format!("-e {events} sh -c 'spin 200; sleep 0.1'"));
    let [duration, user, system] = [0, 1, 2].map(|index| times[index] / 1_000_000);
    assert!(duration >= 300 && user > system, "{times:?}");
    assert!((190..times[3] + 100).contains(&(user + system)), "{times:?}");
    shell.refuses("perfbee record -e duration_time true", "`perfbee stat` counts it");
}

#[test]
fn an_interval_has_the_time_of_children_that_still_run() {
    let shell = Shell::new();
    let times = counts(&shell, "-I 50 -e user_time sh -c 'spin 300; true'");
    assert!(times.iter().all(|&time| time < 250_000_000), "{times:?}");
    assert!(times.iter().sum::<u64>() > 150_000_000, "{times:?}");
}

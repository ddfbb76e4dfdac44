//! `-D` and `--control`, of `record` and `stat`.

use rustix::time::ClockId;
use serde_json::Value;

use super::shell::{FAULTS, Shell, counts, now};
use crate::support::perfs;

/// Writes `steps`, a script in which `say COMMAND` waits for its acknowledgement.
pub fn script(shell: &Shell, steps: &str) {
    let say = "exec 5<>ctl 6<>ack; say() { echo $1 >&5; head -c 5 <&6 >>acks; }";
    std::fs::write(shell.path("steps"), format!("{say}\n{steps}\n")).unwrap();
    shell.ok("mkfifo ctl ack");
}

/// `second` maps its code while events are off.
const TURNS: &str = "touch_pages before 3000; say enable; touch_pages first 1000; say disable
    mkfifo go ready; touch_pages -w second 2000 <go >ready & exec 7>go; read word <ready
    touch_pages between 3000; say ping; say enable; echo >&7; wait; say disable
    touch_pages after 3000; rm go ready";

#[test]
fn only_what_runs_while_events_are_on_is_sampled() {
    let shell = Shell::new();
    script(&shell, TURNS);
    shell.ok(&format!("perfbee record {FAULTS} -D -1 --control fifo:ctl,ack -- sh steps"));
    let expected = counts(&[("first", 1000), ("second", 2000)]);
    assert_eq!(shell.touches("perf.data"), expected);
    assert_eq!(std::fs::read(shell.path("acks")).unwrap(), b"ack\n\0".repeat(5));
    for perf in perfs().iter().map(|perf| perf.display()) {
        let flags = "-N -o theirs -e page-faults:u -c 1 -m 4M -D -1 --control fifo:ctl,ack";
        shell.ok(&format!("rm acks; {perf} record {flags} -- sh steps"));
        // perf has the same samples, but misses the mappings of `second`.
        let report = shell.report("theirs", "comm,symbol");
        let most = report.rows("").into_iter().filter(|row| row["samples"].as_u64() >= Some(1000));
        let most =
            most.map(|row| (row["comm"].as_str().unwrap(), row["samples"].as_u64().unwrap()));
        assert_eq!(counts(&most.collect::<Vec<_>>()), expected);
        assert_eq!(std::fs::read(shell.path("acks")).unwrap(), b"ack\n\0".repeat(5));
    }
}

#[test]
fn only_what_runs_while_events_are_on_is_counted() {
    let shell = Shell::new();
    script(&shell, TURNS);
    for mode in ["", "--bpf-counters"] {
        let flags = "-x, -o - -e page-faults -D -1 --control fd:8,9";
        let line = format!("perfbee stat {mode} {flags} -- sh steps 8<>ctl 9<>ack");
        let count: u64 = shell.ok(&line).stdout.split(',').next().unwrap().parse().unwrap();
        // The shell and its helpers have some hundreds of their own.
        assert!((3000..4500).contains(&count), "{mode}: {count}");
    }
    let never = shell.ok("perfbee stat -x, -o - -e page-faults -D -1 -- touch_pages off 10");
    assert!(never.stdout.starts_with("<not counted>"), "{never:?}");
}

#[test]
fn a_programs_runs_while_events_are_off_are_not_counted() {
    let shell = Shell::new();
    let mut runner = shell.start("bpf_run -l -e three_lines 20");
    let id = runner.expect("id");
    runner.expect("loaded");
    script(&shell, "say enable; say disable; echo off; read word; say enable");
    let flags = "-x, -o counts -e page-faults -D -1 --control fifo:ctl,ack";
    let mut stat = shell.start(&format!("perfbee stat -b {id} {flags} -- sh steps"));
    stat.expect("off");
    runner.proceed();
    runner.expect("done");
    stat.proceed();
    stat.succeeds();
    let runs = shell.ok("grep bpf-runs counts").stdout;
    assert!(runs.starts_with("0,"), "{runs}");
}

#[test]
fn waits_and_totals_leave_out_the_time_with_events_off() {
    let shell = Shell::new();
    // The daemon has left the chain of parents by the time that events come on.
    let steps = "(sh -c 'echo $$ >daemon; exec sleep 100' >&- 2>&- &); say enable; sleep 0.1
        say disable; echo off; read word; say enable; sleep 0.1; say disable; kill $(cat daemon)";
    script(&shell, steps);
    let flags = "--off-cpu -e cpu-clock -F 99 --bpf-capture user -D -1 --control fifo:ctl,ack";
    let mut recorder = shell.start(&format!("perfbee record {flags} -- sh steps"));
    recorder.expect("off");
    let off = now(ClockId::Monotonic);
    std::thread::sleep(std::time::Duration::from_millis(300));
    let on = now(ClockId::Monotonic);
    recorder.proceed();
    recorder.succeeds();

    let daemon: u64 = shell.ok("cat daemon").stdout.trim().parse().unwrap();
    let (mut waited, number) = ([0; 2], |value: &Value| value.as_u64().unwrap());
    for sample in shell.samples("perf.data").iter().filter(|it| it["event"] == "offcpu-time") {
        let (end, length) = (number(&sample["time"]), number(&sample["period"]));
        assert!(end < off || sample["tid"] != daemon || end - length > on, "{sample}");
        waited[usize::from(end > off)] += if sample["tid"] == daemon { length } else { 0 };
    }
    assert!(waited[1] >= 100_000_000, "{waited:?}");
    let report = shell.ok("perfbee report --json").json();
    let threads =
        report["events"][0]["threads"].as_array().unwrap().iter().filter(|it| it["tid"] == daemon);
    let blocked: u64 = threads.map(|thread| number(&thread["blocked_ns"])).sum();
    assert!(blocked.abs_diff(waited[0] + waited[1]) < 20_000_000, "{blocked}, {waited:?}");
}

#[test]
fn spans_are_those_of_the_one_stretch() {
    host_only!();
    let shell = Shell::new();
    let three = "touch_pages a 1; touch_pages b 1; touch_pages c 1";
    let again = "echo enable >&5; say ping";
    script(&shell, &format!("{three}; say enable; {three}; say disable; {again}; {three}"));
    let flags =
        "-e cpu-clock --span func:$WORKLOADS/touch_pages:fault_as -D -1 --control fifo:ctl,ack";
    let ran = shell.ok(&format!("perfbee record {flags} -- sh steps"));
    assert!(ran.stderr.contains("cannot enable: a timeline is of one stretch"), "{ran:?}");
    let latency = shell.ok("perfbee latency --json").json();
    assert_eq!(latency["spans"][0]["count"], 3, "{latency}");
}

#[test]
fn a_delay_and_ranges_are_from_the_start_of_the_command() {
    host_only!();
    let shell = Shell::new();
    // Events can only come on late, so the command ends once they have.
    let before = now(ClockId::Monotonic);
    let flags = "-e cpu-clock --bpf-capture user -D 200-300,400-60000 -- spin 100000";
    let mut recorder = shell.start_recording("perf.data", flags);
    let late = now(ClockId::Monotonic) + 450_000_000;
    let times = || -> Vec<u64> {
        let samples = shell.run("perfbee script -i perf.data --json").json_lines();
        samples.iter().filter_map(|it| it["time"].as_u64()).collect()
    };
    recorder.wait_until("the second range has samples", |_| times().last() > Some(&late));
    recorder.interrupt();
    assert!(times()[0] > before + 200_000_000);
    let line = "perfbee stat -x, -o - -e page-faults -D 1m -- touch_pages early 10";
    assert!(shell.ok(line).stdout.starts_with("<not counted>"));
}

#[test]
fn stop_ends_the_recording_and_an_unknown_command_is_not_acknowledged() {
    host_only!();
    let shell = Shell::new();
    let steps = "touch_pages first 10; echo 'enable x' >&5; printf 'evlist\\r\\n' >&5
        head -c 5 <&6 >acks; echo stop >&5; exec sleep 100";
    script(&shell, steps);
    let ran = shell.ok(&format!("perfbee record {FAULTS} --control fifo:ctl,ack -- sh steps"));
    assert!(ran.stderr.contains("does not support `enable x`"), "{ran:?}");
    assert!(ran.stderr.lines().any(|line| line == "page-faults:u"), "{ran:?}");
    assert_eq!(shell.touches("perf.data"), counts(&[("first", 10)]));
}

#[test]
fn what_would_give_a_wrong_figure_is_refused() {
    host_only!();
    let shell = Shell::new();
    for (flags, cause) in [
        ("record -D 5 --bpf-stats", "--bpf-stats cannot"),
        ("record -D 5 --bpf-count", "--bpf-count"),
        ("record -D 1-2,3-4 --timeline", "one range"),
        ("record --switch-output --timeline", "in pieces"),
        ("record --switch-output=1s --overwrite", "only `signal`"),
        ("record --switch-output -o -", "writes files"),
        ("record --switch-output=100", "such as 100M"),
        ("record --control fifo:missing", "mkfifo"),
        ("record --control fifo:/dev/null", "no FIFO"),
        ("record --control fd:0,3 3<&-", "descriptor 3 is not open"),
        ("record -u no-such-user", "no such user"),
        ("record -u 61300 -p 1", "--pid"),
        ("stat -u 61300 -e user_time", "no user_time"),
        ("stat -D 1-2", "only in `record`"),
        ("stat -u 61300 --per-thread", "-u cannot"),
    ] {
        shell.refuses(&format!("perfbee {flags} -- true"), cause);
    }
    assert_eq!(shell.ok("ls -A").stdout, "");
}

//! Bad input, a killed recorder and a full disk.

use std::fs::{self, File};

use rustix::process::Signal;

use super::shell::{FAULTS, FAULTS_AND_TIME, Shell, copy, counts};
use crate::support::perfs;

/// How many faults in `touch` of the thread "before" each perf finds.
fn touches_by_perf(shell: &Shell, file: &str) -> Vec<usize> {
    let count = |perf: &std::path::PathBuf| {
        let ran = shell.run(&format!("{} script -i {file} -F comm,event,ip,sym", perf.display()));
        let parts = ["before ", "page-faults", " touch"];
        ran.stdout.lines().filter(|line| parts.iter().all(|part| line.contains(part))).count()
    };
    perfs().iter().map(count).collect()
}

#[test]
fn bad_input_gets_one_clear_line_and_touches_nothing() {
    host_only!();
    let shell = Shell::new();
    let dead = shell.ok("echo earlier >perf.data; echo $$").stdout;
    let dead = dead.trim();
    for (flags, cause) in [
        ("-e no-such-event -- true", "unknown event `no-such-event`"),
        ("-e sched:no_such_tracepoint -- true", "no_such_tracepoint"),
        (&format!("-p {dead}"), &*format!("there is no process {dead}")),
        (&format!("-t {dead}"), &*format!("there is no thread {dead}")),
        ("-- no-such-command", "`no-such-command`: command not found"),
        ("-- ./perf.data", "Permission denied"),
        ("-o missing/perf.data -- touch ran", "cannot write missing/perf.data"),
        ("-o . -- touch ran", "cannot write ."),
        ("-o /dev/full -- touch ran", "cannot write /dev/full: No space left"),
        ("-F 0 -- true", "above 0"),
        ("-F 99 -c 5 -- true", "cannot be used with"),
        ("-m 0 -- true", "a number of pages"),
        ("-k sundial -- true", "expected monotonic"),
        ("--call-graph lbr -- true", "`lbr` is not supported"),
        ("--call-graph dwarf,99999 -- true", "from 1 to 65528"),
        ("-C 60000 -- true", "CPU 60000 is offline or does not exist"),
        ("-G no/such/cgroup -- true", "cgroup"),
        ("--overwrite=1 -- true", "at least 4K"),
        ("--overwrite -o - -- true", "use -o FILE"),
        ("--overwrite -o missing/perf.data -- touch ran", "cannot write missing/perf.data"),
        ("--branch-any -- true", "does not support --branch-any"),
    ] {
        shell.refuses(&format!("perfbee record -N {flags}"), cause);
    }
    shell.refuses("perfbee report -i perf.data", "not");
    assert_eq!(shell.ok("ls -A; cat perf.data").stdout, "perf.data\nearlier\n");
}

#[test]
fn cgroups_without_a_usable_hierarchy_are_refused_with_the_way_out() {
    let shell = Shell::new();
    let script =
        "grep ' cgroup2 ' /proc/self/mounts | while read from at rest; do umount -l $at; done
        exec $PERFBEE record -G jobs -- true";
    fs::write(shell.path("script"), script).unwrap();
    fs::create_dir(shell.path("private")).unwrap();
    let is_on_v1 = fs::read_to_string("/proc/self/cgroup").unwrap().contains("perf_event");
    let fix = if is_on_v1 { "cgroup_no_v1=perf_event" } else { "mount -t cgroup2" };
    // With -t, the script has mounts of its own.
    shell.refuses("confine -t private /bin/sh script", fix);
}

#[test]
fn a_killed_recorder_leaves_its_samples_and_its_workload() {
    let shell = Shell::new();
    let command = "sh -c 'touch_pages before 300; bpf_run -e one_line 300; echo survived'";
    let mut recorder =
        shell.start_recording("perf.data", &format!("{FAULTS_AND_TIME} -- {command}"));
    recorder.expect("done");
    recorder.wait_until("a sample is written", |_| shell.has_samples("perf.data"));
    let is_all_there = || {
        let report = shell.report("perf.data", "comm,symbol,srcline");
        report.touches("comm") == counts(&[("before", 300)])
            && report.has_time_in("source", "BURN(value, 40)")
            && touches_by_perf(&shell, "perf.data").iter().all(|&count| count == 300)
    };
    recorder.wait_until("the samples are written", |_| is_all_there());
    recorder.process.signal(Signal::KILL);
    assert_eq!(recorder.exit_code(), None);
    recorder.proceed();
    recorder.expect("survived");
    assert!(is_all_there());
    shell.report("perf.data", "comm").says("unclosed", "never closed");
}

#[test]
fn a_full_disk_stops_the_recording_and_not_the_workload() {
    host_only!();
    let shell = Shell::new();
    fs::create_dir(shell.path("disk")).unwrap();
    let steps = "touch_pages before 300; touch_pages -w after 3000; read line; echo survived";
    let record = format!("$PERFBEE record -q {FAULTS} -o disk/perf.data -- sh -c '{steps}'");
    let mut recorder = shell.start(&format!("confine -t disk:64m {record}"));
    recorder.expect("ready");
    let disk = format!("/proc/{}/cwd/disk", recorder.process.pid());
    let file = format!("{disk}/perf.data");
    recorder.wait_until("the samples are written", |_| {
        shell.has_samples(&file) && shell.touches(&file) == counts(&[("before", 300)])
    });
    let held = File::open(&file).unwrap();
    assert!(fs::write(format!("{disk}/filler"), vec![1; 64 << 20]).is_err());
    recorder.proceed();
    assert_eq!(recorder.exit_code(), Some(1));
    let error = recorder.errors();
    assert!(error.contains("cannot write disk/perf.data: No space left on device"), "{error}");
    assert_eq!(error.lines().count(), 1, "{error}");
    // `touch_pages` must not swallow the second line with the first.
    crate::support::wait_until("the workload goes on", || {
        rustix::io::ioctl_fionread(recorder.process.0.stdin.as_ref().unwrap()) == Ok(0)
    });
    recorder.proceed();
    recorder.expect("survived");

    copy(&held, &shell.path("perf.data"));
    let report = shell.report("perf.data", "comm,symbol");
    assert_eq!(report.touches("comm")["before"], 300);
    assert!(report.notice("unclosed").is_some(), "{report:?}");
    assert!(touches_by_perf(&shell, "perf.data").iter().all(|&count| count == 300));
}

#[test]
fn a_closed_pipe_is_an_error() {
    host_only!();
    let record = format!("perfbee record -q {FAULTS} -o - -- touch_pages a 50000");
    let ran = Shell::new().ok(&format!("({record}; echo status $? >&2) | head -c 8"));
    assert!(
        ran.stderr.starts_with("perfbee: cannot write standard output: Broken pipe"),
        "{ran:?}"
    );
    assert!(ran.stderr.ends_with("status 1\n"), "{ran:?}");
}

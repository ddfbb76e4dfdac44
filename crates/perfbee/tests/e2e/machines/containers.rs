//! perfbee in a container, and its target in one.

use super::{Diagnosis, Setting};
use crate::record::shell::{FAULTS, FAULTS_AND_TIME, Shell, counts};
use crate::support::guest;

#[test]
fn a_target_in_a_container_keeps_its_symbols_after_it() {
    guest_only!();
    let shell = Shell::new();
    // The binary exists only in the container, and ends with it.
    let steps = "cp $WORKLOADS/touch_pages box/hidden; exec box/hidden -w -f main 100";
    shell.ok("mkdir box");
    let mut container = shell.start(&format!("confine -C -P -t box /bin/sh -c '{steps}'"));
    let pid = container.expect("pid");
    container.expect("ready");
    let mut recorder = shell.start_recording("perf.data", &format!("{FAULTS} -p {pid}"));
    container.proceed();
    container.succeeds();
    recorder.succeeds();
    let report = shell.report("perf.data", "pid,comm,symbol");
    let mut touches = report.touches("comm");
    // Before 5.12 a mapping has no build id, and this task may end before its file is opened.
    let is_warned_of = || {
        guest().as_deref() == Some("5.10") && report.0["notices"].to_string().contains("box/hidden")
    };
    assert!(touches.remove("execed").map_or_else(is_warned_of, |count| count == 100), "{report:?}");
    assert_eq!(touches.into_values().collect::<Vec<_>>(), [100; 4]);
    assert_eq!(report.touches("pid")[&pid], 300);
}

#[test]
fn from_inside_a_container_outsiders_are_one_task() {
    guest_only!();
    let shell = Shell::new();
    let steps = "touch_pages -w inside 100; bpf_run one_line 300";
    let record = format!("$PERFBEE record -a {FAULTS_AND_TIME} -- sh -c '{steps}'");
    let mut recorder = shell.start(&format!("confine -C {record}"));
    recorder.expect("ready");
    shell.ok("touch_pages outside 200");
    recorder.proceed();
    recorder.succeeds();
    let report = shell.report("perf.data", "comm,symbol,srcline");
    assert_eq!(report.touches("comm"), counts(&[("inside", 100)]));
    assert!(report.has_time_in("source", "BURN(value, 40)"), "{report:?}");
    let outsiders = report.rows("page-faults").into_iter().filter(|row| row["comm"] == "[outside]");
    assert!(outsiders.map(|row| row["samples"].as_u64().unwrap()).sum::<u64>() >= 200);
    report.says("pid-namespace", "outside this pid namespace");
}

#[test]
fn root_of_a_user_namespace_is_told_that_it_is_not_root() {
    guest_only!();
    let (_level, shell) = (Setting::sysctl("kernel.perf_event_paranoid", 2), Shell::new());
    let perfbee = "confine -C -U $PERFBEE";
    shell.ok(&format!("{perfbee} record {FAULTS} -- touch_pages inside 100"));
    assert_eq!(shell.touches("perf.data"), counts(&[("inside", 100)]));
    let doctor = Diagnosis::new(&shell, perfbee);
    doctor.explains("whole-machine", "user namespace", "record -a -e cpu-clock:u -- true");
    doctor.explains("off-cpu", "user namespace", "record --off-cpu -- true");
}

//! CPUs that are offline, and that come and go.

use super::Setting;
use crate::record::shell::{FAULTS, Shell, counts};

#[test]
fn a_gap_in_the_list_of_cpus_shifts_nothing() {
    guest_only!();
    let (_offline, shell) = (Setting::cpu_offline(1), Shell::new());
    let command = "sh -c 'taskset 1 touch_pages a 100; taskset 4 touch_pages a 200; \
                   taskset 8 touch_pages a 300'";
    let all = [("0", 100), ("2", 200), ("3", 300)];
    for (flags, expected) in [("", &all[..]), ("-a", &all), ("-C 2", &all[1..2])] {
        shell.ok(&format!("perfbee record {FAULTS} {flags} -- {command}"));
        assert_eq!(shell.report("perf.data", "cpu,symbol").touches("cpu"), counts(expected));
    }
    shell.refuses("perfbee record -C 0-2 -- true", "CPU 1 is offline");
}

#[test]
fn a_cpu_that_leaves_and_returns_is_sampled_again() {
    guest_only!();
    let (late, shell) = (Setting::cpu_offline(3), Shell::new());
    let steps = "taskset 4 touch_pages before 100; echo ready; read line; \
                 taskset 4 touch_pages returned 200; taskset 8 touch_pages new 300";
    let mut machine = shell.start_recording("machine.data", &format!("{FAULTS} -a"));
    // Not every kernel can serve two recorders of one event.
    let flags = FAULTS.replace("page-faults", "minor-faults");
    let mut task = shell.start_recording("task.data", &format!("{flags} -- sh -c '{steps}'"));
    task.expect("ready");
    drop(Setting::cpu_offline(2));
    drop(late);
    machine.wait_until("both CPUs are noticed", |job| {
        ["CPU 2 came online during", "CPU 3 came online during"]
            .iter()
            .all(|text| job.errors().contains(text))
    });
    task.proceed();
    task.succeeds();
    machine.interrupt();
    for file in ["machine.data", "task.data"] {
        assert_eq!(
            shell.touches(file),
            counts(&[("before", 100), ("returned", 200), ("new", 300)])
        );
    }
    shell.report("machine.data", "cpu").says("cpu-hotplug", "has no samples");
}

#[test]
fn a_cpu_that_comes_online_has_whole_stacks() {
    guest_only!();
    let (late, shell) = (Setting::cpu_offline(3), Shell::new());
    let steps = "echo ready; read line; exec taskset 8 stack_shapes 600000 plain";
    let flags = format!("-g -e cpu-clock -F 49 --bpf-capture user -- sh -c '{steps}'");
    let mut recorder = shell.start_recording("perf.data", &flags);
    recorder.expect("ready");
    drop(late);
    recorder.proceed();
    recorder.wait_until("a stack is whole", |_| crate::stacks::has_plain(&shell, "perf.data"));
    recorder.interrupt();
}

//! The levels of privilege below root, and the limits that come with them.

use super::{CAPABLE, Diagnosis, NOBODY, SWITCHES, Setting, users_shell};
use crate::record::shell::{FAULTS, Shell, counts, symbols};

const PARANOID: &str = "kernel.perf_event_paranoid";

fn has_kernel_stacks(shell: &Shell) -> bool {
    shell.samples("perf.data").iter().any(|sample| symbols(sample).contains(&"schedule"))
}

#[test]
fn without_root_only_ones_own_code_is_sampled() {
    guest_only!();
    let (_level, shell) = (Setting::sysctl(PARANOID, 2), users_shell());
    shell.ok(&format!("{NOBODY} record -g -e page-faults -c 1 -- ./touch_pages mine 100"));
    let report = shell.report("perf.data", "comm,symbol");
    assert_eq!(report.events()[0]["event"], "page-faults:u");
    assert_eq!(report.touches("comm"), counts(&[("mine", 100)]));
    report.says("user-only", "perf_event_paranoid is 2");
    report.says("privilege", "CAP_BPF and CAP_PERFMON would add kernel stacks");

    let doctor = Diagnosis::new(&shell, NOBODY);
    assert_eq!(doctor.json["privilege"], "none");
    doctor.explains("kernel-sampling", "paranoid=1", "record -e cpu-clock:k -- true");
    doctor.explains("tracepoints", "root", "record -e sched:sched_switch -- true");
    doctor.explains("off-cpu", "CAP_BPF", "record --off-cpu -- true");
    doctor.explains("bpf-stats", "CAP_SYS_ADMIN", "record --bpf-stats -- true");
    shell.refuses(&format!("{NOBODY} record -p 1"), "task 1 belongs to another user");
}

#[test]
fn each_level_of_paranoia_allows_what_doctor_says() {
    guest_only!();
    let shell = users_shell();
    for level in -1..=3 {
        let _level = Setting::sysctl(PARANOID, level);
        let doctor = Diagnosis::new(&shell, NOBODY);
        for (feature, highest, flags) in [
            ("user-sampling", 2, "-e cpu-clock:u"),
            ("kernel-sampling", 1, "-e cpu-clock:k"),
            ("whole-machine", 0, "-e cpu-clock:u -a"),
        ] {
            let command = format!("record -N -F 1 {flags} -- true");
            if level > highest {
                doctor.explains(feature, &format!("perf_event_paranoid={highest}"), &command);
                continue;
            }
            doctor.says(feature, "works", "");
            if level == highest {
                shell.ok(&format!("{NOBODY} {command}"));
            }
        }
    }
}

#[test]
fn two_capabilities_add_the_kernel_and_bpf() {
    guest_only!();
    let (_level, shell) = (Setting::sysctl(PARANOID, 2), users_shell());
    let mut program = shell.start("bpf_run -w one_line 300");
    program.expect("waiting");
    let flags =
        format!("-e cpu-clock -F 499 --off-cpu --bpf-capture exact -p {}", program.process.pid());
    let mut recorder = shell.start(&format!("{CAPABLE} record {flags}"));
    recorder.wait_until("sampling has begun", |_| shell.path("perf.data").exists());
    program.proceed();
    recorder.succeeds();
    let report = shell.report("perf.data", "symbol,srcline --view events");
    assert!(report.has_time_in("source", "BURN(value, 40)"), "{report:?}");
    assert!(!report.rows("offcpu-time").is_empty(), "{report:?}");
    report.says("privilege", "root (CAP_SYS_ADMIN) would add");
    report.says("kernel-symbols-hidden", "CAP_SYSLOG");
    shell.refuses(&format!("{CAPABLE} record --bpf-stats -- true"), "CAP_SYS_ADMIN");

    shell.ok(&format!("confine -u 65534 -c 38 -c 39 -c 34 $PERFBEE record {SWITCHES}"));
    assert!(has_kernel_stacks(&shell));
}

#[test]
fn little_locked_memory_means_smaller_buffers() {
    guest_only!();
    let (_level, shell) = (Setting::sysctl(PARANOID, 2), users_shell());
    let _allowance = Setting::sysctl("kernel.perf_event_mlock_kb", 68);
    let perfbee = "confine -u 65534 -l 0 $PERFBEE";
    Diagnosis::new(&shell, perfbee).says("buffers", "fallback", "64 KiB");
    shell.ok(&format!("{perfbee} record {FAULTS} -- ./touch_pages mine 100"));
    assert_eq!(shell.touches("perf.data"), counts(&[("mine", 100)]));
    shell.refuses(&format!("{perfbee} record -m 1M -- true"), "more memory than you may lock");

    // Linux 5.10 counts BPF maps against the limit too.
    let ran = shell.run("confine -u 65534 -c 38 -c 39 -l 0 $PERFBEE record --off-cpu -- true");
    assert_eq!(ran.code == Some(0), crate::support::guest().unwrap() != "5.10", "{ran:?}");
    assert!(ran.code == Some(0) || ran.stderr.contains("ulimit -l"), "{ran:?}");
}

#[test]
fn a_low_file_limit_is_raised_or_named() {
    guest_only!();
    let (_level, shell) = (Setting::sysctl(PARANOID, 2), users_shell());
    let record = format!("$PERFBEE record {FAULTS} -e {}", ["dummy:u"; 16].join(","));
    shell.refuses(&format!("confine -u 65534 -n 40 {record} -- true"), "limit of 40 open files");
    let command = "sh -c 'ulimit -n; ./touch_pages mine 100'";
    assert_eq!(shell.ok(&format!("confine -n 40 {record} -- {command}")).stdout, "40\n");
    assert_eq!(shell.touches("perf.data"), counts(&[("mine", 100)]));
}

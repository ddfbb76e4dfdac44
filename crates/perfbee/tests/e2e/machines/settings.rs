//! Kernels that hide or refuse things, even to root.

use super::{Diagnosis, NOBODY, Setting};
use crate::record::shell::{Report, Shell};
use crate::support::guest;

const SOURCE: &str = "BURN(value, 40)";

fn profile_a_program(shell: &Shell) -> Report {
    shell.ok("perfbee record -e cpu-clock -F 499 -- bpf_run one_line 300");
    shell.report("perf.data", "symbol,srcline")
}

#[test]
fn hidden_kernel_addresses_leave_bpf_source() {
    guest_only!();
    let (_hidden, shell) = (Setting::sysctl("kernel.kptr_restrict", 2), Shell::new());
    let report = profile_a_program(&shell);
    report.says("kernel-symbols-hidden", "sysctl kernel.kptr_restrict=1");
    assert!(!report.has_time_in("symbol", "bpf_check"), "{report:?}");
    assert!(report.has_time_in("symbol", "one_line_0000"), "{report:?}");
    Diagnosis::new(&shell, NOBODY).says("kernel-symbols", "unavailable", "kptr_restrict is 2");
    // Only a copy made in the kernel has the addresses. Without fentry, `auto` may start it too late.
    let has_fentry = guest().unwrap() != "arm64";
    assert!(!has_fentry || report.has_time_in("source", SOURCE), "{report:?}");
    for (mode, has_source) in [("exact", true), ("user", false)] {
        let record = format!("perfbee record -e cpu-clock -F 499 --bpf-capture {mode}");
        shell.ok(&format!("{record} -- bpf_run one_line 300"));
        let report = shell.report("perf.data", "symbol,srcline");
        assert_eq!(report.has_time_in("source", SOURCE), has_source, "{mode}: {report:?}");
    }
}

#[test]
fn a_hardened_jit_leaves_bpf_source() {
    guest_only!();
    let _hardened = Setting::sysctl("net.core.bpf_jit_harden", 2);
    let report = profile_a_program(&Shell::new());
    assert!(report.has_time_in("source", SOURCE), "{report:?}");
    report.says("bpf-hardened", "sysctl net.core.bpf_jit_harden=0");
}

#[test]
fn interpreted_programs_are_explained() {
    guest_only!();
    let (_off, shell) = (Setting::sysctl("net.core.bpf_jit_enable", 0), Shell::new());
    let report = profile_a_program(&shell);
    assert!(report.has_time_in("symbol", "___bpf_prog_run"), "{report:?}");
    assert!(!report.has_time_in("symbol", "one_line"), "{report:?}");
    report.says("bpf-interpreted", "sysctl net.core.bpf_jit_enable=1");
    Diagnosis::new(&shell, "perfbee").says("bpf-source", "unavailable", "JIT is off");
}

/// Programs are still fetched by id where no tracing program loads.
fn only_tracing_programs_are_refused<'a>(shell: &'a Shell, cause: &str) -> Diagnosis<'a> {
    let report = profile_a_program(shell);
    assert!(report.has_time_in("source", SOURCE), "{report:?}");
    let doctor = Diagnosis::new(shell, "perfbee");
    doctor.says("kernel-sampling", "works", "");
    doctor.says("bpf-source", "works", "");
    doctor.says("bpf-short-lived", "fallback", cause);
    doctor.says("whole-stacks", "fallback", cause);
    crate::stacks::assert_plain_is_whole();
    doctor.explains("bpf-exact", cause, "record --bpf-capture exact -- true");
    doctor.explains("off-cpu", cause, "record --off-cpu -- true");
    doctor
}

#[test]
fn variant_nobtf_is_explained() {
    guest_only!();
    only_tracing_programs_are_refused(&Shell::new(), "BTF");
}

#[test]
fn variant_lockdown_is_explained() {
    guest_only!();
    let shell = Shell::new();
    let doctor = only_tracing_programs_are_refused(&shell, "locked down");
    doctor.explains("tracepoints", "locked down", "record -e sched:sched_switch -- true");
    let without_securityfs = "confine -t /sys/kernel/security $PERFBEE";
    shell.refuses(&format!("{without_securityfs} record -e sched:sched_switch -- true"), "locked");
}

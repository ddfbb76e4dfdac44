//! The kernel's work to reach a tracing program.

use perfdata::attr::kind;
use synthetic::{KPROBE, Program, Synthetic, TRACEPOINT, TRACING};

use crate::common::Scratch;
use crate::common::json::{rows, samples, with};

/// Each program is its type, name and place, and has a sample. Returns the `--sort prog` row of
/// each stack, without `[dispatch]`, or `-` for `[not BPF]`; and whether the report has doubts.
fn verdicts(
    programs: &[(u32, &str, &str)],
    perf_events: &[&str],
    stacks: &[&str],
) -> (Vec<String>, bool) {
    let mut file = Synthetic::new();
    for (id, &(kind, name, place)) in (1..).zip(programs) {
        file.load(&Program::new(id, kind, name)).attach(id, place);
    }
    perf_events.iter().for_each(|name| _ = file.add_event(name, kind::TRACEPOINT, 0));
    let busy = programs.iter().filter(|program| program.1 != "idle");
    busy.for_each(|(_, name, _)| _ = file.switch_to(0, 0).samples(1, &[name]));
    for (tid, stack) in (1..).zip(stacks) {
        file.switch_to(tid, tid).samples(1, &stack.split(' ').collect::<Vec<_>>());
    }
    let (rows, notices) = rows(&Scratch::with(&file), "tid,prog", &[]);
    let verdict = |tid| match with(&rows, "tid", tid)["prog"].as_str() {
        Some(name) => name.strip_prefix("[dispatch] ").unwrap().to_owned(),
        None => "-".to_owned(),
    };
    let has_doubts = notices.iter().any(|it| it["code"] == "bpf-dispatch-shared");
    ((1..=stacks.len()).map(verdict).collect(), has_doubts)
}

#[track_caller]
fn check(programs: &[(u32, &str, &str)], perf_events: &[&str], cases: &[(&str, &str)]) -> bool {
    let stacks: Vec<_> = cases.iter().map(|case| case.1).collect();
    let (found, has_doubts) = verdicts(programs, perf_events, &stacks);
    for ((expected, stack), found) in cases.iter().zip(found) {
        assert_eq!(found, *expected, "{stack}");
    }
    has_doubts
}

const READ: &str = "tracepoint:sys_enter_read";
const SUBMIT: &str = "perf_swevent_event perf_tp_event perf_syscall_enter syscall_trace_enter";

#[test]
fn each_hook_has_its_own_row() {
    let (kmalloc, fork) = ("tracepoint:kmalloc", "tracepoint:sched_process_fork");
    let (open, close, fexit) = ("kprobe:vfs_open", "kprobe:filp_close", "fexit:vfs_read");
    let uprobe = "uprobe:/bin/sh";
    let programs = [
        (TRACEPOINT, "a", READ),
        (TRACEPOINT, "b", kmalloc),
        (TRACING, "c", fork),
        (KPROBE, "d", open),
        (KPROBE, "e", close),
        (TRACING, "f", fexit),
        (KPROBE, "g", uprobe),
        (TRACING, "idle", "tracepoint:task_rename"),
    ];
    let cases = [
        (READ, SUBMIT),
        (READ, "memcpy perf_syscall_enter trace_syscall_enter do_syscall_64"),
        (READ, "syscall_trace_enter.constprop.0 do_syscall_64"),
        (READ, "syscall_trace_exit el0_svc_common"),
        (READ, "audit_context do_syscall_64"),
        (READ, "audit_syscall_exit do_syscall_64"),
        (READ, "syscall_get_return_value syscall_exit_work do_syscall_64"),
        ("-", "audit_context getname_flags do_sys_openat2 do_syscall_64"),
        ("-", "__audit_syscall_exit audit_syscall_exit do_syscall_64"),
        ("-", "seccomp_run_filters __secure_computing syscall_trace_enter do_syscall_64"),
        ("-", "vfs_read do_syscall_64"),
        ("-", "tick_sched_timer asm_sysvec_apic_timer_interrupt perf_syscall_enter"),
        (kmalloc, "trace_call_bpf perf_trace_run_bpf_submit perf_trace_kmalloc __kmalloc"),
        (fork, "migrate_enable bpf_trace_run2 kernel_clone"),
        (open, "kprobe_perf_func kprobe_ftrace_handler ftrace_trampoline vfs_open do_open"),
        (close, "trace_call_bpf kprobe_perf_func el1_dbg filp_close __arm64_sys_close"),
        (close, "exc_int3 asm_exc_int3 filp_close __x64_sys_close"),
        ("-", "do_dentry_open arch_rethook_trampoline do_open"),
        (fexit, "__rcu_read_lock __bpf_prog_enter_recur bpf_trampoline_6442 ksys_read"),
        (fexit, "bpf_trampoline_6442 ksys_read"),
        ("-", "read_zero vfs_read bpf_trampoline_6442 ksys_read"),
        ("-", "bpf_trampoline_update bpf_tracing_prog_attach"),
        (uprobe, "exit_to_user_mode_loop exc_debug_user asm_exc_debug"),
        (uprobe, "irqentry_exit_to_user_mode exc_int3 asm_exc_int3"),
        (uprobe, "do_notify_resume el0_dbg el0t_64_sync_handler"),
        ("-", "finish_task_switch __schedule exit_to_user_mode_loop exc_int3 asm_exc_int3"),
        ("-", "perf_swevent_event ___perf_sw_event do_user_addr_fault"),
        // Without -g.
        (READ, "perf_syscall_enter"),
        (fork, "bpf_trace_run2"),
        (uprobe, "handler_chain"),
        ("kprobe:filp_close, kprobe:vfs_open", "kprobe_ftrace_handler"),
    ];
    assert!(!check(&programs, &[], &cases));
}

#[test]
fn the_work_for_other_tracers_is_charged_to_no_program() {
    let program = [(TRACEPOINT, "a", READ)];
    let elsewhere = [
        (READ, SUBMIT),
        ("-", "perf_tp_event perf_trace_kmalloc __kmalloc"),
        ("-", "perf_syscall_exit syscall_exit_work"),
        ("-", "ring_buffer_lock_reserve ftrace_syscall_enter trace_syscall_enter"),
        ("-", "perf_output_sample perf_tp_event perf_syscall_enter"),
        ("-", "uprobe_notify_resume exc_int3 asm_exc_int3"),
    ];
    assert!(!check(&program, &["kmem:kmalloc"], &elsewhere));

    let alike = [
        ("-", SUBMIT),
        ("-", "perf_syscall_enter syscall_trace_enter"),
        ("-", "perf_tp_event"),
        (READ, "trace_call_bpf perf_syscall_enter"),
        (READ, "syscall_trace_enter do_syscall_64"),
    ];
    assert!(check(&program, &["syscalls:sys_enter_write"], &alike));
    let same = [("-", SUBMIT), (READ, "perf_syscall_enter syscall_trace_enter")];
    assert!(check(&program, &["syscalls:sys_enter_read"], &same));

    let fork = "tracepoint:sched_process_fork";
    let with_ours = [(TRACING, "perfbee_copy", "tracepoint:sys_exit"), (TRACING, "a", fork)];
    let cases = [
        ("-", "syscall_exit_work do_syscall_64"),
        ("-", "bpf_trace_run2 syscall_exit_work do_syscall_64"),
        ("-", "bpf_trace_run2"),
        (fork, "bpf_trace_run2 __bpf_trace_sched_process_fork kernel_clone"),
    ];
    assert!(check(&with_ours, &[], &cases));
}

#[test]
fn dispatch_joins_its_hook_and_leaves_the_program_alone() {
    let mut file = Synthetic::new();
    file.load(&Program::new(1, TRACEPOINT, "count_reads")).attach(1, READ);
    file.samples(20, &["count_reads"]);
    file.samples(30, &["perf_syscall_enter", "do_syscall_64"]);
    file.samples(50, &["vfs_read", "do_syscall_64"]);
    let scratch = Scratch::with(&file);

    let name = format!("[dispatch] {READ}");
    let (programs, _) = rows(&scratch, "prog", &[]);
    assert_eq!(with(&programs, "prog", "count_reads")["percent"], 20.0);
    let row = with(&programs, "prog", &*name);
    assert_eq!(row["percent"], 30.0);
    assert_eq!(row["dispatch"], serde_json::json!({"attachments": [READ], "ids": [1]}));
    assert_eq!(with(&rows(&scratch, "attach", &[]).0, "attach", READ)["percent"], 50.0);
}

#[test]
fn without_stacks_a_trap_counts_only_in_a_thread_that_hits_uprobes() {
    let mut file = Synthetic::new();
    file.load(&Program::new(1, KPROBE, "probe")).attach(1, "uprobe:/bin/sh");
    for (tid, sure) in [(1, 10), (2, 0), (3, 1)] {
        file.switch_to(tid, tid).samples(sure, &["handler_chain"]);
        file.samples(200, &["exit_to_user_mode_loop"]);
    }
    let (mut rows, _) = rows(&Scratch::with(&file), "tid,prog", &[]);
    rows.retain(|row| row["prog"] == "[dispatch] uprobe:/bin/sh");
    assert_eq!((samples([with(&rows, "tid", 1)]), samples(&rows)), (210, 211));
}

//! Recognizes the kernel's ways to a tracing program by the functions on a stack. The names are
//! those of Linux 5.10 to 7.3, on x86-64 and arm64.

use std::sync::Arc;

use crate::{CodeKind, Context, LocationId, Recording};

/// A set of the kinds of hook.
pub(super) type Hooks = u8;
/// A tracepoint that is reached through a perf event.
pub(super) const TRACEPOINT: Hooks = 1;
/// The same for one system call, such as `sys_enter_read`.
pub(super) const SYSCALL: Hooks = 2;
pub(super) const RAW_TRACEPOINT: Hooks = 4;
pub(super) const KPROBE: Hooks = 8;
pub(super) const UPROBE: Hooks = 16;
pub(super) const TRAMPOLINE: Hooks = 32;
pub(super) const ANY_TRACEPOINT: Hooks = TRACEPOINT | SYSCALL | RAW_TRACEPOINT;
const PERF_EVENT: Hooks = TRACEPOINT | SYSCALL | KPROBE | UPROBE;

/// Who may be the cause of some work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    /// The detour that every system call takes while any of them is traced.
    SlowPath,
    /// It is done once when the hook fires, for programs and perf events alike.
    Probe,
    /// It is done only to run a program.
    Run,
    /// It is done for each perf event on the hook, of which one carries the program.
    Delivery,
}

/// What a stack says of which tracepoint or function it is.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Point {
    /// How the tracepoint's name starts.
    Named(String),
    /// The same, for a class of tracepoints whose members may have other names.
    Template(String),
    /// The caller, which is the traced function unless the unwinder skipped that.
    Caller(Arc<str>),
}

/// The part of the way to a hook that a sample is in.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Path {
    pub hooks: Hooks,
    pub stage: Stage,
    pub point: Option<Point>,
}

enum Role {
    /// It is dispatch, with all that it calls.
    Whole(Hooks, Stage),
    /// Only its own instructions are: it also calls the traced code, or other tracers.
    Own(Hooks, Stage),
    /// A breakpoint or a single step, which is a uprobe if it stopped user code.
    Trap,
    /// What it calls is no dispatch, whoever called it.
    Foreign,
    Plain,
}

impl Path {
    pub const UPROBE: Self = Self { hooks: UPROBE, stage: Stage::Probe, point: None };

    /// `stack` has its leaf first. The innermost function that is known decides whether it is
    /// dispatch, and the known functions right outside it tell of which hook.
    pub fn of(recording: &Recording, stack: &[LocationId]) -> Option<Self> {
        let leaf = &recording.location(*stack.first()?).module;
        if leaf.kind.is_user() {
            // Where displaced instructions run, and where functions return to under a uretprobe.
            return leaf.name.starts_with("[uprobes").then_some(Self::UPROBE);
        }
        let is_kernel = |&&at: &&LocationId| recording.location(at).module.kind == CodeKind::Kernel;
        let frames = &stack[..stack.iter().take_while(is_kernel).count()];
        let (mut path, mut is_leaf) = (None::<Self>, true);
        for (depth, &at) in frames.iter().enumerate() {
            let Some(symbol) = recording.symbol(at) else { continue };
            let name = symbol.name.split('.').next()?;
            let role = match role(name) {
                // A trap takes two frames at most: its handler and the entry code.
                Role::Trap if depth + 2 >= frames.len() => Role::Whole(UPROBE, Stage::Probe),
                Role::Trap => Role::Whole(KPROBE, Stage::Probe),
                Role::Plain if is_step_of_slow_path(recording, name, frames.get(depth + 1)) => {
                    Role::Own(ANY_TRACEPOINT, Stage::SlowPath)
                }
                role => role,
            };
            match (role, &mut path) {
                (Role::Whole(hooks, _) | Role::Own(hooks, _), Some(path))
                    if path.hooks & hooks != 0 =>
                {
                    path.hooks &= hooks;
                    path.point = path.point.take().or_else(|| point(name));
                }
                (Role::Foreign, Some(path)) if path.hooks == PERF_EVENT => return None,
                (_, Some(path)) => {
                    if path.hooks & ANY_TRACEPOINT == 0 {
                        path.point = Some(Point::Caller(name.into()));
                    }
                    break;
                }
                (Role::Own(..), None) if !is_leaf => return None,
                (Role::Whole(hooks, stage) | Role::Own(hooks, stage), None) => {
                    path = Some(Self { hooks, stage, point: point(name) });
                }
                (Role::Foreign, None) => return None,
                (_, None) => is_leaf &= is_thunk(name),
            }
            // What interrupted the dispatch is not part of it.
            if path.is_none()
                && matches!(Context::of(recording, &[at]), Context::Irq | Context::Softirq)
            {
                return None;
            }
        }
        path
    }
}

/// A trap runs with interrupts off, so a timer samples it where they come back on. Signals and
/// preemption pass there too, and only callers could tell them apart.
pub(super) fn may_end_a_trap(recording: &Recording, stack: &[LocationId]) -> bool {
    const STARTS: [&str; 3] =
        ["exit_to_user_mode_", "irqentry_exit_to_user_mode", "do_notify_resume"];
    let &[leaf] = stack else { return false };
    recording.location(leaf).module.kind == CodeKind::Kernel
        && recording
            .symbol(leaf)
            .is_some_and(|symbol| STARTS.iter().any(|it| symbol.name.starts_with(it)))
}

/// The slow path may be inlined into the system call's entry, and then only the
/// small functions that it calls show it. Other code calls them too.
fn is_step_of_slow_path(
    recording: &Recording,
    function: &str,
    caller: Option<&LocationId>,
) -> bool {
    let is_entry = |caller: &str| {
        caller == "do_syscall_64" || matches!(role(caller), Role::Own(_, Stage::SlowPath))
    };
    matches!(function, "audit_context" | "syscall_get_arguments" | "syscall_get_return_value")
        && (caller.and_then(|&at| recording.symbol(at)))
            .is_some_and(|symbol| symbol.name.split('.').next().is_some_and(is_entry))
}

fn is_thunk(function: &str) -> bool {
    ["__x86_indirect_", "__x86_return_thunk", "srso_"].iter().any(|it| function.starts_with(it))
}

#[rustfmt::skip]
fn role(function: &str) -> Role {
    use Role::{Own, Whole};
    use Stage::{Delivery, Probe, Run, SlowPath};

    match function {
        "syscall_trace_enter" | "syscall_trace_exit" | "syscall_exit_work"
        | "syscall_enter_audit" | "audit_syscall_exit" => Own(ANY_TRACEPOINT, SlowPath),
        "trace_syscall_enter" | "trace_syscall_exit" => Whole(ANY_TRACEPOINT, SlowPath),
        "perf_syscall_enter" | "perf_syscall_exit" => Whole(SYSCALL, Probe),
        "perf_call_bpf_enter" | "perf_call_bpf_exit" => Whole(SYSCALL, Run),
        "trace_call_bpf" | "trace_call_bpf_faultable" => Whole(PERF_EVENT, Run),
        "perf_trace_run_bpf_submit" => Whole(TRACEPOINT, Probe),
        "perf_trace_buf_alloc" => Whole(PERF_EVENT, Probe),
        "perf_tp_event" | "perf_tp_event_match" | "perf_trace_buf_update" => {
            Whole(PERF_EVENT, Delivery)
        }
        // Software events, such as page faults, take this way too.
        "perf_swevent_event" | "perf_swevent_overflow" => Whole(PERF_EVENT, Delivery),

        "kprobe_int3_handler" | "kprobe_debug_handler" | "kprobe_ftrace_handler"
        | "optimized_callback" | "opt_pre_handler" | "aggr_pre_handler" | "kprobe_dispatcher"
        | "kprobe_perf_func" | "kretprobe_dispatcher" | "kretprobe_perf_func"
        | "pre_handler_kretprobe" | "__kretprobe_trampoline_handler" | "trampoline_handler"
        | "trampoline_probe_handler" | "kretprobe_rethook_handler" | "rethook_trampoline_handler"
        | "arch_rethook_trampoline_callback" | "get_kprobe" | "kprobe_breakpoint_handler"
        | "kprobe_breakpoint_ss_handler" | "kprobe_brk_handler" | "kprobe_ss_brk_handler"
        | "kretprobe_brk_handler" | "el1_dbg" | "el1_brk64" | "fprobe_handler"
        | "fprobe_kprobe_handler" | "fprobe_exit_handler" | "fprobe_entry" | "fprobe_fgraph_entry"
        | "fprobe_ftrace_entry" | "fprobe_return" => Whole(KPROBE, Probe),
        "kretprobe_trampoline" | "__kretprobe_trampoline" | "arch_rethook_trampoline"
        | "kprobe_insn_page" | "kprobe_optinsn_page" | "return_to_handler"
        | "function_graph_enter_regs" | "ftrace_graph_func" | "ftrace_return_to_handler" => {
            Own(KPROBE, Probe)
        }
        "ftrace_caller" | "ftrace_regs_caller" | "ftrace_call" | "ftrace_regs_call"
        | "ftrace_trampoline" | "ftrace_ops_list_func" | "arch_ftrace_ops_list_func"
        | "ftrace_ops_assist_func" | "call_direct_funcs" => Own(KPROBE | TRAMPOLINE, Probe),
        "__bpf_tramp_enter" | "__bpf_tramp_exit" => Whole(TRAMPOLINE, Run),

        "uprobe_notify_resume" | "handle_swbp" | "handler_chain" | "find_active_uprobe"
        | "find_active_uprobe_rcu" | "uprobe_dispatcher" | "uretprobe_dispatcher"
        | "uprobe_perf_func" | "__uprobe_perf_func" | "pre_ssout" | "prepare_uretprobe"
        | "xol_free_insn_slot" | "arch_uprobe_pre_xol" | "arch_uprobe_post_xol"
        | "default_pre_xol_op" | "default_post_xol_op" | "arch_uprobe_skip_sstep"
        | "arch_uprobe_copy_ixol" | "arch_uretprobe_hijack_return_addr"
        | "uprobe_handle_trampoline" | "handle_syscall_uprobe" | "__x64_sys_uprobe"
        | "__x64_sys_uretprobe" | "__do_sys_uprobe" | "__do_sys_uretprobe" | "el0_dbg"
        | "el0_brk64" | "el0_softstp" => Whole(UPROBE, Probe),
        "bpf_prog_run_uprobe" | "uprobe_prog_run" => Whole(UPROBE, Run),
        "exc_debug_user" | "noist_exc_debug" => Whole(UPROBE, Probe),
        "exc_int3" | "asm_exc_int3" | "exc_debug" | "asm_exc_debug" => Role::Trap,

        // Samples for a perf event's reader, and records for ftrace's.
        "perf_event_output" | "perf_event_output_forward" | "perf_event_output_backward"
        | "perf_prepare_sample" | "perf_output_sample" | "___perf_sw_event" | "__perf_sw_event"
        | "do_perf_sw_event" | "perf_swevent_hrtimer" | "ftrace_syscall_enter" | "ftrace_syscall_exit"
        | "kprobe_trace_func" | "kretprobe_trace_func" | "uprobe_trace_func"
        | "__uprobe_trace_func" | "trace_event_buffer_lock_reserve" | "trace_event_buffer_commit"
        | "trace_event_buffer_reserve"
        // What a task does on any return to user code, and for a debugger.
        | "__schedule" | "schedule" | "task_work_run" | "get_signal" | "force_sig_info_to_task"
        | "arch_do_signal_or_restart" | "arch_do_signal" | "do_signal" => Role::Foreign,

        _ => {
            let starts = |starts: &[&str]| starts.iter().any(|it| function.starts_with(it));
            if starts(&["__bpf_trace_", "bpf_trace_run"]) {
                Whole(RAW_TRACEPOINT, Run)
            } else if starts(&["perf_trace_", "do_perf_trace_"]) {
                Whole(TRACEPOINT, Probe)
            } else if starts(&["__traceiter_"]) {
                Own(ANY_TRACEPOINT, Probe)
            } else if starts(&["kprobe_multi_link_"]) {
                Whole(KPROBE, Run)
            } else if starts(&["uprobe_multi_link_"]) {
                Whole(UPROBE, Run)
            } else if starts(&["__bpf_prog_enter", "__bpf_prog_exit"]) {
                Whole(TRAMPOLINE, Run)
            } else if starts(&["bpf_trampoline_", "bpf__"]) && is_generated(function) {
                Own(TRAMPOLINE, Run)
            } else if starts(&["trace_event_raw_event_", "do_trace_event_raw_event_"]) {
                Role::Foreign
            } else {
                Role::Plain
            }
        }
    }
}

/// `bpf_trampoline_KEY`, or `bpf__OPERATIONS_MEMBER` for struct_ops; not the code that makes them.
fn is_generated(function: &str) -> bool {
    let key = function.strip_prefix("bpf_trampoline_");
    key.is_none_or(|key| key.starts_with(|first: char| first.is_ascii_digit()))
}

fn point(function: &str) -> Option<Point> {
    let class = match function {
        "perf_syscall_enter" | "perf_call_bpf_enter" => "sys_enter_",
        "perf_syscall_exit" | "perf_call_bpf_exit" => "sys_exit_",
        "syscall_trace_enter" | "trace_syscall_enter" => "sys_enter",
        "syscall_trace_exit" | "syscall_exit_work" | "trace_syscall_exit" => "sys_exit",
        "perf_trace_run_bpf_submit"
        | "perf_trace_buf_alloc"
        | "perf_trace_buf_update"
        | "__bpf_trace_run" => return None,
        _ => ["perf_trace_", "do_perf_trace_", "__bpf_trace_", "__traceiter_"]
            .iter()
            .find_map(|start| function.strip_prefix(start))?,
    };
    Some(match class.strip_suffix("_template").or_else(|| class.strip_suffix("_class")) {
        Some(stem) => Point::Template(stem.into()),
        None => Point::Named(class.into()),
    })
}

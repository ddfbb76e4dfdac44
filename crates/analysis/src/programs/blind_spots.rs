//! The programs that sampling cannot see. A timer is an ordinary interrupt, so it takes no sample
//! while interrupts are off, and that time lands on whatever runs next.

use perfdata::Event;
use perfdata::attr::{flag, kind};
use perfdata::extension::{BpfAttachment, BpfProgram};
use symbols::disassemble::Architecture;

use super::architecture;
use crate::Recording;

/// How the names of tracepoints and kernel functions start that run with interrupts off.
const INTERRUPTS_OFF: &[&str] = &[
    "sched_switch",
    "sched_wak",
    "sched_migrate_task",
    "sched_stat_",
    "irq_handler_",
    "softirq_raise",
    "hrtimer_",
    "local_timer_",
    "call_function_",
    "reschedule_",
    "ipi_entry",
    "ipi_exit",
    "cpu_idle",
    "workqueue_queue_work",
    "finish_task_switch",
    "ttwu_do_",
    "enqueue_task",
    "dequeue_task",
    "pick_next_task",
    "scheduler_tick",
    "sched_tick",
    "update_curr",
    "sched_ext_ops",
];

/// The same for those that never do.
const INTERRUPTS_ON: &[&str] = &["sys_enter", "sys_exit", "xdp_", "tcp_congestion_ops"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exposure {
    /// It runs with interrupts on, as network programs do.
    Visible,
    /// It traces the kernel, at a place of which nothing is known.
    Uncertain,
    InterruptsOff,
}

pub(super) fn exposure(recording: &Recording, program: &BpfProgram) -> Exposure {
    let attachments = recording.about.programs.attachments(program.id);
    match program.kind_name() {
        "perf_event" => Exposure::InterruptsOff,
        "kprobe"
        | "tracepoint"
        | "raw_tracepoint"
        | "raw_tracepoint_writable"
        | "tracing"
        | "struct_ops" => attachments.map(exposure_at).max().unwrap_or(Exposure::Uncertain),
        _ => Exposure::Visible,
    }
}

fn exposure_at(attachment: &BpfAttachment) -> Exposure {
    let is_among = |starts: &[&str]| starts.iter().any(|it| attachment.target.starts_with(it));
    let is_in_task =
        ["uprobe", "uretprobe", "iter"].iter().any(|it| attachment.hook.starts_with(it));
    if is_in_task || is_among(INTERRUPTS_ON) {
        Exposure::Visible
    } else if is_among(INTERRUPTS_OFF) {
        Exposure::InterruptsOff
    } else {
        Exposure::Uncertain
    }
}

/// Whether an event samples kernel code by an interrupt that can be masked. arm64's counters are
/// such too, unless the kernel was booted with pseudo-NMIs.
pub(super) fn is_maskable(recording: &Recording, event: &Event) -> bool {
    let is_counter = matches!(event.attr.kind, kind::HARDWARE | kind::CACHE | kind::RAW);
    let on_arm = architecture(recording) == Some(Architecture::Arm64);
    (event.attr.is_clock() || is_counter && on_arm) && !event.attr.has(flag::EXCLUDE_KERNEL)
}

/// The programs that a profiler loads for its own use are not what its user is asking about.
pub(super) fn is_perfbees(recording: &Recording, program: &BpfProgram) -> bool {
    program.name.starts_with("perfbee_")
        || recording
            .about
            .programs
            .loader(program.id)
            .is_some_and(|loader| &*loader.comm == "perfbee")
}

/// libbpf tests the kernel by loading a few instructions, which it drops without running them.
fn is_feature_test(recording: &Recording, program: &BpfProgram) -> bool {
    const MOST_TRANSLATED_BYTES: usize = 16 * 8;
    /// For one that was gone before it could be saved.
    const MOST_CODE_BYTES: u64 = 64;
    let code_bytes: u64 = program.functions.iter().map(|function| u64::from(function.len)).sum();
    let is_tiny = match program.translated.len() {
        0 => code_bytes <= MOST_CODE_BYTES,
        bytes => bytes <= MOST_TRANSLATED_BYTES,
    };
    let life = recording.about.programs.lives.get(&program.id);
    let was_dropped = life.is_some_and(|life| life.unloaded && life.attachments.is_empty());
    is_tiny && was_dropped && program.lines.is_empty()
}

/// Whether a program belongs in a list although it may have no samples.
pub(super) fn is_of_interest(recording: &Recording, program: &BpfProgram) -> bool {
    !recording.about.programs.is_past(program.id)
        && !is_feature_test(recording, program)
        && !is_perfbees(recording, program)
}

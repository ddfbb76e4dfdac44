//! The programs that sampling cannot see. A timer is an ordinary interrupt, so it takes no sample
//! while interrupts are off, and that time lands on whatever runs next.

use perfdata::Event;
use perfdata::attr::{flag, kind, software};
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exposure {
    /// It runs with interrupts on, as network programs do.
    Visible,
    /// It traces the kernel, at a place of which nothing is known.
    Uncertain,
    InterruptsOff,
}

pub(super) fn exposure(recording: &Recording, program: &BpfProgram) -> Exposure {
    let mut attachments = recording.programs.attachments(program.id);
    match program.kind_name() {
        "perf_event" => Exposure::InterruptsOff,
        "kprobe"
        | "tracepoint"
        | "raw_tracepoint"
        | "raw_tracepoint_writable"
        | "tracing"
        | "struct_ops" => match attachments.any(has_interrupts_off) {
            true => Exposure::InterruptsOff,
            false => Exposure::Uncertain,
        },
        _ => Exposure::Visible,
    }
}

fn has_interrupts_off(attachment: &BpfAttachment) -> bool {
    !attachment.hook.starts_with("uprobe")
        && INTERRUPTS_OFF.iter().any(|start| attachment.target.starts_with(start))
}

/// Whether an event samples kernel code by an interrupt that can be masked. arm64's counters are
/// such too, unless the kernel was booted with pseudo-NMIs.
pub(super) fn is_maskable(recording: &Recording, event: &Event) -> bool {
    let is_counter = matches!(event.attr.kind, kind::HARDWARE | kind::CACHE | kind::RAW);
    let on_arm = architecture(recording) == Some(Architecture::Arm64);
    (is_clock(event) || is_counter && on_arm) && !event.attr.has(flag::EXCLUDE_KERNEL)
}

/// Whether an event's period is nanoseconds on a CPU.
pub(super) fn is_clock(event: &Event) -> bool {
    event.attr.kind == kind::SOFTWARE
        && matches!(event.attr.config, software::CPU_CLOCK | software::TASK_CLOCK)
}

/// The programs that a profiler loads for its own use are not what its user is asking about.
pub(super) fn is_perfbees(recording: &Recording, program: &BpfProgram) -> bool {
    program.name.starts_with("perfbee_")
        || recording.programs.loader(program.id).is_some_and(|loader| &*loader.comm == "perfbee")
}

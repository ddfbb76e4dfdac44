//! The frames that every wait has on top of its stack, and that say nothing about it.

use rustc_hash::FxHashMap;

use crate::sample::Kind;
use crate::{LocationId, Recording, StackEntry};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Everything above it is the scheduler's work or the tracer's.
    Switch,
    /// The same for a waker.
    Wake,
    /// Only a way into the scheduler.
    WayIn,
    /// Only a way to wake a thread.
    WayToWake,
    Other,
}

const WAYS_IN: [&str; 23] = [
    "schedule",
    "io_schedule",
    "poll_schedule_timeout",
    "preempt_schedule",
    "__cond_resched",
    "_cond_resched",
    "dynamic_irqentry_exit",
    "raw_irqentry_exit",
    "irqentry_exit",
    "exit_to_user_mode",
    "syscall_exit_to_user_mode",
    "do_notify_resume",
    "work_pending",
    "arm64_preempt_schedule",
    "arm64_exit_to_",
    "asm_sysvec_",
    "sysvec_",
    "asm_common_interrupt",
    "common_interrupt",
    "el0_interrupt",
    "el1_interrupt",
    "__el0_irq_handler",
    // The kernel leaves it out for a thread that is still asleep.
    "do_nanosleep",
];
const ARM_INTERRUPTS: [&str; 5] =
    ["el0t_64_irq", "el1h_64_irq", "el0_irq", "el1_irq", "el1_preempt"];

/// What passes a wake-up on from a wait queue, a signal, a completion or a lock.
fn is_way_to_wake(name: &str) -> bool {
    const NAMES: [&str; 17] = [
        "pollwake",
        "ep_poll_callback",
        "ep_poll_safewake",
        "child_wait_callback",
        "wake_page_function",
        "wake_bit_function",
        "complete",
        "complete_all",
        "complete_signal",
        "send_signal",
        "send_signal_locked",
        "do_send_sig_info",
        "group_send_sig_info",
        "sock_def_readable",
        "sock_def_wakeup",
        "rwsem_wake",
        "folio_wake_bit",
    ];
    NAMES.contains(&name)
        || name.ends_with("_wake_function")
        || ["wake_up", "swake_up", "signal_wake_up"].iter().any(|start| name.starts_with(start))
}

fn role_of(name: &str) -> Role {
    match name.split('.').next().unwrap_or_default() {
        "__schedule" | "schedule_tail" | "finish_task_switch" | "__switch_to" => Role::Switch,
        "try_to_wake_up" => Role::Wake,
        name if is_way_to_wake(name.trim_start_matches('_')) => Role::WayToWake,
        name if WAYS_IN.iter().chain(&ARM_INTERRUPTS).any(|way| name.starts_with(way)) => {
            Role::WayIn
        }
        _ => Role::Other,
    }
}

/// The role of the function at each kernel location that a wait had in its stack.
#[derive(Default)]
pub(super) struct Roles(FxHashMap<LocationId, Role>);

impl Roles {
    /// How many frames to take off the top. At least one stays.
    pub fn frames_to_hide(
        &mut self,
        recording: &Recording,
        kind: Kind,
        stack: &[StackEntry],
    ) -> usize {
        let (mark, way) = match kind {
            Kind::Waker => (Role::Wake, Role::WayToWake),
            _ => (Role::Switch, Role::WayIn),
        };
        let in_kernel = |at: &LocationId| !recording.location(*at).module.kind.is_user();
        let mut hidden = 0;
        for (index, at) in
            stack.iter().map(|entry| entry.location).take_while(in_kernel).enumerate()
        {
            let find = || recording.symbol(at).map_or(Role::Other, |symbol| role_of(&symbol.name));
            let role = *self.0.entry(at).or_insert_with(find);
            if role == mark || (role == way && index == hidden) {
                hidden = index + 1;
            }
        }
        hidden.min(stack.len().saturating_sub(1))
    }
}

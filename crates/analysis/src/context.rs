//! Whether a stack was taken in a task or in an interrupt.

use crate::{CodeKind, LocationId, Recording, ThreadId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Context {
    Task,
    Softirq,
    Irq,
    /// Kernel code without callers, which alone could tell.
    Unknown,
}

impl Context {
    /// `stack` has its leaf first. The innermost entry point decides.
    pub fn of(recording: &Recording, stack: &[LocationId]) -> Self {
        for &location in stack {
            if recording.location(location).module.kind.is_user() {
                return Self::Task;
            }
            if let Some(context) =
                recording.symbol(location).and_then(|symbol| Self::entered_by(&symbol.name))
            {
                return context;
            }
        }
        let root =
            stack.last().filter(|_| stack.len() > 1).and_then(|&root| recording.symbol(root));
        // A stack that ends in BPF code was cut there by the kernel's unwinder.
        if root.is_some_and(|root| !root.name.starts_with("bpf_prog_")) {
            Self::Task
        } else {
            Self::Unknown
        }
    }

    fn entered_by(function: &str) -> Option<Self> {
        match function.split('.').next()? {
            "handle_softirqs"
            | "__do_softirq"
            | "__softirqentry_text_start"
            | "_stext"
            | "net_rx_action"
            | "net_tx_action" => Some(Self::Softirq),
            "asm_common_interrupt"
            | "common_interrupt"
            | "gic_handle_irq"
            | "el1_interrupt"
            | "el0_interrupt"
            | "el1_irq"
            | "el0_irq" => Some(Self::Irq),
            name => (name.starts_with("asm_sysvec_") || name.starts_with("sysvec_"))
                .then_some(Self::Irq),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::Softirq => "softirq",
            Self::Irq => "irq",
            Self::Unknown => crate::UNKNOWN,
        }
    }
}

/// Whether a sample is of the idle task, in a function that waits for work.
pub fn is_idling(recording: &Recording, thread: ThreadId, leaf: LocationId) -> bool {
    /// The scheduler's search for a CPU is work.
    const SEARCHES: [&str; 4] = ["select_idle", "idle_cpu", "idlest", "newidle"];
    if recording.thread(thread).tid != 0 {
        return false;
    }
    let function = recording.function(leaf);
    let name = function.name();
    function.module.kind == CodeKind::Kernel
        && (name.contains("idle") || name.ends_with("_halt"))
        && !SEARCHES.iter().any(|part| name.contains(part))
}

//! Reading the structures that the BPF programs send.

use super::skeleton::types;
pub use super::skeleton::types::{
    identity as Identity, open_wait_stack as OpenWaitStack, stack_message as StackMessage,
    thread as Thread, totals_message as Totals,
};
use crate::source::UserStack;
use crate::sys::Plain;

pub const BLOCKED: usize = types::thread_state::BLOCKED.0 as usize;
pub const RUNNABLE: usize = types::thread_state::RUNNABLE.0 as usize;
pub const RUNNING: usize = types::thread_state::RUNNING.0 as usize;

// SAFETY: it holds only integers.
unsafe impl Plain for StackMessage {}
// SAFETY: it holds only integers.
unsafe impl Plain for Totals {}
// SAFETY: it holds only integers.
unsafe impl Plain for OpenWaitStack {}
// SAFETY: it holds only integers.
unsafe impl Plain for Thread {}

/// Where a thread was. The frames are addresses, eight bytes each, the leaf first.
#[derive(Default, Clone, Copy)]
pub struct Stacks<'a> {
    pub kernel: &'a [u8],
    pub user: &'a [u8],
    /// The start of `struct pt_regs`.
    pub registers: Option<&'a [u64; 33]>,
    /// A copy of the user stack, from the stack pointer up.
    pub memory: &'a [u8],
    /// In place of `memory`, for the recorder to unwind.
    pub whole: Option<&'a UserStack>,
}

impl StackMessage {
    pub fn is_waker(&self) -> bool {
        self.kind == types::message_kind::MESSAGE_WAKER.0
    }

    /// Takes off the part of the wait that has been written already.
    pub fn leave_out(&mut self, written: [u64; 2]) {
        for state in [BLOCKED, RUNNABLE] {
            self.length[state] = self.length[state].saturating_sub(written[state]);
            self.period[state] = self.period[state].saturating_sub(written[state]);
        }
    }

    /// `tail` is what follows the message.
    pub fn stacks<'a>(&'a self, mut tail: &'a [u8], whole: Option<&'a UserStack>) -> Stacks<'a> {
        let mut next = |bytes: u32| tail.split_off(..bytes as usize).unwrap_or_default();
        Stacks {
            kernel: next(self.kernel_bytes),
            user: next(self.user_bytes),
            memory: next(self.stack_bytes),
            registers: (self.has_registers != 0).then_some(&self.registers),
            whole,
        }
    }
}

pub fn is_totals(message: &[u8]) -> bool {
    message.starts_with(&types::message_kind::MESSAGE_TOTALS.0.to_ne_bytes())
}

impl Identity {
    pub fn name(&self) -> &[u8] {
        self.comm.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl Totals {
    /// Names the thread whatever becomes of its id and its task's memory.
    pub fn key(&self) -> (u64, u64) {
        (self.task, self.thread.start)
    }

    /// False if the thread changed state while it was being copied.
    pub fn is_whole(&self) -> bool {
        let thread = &self.thread;
        thread.start + thread.total.iter().sum::<u64>() + thread.unaccounted == thread.since
    }

    /// How long the thread has been in its present state.
    pub fn present(&self) -> u64 {
        self.time.saturating_sub(self.thread.since)
    }
}

/// Places in `struct pt_regs`.
#[cfg(target_arch = "x86_64")]
pub mod register {
    pub const FP: usize = 4;
    pub const IP: usize = 16;
    pub const SP: usize = 19;
    /// Where a signal's frame has the stack pointer, in words from its `stack_t`.
    pub const SIGNAL_SP: usize = 18;
    /// Those that describe a frame, and their bits in perf's numbering.
    pub const FRAME: [usize; 3] = [FP, SP, IP];
    pub const FRAME_MASK: u64 = 0b111 << 6;
    /// The registers that samples hold, in perf's numbering: all but the flags and the segments.
    pub const SAMPLED: u64 = 0xff_01ff;

    pub fn sampled() -> impl Iterator<Item = usize> {
        [10, 5, 11, 12, 13, 14, FP, SP, IP, 9, 8, 7, 6, 3, 2, 1, 0].into_iter()
    }

    pub fn is_32_bit(registers: &[u64; 33]) -> bool {
        registers[17] & 0xffff == 0x23
    }
}

#[cfg(target_arch = "aarch64")]
pub mod register {
    pub const FP: usize = 29;
    pub const SP: usize = 31;
    pub const IP: usize = 32;
    pub const SIGNAL_SP: usize = 52;
    pub const FRAME: [usize; 4] = [FP, 30, SP, IP];
    pub const FRAME_MASK: u64 = 0b1111 << 29;
    pub const SAMPLED: u64 = (1 << 33) - 1;

    pub fn sampled() -> impl Iterator<Item = usize> {
        0..33
    }

    /// A 32-bit task keeps its stack pointer in r13.
    pub fn is_32_bit(registers: &[u64; 33]) -> bool {
        registers[SP] >> 32 == 0
    }
}

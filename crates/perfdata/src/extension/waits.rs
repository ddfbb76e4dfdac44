//! What a recording says of time off the CPU, beside the samples of its waits.
//!
//! A wait with a frame-pointer chain has the top of its stack too, to get past wrappers that keep
//! no frame. Its STACK_USER holds a mask of registers, their values, and then the memory. REGS_USER
//! would make perf print every frame twice.

use serde::{Deserialize, Serialize};

/// The event whose samples are time spent blocked.
pub const BLOCKED_EVENT: &str = "offcpu-time";
/// The event whose samples are time spent waiting for a CPU.
pub const RUNNABLE_EVENT: &str = "runqueue-time";
/// The event whose samples are the threads and interrupts that ended a sampled sleep.
pub const WAKER_EVENT: &str = "offcpu-waker";
/// The event whose samples are the threads that held the CPU during a sampled wait for it.
pub const PREEMPTOR_EVENT: &str = "runqueue-preemptor";

/// The pid and tid of a waker or preemptor that has no id in the recorder's pid namespace.
pub const UNSEEN_TASK: u32 = u32::MAX - 1;

/// The low bits of a wait's ADDR. The rest is a cookie that its waker or preemptor has too.
pub mod wait_flag {
    /// The kernel counted the sleep as a wait for I/O.
    pub const IO: u64 = 1;
    /// The thread's cgroup had used up its CPU quota.
    pub const QUOTA: u64 = 2;
    /// The wait began before the recording or outlasted it, so its true length is not known.
    pub const CUT: u64 = 4;
    /// The CPU that the thread waited for was idle.
    pub const IDLE: u64 = 8;
    /// No wait, but the time of those whose samples were lost.
    pub const LOST: u64 = 16;
    /// No wait, but the time of the short ones after a thread's last sample.
    pub const REST: u64 = 32;
    pub const COOKIE_SHIFT: u32 = 8;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum WaitRecord {
    /// Waits this long or longer are each a sample. Shorter ones are sampled.
    Threshold {
        nanoseconds: u64,
    },
    Times(Vec<ThreadTime>),
}

/// How a thread spent one stretch of its life, in nanoseconds. Its stretches follow without a gap.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadTime {
    pub pid: u32,
    pub tid: u32,
    pub comm: String,
    pub cgroup: u64,
    /// When the recording began to follow the thread. It tells apart threads with one id.
    pub first_seen: u64,
    pub start: u64,
    pub end: u64,
    pub running: u64,
    pub blocked: u64,
    pub runnable: u64,
}

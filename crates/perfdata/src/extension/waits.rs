//! What a recording says of time off the CPU, beside the samples of its waits.

use serde::{Deserialize, Serialize};

/// The event whose samples are time spent blocked.
pub const BLOCKED_EVENT: &str = "offcpu-time";
/// The event whose samples are time spent waiting for a CPU.
pub const RUNNABLE_EVENT: &str = "runqueue-time";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum WaitRecord {
    /// Waits this long or longer are each a sample. Shorter ones are sampled.
    Threshold { nanoseconds: u64 },
}

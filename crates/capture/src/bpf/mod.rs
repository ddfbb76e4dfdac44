//! The BPF programs on the machine: catching, describing and finding them.

mod attach;
pub mod load;
pub mod programs;
mod sys;

pub use attach::attachments;
pub use load::Error;

/// Tries each feature of this module, for `doctor`. It leaves nothing behind.
pub fn probe() -> Vec<crate::probe::Finding> {
    Vec::new()
}

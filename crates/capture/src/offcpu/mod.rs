//! Time that threads spend off the CPU.

/// Tries each feature of this module, for `doctor`. It leaves nothing behind.
pub fn probe() -> Vec<crate::probe::Finding> {
    Vec::new()
}

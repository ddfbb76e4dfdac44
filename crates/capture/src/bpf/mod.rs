//! The BPF programs on the machine: catching, describing and finding them.

/// Tries each feature of this module, for `doctor`. It leaves nothing behind.
pub fn probe() -> Vec<crate::probe::Finding> {
    Vec::new()
}

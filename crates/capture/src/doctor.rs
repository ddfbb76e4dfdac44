//! What this machine allows.

use crate::sys::Finding;
use crate::{bpf, counters, offcpu, record};

/// Tries every feature. It changes no setting, and leaves nothing behind.
pub fn findings() -> Vec<Finding> {
    [record::probe(), bpf::probe(), offcpu::probe(), counters::probe()].concat()
}

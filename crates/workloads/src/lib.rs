//! Programs with costs known by construction, for the tests and benchmarks.

use std::path::PathBuf;

/// The built workload `name`: `spin` for `c/spin.c`, `lines.bpf.o` for `bpf/lines.bpf.c`.
///
/// `PERFBEE_WORKLOADS` names their folder where they were copied, as in a guest.
pub fn path(name: &str) -> PathBuf {
    let dir = std::env::var_os("PERFBEE_WORKLOADS").unwrap_or_else(|| env!("OUT_DIR").into());
    PathBuf::from(dir).join(name)
}

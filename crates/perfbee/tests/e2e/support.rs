//! What tests on a real kernel need: to know the machine, and the programs to run on it.

use std::path::PathBuf;

pub use crate::common::*;

/// Skips unless this is a guest, where a test may watch or disturb the whole machine.
macro_rules! guest_only {
    () => {
        if $crate::support::guest().is_none() {
            skip!("guest-only");
        }
    };
}

/// Skips in a guest, which has none of the host's programs (perf, tmux, compilers and so on).
macro_rules! host_only {
    () => {
        if $crate::support::guest().is_some() {
            skip!("host-only");
        }
    };
}

/// The guest's name, such as `5.10` or `arm64`. `None` on the host.
pub fn guest() -> Option<String> {
    std::env::var("PERFBEE_GUEST").ok()
}

/// Every perf to compare with: the one on `PATH`, then the one that `PERF` names. A loop over none
/// would assert nothing, so that fails on the host, and is a skip in a guest.
#[track_caller]
pub fn perfs() -> Vec<PathBuf> {
    let mut found: Vec<PathBuf> = which("perf").into_iter().collect();
    if let Some(named) = std::env::var_os("PERF").filter(|named| !named.is_empty()) {
        let path = which(named.to_str().unwrap()).unwrap_or_else(|| named.into());
        assert!(path.is_file(), "PERF names no program: {path:?}");
        found.push(path);
    }
    found.dedup();
    if found.is_empty() {
        assert!(guest().is_some(), "perf is not installed; `make test` installs it");
        announce_skip("no-perf");
    }
    found
}

/// The path of a built workload, as an argument.
pub fn workload(name: &str) -> String {
    workloads::path(name).to_str().unwrap().to_owned()
}

//! What this machine allows.

mod cause;
mod settings;

pub use cause::{
    Cause, bpf_failure, has_pmu, hidden_kernel_addresses, perf_open_failure, tracefs_failure,
};
pub(crate) use cause::{file_limit, jit_is_off};
use serde::Serialize;
pub use settings::{Capabilities, in_first_pid_namespace, lockdown, privilege, sysctl};

/// What one feature does on this machine, found by trying it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// A stable name, such as `bpf-source`.
    pub feature: &'static str,
    pub status: Status,
    /// How it works, what the fallback costs, or the true cause of the failure.
    pub detail: String,
    /// The command that would make it work, or work better.
    pub fix: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Works,
    Fallback,
    Unavailable,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Works => "works",
            Self::Fallback => "fallback",
            Self::Unavailable => "unavailable",
        }
    }
}

/// Tries every feature. It changes no setting, and leaves nothing behind.
pub fn everything() -> Vec<Finding> {
    use crate::{bpf, counters, offcpu, record};
    [record::probe(), bpf::probe(), offcpu::probe(), counters::probe()].concat()
}

impl Finding {
    pub fn works(feature: &'static str, detail: impl Into<String>) -> Self {
        Self { feature, status: Status::Works, detail: detail.into(), fix: None }
    }

    /// For a feature that has no fallback. `how` describes it when it works.
    pub fn of(feature: &'static str, tried: Result<(), Cause>, how: &str) -> Self {
        tried.map_or_else(|cause| Self::unavailable(feature, cause), |()| Self::works(feature, how))
    }

    pub fn fallback(feature: &'static str, cause: Cause) -> Self {
        Self { feature, status: Status::Fallback, detail: cause.detail, fix: cause.fix }
    }

    pub fn unavailable(feature: &'static str, cause: Cause) -> Self {
        Self { feature, status: Status::Unavailable, detail: cause.detail, fix: cause.fix }
    }
}

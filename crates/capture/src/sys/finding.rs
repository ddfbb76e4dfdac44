//! What `doctor` says of a feature.

use serde::Serialize;

use super::Cause;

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

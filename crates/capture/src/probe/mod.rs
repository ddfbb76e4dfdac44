//! What this machine allows.

use serde::Serialize;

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

//! What a recording has of the BPF programs, and what it lacks.

use super::copier::Hooks;
use crate::sys::Cause;

#[derive(Debug, Clone, Default)]
pub struct Coverage {
    /// How programs are copied inside the kernel.
    pub hooks: Hooks,
    /// The hook on system calls is attached only when it is needed.
    pub is_on_demand: bool,
    pub programs: u64,
    pub missed: u64,
    /// Those of the missed that were loaded already, and whose code the kernel hides.
    pub hidden: u64,
    pub overflows: u64,
    pub lost_records: u64,
    pub interpreted: bool,
    pub hardened: bool,
    pub lines_dropped: bool,
    /// Load and unload records may have been lost.
    pub has_gaps: bool,
    pub addresses_hidden: bool,
    /// Not even the names of the programs that were loaded at the start could be read.
    pub older_unnamed: bool,
    /// Why programs could not be fetched by id.
    pub refusal: Option<Cause>,
    /// Why a CPU that came online is not watched.
    pub unwatched: Option<Cause>,
}

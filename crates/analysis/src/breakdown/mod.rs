//! A selection's cost by function, caller, process or site of a wait, and one BPF program's by its
//! parts. Each list has the costliest first.

mod functions;
mod program;
mod waits;
mod zoom;

use std::cmp::Reverse;

pub use functions::{Callers, FunctionCost, callers, functions};
pub use program::{ProgramParts, program_parts};
use rustc_hash::FxHashMap;
pub use waits::{WaitSite, wait_sites};
pub use zoom::Zoom;

use crate::{Selected, Total};

/// By pid.
pub fn processes(selected: &Selected) -> Vec<(u32, Total)> {
    let mut sums = FxHashMap::<u32, Total>::default();
    for (row, _) in selected.rows() {
        *sums.entry(selected.recording.thread(row.thread).pid).or_default() += row.total();
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|&(pid, total)| (Reverse((total.period, total.samples)), pid));
    sums
}

//! What a recording of exact counts knows beyond its samples: hits of lines, and ways of branches.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use perfdata::bpf_code::{self, Instruction, SLOT_BYTES};
use perfdata::extension::BpfProgram;
use serde_json::{Value, json};

use crate::{LocationId, Recording};

/// An unrolled line may have hundreds.
const MOST_BRANCHES_SHOWN: usize = 4;

/// How often a conditional jump went each way.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Branch {
    pub taken: u64,
    pub not_taken: u64,
}

impl AddAssign for Branch {
    fn add_assign(&mut self, other: Self) {
        self.taken = self.taken.saturating_add(other.taken);
        self.not_taken = self.not_taken.saturating_add(other.not_taken);
    }
}

impl From<Branch> for Value {
    fn from(Branch { taken, not_taken }: Branch) -> Self {
        json!({"taken": taken, "not_taken": not_taken})
    }
}

impl Branch {
    /// The share taken of each that ran. Only never is 0%, and only always is 100%.
    pub fn shares(branches: impl IntoIterator<Item = Self>) -> String {
        let share = |Self { taken, not_taken }| match (taken, not_taken) {
            (0, 0) => None,
            (0, _) => Some("0%".to_owned()),
            (_, 0) => Some("100%".to_owned()),
            _ => {
                let percent = 100.0 * taken as f64 / (taken as f64 + not_taken as f64);
                Some(format!("{:.1}%", percent.clamp(0.1, 99.9)))
            }
        };
        let shares = branches.into_iter().filter_map(share);
        let mut shares: Vec<_> = shares.take(MOST_BRANCHES_SHOWN + 1).collect();
        if shares.len() > MOST_BRANCHES_SHOWN {
            shares.splice(MOST_BRANCHES_SHOWN - 1.., ["...".to_owned()]);
        }
        shares.join(" ")
    }
}

/// The counts of one instruction.
#[derive(Clone, Copy)]
pub(crate) struct Counted {
    pub instruction: Instruction,
    pub executed: u64,
    /// Its part of its line's hits.
    pub line_hits: u64,
    pub branch: Option<Branch>,
}

impl Counted {
    pub fn of(program: &BpfProgram, index: usize) -> Option<Self> {
        let counts = program.counts.as_ref()?;
        let (executed, taken) = (*counts.executed.get(index)?, *counts.taken.get(index)?);
        let slot = program.submitted.chunks(SLOT_BYTES as usize).nth(index)?;
        let instruction = *bpf_code::decode(slot).first()?;
        let branch = Branch { taken, not_taken: executed.saturating_sub(taken) };
        let branch = instruction.is_branch().then_some(branch);
        Some(Self { instruction, executed, line_hits: *counts.hits.get(index)?, branch })
    }
}

/// The counts of the source line in a row of a table.
#[derive(Debug, Clone, Default)]
pub struct LineCounts {
    pub hits: u64,
    /// By their program's tag and their index, so that the copies of a program add up.
    branches: BTreeMap<([u8; 8], u32), Branch>,
}

impl LineCounts {
    /// Adds the instruction at a location, if it has counts and a line. Each has one sample.
    pub(crate) fn add(
        sum: &mut Option<Box<Self>>,
        recording: &Recording,
        at: LocationId,
    ) -> Option<()> {
        let location = recording.location(at);
        let program = recording.names.bpf.program(location.module.program()?)?;
        let index = program.index_at(location.instruction())?;
        let counted = Counted::of(program, index as usize)?;
        recording.frames(at).first()?.line.filter(|&line| line > 0)?;
        let sum = sum.get_or_insert_default();
        sum.hits = sum.hits.saturating_add(counted.line_hits);
        if let Some(branch) = counted.branch {
            *sum.branches.entry((program.tag, index)).or_default() += branch;
        }
        Some(())
    }

    pub fn branches(&self) -> impl Iterator<Item = Branch> {
        self.branches.values().copied()
    }
}

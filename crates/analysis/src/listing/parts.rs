//! What a listing is made of: functions, their lines, and the instructions of those.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::counts::Branch;
use crate::function::Function;
use crate::programs::{self, MapAccess, TailCall};
use crate::{Cost, LocationId, Notice, NoticeCode, Selected, Total};

/// The costs of one subject, by the location in it.
pub(super) type Sites = FxHashMap<LocationId, Cost>;

#[derive(Debug, Clone)]
pub struct Listing {
    /// A native function, or the main function of a program.
    pub subject: Function,
    /// `None` for native code.
    pub program: Option<ListedProgram>,
    pub cost: Cost,
    /// A program's main function comes first. Empty if the code is not to be had; a notice says why.
    pub functions: Vec<ListedFunction>,
    pub notices: Vec<Notice>,
}

#[derive(Debug, Clone)]
pub struct ListedProgram {
    /// Such as `xdp`.
    pub kind: &'static str,
    pub tag: [u8; 8],
    /// Of every copy that was loaded, sampled or not.
    pub ids: Vec<u32>,
    pub tail_calls: BTreeSet<TailCall>,
    /// Its costs are counts of instructions, as its loader submitted those.
    pub is_exact: bool,
}

#[derive(Debug, Clone)]
pub struct ListedFunction {
    pub name: Arc<str>,
    pub cost: Cost,
    /// In the order of the source, the function's own file first.
    pub lines: Vec<Line>,
}

/// A line of the source. Instructions that have none are gathered in one whose fields are `None`.
#[derive(Debug, Clone, Default)]
pub struct Line {
    pub file: Option<Arc<str>>,
    /// 0 for code that the compiler made up.
    pub line: Option<u32>,
    pub text: Option<Arc<str>>,
    /// The inlined function that the line is in, if DWARF tells.
    pub inlined: Option<Arc<str>>,
    pub cost: Cost,
    /// How often it ran, if that was counted.
    pub hits: Option<u64>,
    /// By index. They need not be next to each other.
    pub instructions: Vec<Instruction>,
}

impl Line {
    pub fn branches(&self) -> impl Iterator<Item = Branch> {
        self.instructions.iter().filter_map(|it| it.branch)
    }

    /// The map operations of its instructions, each once.
    pub fn maps(&self) -> Vec<&MapAccess> {
        let mut maps: Vec<_> = self.instructions.iter().filter_map(|it| it.map.as_ref()).collect();
        maps.sort();
        maps.dedup();
        maps
    }
}

#[derive(Debug, Clone, Default)]
pub struct Instruction {
    /// How many of its function's instructions come before it. Without an offset, it is the number
    /// that the verifier's log gives it.
    pub index: usize,
    /// Bytes from the start of the function. Code that never got an address has none.
    pub offset: Option<u64>,
    /// In bytes.
    pub len: u8,
    /// With the name of its target, if it has one.
    pub text: String,
    /// The function that it calls or jumps to.
    pub callee: Option<Arc<str>>,
    /// The offset that it jumps to within the function, or else the index.
    pub jump: Option<u64>,
    /// On the call, or on the first instruction of an operation that the verifier inlined.
    pub map: Option<MapAccess>,
    pub cost: Cost,
    /// How often it ran, if that was counted.
    pub hits: Option<u64>,
    pub branch: Option<Branch>,
}

/// One part of the cost of every line and instruction.
#[derive(Clone, Copy)]
pub struct Column {
    pub name: &'static str,
    pub part: fn(Cost) -> Total,
}

/// A column of exact counts, as text.
#[derive(Clone, Copy)]
pub struct Figure {
    pub name: &'static str,
    pub of_line: fn(&Line) -> String,
    pub of_instruction: fn(&Instruction) -> String,
}

const COUNTS: [Figure; 2] = [
    Figure {
        name: "Hits",
        of_line: |it| it.hits.map(|hits| hits.to_string()).unwrap_or_default(),
        of_instruction: |it| it.hits.map(|hits| hits.to_string()).unwrap_or_default(),
    },
    Figure {
        name: "Taken",
        of_line: |it| Branch::shares(it.branches()),
        of_instruction: |it| Branch::shares(it.branch),
    },
];

/// These are about listings that are shown together.
impl Listing {
    pub fn total(all: &[Self]) -> Cost {
        all.iter().map(|listing| listing.cost).sum()
    }

    /// Their parts add up to each cost.
    pub fn columns(all: &[Self]) -> Vec<Column> {
        let own = Column { name: "Own", part: |cost| cost.own };
        let name = if all.iter().all(|it| it.program.is_some()) { "Helpers" } else { "Called" };
        let called = Column { name, part: |cost| cost.called };
        if Self::total(all).called.samples > 0 { vec![own, called] } else { vec![own] }
    }

    /// They follow the columns. Only a recording of exact counts has any.
    pub fn figures(all: &[Self]) -> Vec<Figure> {
        let lines = all.iter().flat_map(|it| &it.functions).flat_map(|it| &it.lines);
        let is_counted = lines.flat_map(|it| &it.instructions).any(|it| it.hits.is_some());
        if is_counted { COUNTS.into() } else { Vec::new() }
    }

    /// The sampled lines of the source, the hottest first.
    pub fn hottest_lines(all: &[Self]) -> Vec<&Line> {
        let lines = all.iter().flat_map(|it| &it.functions).flat_map(|it| &it.lines);
        let mut lines: Vec<_> =
            lines.filter(|line| line.cost.total().samples > 0 && line.line.is_some()).collect();
        lines.sort_by_key(|line| Reverse((line.cost.total().period, line.cost.total().samples)));
        lines
    }

    /// What must be said beside them.
    pub fn notices(all: &[Self], selected: &Selected) -> Vec<Notice> {
        let mut notices: Vec<_> = all.iter().flat_map(|it| it.notices.clone()).collect();
        if all.iter().any(|listing| listing.program.is_some()) {
            let events = &selected.selection.events;
            notices.extend(programs::helpers_uncounted(selected.recording, events));
        }
        if let Some(first) = all.first().filter(|_| Self::total(all).total().samples == 0) {
            let text = match Self::figures(all).is_empty() {
                true => format!("no sample fell in {}", first.subject.name()),
                false => format!("{} never ran", first.subject.name()),
            };
            notices.push(Notice::note(NoticeCode::NoSamples, text));
        }
        notices
    }
}

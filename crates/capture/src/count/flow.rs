//! The ways that control takes through a program.

use std::ops::Range;

use perfdata::bpf_code::callee::KERNEL_FUNCTION;
use perfdata::bpf_code::{CALL, GOTO_REGISTER, Instruction, Submitted};

/// What a program's instructions do not tell.
#[derive(Default)]
pub struct Surroundings {
    /// The entries of all its jump tables.
    pub table_targets: Vec<u32>,
    /// The BTF id of `bpf_throw`.
    pub throw: Option<u32>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Uncountable {
    #[error("instruction {0} leads to no instruction of its function")]
    Malformed(usize),
    #[error("instruction {0} is of a kind that perfbee does not know")]
    Unknown(usize),
    #[error("a counter needs room on the stack, and instruction {0} keeps the frame from moving")]
    FrameFixed(usize),
    #[error("it has too many long jumps")]
    TooFar,
}

/// A way from one instruction to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Edge {
    pub from: usize,
    pub to: usize,
    pub is_jump: bool,
}

pub struct Flow<'a> {
    pub code: &'a [Instruction],
    pub functions: Vec<Range<usize>>,
    /// Sorted.
    table_targets: Vec<usize>,
    /// By instruction, without the jumps through tables.
    pub arrivals: Vec<Vec<Edge>>,
    /// By instruction: a function starts there, or a table leads there.
    pub is_entry: Vec<bool>,
    throw: Option<Instruction>,
}

impl<'a> Flow<'a> {
    pub fn new(program: &'a Submitted, around: &Surroundings) -> Result<Self, Uncountable> {
        let code = &program.instructions[..];
        let indices = |list: &[u32]| list.iter().map(|&at| at as usize).collect::<Vec<_>>();
        let throw = around.throw.map(|id| Instruction::new(CALL, 0, KERNEL_FUNCTION, 0, id as i32));
        let mut flow = Self {
            code,
            functions: Vec::new(),
            table_targets: indices(&around.table_targets),
            arrivals: vec![Vec::new(); code.len()],
            is_entry: vec![false; code.len()],
            throw: throw.filter(|throw| code.contains(throw)),
        };
        flow.table_targets.sort_unstable();
        flow.table_targets.dedup();

        let mut is_first_slot = vec![false; code.len()];
        let starts = indices(&program.function_starts());
        for at in flow.indices(0..code.len()) {
            if !is_known(&code[at]) {
                return Err(Uncountable::Unknown(at));
            }
            if code[at].function_target(at).is_some_and(|start| start >= code.len()) {
                return Err(Uncountable::Malformed(at));
            }
            is_first_slot[at] = true;
        }
        for &at in starts.iter().chain(&flow.table_targets) {
            if is_first_slot.get(at) != Some(&true) {
                return Err(Uncountable::Malformed(at));
            }
            flow.is_entry[at] = true;
        }
        let ends = starts.iter().skip(1).copied().chain([code.len()]);
        flow.functions = starts.iter().zip(ends).map(|(&start, end)| start..end).collect();

        for function in flow.functions.clone() {
            for at in flow.indices(function.clone()) {
                let is_inside = |edge: Edge| function.contains(&edge.to) && is_first_slot[edge.to];
                if !flow.edges(at).all(is_inside) {
                    return Err(Uncountable::Malformed(at));
                }
                flow.edges(at).for_each(|edge| flow.arrivals[edge.to].push(edge));
            }
        }
        Ok(flow)
    }

    /// Where instructions start: not in the second slot of a wide one.
    pub fn indices(&self, range: Range<usize>) -> impl Iterator<Item = usize> + use<'a> {
        let code = self.code;
        let next = move |&at: &usize| Some(at + code.get(at)?.slots());
        std::iter::successors(Some(range.start), next).take_while(move |&at| at < range.end)
    }

    /// The way on, and then the jump.
    pub fn edges(&self, from: usize) -> impl Iterator<Item = Edge> + use<> {
        let it = self.code[from];
        let next = it.falls_through().then_some((from + it.slots(), false));
        let jumps = it.is_branch() || it.jump_target(from).is_some();
        let jump = jumps.then(|| (it.jump_target(from).unwrap_or(usize::MAX), true));
        next.into_iter().chain(jump).map(move |(to, is_jump)| Edge { from, to, is_jump })
    }

    /// Through tables too.
    pub fn successors(&self, at: usize, function: &Range<usize>) -> impl Iterator<Item = usize> {
        let first = |at| self.table_targets.partition_point(|&target| target < at);
        let tables = match self.code[at].code {
            GOTO_REGISTER => &self.table_targets[first(function.start)..first(function.end)],
            _ => &[],
        };
        self.edges(at).map(|edge| edge.to).chain(tables.iter().copied())
    }

    /// Control may go from here along none of its edges.
    pub fn may_leave(&self, at: usize) -> bool {
        let it = &self.code[at];
        self.edges(at).next().is_none()
            || it.is_tail_call()
            || it.is_classic_load()
            || self.throw.is_some_and(|throw| *it == throw || it.calls_own_function())
    }
}

/// What a later kernel adds may use registers, or jump, in ways that a guess would break.
fn is_known(it: &Instruction) -> bool {
    let (operation, mode) = (it.code >> 4, it.code >> 5);
    match it.code & 7 {
        0 => it.slots() == 2 || it.is_classic_load(),
        1 => matches!(mode, 3 | 4),
        2 => mode == 3,
        3 => mode == 3 || it.is_atomic(),
        4 | 7 => operation <= 0xd,
        5 if it.code == CALL => it.source <= KERNEL_FUNCTION,
        5 => !matches!(it.code, 0x8d | 0x9d | 0xed | 0xf5 | 0xfd),
        _ => !matches!(operation, 8 | 9 | 0xe | 0xf) && it.code != 0x0e,
    }
}

//! The loops that can count in registers. An atomic add takes longer than a short loop's turn.

use std::collections::BTreeMap;
use std::ops::Range;

use super::plan::Plan;
use super::registers::{self, Registers, Set};
use crate::count::flow::{Edge, Flow};

/// Code whose tallies are cleared on each way in, and added to their counters on each way out.
/// That is right for any range of instructions, and pays if control stays there for a while.
pub struct Loop {
    pub range: Range<usize>,
    /// For each counter of an edge within it, the register that stands in.
    pub tallies: Vec<(u32, u8)>,
}

/// In order, and none within another.
pub fn find(flow: &Flow, registers: &Registers, plan: &Plan) -> Vec<Loop> {
    let range_from = |head: usize| {
        let last = flow.arrivals[head].iter().map(|edge| edge.from).max()?;
        (last >= head).then_some(head..last + 1)
    };
    let mut ranges: Vec<_> = (0..flow.code.len()).filter_map(range_from).collect();
    ranges.sort_by_key(Range::len);
    let mut loops = BTreeMap::<usize, Loop>::new();
    for range in ranges {
        let before = loops.range(..range.end).next_back();
        if before.is_none_or(|(_, other)| other.range.end <= range.start)
            && let Some(tallies) = tallies(flow, registers, plan, &range)
        {
            loops.insert(range.start, Loop { range, tallies });
        }
    }
    loops.into_values().collect()
}

fn tallies(
    flow: &Flow,
    registers: &Registers,
    plan: &Plan,
    range: &Range<usize>,
) -> Option<Vec<(u32, u8)>> {
    let (mut spare, mut counters) = (Set::MAX, Vec::new());
    let (mut reached, mut turns) = (vec![range.start], false);
    for at in flow.indices(range.clone()) {
        spare &= registers.free(at) & !registers::writes(&flow.code[at]);
        let inner: Vec<Edge> = flow.edges(at).filter(|edge| range.contains(&edge.to)).collect();
        counters.extend(inner.iter().filter_map(|edge| plan.counter(at, edge.is_jump)));
        if flow.is_entry[at] || flow.may_leave(at) || counters.len() > spare.count_ones() as usize {
            return None;
        }
        if reached.contains(&at) {
            reached.retain(|&other| other > at);
            reached.extend(inner.iter().map(|edge| edge.to));
            turns |= reached.contains(&range.start);
        }
    }
    let tallies: Vec<_> = counters.into_iter().zip(registers::members(spare)).collect();
    (turns && !tallies.is_empty()).then_some(tallies)
}

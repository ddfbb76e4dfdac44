//! The cost of each function, and of the callers of one.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::function::{Function, FunctionId, Functions};
use crate::{LocationId, Selected, Total, slot};

#[derive(Debug, Clone)]
pub struct FunctionCost {
    pub function: Function,
    pub own: Total,
    /// With what it calls. A recursive function counts once for each stack.
    pub total: Total,
    /// Where most of its own cost is, or else some location of it.
    pub hottest: LocationId,
}

struct Sum {
    cost: FunctionCost,
    last_row: usize,
    /// In the last stack that has it, which puts callers that cost the same in their order.
    depth: usize,
    hottest_period: u64,
}

/// By their own cost, or `by_total`.
pub fn functions(selected: &Selected, by_total: bool) -> Vec<FunctionCost> {
    let (recording, mut functions) = (selected.recording, Functions::new(selected.policy));
    let (mut sums, mut leaves) = (Vec::<Option<Sum>>::new(), Vec::<u64>::new());
    let mut frames = Vec::new();
    for (index, (row, stack)) in selected.rows().enumerate() {
        for &at in stack {
            frames.extend(functions.at(recording, at).iter().map(|&id| (id, at)));
        }
        for (depth, (id, at)) in frames.drain(..).enumerate() {
            let sum = slot(&mut sums, id.index()).get_or_insert_with(|| {
                let cost = FunctionCost::none(&functions[id], at);
                Sum { cost, last_row: usize::MAX, depth, hottest_period: 0 }
            });
            if std::mem::replace(&mut sum.last_row, index) != index {
                sum.cost.total += row.total();
                sum.depth = depth;
            }
        }
        let period = slot(&mut leaves, stack[0].index());
        *period = period.saturating_add(row.period);
        if let Some(sum) = slot(&mut sums, functions.charged(recording, stack[0]).index()) {
            sum.cost.own += row.total();
            if *period > sum.hottest_period {
                (sum.cost.hottest, sum.hottest_period) = (stack[0], *period);
            }
        }
    }
    let mut sums: Vec<Sum> = sums.into_iter().flatten().collect();
    let rank = |&Sum { cost: FunctionCost { own, total, .. }, depth, .. }: &Sum| {
        let (first, second) = if by_total { (total, own) } else { (own, total) };
        (Reverse((first.period, first.samples, second.period)), depth)
    };
    sums.sort_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| a.cost.function.cmp(&b.cost.function)));
    sums.into_iter().map(|sum| sum.cost).collect()
}

impl FunctionCost {
    fn none(function: &Function, hottest: LocationId) -> Self {
        Self { function: function.clone(), own: Total::default(), total: Total::default(), hottest }
    }
}

pub struct Callers {
    /// Of the stacks that have the path.
    pub through: Total,
    /// Each with one of its calls. `None` is for the stacks that end there.
    pub callers: Vec<(Option<(Function, LocationId)>, Total)>,
}

/// Who called the last of `path`, in the stacks where each of them was called by the next.
pub fn callers(selected: &Selected, path: &[Function]) -> Callers {
    let (recording, mut functions) = (selected.recording, Functions::new(selected.policy));
    let path: Vec<FunctionId> = path.iter().map(|function| functions.id(function)).collect();
    let (mut sums, mut frames) = (FxHashMap::default(), Vec::new());
    for (row, stack) in selected.rows().filter(|_| !path.is_empty()) {
        frames.clear();
        for &at in stack {
            frames.extend(functions.at(recording, at).iter().map(|&id| (id, at)));
        }
        frames.dedup_by_key(|frame| frame.0);
        let is_path = |window: &[(FunctionId, _)]| window.iter().map(|it| &it.0).eq(&path);
        if let Some(start) = frames.windows(path.len()).position(is_path) {
            let caller = frames.get(start + path.len()).copied();
            sums.entry(caller.map(|it| it.0)).or_insert((caller, Total::default())).1 +=
                row.total();
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|&(id, (_, total))| (Reverse((total.period, total.samples)), id));
    let named = |(id, at): (FunctionId, LocationId)| (functions[id].clone(), at);
    let callers: Vec<_> = sums.into_iter().map(|(_, (it, total))| (it.map(named), total)).collect();
    Callers { through: callers.iter().map(|(_, total)| *total).sum(), callers }
}

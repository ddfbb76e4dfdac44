//! Which instructions of a function exclude each other, as the two arms of an `if` do.

use std::ops::Range;

use perfdata::extension::BpfCounts;

use crate::count::flow::Flow;

/// The instructions that ran and the ways between them, numbered so that whatever lies on every
/// way to an instruction comes before it.
pub struct Paths {
    start: usize,
    /// By instruction, from `start` on.
    numbers: Vec<Option<usize>>,
    /// By number: where it leads, and what leads to it.
    neighbours: [Vec<Vec<usize>>; 2],
    /// By number: the last that lies on every way to it.
    dominators: Vec<usize>,
    /// For each direction, by number: the latest search that came there.
    seen: [Vec<u32>; 2],
    search: u32,
}

impl Paths {
    pub fn new(flow: &Flow, function: &Range<usize>, counts: &BpfCounts) -> Self {
        let start = function.start;
        let ways = |at: usize| {
            let (executed, taken) = (counts.executed[at], counts.taken[at]);
            let sides =
                if flow.code[at].is_branch() { [executed > taken, taken > 0] } else { [true; 2] };
            let used =
                flow.successors(at, function).zip(sides.into_iter().chain(std::iter::repeat(true)));
            used.filter(|&(next, is_used)| is_used && counts.executed[next] > 0).map(|it| it.0)
        };
        let (mut order, mut is_found) = (Vec::new(), vec![false; function.len()]);
        let mut stack = vec![(start, ways(start))];
        is_found[0] = true;
        while let Some((at, rest)) = stack.last_mut() {
            match rest.find(|next| !std::mem::replace(&mut is_found[next - start], true)) {
                Some(next) => stack.push((next, ways(next))),
                None => {
                    order.push(*at);
                    stack.pop();
                }
            }
        }
        order.reverse();
        let mut numbers = vec![None; function.len()];
        order.iter().enumerate().for_each(|(number, at)| numbers[at - start] = Some(number));
        let mut neighbours = [(); 2].map(|()| vec![Vec::new(); order.len()]);
        for (from, &at) in order.iter().enumerate() {
            for to in ways(at).filter_map(|next| numbers[next - start]) {
                neighbours[0][from].push(to);
                neighbours[1][to].push(from);
            }
        }
        let seen = [(); 2].map(|()| vec![0; order.len()]);
        Self { start, numbers, dominators: dominators(&neighbours[1]), neighbours, seen, search: 0 }
    }

    /// Adds up the counts of those among `parts` of which none leads to another, the greatest first.
    /// A way through what they all come after does not count: that is a loop's next turn.
    pub fn exclusive_sum(&mut self, mut parts: Vec<(u64, usize)>) -> u64 {
        parts.sort_unstable_by(|a, b| b.cmp(a));
        let greatest = parts.first().map_or(0, |it| it.0);
        let number =
            |(count, at): (u64, usize)| Some((count, (*self.numbers.get(at - self.start)?)?));
        let parts: Vec<_> = parts.into_iter().filter_map(number).collect();
        let fork = parts.iter().map(|it| it.1).reduce(|a, b| meet(&self.dominators, a, b));
        if parts.iter().any(|it| Some(it.1) == fork) {
            return greatest;
        }
        self.search += 1;
        let mut sum = 0u64;
        for (count, part) in parts {
            if self.seen.iter().any(|seen| seen[part] == self.search) {
                continue;
            }
            sum = sum.saturating_add(count);
            for (neighbours, seen) in self.neighbours.iter().zip(&mut self.seen) {
                let mut work = vec![part];
                while let Some(at) = work.pop() {
                    if Some(at) != fork
                        && std::mem::replace(&mut seen[at], self.search) != self.search
                    {
                        work.extend(&neighbours[at]);
                    }
                }
            }
        }
        sum.max(greatest)
    }
}

/// By the iteration of Cooper, Harvey and Kennedy.
fn dominators(arrivals: &[Vec<usize>]) -> Vec<usize> {
    let mut dominators: Vec<usize> = vec![0];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (at, arrivals) in arrivals.iter().enumerate().skip(1) {
            let known = arrivals.iter().copied().filter(|&from| from < dominators.len());
            let found = known.reduce(|a, b| meet(&dominators, a, b)).unwrap_or(0);
            changed |= dominators.get(at) != Some(&found);
            dominators.resize(dominators.len().max(at + 1), 0);
            dominators[at] = found;
        }
    }
    dominators
}

fn meet(dominators: &[usize], mut a: usize, mut b: usize) -> usize {
    while a != b {
        (a, b) = (a.min(b), dominators[a.max(b)]);
    }
    a
}

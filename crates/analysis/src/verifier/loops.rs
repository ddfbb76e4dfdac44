//! A program's loops, and how much of the walk each has taken.

use std::collections::BTreeMap;

use perfdata::bpf_code::{Instruction, LOAD_CONSTANT, Submitted};

use super::walk::Walk;

/// Those with the most turns are measured, since each costs a pass over the program.
const MOST_LOOPS: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub struct Loop {
    /// The jumps back to its start, and then the branches that leave it. For a callback, the call.
    pub tests: Vec<u32>,
    /// On all paths together.
    pub turns: u64,
    /// With inner loops and the functions that it calls.
    pub walked: u64,
}

/// The costliest first.
pub fn loops(program: &Submitted, walk: &Walk) -> Vec<Loop> {
    if walk.walked().is_empty() {
        return Vec::new();
    }
    let graph = Graph { code: &program.instructions, walked: walk.walked() };
    let mut heads: Vec<_> = graph.back_edges(&program.function_starts()).into_iter().collect();
    heads.sort_by_key(|(head, _)| std::cmp::Reverse(walk.walked()[*head]));
    heads.truncate(MOST_LOOPS);

    // No function calls itself, so no instruction is twice in a stack.
    let mut with_callees = vec![0; graph.code.len()];
    for (stack, count) in walk.stacks() {
        stack.for_each(|at| with_callees[at as usize] += count);
    }
    let predecessors = graph.predecessors();
    let mut loops = Vec::new();
    for (head, latches) in heads {
        let inside = body(head, &latches, &predecessors, graph.code.len());
        let members = (0..inside.len()).filter(|&at| inside[at]);
        let exits = members.clone().filter(|&at| graph.next(at).any(|next| !inside[next]));
        loops.push(Loop {
            tests: latches.into_iter().chain(exits).map(|at| at as u32).collect(),
            turns: walk.walked()[head],
            walked: members.map(|at| with_callees[at]).sum(),
        });
    }
    for (at, call) in graph.code.iter().enumerate() {
        if call.calls_kernel() && with_callees[at] > walk.walked()[at] {
            let (turns, walked) = (walk.resumed[at].max(1), with_callees[at]);
            loops.push(Loop { tests: vec![at as u32], turns, walked });
        }
    }
    loops.retain(|it| it.turns > 1);
    loops.sort_by_key(|it| (std::cmp::Reverse(it.walked), it.tests.first().copied()));
    loops
}

/// What reaches a jump back to `head` without passing `head`.
fn body(head: usize, latches: &[usize], predecessors: &[(u32, u32)], len: usize) -> Vec<bool> {
    let (mut inside, mut pending) = (vec![false; len], latches.to_vec());
    inside[head] = true;
    while let Some(at) = pending.pop() {
        if !std::mem::replace(&mut inside[at], true) {
            let first = predecessors.partition_point(|&(to, _)| (to as usize) < at);
            let edges = predecessors[first..].iter().take_while(|&&(to, _)| to as usize == at);
            pending.extend(edges.map(|&(_, from)| from as usize));
        }
    }
    inside
}

/// The instructions that were walked.
struct Graph<'a> {
    code: &'a [Instruction],
    walked: &'a [u64],
}

impl Graph<'_> {
    fn next(&self, at: usize) -> impl Iterator<Item = usize> + use<> {
        let it = self.code[at];
        let following =
            it.falls_through().then_some(at + 1 + usize::from(it.code == LOAD_CONSTANT));
        let len = self.code.len();
        following.into_iter().chain(it.jump_target(at)).filter(move |&next| next < len)
    }

    /// Every edge as its end and its start, in order.
    fn predecessors(&self) -> Vec<(u32, u32)> {
        let walked = (0..self.code.len()).filter(|&at| self.walked[at] > 0);
        let edges = walked.flat_map(|at| self.next(at).map(move |next| (next as u32, at as u32)));
        let mut edges: Vec<_> = edges.collect();
        edges.sort_unstable();
        edges
    }

    /// The instructions that close a cycle, by the start of that. Compilers also jump backwards
    /// where there is no loop, so the direction of a jump does not tell.
    fn back_edges(&self, starts: &[u32]) -> BTreeMap<usize, Vec<usize>> {
        #[derive(Clone, Copy, PartialEq)]
        enum Visit {
            Not,
            Open,
            Done,
        }
        let (mut visits, mut found) = (vec![Visit::Not; self.code.len()], BTreeMap::new());
        for start in starts.iter().map(|&it| it as usize).filter(|&it| it < self.code.len()) {
            // Each with the number of its successors that were looked at.
            let mut open = vec![(start as u32, 0_u8)];
            while let Some((at, seen)) = open.pop() {
                let at = at as usize;
                let next = self.next(at).nth(seen.into());
                visits[at] = if next.is_some() { Visit::Open } else { Visit::Done };
                let Some(next) = next else { continue };
                open.push((at as u32, seen + 1));
                match visits[next] {
                    Visit::Not if self.walked[next] > 0 => open.push((next as u32, 0)),
                    Visit::Open => found.entry(next).or_insert_with(Vec::new).push(at),
                    _ => {}
                }
            }
        }
        found
    }
}

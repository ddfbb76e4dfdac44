//! Where counters go, and how every other count follows from them.
//!
//! From one join of ways to the next, code is a tree, and each run through it ends at one leaf: an
//! edge into a join, or an instruction that may leave. Only leaves are counted. A spanning tree
//! would need fewer counters, but also differences, which are wrong while a run is under way. Sums
//! never give a count to code that did not run.

use perfdata::extension::BpfCounts;

use crate::count::flow::{Edge, Flow};

/// What the count of an edge, or of an instruction that may leave, is equal to.
#[derive(Clone)]
enum Source {
    Nothing,
    Counter(u32),
    /// That of the instruction that it leads to, which has no other way in.
    Target(usize),
    /// It ends straight code, and these edges, all from earlier instructions, are the ways into that.
    Arrivals(Vec<Edge>),
}

pub struct Plan {
    /// By instruction: its way on, or itself if it may leave; and its jump.
    sources: Vec<[Source; 2]>,
    counters: u32,
}

impl Plan {
    pub fn new(flow: &Flow) -> Self {
        let all = || flow.indices(0..flow.code.len());
        let is_root = |at: usize| {
            flow.is_entry[at] || flow.arrivals[at].iter().any(|edge| flow.may_leave(edge.from))
        };
        let mut sources = vec![[Source::Nothing, Source::Nothing]; flow.code.len()];
        for at in all() {
            if flow.may_leave(at) {
                sources[at][0] = Source::Counter(0);
                continue;
            }
            for edge in flow.edges(at) {
                let is_only = flow.arrivals[edge.to].len() == 1 && !is_root(edge.to);
                sources[at][usize::from(edge.is_jump)] =
                    if is_only { Source::Target(edge.to) } else { Source::Counter(0) };
            }
        }
        for join in all().filter(|&at| flow.arrivals[at].len() > 1 && !is_root(at)) {
            let mut last = join;
            while let [Source::Target(next), Source::Nothing] = sources[last] {
                last = next;
            }
            if let [leaf @ Source::Counter(_), Source::Nothing]
            | [Source::Nothing, leaf @ Source::Counter(_)] = &mut sources[last]
                && flow.arrivals[join].iter().all(|edge| edge.from < join)
            {
                *leaf = Source::Arrivals(flow.arrivals[join].clone());
            }
        }
        let mut counters = 0;
        for source in sources.as_flattened_mut() {
            if let Source::Counter(number) = source {
                (*number, counters) = (counters, counters + 1);
            }
        }
        Self { sources, counters }
    }

    pub fn counters(&self) -> usize {
        self.counters as usize
    }

    /// The counter of the jump at `at`; else of its way on, or of itself if it may leave.
    pub(super) fn counter(&self, at: usize, is_jump: bool) -> Option<u32> {
        match self.sources[at][usize::from(is_jump)] {
            Source::Counter(number) => Some(number),
            _ => None,
        }
    }

    pub fn counts(&self, counters: &[u64]) -> BpfCounts {
        let len = self.sources.len();
        let mut edges = vec![[0u64; 2]; len];
        let (mut parents, mut unknown) = (vec![None; len], vec![0u8; len]);
        for (at, sources) in self.sources.iter().enumerate() {
            for (side, source) in sources.iter().enumerate() {
                match source {
                    Source::Nothing => {}
                    Source::Counter(number) => {
                        edges[at][side] = counters.get(*number as usize).copied().unwrap_or(0);
                    }
                    Source::Target(next) => {
                        parents[*next] = Some((at, side));
                        unknown[at] += 1;
                    }
                    Source::Arrivals(ways) => {
                        let counts = ways.iter().map(|it| edges[it.from][usize::from(it.is_jump)]);
                        edges[at][side] = counts.fold(0, u64::saturating_add);
                    }
                }
            }
        }
        let total = |[on, jump]: [u64; 2]| on.saturating_add(jump);
        let mut ready: Vec<usize> = (0..len).filter(|&at| unknown[at] == 0).collect();
        while let Some(at) = ready.pop() {
            let Some((parent, side)) = parents[at] else { continue };
            edges[parent][side] = total(edges[at]);
            unknown[parent] -= 1;
            ready.extend((unknown[parent] == 0).then_some(parent));
        }
        BpfCounts {
            executed: edges.iter().copied().map(total).collect(),
            taken: edges.iter().map(|[_, jump]| *jump).collect(),
            hits: Vec::new(),
        }
    }
}

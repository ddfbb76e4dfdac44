//! How often each instruction was walked under each chain of calls.

use rustc_hash::FxHashMap;

use super::stacks::Stack;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Step {
    pub at: u32,
    pub stack: Stack,
}

#[derive(Default)]
pub(super) struct Counts {
    /// For each instruction, under all calls together.
    pub all: Vec<u64>,
    /// Most instructions have no caller, so only the others are kept apart.
    called: FxHashMap<Step, u64>,
}

impl Counts {
    pub fn new(instructions: usize) -> Self {
        Self { all: vec![0; instructions], called: FxHashMap::default() }
    }

    pub fn add(&mut self, step: Step) {
        self.all[step.at as usize] += 1;
        if step.stack != Stack::ROOT {
            *self.called.entry(step).or_default() += 1;
        }
    }

    /// Takes back one that was added.
    pub fn remove(&mut self, step: Step) {
        self.all[step.at as usize] -= 1;
        self.called.entry(step).and_modify(|count| *count -= 1);
    }

    /// In the order of the instructions.
    pub fn steps(&self) -> impl Iterator<Item = (Step, u64)> {
        let mut called: Vec<_> = self.called.iter().map(|(&step, &count)| (step, count)).collect();
        called.sort_unstable();
        let (mut called, mut all) = (called.into_iter().peekable(), (0..).zip(&self.all));
        let mut rest = None;
        let steps = std::iter::from_fn(move || {
            let (at, left) = rest.take().or_else(|| all.next().map(|(at, &count)| (at, count)))?;
            let Some((step, count)) = called.next_if(|(step, _)| step.at == at) else {
                return Some((Step { at, stack: Stack::ROOT }, left));
            };
            rest = Some((at, left - count));
            Some((step, count))
        });
        steps.filter(|&(_, count)| count > 0)
    }
}

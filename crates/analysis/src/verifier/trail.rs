//! The way to the latest step of a verifier that joins states.
//!
//! It does not go depth first, so a block may go on from any earlier one. Each step therefore
//! keeps the one that it came from.

use super::counts::Step;

/// Past it, the start is forgotten.
const MOST_STEPS: usize = 1 << 20;

pub(super) struct Trail {
    /// Each with the place of the step before it.
    steps: Vec<(Step, Option<u32>)>,
    /// For each instruction, how often it is among the steps, and where it was last.
    visits: Vec<(u32, u32)>,
}

impl Trail {
    pub fn new(instructions: usize) -> Self {
        Self { steps: Vec::new(), visits: vec![(0, 0); instructions] }
    }

    pub fn restart(&mut self) {
        self.steps.drain(..).for_each(|(step, _)| self.visits[step.at as usize] = (0, 0));
    }

    /// `from` is the instruction that the log names at the start of a block.
    pub fn add(&mut self, step: Step, from: Option<u32>) {
        if self.steps.len() >= MOST_STEPS {
            self.restart();
        }
        let end = self.steps.len() as u32;
        let before = match from {
            // The log does not say which of several visits a block goes on from.
            Some(from) => self.visits.get(from as usize).filter(|it| it.0 == 1).map(|it| it.1),
            None => end.checked_sub(1),
        };
        let visits = &mut self.visits[step.at as usize];
        *visits = (visits.0 + 1, end);
        self.steps.push((step, before));
    }

    pub fn path(&self) -> Vec<Step> {
        let back = std::iter::successors(self.steps.last(), |(_, before)| {
            self.steps.get((*before)? as usize)
        });
        let mut path: Vec<_> = back.map(|&(step, _)| step).collect();
        path.reverse();
        path
    }
}

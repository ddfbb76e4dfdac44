//! What the verifier walked, from its log at level 2.

use std::io::{self, BufRead};

use perfdata::bpf_code::Submitted;

use super::counts::{Counts, Step};
use super::line::{self, Line};
use super::stacks::Stacks;
use super::walker::Walker;

/// Of the lines after the last instruction.
const MOST_LAST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Walk {
    stacks: Stacks,
    counts: Counts,
    /// For each instruction, the queued paths that were taken up from it.
    pub resumed: Vec<u64>,
    path: Vec<Step>,
    /// The log has its last line.
    pub(super) is_whole: bool,
    /// The last path ended as safe.
    pub(super) is_pruned: bool,
    /// The lines after the last instruction.
    pub(super) last_words: Vec<u8>,
}

impl Walk {
    /// Its memory follows the program, and not the log.
    pub fn read(program: &Submitted, log: impl BufRead) -> io::Result<Self> {
        let mut walker = Walker::new(&program.instructions, &program.function_starts());
        let (mut has_begun, mut from, mut previous) = (false, None, Line::Other);
        let mut last_words = Vec::new();
        line::for_each(log, |text| {
            let line = Line::parse(text);
            // The passes before the walk pad their numbers, so only their 0 is told from its 0.
            has_begun |= matches!(line, Line::Restart | Line::Walked { at: 0, .. });
            match line {
                _ if !has_begun => {}
                Line::Walked { at, has_state } => {
                    walker.step(at, from.take(), false);
                    if has_state {
                        walker.saw_state();
                    }
                }
                Line::State if matches!(previous, Line::Walked { has_state: false, .. }) => {
                    walker.saw_state();
                }
                Line::Pruned { at, from: origin } => walker.step(at, origin, true),
                Line::From(origin) => from = Some(origin),
                Line::Restart => {
                    from = None;
                    walker.restart();
                }
                Line::GaveUp { at } => walker.give_up(at, from.take()),
                Line::State | Line::End | Line::Other => {}
            }
            if matches!(line, Line::Walked { .. } | Line::Pruned { .. }) {
                last_words.clear();
            } else if last_words.len() < MOST_LAST_BYTES && !text.starts_with(b"mark_precise") {
                last_words.extend(text);
                last_words.push(b'\n');
            }
            previous = line;
        })?;

        let Walker { stacks, counts, resumed, path, is_pruned, .. } = walker;
        let is_whole = previous == Line::End;
        Ok(Self { stacks, counts, resumed, path, is_whole, is_pruned, last_words })
    }

    /// Frees the last path, which is of use only if it leads to a fault.
    pub fn forget_path(&mut self) {
        (self.path, self.last_words) = (Vec::new(), Vec::new());
    }

    /// For each instruction, how often it was walked.
    pub fn walked(&self) -> &[u64] {
        &self.counts.all
    }

    pub fn total(&self) -> u64 {
        self.walked().iter().sum()
    }

    /// Each instruction with the calls that led there, and how often it was walked under those.
    pub fn stacks(&self) -> impl Iterator<Item = (impl Iterator<Item = u32>, u64)> {
        self.counts.steps().map(|(step, count)| (self.stack(step), count))
    }

    /// The instructions of the last path, from its start.
    pub fn path(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.path.iter().map(|step| step.at)
    }

    /// The calls that led to the end of the last path, the innermost first.
    pub fn last_calls(&self) -> Vec<u32> {
        self.path.last().map_or(Vec::new(), |last| self.stacks.calls(last.stack).collect())
    }

    fn stack(&self, step: Step) -> impl Iterator<Item = u32> {
        std::iter::once(step.at).chain(self.stacks.calls(step.stack))
    }
}

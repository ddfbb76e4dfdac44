//! What the verifier walked, from its log at level 2.

use std::io::{self, BufRead};

use perfdata::bpf_code::Submitted;

use super::counts::{Counts, Step};
use super::line::{self, Line};
use super::stacks::{Stack, Stacks};
use super::trail::Trail;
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
    last_calls: Vec<u32>,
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
                    if text.starts_with(b"from -1 ") {
                        let new = || Trail::new(program.instructions.len());
                        walker.trail.get_or_insert_with(new).restart();
                    }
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

        let Walker { stacks, counts, resumed, path, trail, is_pruned, .. } = walker;
        let last_calls = path.last().map_or(Vec::new(), |last| stacks.calls(last.stack).collect());
        let path = trail.map_or(path, |trail| trail.path());
        let is_whole = previous == Line::End;
        Ok(Self { stacks, counts, resumed, path, last_calls, is_whole, is_pruned, last_words })
    }

    /// Keeps its counts, and takes the last path and words from another log of the same program.
    pub fn end_as(&mut self, other: Self) {
        let Self { path, last_calls, is_whole, is_pruned, last_words, .. } = other;
        (self.path, self.last_calls, self.last_words) = (path, last_calls, last_words);
        (self.is_whole, self.is_pruned) = (is_whole, is_pruned);
    }

    /// Frees the last path, which is of use only if it leads to a fault.
    pub fn forget_path(&mut self) {
        (self.path, self.last_calls, self.last_words) = Default::default();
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

    /// Whether the last path goes back to where the verifier began.
    pub fn path_has_start(&self, program: &Submitted) -> bool {
        let starts = program.function_starts();
        self.path.first().is_some_and(|it| it.stack == Stack::ROOT && starts.contains(&it.at))
    }

    /// The calls that led to the end of the last path, the innermost first.
    pub fn last_calls(&self) -> Vec<u32> {
        self.last_calls.clone()
    }

    fn stack(&self, step: Step) -> impl Iterator<Item = u32> {
        std::iter::once(step.at).chain(self.stacks.calls(step.stack))
    }
}

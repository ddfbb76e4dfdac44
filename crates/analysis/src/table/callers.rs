//! The stacks under the entries of a table, and the trees that they merge into.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::keys::source_line;
use super::query::{CallGraph, Label, Query};
use crate::{Frame, Location, LocationId, Recording, Total};

/// Stacks as lists of labels.
#[derive(Default)]
pub struct Callers {
    labels: Vec<String>,
    numbers: FxHashMap<String, u32>,
    /// The labels of each location's frames.
    at: FxHashMap<LocationId, Vec<u32>>,
    /// One stack after another, each in the order that it is printed in.
    frames: Vec<u32>,
    /// Where each stack starts in `frames`, and what was sampled there.
    stacks: Vec<(Range<usize>, Total)>,
}

/// One stack, without its first frames. An entry has one for each stack that it is in.
#[derive(Clone, Copy)]
pub struct Path {
    stack: u32,
    skipped: u32,
}

/// Frames that follow each other in every path through the first of them.
pub struct Branch {
    pub labels: Vec<u32>,
    pub total: Total,
    /// What follows, still to be merged.
    pub paths: Vec<Path>,
}

impl Callers {
    pub(super) fn add(
        &mut self,
        query: &Query,
        graph: &CallGraph,
        recording: &Recording,
        stack: &[LocationId],
        total: Total,
    ) -> Path {
        let start = self.frames.len();
        for &at in query.cut(stack) {
            let known = self.at.entry(at).or_default();
            if known.is_empty() {
                for frame in
                    query.policy.frames(recording, at, graph.label != Label::Function).iter()
                {
                    let text = label(frame, recording.location(at), graph.label, query.full_paths);
                    let number = self.numbers.entry(text).or_insert_with_key(|text| {
                        self.labels.push(text.clone());
                        self.labels.len() as u32 - 1
                    });
                    known.push(*number);
                }
            }
            self.frames.extend_from_slice(known);
        }
        if graph.from_caller {
            self.frames[start..].reverse();
        }
        self.stacks.push((start..self.frames.len(), total));
        Path { stack: self.stacks.len() as u32 - 1, skipped: 0 }
    }

    /// The part of a whole stack that is shown under the entry of one frame, which is counted from
    /// the leaf.
    #[inline]
    pub(super) fn part(&self, whole: Path, frame: Option<usize>, graph: &CallGraph) -> Path {
        let skipped = match frame {
            None => 0,
            Some(frame) if graph.from_caller => self.get(whole).0.len() - frame - 1,
            Some(frame) => frame,
        };
        Path { skipped: skipped as u32, ..whole }
    }

    /// Its labels, and what was sampled there.
    #[inline]
    fn get(&self, path: Path) -> (&[u32], Total) {
        let (Range { start, end }, total) = self.stacks[path.stack as usize];
        (&self.frames[start + path.skipped as usize..end], total)
    }

    pub fn label(&self, number: u32) -> &str {
        &self.labels[number as usize]
    }

    /// Merges paths by their first label, the costliest first. Those that `keep` refuses are dropped.
    pub fn branches(&self, paths: &[Path], keep: impl Fn(Total) -> bool) -> Vec<Branch> {
        // Loops of their own, whose misses of the processor's cache overlap.
        let found: Vec<_> = paths.iter().map(|&path| self.get(path)).collect();
        let firsts: Vec<_> = found.iter().map(|(labels, _)| labels.first().copied()).collect();
        let mut totals = FxHashMap::<u32, Total>::default();
        for (first, (_, total)) in firsts.iter().zip(&found) {
            first.inspect(|&label| *totals.entry(label).or_default() += *total);
        }
        let kept = totals.into_iter().filter(|&(_, total)| keep(total));
        let mut kept: FxHashMap<_, _> =
            kept.map(|(label, total)| (label, (total, Vec::new()))).collect();
        for (first, &path) in firsts.iter().zip(paths) {
            if let Some((_, paths)) = first.and_then(|label| kept.get_mut(&label)) {
                paths.push(path);
            }
        }
        let mut branches: Vec<_> =
            kept.into_values().map(|(total, paths)| self.branch(total, paths)).collect();
        branches.sort_by_key(|branch| (Reverse(branch.total.period), self.label(branch.labels[0])));
        branches
    }

    fn branch(&self, total: Total, mut paths: Vec<Path>) -> Branch {
        let mut shared = self.get(paths[0]).0;
        for &path in &paths {
            let labels = self.get(path).0.iter();
            shared = &shared[..labels.zip(shared).take_while(|(a, b)| a == b).count()];
            if shared.len() == 1 {
                break;
            }
        }
        paths.iter_mut().for_each(|path| path.skipped += shared.len() as u32);
        Branch { labels: shared.to_vec(), total, paths }
    }

    /// Merges the paths that are equal, the costliest first.
    pub fn distinct(&self, paths: &[Path]) -> Vec<(&[u32], Total)> {
        let mut totals = FxHashMap::<&[u32], Total>::default();
        for (labels, total) in paths.iter().map(|&path| self.get(path)) {
            *totals.entry(labels).or_default() += total;
        }
        let mut distinct: Vec<_> = totals.into_iter().collect();
        distinct.sort_by_key(|(labels, total)| (Reverse(total.period), *labels));
        distinct
    }
}

fn label(frame: &Frame, at: &Location, label: Label, full_paths: bool) -> String {
    let Some(name) = frame.symbol.as_deref() else { return format!("{:#x}", at.offset) };
    let place = match (label, frame.line) {
        (Label::Function, _) | (Label::Srcline, None) => String::new(),
        (Label::Address, None) => format!(" +{}", frame.symbol_offset),
        (_, Some(_)) => format!(" {}", source_line(frame, at, full_paths)),
    };
    format!("{name}{place}{}", if frame.inlined { " (inlined)" } else { "" })
}

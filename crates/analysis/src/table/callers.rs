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
    stacks: Vec<u32>,
}

/// A part of one stack, and what was sampled there.
#[derive(Clone)]
pub struct Path {
    labels: Range<usize>,
    total: Total,
}

/// Frames that follow each other in every path through the first of them.
pub struct Branch {
    pub labels: Vec<u32>,
    pub total: Total,
    /// What follows, still to be merged.
    pub paths: Vec<Path>,
}

impl Path {
    /// The part that is shown under the entry of one frame, which is counted from the leaf.
    pub(super) fn from(&self, frame: Option<usize>, graph: &CallGraph) -> Self {
        let Range { start, end } = self.labels;
        let start = match frame {
            None => start,
            Some(frame) if graph.from_caller => end - frame - 1,
            Some(frame) => start + frame,
        };
        Self { labels: start..end, total: self.total }
    }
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
        let start = self.stacks.len();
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
            self.stacks.extend_from_slice(known);
        }
        if graph.from_caller {
            self.stacks[start..].reverse();
        }
        Path { labels: start..self.stacks.len(), total }
    }

    pub fn label(&self, number: u32) -> &str {
        &self.labels[number as usize]
    }

    /// Merges paths by their first label, the costliest first. Those that `keep` refuses are dropped.
    pub fn branches(&self, paths: &[Path], keep: impl Fn(Total) -> bool) -> Vec<Branch> {
        let mut by_label = FxHashMap::<u32, (Total, Vec<Path>)>::default();
        for path in paths.iter().filter(|path| !path.labels.is_empty()) {
            let (total, paths) = by_label.entry(self.stacks[path.labels.start]).or_default();
            *total += path.total;
            paths.push(path.clone());
        }
        let kept = by_label.into_values().filter(|(total, _)| keep(*total));
        let mut branches: Vec<_> = kept.map(|(total, paths)| self.branch(total, paths)).collect();
        branches.sort_by_key(|branch| (Reverse(branch.total.period), self.label(branch.labels[0])));
        branches
    }

    fn branch(&self, total: Total, mut paths: Vec<Path>) -> Branch {
        let mut shared = &self.stacks[paths[0].labels.clone()];
        for path in &paths {
            let labels = self.stacks[path.labels.clone()].iter();
            shared = &shared[..labels.zip(shared).take_while(|(a, b)| a == b).count()];
        }
        paths.iter_mut().for_each(|path| path.labels.start += shared.len());
        Branch { labels: shared.to_vec(), total, paths }
    }

    /// Merges the paths that are equal, the costliest first.
    pub fn distinct(&self, paths: &[Path]) -> Vec<(&[u32], Total)> {
        let mut totals = FxHashMap::<&[u32], Total>::default();
        for path in paths {
            let total = totals.entry(&self.stacks[path.labels.clone()]).or_default();
            *total += path.total;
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

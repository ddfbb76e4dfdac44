//! How much work each recording did, so that their costs can be set side by side.

use std::collections::BTreeMap;
use std::sync::Arc;

use perfdata::attr::flag;

use super::Cost;
use super::noise::mean;
use crate::Selection;
use crate::waits::{Kind, View};
use crate::{Profile, Recording, Replay, Row, programs};

/// Lengths or totals that are this close were probably fixed, and are no result of the work.
const ALIKE: f64 = 0.05;

/// A span's waits are measured, not sampled. One is taken to vary by this part of its length.
const WAIT_SPREAD: f64 = 0.25;

/// What the figures of a comparison are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Basis {
    /// Parts of each recording's own total.
    Share,
    /// Whole costs, of runs that did the same work.
    Total,
    /// Costs for each second, of recordings that lasted as long as their user chose.
    Second,
    /// Costs for each span.
    Span,
    /// Costs for equal work, which the typical function stands for.
    Typical,
}

/// One recording of a comparison.
pub struct Run {
    /// It has ended.
    replay: Replay,
    pub profile: Profile,
    pub selection: Selection,
    pub(super) weights: Weights,
}

/// What a recording's costs are multiplied by.
pub(super) struct Weights {
    /// For the BPF programs that are compared by the run.
    pub programs: BTreeMap<Arc<str>, f64>,
    pub rest: f64,
    pub has_idling: bool,
    pub has_waits: bool,
}

impl Run {
    pub fn new(replay: Replay, profile: Profile, selection: Selection) -> Self {
        let weights =
            Weights { programs: BTreeMap::new(), rest: 1.0, has_idling: true, has_waits: true };
        Self { replay, profile, selection, weights }
    }

    pub fn recording(&self) -> Recording<'_> {
        self.replay.recording()
    }

    /// The cost of each of the table's rows, in their order, as the comparison weighs it.
    pub fn costs(&self) -> Vec<(Row, Cost)> {
        let (recording, Self { profile, selection, weights, .. }) = (&self.recording(), self);
        let weighed = selection.rows(profile).map(|row| {
            let stack = profile.stack(row.stack);
            let is_wait = Kind::is_wait(&recording.events()[usize::from(row.event)]);
            let weight = if (is_wait && !weights.has_waits)
                || (!weights.has_idling && crate::is_idling(recording, row.thread, stack[0]))
            {
                0.0
            } else if weights.programs.is_empty() {
                weights.rest
            } else {
                let depth = programs::innermost(recording, stack);
                let name = depth.map(|depth| programs::name_at(recording, stack[depth]));
                *name.and_then(|name| weights.programs.get(&name)).unwrap_or(&weights.rest)
            };
            let mut cost = Cost::of(row);
            if is_wait && profile.charged_spans > 0 {
                cost =
                    cost.measured_as(row.period as f64, row.samples as f64 / WAIT_SPREAD.powi(2));
            }
            (*row, cost.times(weight))
        });
        weighed.collect()
    }

    /// Whether its costs were counted, and not sampled.
    pub fn is_exact(&self) -> bool {
        self.selection.is_exact(&self.recording())
    }

    /// Whether it has `-p`, `-a` or the like. Only a command is followed from its `exec` on.
    pub(super) fn is_attached(&self) -> bool {
        let events = self.recording().events();
        !self.recording().about.header.features.command_line.is_empty()
            && !events.iter().any(|event| event.attr.has(flag::ENABLE_ON_EXEC))
    }

    /// In nanoseconds, within `--time`.
    fn length(&self) -> f64 {
        let (start, end) = self.recording().about.span();
        let (mut spans, mut length, mut reached) = (self.profile.filter.times.0.clone(), 0, start);
        spans.extend(spans.is_empty().then_some(start..=end));
        spans.sort_by_key(|span| *span.start());
        for span in spans {
            let until = end.min(*span.end());
            length += self.recording().about.time_on(reached.max(*span.start()), until);
            reached = reached.max(until);
        }
        length.max(1) as f64
    }
}

/// The arguments of the command that a recording lasted for, unless that only lets time pass.
fn job(command_line: &[String]) -> Option<&[String]> {
    let dashes = command_line.iter().position(|word| word == "--")?;
    let (program, arguments) = command_line[dashes + 1..].split_first()?;
    (!matches!(program.rsplit('/').next()?, "sleep" | "timeout")).then_some(arguments)
}

pub(super) fn are_alike(values: impl IntoIterator<Item = f64>) -> bool {
    let (least, most) = (values.into_iter())
        .fold((f64::INFINITY, 0.0), |(least, most), it| (it.min(least), it.max(most)));
    most <= least * (1.0 + ALIKE)
}

pub(super) fn are_equally_long(sides: &[Vec<Run>; 2]) -> bool {
    are_alike(sides.iter().flatten().map(Run::length))
}

pub(super) fn are_of_spans(sides: &[Vec<Run>; 2]) -> bool {
    sides.iter().flatten().all(|run| run.profile.charged_spans > 0)
}

/// A command's length is a result of its work, and so is that of one job run beside `-a` or `-p`.
pub(super) fn basis_of_costs(sides: &[Vec<Run>; 2]) -> Basis {
    let runs = || sides.iter().flatten();
    let mut jobs = runs().map(|run| job(&run.recording().about.header.features.command_line));
    let is_one_job = jobs.next().flatten().is_some_and(|first| jobs.all(|job| job == Some(first)));
    if is_one_job || !runs().any(Run::is_attached) { Basis::Total } else { Basis::Second }
}

/// Sets the weights of everything but counted BPF programs.
pub(super) fn weigh(sides: &mut [Vec<Run>; 2], basis: Basis) {
    let old_length = mean(&sides[0].iter().map(Run::length).collect::<Vec<_>>());
    let old_spans =
        mean(&Vec::from_iter(sides[0].iter().map(|it| it.profile.charged_spans as f64)));
    for run in sides.iter_mut().flatten() {
        if basis == Basis::Span {
            run.weights.rest = old_spans / run.profile.charged_spans as f64;
        }
        // Idling, and waiting in a fixed time, are what is left over: a speed-up makes them grow.
        run.weights.has_idling = false;
        if basis == Basis::Second {
            run.weights.has_waits = run.selection.view != Some(View::Wall);
            run.weights.rest = old_length / run.length();
        }
    }
}

/// How many times as much work the new side did in a fixed time, judged by the typical function.
/// `functions` has the old and the new cost of each, in percent of the old total. Of two middle
/// ones it takes that which blames less.
pub(super) fn typical_ratio(functions: impl Iterator<Item = (f64, f64)>) -> f64 {
    const SMALLEST_PERCENT: f64 = 1.0;
    let measurable = functions.filter(|(old, new)| old.min(*new) >= SMALLEST_PERCENT);
    let mut ratios: Vec<f64> = measurable.map(|(old, new)| new / old).collect();
    ratios.sort_by(f64::total_cmp);
    ratios.get(ratios.len() / 2).copied().unwrap_or(1.0)
}

//! One line for each program: what sampling saw of it, and what the kernel counted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use perfdata::attr::{flag, kind};
use perfdata::extension::BpfStats;
use rustc_hash::{FxHashMap, FxHashSet};

use super::blind_spots::{self, Exposure};
use super::{Loader, innermost, name, name_at};
use crate::{LocationId, Profile, Recording, Total};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    /// The copies of a program are one.
    ByName,
    ById,
}

#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub name: Arc<str>,
    /// Such as `xdp`. `None` if the program was not saved.
    pub kind: Option<&'static str>,
    /// Of every copy that was loaded, sampled or not.
    pub ids: Vec<u32>,
    /// How many different programs have this name.
    pub builds: usize,
    /// With the helpers that it calls.
    pub cost: Total,
    /// In its own instructions.
    pub own: Total,
    pub attachments: BTreeSet<String>,
    pub loaders: BTreeSet<Loader>,
    pub tail_calls: BTreeSet<TailCall>,
    /// `None` without run-time statistics.
    pub kernel: Option<KernelRuns>,
    /// Why it may have run although it has no samples.
    pub not_sampled: Option<NotSampled>,
    /// Every copy has been unloaded.
    pub ended: bool,
}

/// A program that another can lead to.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TailCall {
    pub table: Arc<str>,
    pub slot: u32,
    pub program: Arc<str>,
}

/// The kernel's own account. It covers the whole machine, and charges a tail call to its caller.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct KernelRuns {
    pub runs: u64,
    pub nanoseconds: u64,
    /// How long the kernel was counting, in nanoseconds.
    pub span: u64,
    /// Some runs before an unload are not counted.
    pub partial: bool,
    /// What sampling makes of the same time. `None` if the event does not measure time.
    pub sampled_nanoseconds: Option<u64>,
    /// The two differ by more than chance and the cost of counting explain.
    pub disagrees: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NotSampled {
    InterruptsOff,
    /// It traces the kernel, and may have been idle or hidden.
    Uncertain,
    /// The kernel counted runs.
    Ran,
}

impl NotSampled {
    /// A stable name for programs to test.
    pub fn code(self) -> &'static str {
        match self {
            Self::InterruptsOff => "interrupts-off",
            Self::Uncertain => "idle-or-hidden",
            Self::Ran => "ran",
        }
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::InterruptsOff => "runs with interrupts off",
            Self::Uncertain => "idle, or runs with interrupts off",
            Self::Ran => "ran, but no sample fell in it",
        }
    }
}

/// Every program of the recording, the costliest first.
pub fn summarize(
    recording: &mut Recording,
    profile: &Profile,
    events: &[usize],
    grouping: Grouping,
) -> Vec<Summary> {
    let key = |name: &Arc<str>, id| (name.clone(), (grouping == Grouping::ById).then_some(id));
    let mut groups = BTreeMap::<_, Summary>::new();
    let mut ids: Vec<u32> = recording.bpf.programs().map(|program| program.id).collect();
    ids.sort_unstable();
    for id in ids {
        groups.entry(key(&name(recording, id), id)).or_default().ids.push(id);
    }

    let mut by_location = FxHashMap::<LocationId, (Total, Total)>::default();
    // The kernel's time for a program includes the programs that run inside it.
    let mut on_stack = FxHashMap::<u32, Total>::default();
    for row in profile.rows.iter().filter(|row| events.contains(&row.event.into())) {
        let stack = profile.stack(row.stack);
        let programs = stack.iter().filter_map(|&id| recording.location(id).module.program());
        for id in programs.collect::<BTreeSet<_>>() {
            on_stack.entry(id).or_default().add(row.samples, row.period);
        }
        let Some(depth) = innermost(recording, stack) else { continue };
        let (cost, own) = by_location.entry(stack[depth]).or_default();
        cost.add(row.samples, row.period);
        if depth == 0 {
            own.add(row.samples, row.period);
        }
    }
    for (location, (cost, own)) in by_location {
        let id = recording.location(location).module.program();
        let group = groups.entry(key(&name_at(recording, location), id.unwrap_or(0))).or_default();
        group.cost.add(cost.samples, cost.period);
        group.own.add(own.samples, own.period);
        if let Some(id) =
            id.filter(|id| recording.bpf.program(*id).is_none() && !group.ids.contains(id))
        {
            group.ids.push(id);
        }
    }

    let clock = events.first().and_then(|&event| Clock::of(recording, profile, event));
    let mut sampling = events.iter().filter_map(|&event| recording.events().get(event));
    let maskable = sampling.any(|event| blind_spots::is_maskable(recording, event));
    let mut summaries = Vec::with_capacity(groups.len());
    for ((name, _), mut summary) in groups {
        summary.name = name;
        let exposure = describe(recording, &mut summary);
        summary.kernel = kernel_runs(recording, &summary.ids, &on_stack, clock);
        summary.not_sampled = match (summary.kernel.map(|kernel| kernel.runs), exposure) {
            _ if summary.cost.samples > 0 => None,
            (Some(0), _) | (_, None) => None,
            (_, Some(Exposure::InterruptsOff)) if maskable => Some(NotSampled::InterruptsOff),
            (Some(_), _) => Some(NotSampled::Ran),
            (None, Some(Exposure::Uncertain)) if maskable => Some(NotSampled::Uncertain),
            (None, _) => None,
        };
        summaries.push(summary);
    }
    let run_time = |summary: &Summary| summary.kernel.map_or(0, |kernel| kernel.nanoseconds);
    summaries.sort_by_key(|summary| std::cmp::Reverse((summary.cost.period, run_time(summary))));
    summaries
}

/// Fills in what the copies have in common. Returns how hidden the most hidden one is, or `None`
/// if they are all the profiler's own.
fn describe(recording: &mut Recording, summary: &mut Summary) -> Option<Exposure> {
    let (mut tags, mut exposure) = (FxHashSet::default(), None);
    summary.ended = !summary.ids.is_empty();
    for &id in &summary.ids {
        summary.tail_calls.extend(tail_calls(recording, id).into_iter().map(|(call, _)| call));
        let programs = &recording.programs;
        summary.attachments.extend(programs.attachments(id).map(ToString::to_string));
        summary.loaders.extend(programs.loader(id).cloned());
        summary.ended &= programs.lives.get(&id).is_some_and(|life| life.unloaded);
        let Some(program) = recording.bpf.program(id) else { continue };
        // A program that was missed has only the tags of its functions, which hash other things.
        if program.kind != 0 {
            summary.kind = Some(program.kind_name());
            tags.insert(program.tag);
        }
        if !blind_spots::is_perfbees(recording, program) {
            exposure = exposure.max(Some(blind_spots::exposure(recording, program)));
        }
    }
    summary.builds = tags.len().max(1);
    exposure
}

/// The programs that one can lead to by a tail call, with their ids.
pub fn tail_calls(recording: &mut Recording, id: u32) -> Vec<(TailCall, u32)> {
    let tables = &recording.programs.tables;
    let Some(program) = recording.bpf.program(id) else { return Vec::new() };
    let mut held: Vec<u32> =
        program.map_ids.iter().copied().filter(|map| tables.contains_key(map)).collect();
    if held.is_empty() {
        return Vec::new();
    }
    let has_code = !program.translated.is_empty();
    if let Some(sites) = super::call_sites(recording, id).filter(|_| has_code) {
        held.retain(|&map| sites.tail_call_tables.iter().any(|it| it.is_none_or(|it| it == map)));
    }
    let mut calls = Vec::new();
    for map in held {
        let table = recording.programs.maps.get(&map).map(|map| map.name.as_str().into());
        let table: Arc<str> = table.unwrap_or_else(|| format!("map {map}").into());
        for (slot, target) in recording.programs.tables[&map].clone() {
            let call = TailCall { table: table.clone(), slot, program: name(recording, target) };
            calls.push((call, target));
        }
    }
    calls
}

/// Turns samples into time.
#[derive(Clone, Copy)]
struct Clock {
    /// Nanoseconds from one sample to the next.
    interval: f64,
    period_is_time: bool,
}

impl Clock {
    fn of(recording: &Recording, profile: &Profile, index: usize) -> Option<Self> {
        let (event, total) = (recording.events().get(index)?, profile.total(index));
        let attr = &event.attr;
        let is_cycles = attr.kind == kind::HARDWARE && attr.config == 0;
        if attr.has(flag::EXCLUDE_KERNEL) || total.samples == 0 {
            None
        } else if blind_spots::is_clock(event) {
            Some(Self {
                interval: total.period as f64 / total.samples as f64,
                period_is_time: true,
            })
        } else {
            let interval = 1e9 / attr.sample_period.max(1) as f64;
            (is_cycles && attr.has(flag::FREQ)).then_some(Self { interval, period_is_time: false })
        }
    }

    fn time(self, total: &Total) -> f64 {
        if self.period_is_time { total.period as f64 } else { total.samples as f64 * self.interval }
    }
}

fn kernel_runs(
    recording: &mut Recording,
    ids: &[u32],
    on_stack: &FxHashMap<u32, Total>,
    clock: Option<Clock>,
) -> Option<KernelRuns> {
    let mut sum = None::<KernelRuns>;
    for life in ids.iter().filter_map(|id| recording.programs.lives.get(id)) {
        let Some(now) = life.stats else { continue };
        let before =
            life.forgotten_stats.unwrap_or(BpfStats { until: now.from, ..Default::default() });
        let sum = sum.get_or_insert_default();
        sum.runs = sum.runs.saturating_add(now.runs.saturating_sub(before.runs));
        sum.nanoseconds =
            sum.nanoseconds.saturating_add(now.nanoseconds.saturating_sub(before.nanoseconds));
        sum.span = sum.span.max(now.until.saturating_sub(before.until));
        sum.partial |= now.partial;
    }
    let mut sum = sum?;
    // Without runs it was idle, or only reached through another program.
    let Some(clock) = clock.filter(|_| sum.runs > 0) else { return Some(sum) };

    let mut chain: FxHashSet<u32> = ids.iter().copied().collect();
    let mut unvisited = ids.to_vec();
    while let Some(id) = unvisited.pop() {
        let targets = tail_calls(recording, id).into_iter().map(|(_, target)| target);
        unvisited.extend(targets.filter(|&target| chain.insert(target)));
    }
    let time = |id: &u32| on_stack.get(id).map_or(0.0, |total| clock.time(total));
    // Other programs may lead to the same tail calls, so their time is only an upper bound.
    let (least, most) = (ids.iter().map(time).sum(), chain.iter().map(time).sum::<f64>());
    sum.sampled_nanoseconds = Some(most as u64);
    sum.disagrees = disagree(&sum, least, most, clock.interval);
    Some(sum)
}

fn disagree(kernel: &KernelRuns, least: f64, most: f64, interval: f64) -> bool {
    /// The kernel reads its clock twice a run, and part of that is inside what it measures.
    const CLOCK_NANOSECONDS: f64 = 50.0;
    const TOLERANCE: f64 = 0.25;
    const STANDARD_ERRORS: f64 = 4.0;

    let counted = kernel.nanoseconds as f64;
    let exceeds = |larger: f64, smaller: f64| {
        larger - smaller > TOLERANCE * larger + STANDARD_ERRORS * (larger * interval).sqrt()
    };
    let without_clock = (counted - kernel.runs as f64 * CLOCK_NANOSECONDS).max(0.0);
    exceeds(without_clock, most) || !kernel.partial && exceeds(least, counted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_gap_beyond_chance_is_a_disagreement() {
        let check = |counted_ms: u64, sampled_ms: f64| {
            let kernel = KernelRuns {
                runs: 1000,
                nanoseconds: counted_ms * 1_000_000,
                ..Default::default()
            };
            disagree(&kernel, sampled_ms * 1e6, sampled_ms * 1e6, 250_000.0)
        };
        assert!(check(93, 0.0) && check(100, 300.0));
        assert!(!check(2, 0.0) && !check(100, 90.0));
    }
}

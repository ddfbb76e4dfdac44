//! One line for each program: what sampling saw of it, and what the kernel counted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use perfdata::attr::flag;
use perfdata::extension::BpfStats;
use rustc_hash::{FxHashMap, FxHashSet};

use super::blind_spots::{self, Exposure};
use super::{Loader, TailCall, innermost, name, name_at, reachable, tail_calls};
use crate::split_event::is_cycles;
use crate::waits::Kind;
use crate::{Cost, LocationId, Profile, Recording, Total};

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

impl Summary {
    /// Its cost, as its own and that of its helpers.
    pub fn split_cost(&self) -> Cost {
        let samples = self.cost.samples - self.own.samples;
        Cost {
            own: self.own,
            called: Total { samples, period: self.cost.period - self.own.period },
        }
    }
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

impl KernelRuns {
    pub fn nanoseconds_per_run(&self) -> Option<f64> {
        (self.runs > 0).then(|| self.nanoseconds as f64 / self.runs as f64)
    }

    pub fn runs_per_second(&self) -> Option<f64> {
        (self.span > 0).then(|| self.runs as f64 * 1e9 / self.span as f64)
    }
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

/// Every program of the recording, the costliest first. perfbee's own and libbpf's tests of the
/// kernel are listed only if sampled.
pub fn summarize(
    recording: &Recording,
    profile: &Profile,
    events: &[usize],
    grouping: Grouping,
) -> Vec<Summary> {
    let key = |name: &Arc<str>, id| (name.clone(), (grouping == Grouping::ById).then_some(id));
    let mut groups = BTreeMap::<_, Summary>::new();
    let listed =
        recording.names.bpf.programs().filter(|it| blind_spots::is_of_interest(recording, it));
    let mut ids: Vec<u32> = listed.map(|program| program.id).collect();
    ids.sort_unstable();
    for id in ids {
        groups.entry(key(&name(recording, id), id)).or_default().ids.push(id);
    }

    let mut by_location = FxHashMap::<LocationId, (Total, Total)>::default();
    // The kernel's time for a program includes the programs that run inside it.
    let mut on_stack = FxHashMap::<u32, Total>::default();
    for row in profile.rows.iter().filter(|row| events.contains(&row.event.into())) {
        let stack = profile.stack(row.stack);
        let is_running = !Kind::is_wait(&recording.events()[usize::from(row.event)]);
        let programs = stack
            .iter()
            .filter(|_| is_running)
            .filter_map(|&id| recording.location(id).module.program());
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
        if let Some((id, Err(at))) = id.map(|id| (id, group.ids.binary_search(&id))) {
            group.ids.insert(at, id);
        }
    }

    let clock = events.iter().find_map(|&event| Clock::of(recording, profile, event));
    let mut sampling = events.iter().filter_map(|&event| recording.events().get(event));
    let maskable = sampling.any(|event| blind_spots::is_maskable(recording, event));
    let mut summaries = Vec::with_capacity(groups.len());
    for ((name, _), mut summary) in groups {
        summary.name = name;
        let exposure = describe(recording, &mut summary);
        summary.kernel = kernel_runs(recording, &summary.ids, &on_stack, clock);
        summary.not_sampled = match (summary.kernel.map(|kernel| kernel.runs), exposure) {
            _ if summary.cost.samples > 0 => None,
            (Some(0), _) => None,
            (_, Exposure::InterruptsOff) if maskable => Some(NotSampled::InterruptsOff),
            // A filter may have dropped its samples.
            _ if !profile.filter.is_empty() => None,
            (Some(_), _) => Some(NotSampled::Ran),
            (None, Exposure::Uncertain) if maskable => Some(NotSampled::Uncertain),
            (None, _) => None,
        };
        summaries.push(summary);
    }
    let run_time = |summary: &Summary| summary.kernel.map_or(0, |kernel| kernel.nanoseconds);
    summaries.sort_by_key(|summary| std::cmp::Reverse((summary.cost.period, run_time(summary))));
    summaries
}

/// Fills in what the copies have in common. Returns how hidden the most hidden one is.
fn describe(recording: &Recording, summary: &mut Summary) -> Exposure {
    let (mut tags, mut exposure) = (FxHashSet::default(), Exposure::Visible);
    summary.ended = !summary.ids.is_empty();
    summary.tail_calls = tail_calls(recording, &summary.ids);
    for &id in &summary.ids {
        let programs = &recording.about.programs;
        summary.attachments.extend(programs.attachments(id).map(ToString::to_string));
        summary.loaders.extend(programs.loader(id).cloned());
        summary.ended &= programs.lives.get(&id).is_some_and(|life| life.unloaded);
        let Some(program) = recording.names.bpf.program(id) else { continue };
        // A program that was missed has only the tags of its functions, which hash other things.
        if program.kind != 0 {
            summary.kind = Some(program.kind_name());
            tags.insert(program.tag);
        }
        exposure = exposure.max(blind_spots::exposure(recording, program));
    }
    summary.builds = tags.len().max(1);
    exposure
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
        // The kernel's figures cannot be filtered, so nothing could be set beside them.
        if attr.has(flag::EXCLUDE_KERNEL) || total.samples == 0 || !profile.filter.is_empty() {
            None
        } else if event.attr.is_clock() {
            Some(Self {
                interval: total.period as f64 / total.samples as f64,
                period_is_time: true,
            })
        } else {
            let interval = 1e9 / attr.sample_period.max(1) as f64;
            (is_cycles(event) && attr.has(flag::FREQ))
                .then_some(Self { interval, period_is_time: false })
        }
    }

    fn time(self, total: &Total) -> f64 {
        if self.period_is_time { total.period as f64 } else { total.samples as f64 * self.interval }
    }
}

fn kernel_runs(
    recording: &Recording,
    ids: &[u32],
    on_stack: &FxHashMap<u32, Total>,
    clock: Option<Clock>,
) -> Option<KernelRuns> {
    let (mut sum, mut from, mut until) = (KernelRuns::default(), u64::MAX, 0);
    for life in ids.iter().filter_map(|id| recording.about.programs.lives.get(id)) {
        let Some(now) = life.stats.filter(|&now| Some(now) != life.forgotten_stats) else {
            continue;
        };
        // Counting starts anew each time that it is switched on.
        let before = life.forgotten_stats.filter(|before| before.from == now.from);
        let before = before.unwrap_or(BpfStats { until: now.from, ..Default::default() });
        sum.runs = sum.runs.saturating_add(now.runs.saturating_sub(before.runs));
        sum.nanoseconds =
            sum.nanoseconds.saturating_add(now.nanoseconds.saturating_sub(before.nanoseconds));
        (from, until) = (from.min(before.until), until.max(now.until));
        sum.partial |= now.partial;
    }
    sum.span = until.checked_sub(from)?;
    // Without runs it was idle, or only reached through another program.
    let Some(clock) = clock.filter(|_| sum.runs > 0) else { return Some(sum) };

    let chain = reachable(recording, ids);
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

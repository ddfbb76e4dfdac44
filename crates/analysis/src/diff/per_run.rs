//! BPF programs whose runs the kernel counted in every recording. They are compared by the run,
//! so that more traffic is no regression and less of it hides none.

use std::collections::BTreeMap;
use std::sync::Arc;

use perfdata::attr::field;

use super::noise::mean;
use super::{Cost, Costs, Entry, NoiseTest, Program, Run};
use crate::programs::{self, Grouping, KernelRuns, Summary};

/// An interrupt can add this much to a run, so less of the kernel's time is not one observation.
const OBSERVATION_NANOSECONDS: f64 = 100_000.0;
const ENOUGH_SAMPLES: u64 = 100;

/// One program in one recording.
struct Counted {
    kernel: KernelRuns,
    /// With the programs that it tail-calls, as in the kernel's account.
    sampled: Cost,
    own_row: Cost,
    tail_called: Vec<Arc<str>>,
    /// The kernel counts all programs, whatever the target is.
    is_targets: bool,
    /// The kernel's clock runs on while a test run is preempted, so its samples tell its time
    /// better. An attached program may run for tasks that are not sampled.
    is_fully_sampled: bool,
}

impl Counted {
    fn kernel_time_per_run(&self) -> f64 {
        self.kernel.nanoseconds as f64 / self.kernel.runs as f64
    }

    /// The last runs before an unload have samples, but were not counted.
    fn runs(&self) -> f64 {
        let sampled = self.kernel.sampled_nanoseconds.filter(|_| self.kernel.partial).unwrap_or(0);
        (self.kernel.runs as f64).max(sampled as f64 / self.kernel_time_per_run())
    }

    /// Its time per run, and how many observations that is the mean of.
    fn time_per_run(&self, by_samples: bool) -> (f64, f64) {
        match self.kernel.sampled_nanoseconds.filter(|_| by_samples) {
            Some(sampled) => (sampled as f64 / self.runs(), self.sampled.samples as f64),
            None => {
                let observations = self.kernel.nanoseconds as f64 / OBSERVATION_NANOSECONDS;
                (self.kernel_time_per_run(), observations.min(self.kernel.runs as f64))
            }
        }
    }
}

fn counted(run: &Run) -> BTreeMap<Arc<str>, Counted> {
    let (is_attached, recording) = (run.is_attached(), &run.recording());
    let Run { profile, selection, .. } = run;
    let summaries = programs::summarize(recording, profile, &selection.events, Grouping::ByName);
    let by_name: BTreeMap<_, &Summary> = summaries.iter().map(|it| (&it.name, it)).collect();
    let has_callers = |&event: &usize| recording.events()[event].attr.samples(field::CALLCHAIN);
    let has_helpers = selection.events.first().is_some_and(has_callers);
    let mut all = BTreeMap::new();
    for summary in &summaries {
        let Some(kernel) = summary.kernel.filter(|it| it.runs > 0 && it.nanoseconds > 0) else {
            continue;
        };
        let reached = programs::reachable(recording, &summary.ids).into_iter();
        let mut tail_called: Vec<_> = reached.map(|id| programs::name(recording, id)).collect();
        tail_called.sort();
        tail_called.dedup();
        tail_called.retain(|name| *name != summary.name);
        let mut sampled = Cost::from(summary.cost);
        for target in tail_called.iter().filter_map(|name| by_name.get(name)) {
            sampled += target.cost.into();
        }
        let is_sampled = |pid| profile.rows.iter().any(|it| recording.thread(it.thread).pid == pid);
        let program = Counted {
            kernel,
            sampled,
            own_row: summary.cost.into(),
            tail_called,
            is_targets: sampled.samples > 0
                || (is_attached
                    && profile.rows.iter().any(|it| recording.thread(it.thread).tid == 0))
                || summary.loaders.iter().any(|loader| loader.pid != 0 && is_sampled(loader.pid)),
            is_fully_sampled: has_helpers
                && summary.attachments.is_empty()
                && sampled.samples >= ENOUGH_SAMPLES,
        };
        all.insert(summary.name.clone(), program);
    }
    all
}

pub(super) struct PerRun {
    /// In percent of each one's own old time per run.
    pub programs: Vec<Entry<Program>>,
    /// They are most of the profile, so their runs are the measure of its work.
    pub are_the_work: bool,
}

/// Sets the weights of the counted programs' samples.
pub(super) fn weigh(sides: &mut [Vec<Run>; 2]) -> PerRun {
    let old_count = sides[0].len();
    let recordings: Vec<_> = sides.iter().flatten().map(counted).collect();
    let in_all = recordings[0].keys().filter_map(|name| {
        let each: Vec<&Counted> =
            recordings.iter().map(|it| it.get(name)).collect::<Option<_>>()?;
        each.iter().any(|program| program.is_targets).then_some((name, each))
    });
    let mut in_all: Vec<_> = in_all.collect();
    // Of two that tail-call one program, the costlier comes last and gives it its weight.
    in_all.sort_by_key(|(_, each)| each[0].sampled.period);

    let mut programs = Vec::new();
    for (name, each) in &in_all {
        // The kernel's times say nothing of other events, or of what passes a filter.
        let is_timed = each.iter().all(|it| it.kernel.sampled_nanoseconds.is_some());
        let by_samples = each.iter().all(|it| it.is_fully_sampled);
        let is_divisible = is_timed && each.iter().all(|it| it.sampled.period > 0);
        // The runs that the samples stand for, which need not be all.
        let work = each.iter().map(|it| match is_divisible {
            true => it.sampled.period as f64 / it.time_per_run(by_samples).0,
            false => it.runs(),
        });
        let work: Vec<f64> = work.collect();
        for ((run, program), own) in sides.iter_mut().flatten().zip(each).zip(&work) {
            let is_uncounted = |name: &&Arc<str>| !recordings[0].contains_key(*name);
            for name in program.tail_called.iter().filter(is_uncounted).chain([*name]) {
                run.weights.programs.insert(name.clone(), mean(&work[..old_count]) / own);
            }
        }
        if is_timed {
            let (old, new) = each.split_at(old_count);
            programs.push(entry(name, [old, new], by_samples, in_all.len()));
        }
    }
    let are_the_work = in_all.last().is_some_and(|(_, each)| excuse_the_rest(sides, each));
    PerRun { programs, are_the_work }
}

/// More runs of the program that a profile is about take more of the code around it too.
fn excuse_the_rest(sides: &mut [Vec<Run>; 2], each: &[&Counted]) -> bool {
    let first = &mut sides[0][0];
    let total: f64 = first.costs().iter().map(|(_, cost)| cost.weighted).sum();
    // Without call graphs, only the kernel's time has the helpers.
    let time = if first.selection.is_time { each[0].kernel.nanoseconds } else { 0 };
    let is_most =
        each[0].sampled.samples > 0 && each[0].sampled.period.max(time) as f64 > total / 2.0;
    if is_most {
        let runs = sides.iter().flatten().zip(each).map(|(run, it)| run.weights.rest * it.runs());
        let runs: Vec<f64> = runs.collect();
        let (old, new) = runs.split_at(sides[0].len());
        sides[1].iter_mut().for_each(|run| run.weights.rest *= (mean(old) / mean(new)).min(1.0));
    }
    is_most
}

fn entry(
    name: &Arc<str>,
    sides: [&[&Counted]; 2],
    by_samples: bool,
    programs: usize,
) -> Entry<Program> {
    let cost = |program: &&Counted| {
        let (time, observations) = program.time_per_run(by_samples);
        program.own_row.measured_as(time, observations)
    };
    let costs: [Costs; 2] = sides.map(|side| side.iter().map(cost).collect());
    let times = [0, 1].map(|side| costs[side].sum().weighted / sides[side].len() as f64);
    Entry {
        what: Program { name: name.clone(), nanoseconds_per_run: Some(times) },
        change: NoiseTest::new(costs.clone(), true).one_of(programs).change(&costs),
        costs,
    }
}

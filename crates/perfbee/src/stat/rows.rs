//! The rows of the output: the mean of the runs' readings, in the order that perf has.

use std::collections::BTreeMap;
use std::time::Duration;

use capture::counters::{Basis, Place, Programs, Reading, Value};
use capture::event::Spec;
use perfdata::Attr;

use super::metrics::{self, Metric, Style};
use super::plan::{Plan, without_root};

/// One run of the command, or one interval.
pub struct Run {
    pub readings: Vec<Reading>,
    pub elapsed: Duration,
}

pub struct Row<'a> {
    pub event: usize,
    pub spec: &'a Spec,
    pub place: Place,
    /// In the kernel's unit.
    pub value: Value,
    pub running: u64,
    pub coverage: f64,
    /// The standard error of the mean as a share of it, if there were several runs.
    pub spread: Option<f64>,
    pub metric: Option<Metric>,
    pub basis: Option<Basis>,
}

/// The mean, and its standard error.
pub fn mean_and_error(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (mean, if values.len() > 1 { (squares / (count - 1.0) / count).sqrt() } else { 0.0 })
}

pub fn share(part: f64, whole: f64) -> f64 {
    if whole == 0.0 { 0.0 } else { part / whole }
}

pub fn of<'a>(runs: &[Run], specs: &'a [Spec], plan: &Plan) -> Vec<Row<'a>> {
    let mut series: BTreeMap<(&Place, usize), Vec<&Reading>> = BTreeMap::new();
    for reading in runs.iter().flat_map(|run| &run.readings) {
        series.entry((&reading.place, reading.event)).or_default().push(reading);
    }
    let row = |readings: Vec<&Reading>| average(&readings, runs.len(), &specs[readings[0].event]);
    let mut rows: Vec<Row> = series.into_values().map(row).collect();
    let elapsed = runs.iter().map(|run| run.elapsed).sum::<Duration>() / runs.len() as u32;
    for of_place in rows.chunk_by_mut(|one, other| one.place == other.place) {
        add_metrics(of_place, elapsed);
    }

    if plan.programs.is_none() {
        // Of all the threads on a machine, most do nothing.
        let hides_idle = matches!(plan.scope, Some(capture::target::Scope::Machine { .. }));
        let is_idle = |row: &Row| row.value.number().is_none_or(|number| number == 0.0);
        rows.retain(|row| !(hides_idle && row.place.thread.is_some() && is_idle(row)));
        rows.sort_by_cached_key(|row| {
            let cgroup = row.place.cgroup.clone().filter(|_| plan.each_cgroup);
            let named_at =
                plan.spellings.iter().position(|(name, _)| Some(name) == cgroup.as_ref());
            let size = row.place.thread.as_ref().and(row.value.number()).unwrap_or(0.0) as u64;
            (named_at.unwrap_or(usize::MAX), cgroup, row.event, std::cmp::Reverse(size))
        });
    }
    for cgroup in rows.iter_mut().flat_map(|row| &mut row.place.cgroup) {
        let spelled = plan.spellings.iter().find(|(name, _)| name == cgroup);
        *cgroup = spelled.map_or(without_root(cgroup), |(_, spelled)| spelled).to_owned();
    }
    rows
}

/// `rows` are those of one place.
fn add_metrics(rows: &mut [Row], elapsed: Duration) {
    let counts: Vec<(Attr, f64)> =
        rows.iter().filter_map(|row| Some((row.spec.attr, row.value.number()?))).collect();
    let nanoseconds = elapsed.as_nanos() as f64;
    for row in rows {
        let Some(count) = row.value.number() else { continue };
        let metric = match row.basis {
            Some(_) if row.event == Programs::RUNS => Some(metrics::rate(count, nanoseconds)),
            Some(basis) => basis.runs.map(|runs| Metric {
                value: count / runs,
                unit: "per run",
                style: Style::Ratio,
            }),
            None if row.spec.unit.is_empty() || row.spec.attr.is_clock() => {
                metrics::of_event(&row.spec.attr, count, &counts, nanoseconds)
            }
            None => None,
        };
        row.metric = metric.filter(|metric| metric.value.is_finite());
    }
}

/// A place that is missing from a run, such as a later cgroup, had nothing in it. A run in which
/// the event was not counted says nothing, unless that is because its tasks never ran.
fn average<'a>(readings: &[&Reading], runs: usize, spec: &'a Spec) -> Row<'a> {
    let first = readings[0];
    let mut values: Vec<f64> =
        readings.iter().filter_map(|reading| reading.value.number()).collect();
    let has_value = !values.is_empty();
    let is_unknown = |reading: &&&Reading| {
        reading.value.number().is_none() && (reading.coverage < 1.0 || reading.basis.is_some())
    };
    values.resize(runs - readings.iter().filter(is_unknown).count(), 0.0);
    let (mean, error) = if has_value { mean_and_error(&values) } else { (0.0, 0.0) };
    Row {
        event: first.event,
        spec,
        place: first.place.clone(),
        value: if has_value { Value::Counted(mean) } else { first.value },
        running: readings.iter().map(|reading| reading.running).sum::<u64>() / runs as u64,
        coverage: readings.iter().map(|reading| reading.coverage).sum::<f64>()
            / readings.len() as f64,
        spread: (runs > 1).then(|| share(error, mean)),
        metric: None,
        basis: average_basis(readings, values.len() as f64),
    }
}

fn average_basis(readings: &[&Reading], runs: f64) -> Option<Basis> {
    let counted = readings.iter().filter(|reading| reading.value.number().is_some());
    let bases: Vec<Basis> = counted.filter_map(|reading| reading.basis).collect();
    // An estimate in any run makes the mean one.
    let Some(&model) = bases.iter().find(|basis| basis.error.is_some()).or(bases.first()) else {
        return readings[0].basis;
    };
    let sum = |field: fn(&Basis) -> Option<f64>| bases.iter().filter_map(field).sum::<f64>();
    Some(Basis {
        runs: model.runs.map(|_| sum(|basis| basis.runs) / runs),
        error: model.error.map(|_| sum(|basis| Some(basis.error?.powi(2))).sqrt() / runs),
        probe_cost: model.probe_cost.map(|_| sum(|basis| basis.probe_cost) / bases.len() as f64),
        dropped: (sum(|basis| Some(basis.dropped as f64)) / runs).round() as u64,
        ..model
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_spread_is_the_standard_error_of_the_mean() {
        assert_eq!(super::mean_and_error(&[8.0, 12.0]), (10.0, 2.0));
        assert_eq!(super::mean_and_error(&[5.0]), (5.0, 0.0));
    }
}

//! How every view words what is known of a BPF program.

use std::collections::BTreeSet;
use std::sync::Arc;

use analysis::programs::{KernelRuns, Summary, TailCall, list};
use serde_json::{Value, json};

/// Stands where the share would, for a program that may have run unseen.
pub const NOT_SAMPLED: &str = "not sampled";

pub fn tail_calls_json(calls: &BTreeSet<TailCall>) -> Value {
    let call = |it: &TailCall| json!({"table": *it.table, "slot": it.slot, "prog": *it.program});
    calls.iter().map(call).collect()
}

/// `None` also for a program that runs only inside another, for which the kernel counts it.
pub fn own_runs(summary: &Summary) -> Option<KernelRuns> {
    summary.kernel.filter(|kernel| kernel.runs > 0 || summary.cost.samples == 0)
}

pub fn remarks(summary: &Summary) -> Vec<String> {
    let kernel = summary.kernel;
    let has_runs = own_runs(summary).is_some();
    let remarks = [
        summary.not_sampled.map(|why| why.reason().to_owned()),
        (summary.builds > 1)
            .then(|| format!("{} different programs have this name", summary.builds)),
        kernel.filter(|it| it.disagrees).map(|_| "the kernel and the samples disagree".into()),
        kernel.filter(|_| !has_runs).map(|_| "the kernel counted no runs of its own".into()),
        kernel.filter(|it| it.partial && has_runs).map(|_| "its last runs are not counted".into()),
    ];
    remarks.into_iter().flatten().collect()
}

pub fn describe_ids(ids: &[u32]) -> String {
    match ids {
        [] => "id unknown".into(),
        [id] => format!("id {id}"),
        all => format!("{} copies", all.len()),
    }
}

pub fn describe_tail_calls(calls: &BTreeSet<TailCall>) -> Option<String> {
    let targets: BTreeSet<&Arc<str>> = calls.iter().map(|call| &call.program).collect();
    (!targets.is_empty()).then(|| format!("its tail calls can lead to {}", list(&targets)))
}

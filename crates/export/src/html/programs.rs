//! The page's table of BPF programs.

use analysis::function::Function;
use analysis::programs::{self, Grouping, Summary};
use analysis::text::printable;
use analysis::waits::Kind;
use analysis::{CodeKind, Selected};
use serde_json::{Value, json};

/// `listed` has the view's listings with their numbers, the costliest first.
pub fn describe(selected: &Selected, listed: &[(u32, &Function)]) -> Vec<Value> {
    let Selected { recording, profile, selection, .. } = *selected;
    let is_running = |&event: &usize| !Kind::is_wait(&recording.events()[event]);
    let events: Vec<usize> = selection.events.iter().copied().filter(is_running).collect();
    let listed = || listed.iter().filter(|(_, it)| it.kind == CodeKind::Bpf);
    let has_samples = listed().next().is_some();
    if events.is_empty() || (!has_samples && recording.names.bpf.programs().next().is_none()) {
        return Vec::new();
    }
    if let Some(notice) = programs::helpers_uncounted(recording, &events).filter(|_| has_samples) {
        recording.about.add_notice(notice);
    }
    let summaries = programs::summarize(recording, profile, &events, Grouping::ByName);
    let shown = summaries.iter().filter(|it| it.cost.samples > 0 || it.not_sampled.is_some());
    let rows = shown.map(|summary| {
        row(summary, listed().find(|(_, it)| it.owner == summary.name).map(|it| it.0))
    });
    let mut rows: Vec<Value> = rows.collect();
    for (dispatch, cost) in programs::dispatch_costs(recording, profile, &events) {
        let (name, attachments) = (dispatch.name.clone(), dispatch.attachments.clone());
        let at = rows.partition_point(|row| row["cost"].as_u64() >= Some(cost.period));
        rows.insert(at, row(&Summary { name, attachments, cost, ..Summary::default() }, None));
    }
    rows
}

fn row(summary: &Summary, listing: Option<u32>) -> Value {
    let attachments: Vec<_> = summary.attachments.iter().map(|it| printable(it)).collect();
    json!({
        "name": printable(&summary.name),
        "kind": summary.kind,
        "copies": summary.ids.len(),
        "cost": summary.cost.period,
        "own": summary.own.period,
        "attachments": attachments,
        "notSampled": summary.not_sampled.map(|why| why.reason()),
        "kernel": summary.kernel.map(|kernel| json!({
            "runs": kernel.runs,
            "nanoseconds": kernel.nanoseconds,
            "partial": kernel.partial,
            "disagrees": kernel.disagrees,
        })),
        "listing": listing,
    })
}

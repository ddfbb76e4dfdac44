//! What a Firefox profile says of itself: its title, colours and kinds of marker.

use analysis::text::printable;
use analysis::tree::Category;
use analysis::{Notice, Selected, Total, split_event};
use serde_json::{Value, json};

use crate::about;

/// The profiler upgrades any earlier version of its format when it loads one.
const FORMAT_VERSION: u32 = 55;

/// What the weight of a sample means.
pub struct Weights {
    pub kind: &'static str,
    /// The period that weighs 1.
    pub period: f64,
    /// The unit of a period, if all are use of the CPU. Without it, a track has no height, and
    /// looks busy between samples that are far apart.
    pub cpu_unit: Option<&'static str>,
}

impl Weights {
    pub fn new(selected: &Selected) -> Self {
        let Selected { recording, selection, .. } = *selected;
        let is_cycles = |&event: &usize| split_event::is_cycles(&recording.events()[event]);
        let has_waits = selection.has_waits(recording);
        let cpu_unit = match selection.is_time {
            true => (!has_waits).then_some("ns"),
            false => selection.events.iter().all(is_cycles).then_some("variable CPU cycles"),
        };
        if selection.view.is_some() || has_waits {
            return Self { kind: "tracing-ms", period: 1e6, cpu_unit };
        }
        let total: Total = selected.rows().map(|(row, _)| row.total()).sum();
        // The weights add up to the number of samples, and are shared out by period.
        Self {
            kind: "samples",
            period: total.period as f64 / total.samples.max(1) as f64,
            cpu_unit,
        }
    }
}

pub fn meta(selected: &Selected, weights: &Weights, notices: &[Notice]) -> Value {
    let Selected { recording, selection, .. } = *selected;
    let (start, end) = recording.about.span();
    let interval =
        selection.events.first().and_then(|&event| recording.events()[event].attr.interval());
    let categories = Category::ALL
        .map(|it| json!({"name": it.name(), "color": colour(it), "subcategories": ["Other"]}));
    let entries: Vec<_> = (notices.iter())
        .map(|notice| json!({"label": notice.code, "format": "string", "value": about::notice_line(notice)}))
        .collect();
    let mut product = about::title(recording);
    if notices.iter().any(|notice| notice.warning) {
        product.push_str(" (has warnings: see Profile Info)");
    }
    let features = &recording.about.header.features;
    let display = ["marker-chart", "marker-table", "timeline-overview"];
    let field = |key: &str, label: &str| json!({"key": key, "label": label, "format": "string", "searchable": true});
    json!({
        "product": product,
        "oscpu": features.os_release.as_ref().map_or("Linux".into(), |release| format!("Linux {}", printable(release))),
        "interval": milliseconds(interval.unwrap_or(1_000_000)),
        "startTime": milliseconds(about::unix_nanoseconds(recording, start).unwrap_or(0)),
        "profilingStartTime": 0,
        "profilingEndTime": milliseconds(end - start),
        "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": weights.cpu_unit.unwrap_or("ns")},
        "categories": categories,
        "extra": [{"label": "Warnings and notes", "entries": entries}],
        "markerSchema": [
            {"name": "Wait", "display": display, "fields": []},
            {
                "name": "Span",
                "display": display,
                "tableLabel": "span {marker.data.id}",
                "fields": [
                    {"key": "id", "label": "Id", "format": "integer", "searchable": true},
                    field("records_lost", "Records lost"),
                ],
            },
            {
                "name": "Notice",
                "display": display[..2],
                "chartLabel": "{marker.data.text}",
                "tableLabel": "{marker.data.text}",
                "fields": [field("text", "Text")],
            },
            {
                "name": "Container",
                "display": display[..2],
                "chartLabel": "{marker.data.cgroup}",
                "tableLabel": "{marker.data.cgroup}",
                "fields": [field("cgroup", "Cgroup"), field("container_id", "Container id"), field("pod_uid", "Pod UID")],
            },
        ],
        "version": 24,
        "preprocessedProfileVersion": FORMAT_VERSION,
        "processType": 0,
        "symbolicated": true,
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
    })
}

fn colour(category: Category) -> &'static str {
    match category {
        Category::Process => "grey",
        Category::User => "yellow",
        Category::Kernel => "orange",
        Category::Bpf => "green",
        Category::Blocked => "blue",
        Category::Runnable => "purple",
        Category::Interpreted => "lightblue",
    }
}

pub fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

//! What a Firefox profile says of itself: its title, colours and kinds of marker.

use analysis::Selection;
use analysis::attr::flag;
use analysis::split_event;
use analysis::text::printable;
use analysis::{Notice, Recording, Total};
use serde_json::{Value, json};

use super::milliseconds;
use crate::about;
use crate::function::Kind;

/// The profiler upgrades any earlier version of its format when it loads one.
const FORMAT_VERSION: u32 = 55;
const KIND_COLOURS: [&str; 6] = ["grey", "yellow", "orange", "green", "blue", "purple"];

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
    pub fn new(recording: &Recording, selection: &Selection, total: Total) -> Self {
        let is_wait = |&event: &usize| Kind::of_wait(recording, event as u16).is_some();
        let is_cycles = |&event: &usize| split_event::is_cycles(&recording.events()[event]);
        let has_waits = selection.events.iter().any(is_wait);
        let cpu_unit = match selection.is_time {
            true => (!has_waits).then_some("ns"),
            false => selection.events.iter().all(is_cycles).then_some("variable CPU cycles"),
        };
        if selection.view.is_some() || has_waits {
            return Self { kind: "tracing-ms", period: 1e6, cpu_unit };
        }
        // The weights add up to the number of samples, and are shared out by period.
        Self {
            kind: "samples",
            period: total.period as f64 / total.samples.max(1) as f64,
            cpu_unit,
        }
    }
}

pub fn meta(
    recording: &Recording,
    selection: &Selection,
    weights: &Weights,
    notices: &[Notice],
) -> Value {
    let (start, end) = about::span(recording);
    let categories = Kind::ALL.map(|kind| {
        json!({"name": kind.label(), "color": KIND_COLOURS[kind as usize], "subcategories": ["Other"]})
    });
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
        "interval": milliseconds(sampling_interval(recording, selection).unwrap_or(1_000_000)),
        "startTime": milliseconds(about::unix_nanoseconds(recording, start).unwrap_or(0)),
        "profilingStartTime": 0,
        "profilingEndTime": milliseconds(end - start),
        "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": weights.cpu_unit.unwrap_or("ns")},
        "categories": categories,
        "extra": [{"label": "Warnings and notes", "entries": entries}],
        "markerSchema": [
            {"name": "Wait", "display": display, "fields": []},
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

/// Nanoseconds between the samples of a busy CPU, if the recording says.
fn sampling_interval(recording: &Recording, selection: &Selection) -> Option<u64> {
    let attr = &recording.events()[*selection.events.first()?].attr;
    let interval = match attr.has(flag::FREQ) {
        true => 1_000_000_000_u64.checked_div(attr.sample_period),
        false => attr.is_clock().then_some(attr.sample_period),
    };
    interval.filter(|&interval| interval > 0)
}

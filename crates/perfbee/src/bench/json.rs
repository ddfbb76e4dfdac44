//! A benchmark for programs to read.

use analysis::Estimate;
use analysis::diff::LineCost;
use capture::bench::{Census, Differences, Hook};
use serde_json::{Map, Value, json};

use super::outcome::{Outcome, Side, direction};

pub fn document(outcome: &Outcome) -> Value {
    let head = head(&outcome.pcap, outcome.hook, &outcome.census);
    let body = match (&outcome.sides[..], &outcome.change) {
        ([old, new], Some(change)) => {
            let lines = outcome.line_changes().into_iter().map(|it| {
                json!({
                    "old": it.lines[0].map(|cost| line(old, cost)),
                    "new": it.lines[1].map(|cost| line(new, cost)),
                    "delta_ns": it.delta(),
                    "noise_ns": it.noise,
                })
            });
            let sides = json!({
                "old": side(old),
                "new": side(new),
                "change": {
                    "percent": change.value,
                    "interval": [change.low, change.high],
                    "verdict": direction(change),
                },
                "lines": Value::from_iter(lines),
            });
            joined([sides, differences(&outcome.differences)])
        }
        (sides, _) => side(&sides[0]),
    };
    joined([head, body, json!({"notices": outcome.notices})])
}

pub fn head(pcap: &str, hook: Hook, census: &Census) -> Value {
    let socket = hook.header().map_or(Value::Null, |header| json!({"socket": header}));
    joined([json!({"pcap": pcap, "type": hook.name()}), socket, json!({"packets": census})])
}

pub fn differences(all: &Differences) -> Value {
    let first = all.first.iter().map(|it| {
        json!({"packet": it.number, "old": it.verdicts[0], "new": it.verdicts[1], "output": it.output})
            });
    json!({"different_packets": all.count, "differences": Value::from_iter(first), "redirects_not_compared": all.redirected})
}

pub fn joined<const N: usize>(objects: [Value; N]) -> Value {
    let fields = |object| if let Value::Object(fields) = object { fields } else { Map::new() };
    objects.into_iter().flat_map(fields).collect()
}

fn time(time: &Estimate) -> Value {
    json!({
        "ns_per_run": time.value,
        "interval": [time.low, time.high],
        "packets_per_second": (1e9 / time.value).round(),
    })
}

fn side(side: &Side) -> Value {
    let slowest = side.slowest.iter().map(|it| {
        json!({"packet": it.number, "ns": it.nanoseconds, "bytes": it.length, "verdict": it.verdict})
    });
    let head = json!({
        "object": side.object,
        "program": side.program,
        "verdicts": Value::from_iter(side.verdicts.iter().map(|it| (&it.name, it.packets))),
    });
    let rest = json!({
        "by_verdict": Value::from_iter(side.verdicts.iter().map(|it| (&it.name, time(&it.time)))),
        "passes": side.passes,
        "rounds": side.rounds,
        "slowest": Value::from_iter(slowest),
        "samples": side.lines.total.samples,
        "lines": Value::from_iter(side.lines.hottest().into_iter().map(|it| line(side, it))),
    });
    joined([head, time(&side.time), rest])
}

fn line(side: &Side, it: &LineCost) -> Value {
    json!({
        "file": it.line.file,
        "line": it.line.number,
        "text": it.line.text.as_deref(),
        "map": it.map.as_ref().map(|map| &*map.name),
        "samples": it.cost.samples,
        "percent": it.cost.percent_of(side.lines.total),
        "ns": side.line_time(it).0,
    })
}

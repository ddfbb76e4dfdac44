//! A report as one JSON object.

use std::io::{self, Write};

use analysis::{Notice, Recording};
use serde_json::{Map, Value, json};

use super::cell::Cell;
use super::layout::Layout;
use super::section::{Entry, Section};
use super::{Args, header, programs, wall};
use crate::output::write_json;

pub fn write(
    out: &mut impl Write,
    args: &Args,
    layout: &Layout,
    recording: &Recording,
    sections: &[Section],
    notices: &[Notice],
) -> io::Result<()> {
    let events = sections.iter().map(|section| {
        let rows: Value = section.entries.iter().map(|entry| row(layout, section, entry)).collect();
        let (samples, period) = (section.total.samples, section.total.period);
        let mut event = json!({"event": section.name, "samples": samples, "period": period});
        if section.view.is_some() {
            event["threads"] = wall::threads_as_json(recording, &section.threads);
        }
        event["rows"] = rows;
        event
    });
    let mut report = json!({"events": null, "lost": recording.about.lost(), "notices": notices});
    report["events"] = events.collect();
    if args.header {
        let facts = header::facts(recording).into_iter();
        report["header"] = facts.map(|(name, value)| (name.replace(' ', "_"), value)).collect();
    }
    write_json(&mut *out, &report)?;
    writeln!(out)
}

fn row(layout: &Layout, section: &Section, entry: &Entry) -> Value {
    let mut row: Value = entry.cells.iter().flat_map(Cell::json).collect();
    let parts = [("", entry.own), ("children_", entry.whole)];
    for (prefix, total) in &parts[..if layout.children { 2 } else { 1 }] {
        row[format!("{prefix}samples")] = json!(total.samples);
        row[format!("{prefix}period")] = json!(total.period);
        row[format!("{prefix}percent")] = json!(section.percent(*total));
    }
    entry.program.iter().for_each(|program| programs::add_to_json(program, &mut row));
    entry.waited.iter().for_each(|waited| waited.add_to_json(&mut row));
    if let Some(style) = &layout.graph {
        let stacks = style.stacks(section, entry).into_iter().map(|(frames, total)| {
            json!({"frames": frames, "samples": total.samples, "period": total.period})
        });
        row["stacks"] = stacks.collect();
    }
    row
}

pub fn write_stats(
    out: &mut impl Write,
    recording: &Recording,
    samples: &[u64],
    notices: &[Notice],
) -> io::Result<()> {
    let records: Map<_, _> =
        header::records(recording).map(|(kind, count)| (kind, json!(count))).collect();
    let events = recording.events().iter().zip(samples);
    let events: Value =
        events.map(|(event, samples)| json!({"event": event.name, "samples": samples})).collect();
    let stats = json!({"records": records, "events": events, "lost": recording.about.lost(), "notices": notices});
    write_json(&mut *out, &stats)?;
    writeln!(out)
}

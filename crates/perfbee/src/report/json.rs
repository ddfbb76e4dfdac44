//! A report as one JSON object.

use std::io::{self, Write};

use analysis::table::{Cell, Entry, Table};
use analysis::waits::ThreadTotals;
use analysis::{Notice, Recording};
use serde_json::{Map, Value, json};

use super::layout::Layout;
use super::{header, programs, threads};
use crate::output::write_json;

pub fn write(
    out: &mut impl Write,
    layout: &Layout,
    recording: &Recording,
    tables: &[Table],
    threads: &[ThreadTotals],
    notices: &[Notice],
) -> io::Result<()> {
    let events = tables.iter().map(|table| {
        let rows: Value = table.entries.iter().map(|entry| row(layout, table, entry)).collect();
        let (samples, period) = (table.total.samples, table.total.period);
        let mut event =
            json!({"event": table.selection.name, "samples": samples, "period": period});
        if table.selection.view.is_some() {
            event["threads"] = threads::as_json(recording, threads);
        }
        event["rows"] = rows;
        event
    });
    let mut report = json!({"events": null, "lost": recording.about.lost(), "notices": notices});
    report["events"] = events.collect();
    if layout.args.header {
        let facts = header::facts(recording).into_iter();
        report["header"] = facts.map(|(name, value)| (name.replace(' ', "_"), value)).collect();
    }
    write_json(&mut *out, &report)?;
    writeln!(out)
}

fn row(layout: &Layout, table: &Table, entry: &Entry) -> Value {
    let mut row: Value = entry.cells.iter().flat_map(Cell::json).collect();
    let parts = [("", entry.own), ("children_", entry.whole)];
    for (prefix, total) in &parts[..if layout.query.children { 2 } else { 1 }] {
        row[format!("{prefix}samples")] = json!(total.samples);
        row[format!("{prefix}period")] = json!(total.period);
        row[format!("{prefix}percent")] = json!(table.percent(*total));
    }
    if let Some(counts) = &entry.counts {
        row["hits"] = json!(counts.hits);
        row["branches"] = counts.branches().collect();
    }
    if layout.args.hierarchy {
        row["level"] = json!(entry.cells.len() - 1);
    }
    entry.program.iter().for_each(|program| programs::add_to_json(program, &mut row));
    let waits = entry.waited.iter().flat_map(|waited| waited.by_state());
    for (state, lengths) in waits.filter(|(_, lengths)| lengths.time() > 0) {
        row[format!("{state}_waits")] = json!({
            "count": lengths.count(),
            "p50_ns": lengths.percentile(50.0),
            "p99_ns": lengths.percentile(99.0),
            "max_ns": lengths.max(),
        });
    }
    if let Some(style) = &layout.graph {
        let stacks = style.stacks(table, entry).into_iter().map(|(frames, total)| {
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

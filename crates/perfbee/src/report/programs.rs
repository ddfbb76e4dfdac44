//! What a report tells of each BPF program as a whole.

use std::io::{self, Write};

use analysis::programs::{Summary, TailCall, list};
use analysis::table::Table;
use analysis::text::printable;
use export::duration;
use serde_json::{Value, json};

use crate::program_facts::{own_runs, remarks, tail_calls_json};

pub fn add_to_json(summary: &Summary, row: &mut Value) {
    if summary.not_sampled.is_some() {
        row["percent"] = Value::Null;
    }
    let loaders = summary.loaders.iter();
    let loaders =
        loaders.map(|it| json!({"comm": *it.comm, "pid": it.pid, "inferred": it.inferred}));
    row["not_sampled"] = json!(summary.not_sampled.map(|why| why.code()));
    row["own_samples"] = json!(summary.own.samples);
    row["own_period"] = json!(summary.own.period);
    row["type"] = json!(summary.kind);
    row["copies"] = json!(summary.ids.len().max(1));
    row["builds"] = json!(summary.builds);
    row["ids"] = json!(summary.ids);
    row["attachments"] = json!(summary.attachments);
    row["loaders"] = loaders.collect();
    row["tail_calls"] = tail_calls_json(&summary.tail_calls);
    row["kernel"] = json!(summary.kernel.map(|kernel| json!({
        "runs": kernel.runs,
        "run_time_ns": kernel.nanoseconds,
        "sampled_ns": kernel.sampled_nanoseconds,
        "partial": kernel.partial,
        "disagrees": kernel.disagrees,
    })));
}

/// A heading, whether its cells are numbers, and a program's cell.
pub type Fact = (&'static str, bool, fn(&Summary) -> Option<String>);

pub const FACTS: [Fact; 8] = [
    ("Type", false, |it| it.kind.map(String::from)),
    ("Copies", true, |it| (it.ids.len() > 1).then(|| it.ids.len().to_string())),
    ("Runs", true, |it| Some(own_runs(it)?.runs.to_string())),
    ("ns/run", true, |it| Some(format!("{:.0}", own_runs(it)?.nanoseconds_per_run()?))),
    ("Run Time", true, |it| Some(duration(own_runs(it)?.nanoseconds))),
    ("Sampled", true, |it| it.kernel?.sampled_nanoseconds.map(duration)),
    ("Attached To", false, |it| Some(list(&it.attachments))),
    ("Note", false, |it| Some(remarks(it).join("; "))),
];

pub fn write_tail_calls(out: &mut impl Write, table: &Table) -> io::Result<()> {
    let mut heading = Some("#\n# Tail calls");
    for entry in &table.entries {
        for call in entry.program.iter().flat_map(|summary| &summary.tail_calls) {
            heading.take().map_or(Ok(()), |heading| writeln!(out, "{heading}"))?;
            let TailCall { table, slot, program } = call;
            let text = format!("{} -> {program} through {table}[{slot}]", entry.cells[0].text());
            writeln!(out, "#   {}", printable(&text))?;
        }
    }
    Ok(())
}

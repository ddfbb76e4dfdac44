//! The results as one JSON object.

use std::io::{self, Write};

use analysis::verifier::{Findings, Place, Rejection};
use perfdata::extension::program_kind_name;
use serde_json::{Value, json};

use super::results::{Origin, Results, Unverified, Verified, percent};
use crate::output;

/// `most` bounds each list of lines.
pub fn write(results: &Results, most: usize, out: &mut impl Write) -> io::Result<()> {
    let verified = results.verified.iter().map(|it| program(results.findings(it), it, most));
    let unverified = results.unverified.iter().map(|Unverified { name, origin, reason }| {
        joined(json!({"name": name, "verdict": "not verified", "error": reason}), from(origin))
    });
    let lines = results.lines(most).into_iter().map(|(it, at, walked)| {
        let share = percent(walked, it.measured.summary.walked);
        place(json!({"program": it.name, "id": it.id, "walked": walked, "percent": share}), &at)
    });
    let whole = json!({
        "programs": verified.chain(unverified).collect::<Vec<_>>(),
        "lines": lines.collect::<Vec<_>>(),
        "probes": results.probes,
        "notices": results.notices,
    });
    output::write_json(&mut *out, &whole)?;
    writeln!(out)
}

fn program(findings: Findings, it: &Verified, most: usize) -> Value {
    let (measured, summary) = (&it.measured, &it.measured.summary);
    let loops = findings.loops().into_iter().take(most);
    let loops = loops.map(|it| place(json!({"walked": it.walked, "turns": it.turns}), &it.place));
    let branches = findings.branches(most).into_iter();
    let branches = branches.map(|(at, paths)| place(json!({"paths": paths}), &at));
    let figures = json!({
        "id": it.id,
        "name": it.name,
        "type": program_kind_name(measured.program.kind),
        "verdict": if measured.rejection.is_some() { "rejected" } else { "accepted" },
        "over_budget": it.is_over_budget(),
        "walked": summary.walked,
        "walked_in_log": measured.log.map(|_| measured.walk.total()),
        "limit": summary.limit,
        "percent_of_limit": it.percent_of_limit(),
        "states": summary.states,
        "peak_states": summary.peak_states,
        "stack_depth": it.stack_depth(),
        "size": measured.program.instructions.len(),
        "time_ns": summary.time.as_nanos() as u64,
        "log_bytes": measured.log.map(|log| log.bytes),
        "loops": loops.collect::<Vec<_>>(),
        "branches": branches.collect::<Vec<_>>(),
        "rejection": measured.rejection.as_ref().map(|it| rejection(findings, it)),
    });
    joined(figures, from(&it.origin))
}

fn rejection(findings: Findings, it: &Rejection) -> Value {
    let at = it.at.map(|at| {
        let instruction = json!({"instruction": at, "code": findings.instruction(at)});
        joined(place(json!({}), &findings.place(at)), instruction)
    });
    let callers = it.at.into_iter().flat_map(|at| findings.callers(at));
    let path = findings.path().into_iter();
    json!({
        "reason": it.reason.join("\n"),
        "hint": it.hint,
        "too_large": it.is_too_large,
        "at": at,
        "callers": callers.map(|at| place(json!({}), &at)).collect::<Vec<_>>(),
        "path_has_start": findings.walk.path_has_start(findings.program),
        "path": path.map(|(at, times)| place(json!({"times": times}), &at)).collect::<Vec<_>>(),
    })
}

fn from(origin: &Origin) -> Value {
    match origin {
        Origin::Object(path) => json!({"object": path.to_string_lossy()}),
        Origin::Loader { pid, comm } => json!({"pid": pid, "comm": comm}),
    }
}

fn place(figures: Value, Place { file, line, instruction, function, text }: &Place) -> Value {
    let place = json!({
        "file": file.as_deref(),
        "line": line,
        "instruction": instruction,
        "function": function.as_deref(),
        "source": &**text,
    });
    joined(figures, place)
}

fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}

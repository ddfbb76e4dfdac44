//! Annotations as one JSON object.

use std::io::{self, Write};

use analysis::Cost;
use analysis::listing::{Instruction, Line, ListedFunction, Listing};
use analysis::programs::MapAccess;
use analysis::{CodeKind, Notice, Total};
use serde_json::{Value, json};

use super::Section;
use crate::browser::shares::Shares;
use crate::output::write_json;
use crate::program_facts::tail_calls_json;

pub fn write(out: &mut impl Write, sections: &[Section], notices: &[Notice]) -> io::Result<()> {
    let events = sections.iter().map(|Section { selection, listings, shares }| {
        let Total { samples, period } = selection.total;
        let mut event = json!({"event": selection.name, "samples": samples, "period": period});
        event["annotations"] = listings.iter().map(|it| listing(it, shares)).collect();
        event
    });
    let mut all = json!({"events": null, "notices": notices});
    all["events"] = events.collect();
    write_json(&mut *out, &all)?;
    writeln!(out)
}

fn listing(listing: &Listing, shares: &Shares) -> Value {
    let subject = &listing.subject;
    let kind = match subject.kind {
        CodeKind::User | CodeKind::Incomplete => "user",
        CodeKind::Kernel => "kernel",
        CodeKind::Interpreted => "interpreted",
        CodeKind::Bpf => "bpf",
    };
    let program = listing.program.as_ref().map(|program| {
        json!({
            "type": program.kind,
            "tag": format!("{:016x}", u64::from_be_bytes(program.tag)),
            "copies": program.ids.len(),
            "ids": program.ids,
            "tail_calls": tail_calls_json(&program.tail_calls),
        })
    });
    let dso = subject.dso().map(|dso| &**dso);
    let facts = json!({"name": subject.name(), "kind": kind, "dso": dso, "program": program});
    let mut value = with_cost(facts, listing.cost, shares);
    value["functions"] = listing.functions.iter().map(|it| function(it, shares)).collect();
    value
}

fn function(function: &ListedFunction, shares: &Shares) -> Value {
    let mut value = with_cost(json!({"name": *function.name}), function.cost, shares);
    value["lines"] = function.lines.iter().map(|it| line(it, shares)).collect();
    value
}

fn line(line: &Line, shares: &Shares) -> Value {
    let facts = json!({
        "file": line.file.as_deref(),
        "line": line.line,
        "source": line.text.as_deref().map(str::trim),
        "inlined": line.inlined.as_deref(),
        "maps": line.maps().into_iter().map(map).collect::<Value>(),
    });
    let mut value = with_cost(facts, line.cost, shares);
    if line.instructions.iter().any(|it| it.hits.is_some()) || line.hits.is_some() {
        value["hits"] = json!(line.hits);
        value["branches"] = line.branches().collect();
    }
    value["instructions"] = line.instructions.iter().map(|it| instruction(it, shares)).collect();
    value
}

fn instruction(instruction: &Instruction, shares: &Shares) -> Value {
    let facts = json!({
        "index": instruction.index,
        "offset": instruction.offset,
        "text": instruction.text,
        "callee": instruction.callee.as_deref(),
        "jump": instruction.jump,
        "map": instruction.map.as_ref().map(map),
    });
    let mut value = with_cost(facts, instruction.cost, shares);
    if let Some(hits) = instruction.hits {
        value["hits"] = json!(hits);
        value["branch"] = instruction.branch.into();
    }
    value
}

fn map(access: &MapAccess) -> Value {
    json!({"name": *access.name, "type": access.kind, "operation": *access.operation})
}

fn with_cost(mut value: Value, cost: Cost, shares: &Shares) -> Value {
    for (prefix, total) in [("", cost.total()), ("own_", cost.own), ("called_", cost.called)] {
        value[format!("{prefix}samples")] = json!(total.samples);
        value[format!("{prefix}period")] = json!(total.period);
        value[format!("{prefix}percent")] = json!(shares.percent(total));
    }
    value
}

//! The page's table of BPF programs, and the source of each.

use analysis::function::Function;
use analysis::listing::{CodeCosts, Instruction, Line, Listing};
use analysis::programs::{self, Grouping, Summary};
use analysis::text::printable;
use analysis::waits::Kind;
use analysis::{CodeKind, Cost, Numbering, Selected, Selection};
use serde_json::{Map, Value, json};

/// Lines and instructions without samples that one view may hold. The costliest programs get them.
const MOST_IDLE_ROWS: usize = 60_000;

/// Returns the rows of the table, and the listings by their number in `sampled`.
pub fn describe(
    selected: &Selected,
    has_bpf: bool,
    sampled: &mut Numbering<Function>,
) -> (Vec<Value>, Map<String, Value>) {
    let Selected { recording, profile, selection, .. } = *selected;
    let is_running = |&event: &usize| !Kind::is_wait(&recording.events()[event]);
    let events: Vec<usize> = selection.events.iter().copied().filter(is_running).collect();
    if events.is_empty() || (!has_bpf && recording.names.bpf.programs().next().is_none()) {
        return Default::default();
    }
    let (mut listings, mut costliest_first) = (Map::new(), Vec::new());
    if has_bpf {
        let selection = &Selection { events: events.clone(), ..selection.clone() };
        let costs = CodeCosts::gather(&Selected { selection, ..*selected });
        let mut room = MOST_IDLE_ROWS;
        for (subject, _) in costs.subjects().into_iter().filter(|(it, _)| it.kind == CodeKind::Bpf)
        {
            let index = sampled.index_of(subject);
            listings
                .insert(index.to_string(), listing(&costs.listing(recording, subject), &mut room));
            costliest_first.push((subject.owner.clone(), index));
        }
    }
    if let Some(notice) = programs::helpers_uncounted(recording, &events)
        && !listings.is_empty()
    {
        recording.about.add_notice(notice);
    }
    let summaries = programs::summarize(recording, profile, &events, Grouping::ByName);
    let shown = summaries.iter().filter(|it| it.cost.samples > 0 || it.not_sampled.is_some());
    let rows = shown.map(|summary| {
        let listing = costliest_first.iter().find(|(name, _)| *name == summary.name);
        row(summary, listing.map(|&(_, index)| index))
    });
    let mut rows: Vec<Value> = rows.collect();
    for (dispatch, cost) in programs::dispatch_costs(recording, profile, &events) {
        let (name, attachments) = (dispatch.name.clone(), dispatch.attachments.clone());
        let at = rows.partition_point(|row| row["cost"].as_u64() >= Some(cost.period));
        rows.insert(at, row(&Summary { name, attachments, cost, ..Summary::default() }, None));
    }
    (rows, listings)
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

fn listing(listing: &Listing, room: &mut usize) -> Value {
    let lines = || listing.functions.iter().flat_map(|function| &function.lines);
    let mut fits = |rows: usize| room.checked_sub(rows).map(|left| *room = left).is_some();
    let all_lines = fits(lines().count());
    let all_instructions = all_lines && fits(lines().map(|line| line.instructions.len()).sum());

    let functions = listing.functions.iter().map(|function| {
        let shown = function.lines.iter().filter(|line| all_lines || has_samples(line.cost));
        let lines: Vec<_> = shown.map(|line| describe_line(line, all_instructions)).collect();
        json!({"name": printable(&function.name), "lines": lines})
    });
    let mut remarks: Vec<_> = listing.notices.iter().map(|it| printable(&it.text)).collect();
    if !all_instructions {
        let text = "to keep the page small, some code without samples is left out; \
                    `perfbee annotate` shows all of it";
        remarks.push(text.into());
    }
    json!({
        "name": printable(listing.subject.name()),
        "cost": listing.cost.total().period,
        "copies": listing.program.as_ref().map_or(1, |program| program.ids.len()),
        "functions": Value::from_iter(functions),
        "remarks": remarks,
    })
}

fn has_samples(cost: Cost) -> bool {
    cost.total().samples > 0
}

fn describe_line(line: &Line, all_instructions: bool) -> Value {
    let shown = line.instructions.iter().filter(|it| all_instructions || has_samples(it.cost));
    let maps: Vec<_> = line.maps().iter().map(ToString::to_string).collect();
    let text = line.text.as_deref().unwrap_or("no source line").replace('\t', "  ");
    json!({
        "file": line.file.as_deref().map(printable),
        "number": line.line,
        "text": printable(text.trim_end()),
        "inlined": line.inlined.as_deref().map(printable),
        "maps": printable(&maps.join(", ")),
        "own": line.cost.own.period,
        "calls": line.cost.called.period,
        "instructions": Value::from_iter(shown.map(describe_instruction)),
    })
}

/// An array, since a page has many thousands.
fn describe_instruction(Instruction { index, offset, text, cost, .. }: &Instruction) -> Value {
    json!([offset.unwrap_or(*index as u64), printable(text), cost.own.period, cost.called.period])
}

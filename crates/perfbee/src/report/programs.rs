//! What a report adds for BPF programs: its keys, and what is known of each program as a whole.

use std::collections::BTreeSet;

use std::io::{self, Write};

use analysis::programs::{self, Dispatch, Grouping, Summary, TailCall};
use analysis::text::printable;
use analysis::{LocationId, Notice, NoticeCode, Profile, Recording, Row, UNKNOWN};
use export::duration;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::cell::Cell;
use super::keys::Key;
use super::section::{Entry, Section};
use crate::program_facts::{list, own_runs, remarks, tail_calls_json};

const NOT_BPF: &str = "[not BPF]";

pub fn is_key(key: Key) -> bool {
    matches!(key, Key::Prog | Key::ProgId | Key::Attach | Key::Loader | Key::Map)
}

pub fn cell(key: Key, recording: &Recording, profile: &Profile, row: &Row) -> Cell {
    let stack = profile.stack(row.stack);
    let Some(depth) = programs::innermost(recording, stack) else {
        if let Some(dispatch) = programs::dispatch(recording, profile, row) {
            return dispatch_cell(key, recording, &dispatch);
        }
        let field = if key == Key::ProgId { "prog_id" } else { key.name() };
        return Cell::new(NOT_BPF, vec![(field, Value::Null)]);
    };
    if key == Key::Map {
        return map_cell(recording, stack, depth);
    }
    let id = recording.location(stack[depth]).module.program();
    let name = programs::name_at(recording, stack[depth]);
    program_cell(key, recording, &name, id)
}

fn program_cell(key: Key, recording: &Recording, name: &str, id: Option<u32>) -> Cell {
    match key {
        Key::ProgId => {
            let text = format!("{}:{name}", id.map_or("?".into(), |id| id.to_string()));
            Cell::new(text, vec![("prog_id", json!(id)), ("prog", json!(name))])
        }
        Key::Attach => match id.and_then(|id| programs::entry_points(recording, id)) {
            Some(places) => attach_cell(&places),
            None => Cell::plain(key, UNKNOWN),
        },
        Key::Loader => match id.and_then(|id| recording.about.programs.loader(id)) {
            Some(loader) => {
                let fields = vec![
                    ("loader", json!(*loader.comm)),
                    ("loader_pid", json!(loader.pid)),
                    ("loader_inferred", json!(loader.inferred)),
                ];
                Cell::new(loader.to_string(), fields)
            }
            None => Cell::plain(key, UNKNOWN),
        },
        _ => Cell::plain(key, name),
    }
}

fn attach_cell(places: &BTreeSet<String>) -> Cell {
    let all: Vec<_> = places.iter().map(String::as_str).collect();
    Cell::new(list(places), vec![("attach", json!(all.join(", ")))])
}

/// Under `attach` and `loader` it joins the row of its programs.
fn dispatch_cell(key: Key, recording: &Recording, dispatch: &Dispatch) -> Cell {
    match key {
        Key::Attach if dispatch.attachments.is_empty() => Cell::plain(key, UNKNOWN),
        Key::Attach => attach_cell(&dispatch.attachments),
        Key::Loader => {
            let loader = |&id: &u32| recording.about.programs.loader(id);
            let first = dispatch.programs.first();
            let is_common = |id: &&u32| dispatch.programs.iter().all(|it| loader(it) == loader(id));
            let id = first.filter(is_common).copied();
            program_cell(key, recording, &dispatch.name, id)
        }
        Key::Map => Cell::plain(key, "[dispatch]"),
        _ => {
            let hooks = json!({"attachments": dispatch.attachments, "ids": dispatch.programs});
            let mut fields = vec![("dispatch", hooks)];
            fields.extend((key == Key::ProgId).then_some(("prog_id", Value::Null)));
            Cell::plain_with(Key::Prog, &dispatch.name, fields)
        }
    }
}

/// `depth` is that of the program's frame.
fn map_cell(recording: &Recording, stack: &[LocationId], depth: usize) -> Cell {
    if let Some(access) = programs::map_access(recording, stack) {
        let fields = vec![
            ("map", json!(*access.name)),
            ("map_type", json!(access.kind)),
            ("map_operation", json!(*access.operation)),
        ];
        return Cell::new(access.to_string(), fields);
    }
    let id = recording.location(stack[depth]).module.program();
    let has_code =
        id.and_then(|id| recording.names.bpf.program(id)).is_some_and(|it| !it.code.is_empty());
    let text = match (depth, has_code) {
        (0, _) => "[program code]",
        (_, true) => "[other helpers]",
        (_, false) => UNKNOWN,
    };
    Cell::plain(Key::Map, text)
}

/// If each row is a whole program, gives it that program's facts, and adds the programs that may
/// have run unseen. Returns what must be said about the keys.
pub fn complete(
    section: &mut Section,
    keys: &[Key],
    recording: &Recording,
    profile: &Profile,
    events: &[usize],
) -> Vec<Notice> {
    if !keys.iter().copied().any(is_key) {
        return Vec::new();
    }
    let mut notices = Vec::from_iter(programs::helpers_uncounted(recording, events));
    if recording.about.session.is_none()
        && keys.iter().any(|key| matches!(key, Key::Map | Key::Attach))
    {
        let text = "perf does not record which maps a BPF program uses, or where it is attached; \
                    `perfbee record` does";
        notices.push(Notice::note(NoticeCode::BpfPerfRecording, text));
    }
    let splits_none = keys.iter().all(|&key| is_key(key) && key != Key::Map);
    let grouping = match keys {
        [Key::Prog] => Grouping::ByName,
        _ if splits_none && keys.contains(&Key::ProgId) => Grouping::ById,
        _ => return notices,
    };
    let summaries = programs::summarize(recording, profile, events, grouping);
    notices.extend(programs::disagreement(&summaries));
    let cells_of = |entry: &Entry| entry.cells.clone();
    let rows: FxHashMap<_, _> = section.entries.iter().map(cells_of).zip(0..).collect();
    for summary in summaries {
        let cell = |&key| program_cell(key, recording, &summary.name, summary.ids.first().copied());
        let cells: Vec<Cell> = keys.iter().map(cell).collect();
        if let Some(&row) = rows.get(&cells) {
            section.entries[row].program = Some(Box::new(summary));
        } else if summary.not_sampled.is_some() {
            section.entries.push(Entry {
                cells,
                program: Some(Box::new(summary)),
                ..Entry::default()
            });
        }
    }
    notices
}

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

pub fn write_tail_calls(out: &mut impl Write, section: &Section) -> io::Result<()> {
    let mut heading = Some("#\n# Tail calls");
    for entry in &section.entries {
        for call in entry.program.iter().flat_map(|summary| &summary.tail_calls) {
            heading.take().map_or(Ok(()), |heading| writeln!(out, "{heading}"))?;
            let TailCall { table, slot, program } = call;
            let text = format!("{} -> {program} through {table}[{slot}]", entry.cells[0].text());
            writeln!(out, "#   {}", printable(&text))?;
        }
    }
    Ok(())
}

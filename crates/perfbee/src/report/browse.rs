//! A report on a terminal: the browser, with the table that the flags ask for as its first tab.

use std::process::ExitCode;

use analysis::function::Function;
use analysis::table::{self, Entry, Key, Summation};
use analysis::{Profile, Replay, programs};
use anyhow::Result;

use super::args::{Args, Percentage};
use super::columns;
use super::layout::Layout;
use crate::browser::sheet::{Column, Line, Role, Sheet};
use crate::browser::{self, Browser, Place, Scope, Snapshot, Zoom};
use crate::input;

/// Whether a flag asks for what only text has.
pub fn wants_text(args: &Args) -> bool {
    let has_graph = args.inverted || args.call_graph.as_ref().is_some_and(|style| style != "none");
    let has_header = args.header || args.header_only || args.stats;
    args.stdio
        || args.json
        || args.quiet
        || args.hierarchy
        || args.fields.is_some()
        || args.field_separator.is_some()
        || has_graph
        || has_header
}

fn shapes_the_table(args: &Args) -> bool {
    let switches = [args.show_nr_samples, args.show_total_period, args.children, args.no_children];
    switches.contains(&true)
        || args.inline
        || args.no_inline
        || args.full_source_path
        || !args.sort.is_empty()
        || args.input.filter.parent.is_some()
        || args.percent_limit.is_some()
        || args.max_stack.is_some()
        || args.percentage == Percentage::Relative
}

pub fn run(mut layout: Layout, replay: Replay, profile: Profile) -> Result<ExitCode> {
    let args = &layout.args;
    let (replay, mut profile) = input::profile(replay, profile)?;
    let recording = &replay.recording();
    let mut tables = args.view.apply(recording, &mut profile)?;
    let with_samples = tables.iter().filter(|table| table.total != Default::default()).count();
    tables.sort_by_key(|table| table.total == Default::default());
    tables.truncate(with_samples.max(1));
    anyhow::ensure!(!tables.is_empty(), "the recording has no event that is sampled");

    let mut snapshot = Snapshot::new(recording, profile, tables, None);
    snapshot.policy = snapshot.policy.with_flags(args.inline, args.no_inline);
    let mut browser = Browser::of_file("report", args.input.path(), snapshot);
    if shapes_the_table(args) {
        layout.query.graph = None;
        browser.add_report(Box::new(move |scope| sheet(&layout, scope)));
    }
    browser::run(browser, recording)
}

fn sheet(layout: &Layout, scope: &mut Scope<'_>) -> Sheet {
    let (recording, profile) = (scope.recording, scope.profile);
    let selections = vec![scope.selection.clone()];
    let mut table =
        Summation::of_rows(&layout.query).tables(recording, profile, selections).remove(0);
    // Under a zoom, most programs would seem to have no samples.
    let notices = match scope.is_zoomed {
        true => Vec::new(),
        false => table::add_whole_programs(&mut table, &layout.query.keys, recording, profile),
    };
    let columns = columns::columns(layout, recording, &table);
    let mut sheet = Sheet { notices, ..Sheet::default() };
    // These would crowd out the program's name. They show while its row is selected.
    let has_room = |column: &&columns::Column| !["Type", "Note"].contains(&column.heading);
    for column in columns.iter().filter(has_room) {
        let is_name = ["Symbol", "Source", "Program", "Map"].contains(&column.heading);
        let role = if is_name { Role::Name } else { Role::Text };
        let role = if column.is_number { Role::Number } else { role };
        sheet.columns.push(Column { heading: column.heading.trim(), role });
    }
    for (row, entry) in table.entries.iter().enumerate() {
        let cell = |column: &columns::Column| column.cell(row).trim().to_owned();
        let cells = columns.iter().filter(has_room).map(cell).collect();
        let texts = columns.iter().filter(|column| !column.is_number).map(cell);
        let key = texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("  ");
        let mut line = Line {
            detail: key.clone(),
            key,
            heat: table.percent(entry.whole),
            cells,
            ..Line::default()
        };
        link(&mut line, entry, &layout.query.keys, scope);
        sheet.lines.push(line);
    }
    sheet
}

/// Lets a row be opened and zoomed in on, as far as its keys name one thing.
fn link(line: &mut Line, entry: &Entry, keys: &[Key], scope: &mut Scope<'_>) {
    let recording = scope.recording;
    let field = |name| entry.cells.iter().find_map(|cell| cell.field(name));
    let Some(example) = entry.example else {
        line.open = entry.program.as_ref().map(|program| Place::Program(program.name.clone()));
        return;
    };
    let stack = scope.profile.stack(example.stack);
    if keys.contains(&Key::Srcline) || keys.contains(&Key::Symbol) {
        let (at, is_inlined, name) =
            (example.location, field("inlined").is_some(), field("symbol"));
        let frames = scope.policy.frames(recording, at, false);
        let frame =
            frames.iter().find(|it| it.inlined == is_inlined && name == Some(it.name().into()));
        let charged = scope.policy.charged(recording, at, false);
        let function = Function::of(recording, at, frame.unwrap_or(&charged));
        line.look = function.kind.into();
        line.open = match keys.contains(&Key::Srcline) {
            true => Place::of_line(recording, at),
            false => Place::of_function(recording, &function, at),
        };
        line.zoom = function.symbol.is_some().then_some(Zoom::Function(function));
    } else if field("map_operation").is_some() {
        let site = programs::innermost(recording, stack);
        line.open = site.and_then(|depth| Place::of_line(recording, stack[depth]));
    } else if let Some(name) = field("prog").as_ref().and_then(|name| name.as_str()) {
        line.open = field("dispatch").is_none().then(|| Place::Program(name.into()));
        line.zoom = Some(Zoom::Program(name.into()));
    } else if let Some(pid) = field("pid").and_then(|pid| pid.as_i64()) {
        line.zoom = Some(Zoom::Process { pid: pid as u32, name: format!("process {pid}") });
    }
}

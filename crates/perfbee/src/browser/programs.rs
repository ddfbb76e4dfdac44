//! The screens about BPF programs: all of them, and the parts of one.

use std::collections::BTreeSet;
use std::sync::Arc;

use analysis::breakdown::{self, ProgramParts, Zoom};
use analysis::function::Function;
use analysis::listing::Choice;
use analysis::programs::{self, Grouping, Summary, list};
use analysis::{Cost, NoticeCode};

use super::place::{Place, function_name};
use super::scope::Scope;
use super::sheet::{self, Column, Line, Look, Sheet};
use crate::program_facts::{NOT_SAMPLED, describe_ids, own_runs, remarks};

/// The snapshot's programs, with the costs of the stacks in focus.
fn in_focus(scope: &mut Scope<'_>) -> Vec<Summary> {
    if !scope.is_zoomed {
        return scope.programs.to_vec();
    }
    let events = &scope.selection.events;
    let zoomed = programs::summarize(scope.recording, scope.profile, events, Grouping::ByName);
    let sampled = zoomed.into_iter().filter(|summary| summary.cost.samples > 0);
    let with_costs = |Summary { name, cost, own, .. }| {
        let whole = scope.programs.iter().find(|whole| whole.name == name)?;
        Some(Summary { cost, own, ..whole.clone() })
    };
    sampled.filter_map(with_costs).collect()
}

pub fn all(scope: &mut Scope<'_>) -> Sheet {
    let summaries = in_focus(scope);
    let has_runs = scope.is_live || summaries.iter().any(|summary| summary.kernel.is_some());
    let mut sheet = Sheet::default();
    if summaries.is_empty() {
        let unwatched = scope.notice(NoticeCode::BpfUnwatched);
        sheet.intro.push(unwatched.unwrap_or_else(|| "No BPF programs.".into()));
    }
    sheet.intro.extend(scope.notice(NoticeCode::BpfStatsUnavailable));
    sheet.notices.extend(programs::helpers_uncounted(scope.recording, &scope.selection.events));
    sheet.notices.extend(programs::disagreement(scope.programs));

    sheet.columns.push(Column::number("Share"));
    sheet.columns.extend(["Runs/s", "ns/run"].map(Column::number).into_iter().filter(|_| has_runs));
    sheet.columns.extend([
        Column::name("Program"),
        Column::text("Attached"),
        Column::text("Loader"),
    ]);
    for summary in &summaries {
        let mut cells = vec![share(scope, summary)];
        if has_runs {
            let kernel = own_runs(summary);
            let figures = [
                kernel.and_then(|kernel| kernel.runs_per_second()),
                kernel.and_then(|kernel| kernel.nanoseconds_per_run()),
            ];
            cells.extend(figures.map(|figure| figure.map_or("-".into(), sheet::short)));
        }
        let copies = Some(summary.ids.len()).filter(|&copies| copies > 1);
        let copies = copies.map(|copies| format!(" x{copies}")).unwrap_or_default();
        let ended = if summary.ended && scope.is_live { " (ended)" } else { "" };
        cells.push(format!("{}{copies}{ended}", summary.name));
        // A tracepoint's name says enough, and there is little room.
        let attached =
            list(&summary.attachments).replace("raw_tracepoint:", "").replace("tracepoint:", "");
        cells.extend([attached, list(&summary.loaders)]);
        sheet.lines.push(Line {
            look: Look::Bpf,
            heat: scope.percent(summary.cost),
            key: summary.name.to_string(),
            detail: facts(summary).join("; "),
            open: Some(Place::Program(summary.name.clone())),
            zoom: Some(Zoom::Program(summary.name.clone())),
            ..Line::new(cells)
        });
    }
    let events = &scope.selection.events;
    for (dispatch, cost) in programs::dispatch_costs(scope.recording, scope.profile, events) {
        let mut cells = vec![scope.share(cost)];
        cells.extend(["-"; 2].map(String::from).into_iter().filter(|_| has_runs));
        cells.extend([dispatch.name.to_string(), String::new(), String::new()]);
        let heat = scope.percent(cost);
        let line = Line {
            heat,
            key: dispatch.name.to_string(),
            detail: format!("{}: the kernel's work to reach the programs there", dispatch.name),
            zoom: Some(Zoom::Program(dispatch.name.clone())),
            ..Line::new(cells)
        };
        sheet.lines.insert(sheet.lines.partition_point(|it| it.heat >= heat), line);
    }
    sheet
}

fn share(scope: &Scope<'_>, summary: &Summary) -> String {
    match (summary.not_sampled, summary.cost.samples) {
        (Some(_), _) => NOT_SAMPLED.into(),
        (None, 0) => "-".into(),
        (None, _) => scope.share(summary.cost),
    }
}

fn facts(summary: &Summary) -> Vec<String> {
    let kind = summary.kind.unwrap_or("BPF");
    let mut facts =
        vec![format!("{}: {kind} program, {}", summary.name, describe_ids(&summary.ids))];
    facts.extend(remarks(summary));
    facts.extend(own_runs(summary).filter(|kernel| kernel.runs > 0).map(|kernel| {
        let cpu = 100.0 * kernel.nanoseconds as f64 / kernel.span.max(1) as f64;
        let (runs, time) = (kernel.runs, export::duration(kernel.nanoseconds));
        let span = export::duration(kernel.span);
        format!("the kernel timed {runs} runs at {time}, {cpu:.1}% of a CPU over {span}")
    }));
    let unless_empty = |label, list: String| (!list.is_empty()).then(|| format!("{label} {list}"));
    facts.extend(unless_empty("attached to", list(&summary.attachments)));
    facts.extend(unless_empty("loaded by", list(&summary.loaders)));
    facts
}

/// The functions of a program, the maps that it works on, and where its tail calls lead.
pub fn one(scope: &mut Scope<'_>, name: &Arc<str>) -> Sheet {
    let Some(summary) = scope.programs.iter().find(|summary| summary.name == *name) else {
        return Sheet { is_absent: true, ..Sheet::saying(format!("{name} is not loaded.")) };
    };
    let ProgramParts { functions, maps } = breakdown::program_parts(&scope.selected(), name);
    let with_source =
        |(function, cost, at)| (Place::of_function(scope.recording, &function, at), function, cost);
    let mut functions: Vec<_> = functions.into_iter().map(with_source).collect();
    if functions.is_empty() {
        let builds = summary.ids.iter().map(|&id| Function::in_program(scope.recording, id, 0));
        let idle = |main| (Some(Place::source(Choice::whole(&main))), main, Cost::default());
        functions.extend(builds.collect::<BTreeSet<_>>().into_iter().map(idle));
    }

    let mut sheet = Sheet { intro: facts(summary), ..Sheet::default() };
    sheet.notices.extend(programs::helpers_uncounted(scope.recording, &scope.selection.events));
    sheet.columns.extend(["Own", "Helpers"].map(Column::number));
    sheet.columns.extend([Column::name("Name"), Column::text("What")]);
    let line = |scope: &Scope<'_>, cost: Cost, name: &str, what: String| Line {
        heat: scope.percent(cost.total()),
        key: format!("{name} {what}"),
        detail: format!("{name}: {what}"),
        ..Line::new([scope.share(cost.own), scope.share(cost.called), name.to_owned(), what])
    };
    for (open, function, cost) in functions {
        let line = line(scope, cost, &function_name(&function), "function".into());
        sheet.lines.push(Line {
            look: Look::Bpf,
            open,
            zoom: Some(Zoom::Function(function)),
            ..line
        });
    }
    for (map, cost, at) in maps {
        let what = format!("{} map, {}", map.kind.unwrap_or("some"), map.operation);
        let open = Place::of_line(scope.recording, at);
        sheet.lines.push(Line { open, ..line(scope, cost, &map.name, what) });
    }
    let targets = in_focus(scope);
    for call in &summary.tail_calls {
        let target = targets.iter().find(|target| target.name == call.program);
        let what = format!("tail call through {}[{}]", call.table, call.slot);
        let cost = target.map(Summary::split_cost).unwrap_or_default();
        let open = Some(Place::Program(call.program.clone()));
        sheet.lines.push(Line { look: Look::Bpf, open, ..line(scope, cost, &call.program, what) });
    }
    sheet
}

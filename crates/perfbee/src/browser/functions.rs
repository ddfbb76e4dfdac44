//! The screens that list functions: all of them, and the callers of one.

use analysis::breakdown::{self, Callers, FunctionCost, Zoom};
use analysis::function::Function;
use analysis::{LocationId, UNKNOWN};

use super::place::{Place, function_name, function_title};
use super::scope::Scope;
use super::sheet::{Column, Line, Sheet};

/// A row about a function at this location, which starts with `cells`.
pub fn line(
    scope: &Scope<'_>,
    function: &Function,
    at: LocationId,
    mut cells: Vec<String>,
) -> Line {
    let name = function_name(function);
    let owner =
        function.dso().map_or_else(|| format!("[bpf] {}", function.owner), ToString::to_string);
    let detail = format!("{name} in {owner}");
    cells.extend([name, owner]);
    Line {
        look: function.kind.into(),
        key: detail.clone(),
        detail,
        open: Place::of_function(scope.recording, function, at),
        zoom: Some(Zoom::Function(function.clone())),
        ..Line::new(cells)
    }
}

pub fn all(scope: &mut Scope<'_>, by_total: bool) -> Sheet {
    let costs = breakdown::functions(&scope.selected(), by_total);
    let has_callers = scope.selected().rows().any(|(_, stack)| stack.len() > 1)
        || costs.iter().any(|it| it.total != it.own);
    let mut sheet = counted(scope);
    sheet.columns.push(Column::number("Self"));
    sheet.columns.extend(has_callers.then(|| Column::number("Total")));
    sheet.columns.extend([Column::name("Function"), Column::text("In")]);
    for FunctionCost { function, own, total, hottest } in costs {
        let mut shares = vec![scope.share(own)];
        shares.extend(has_callers.then(|| scope.share(total)));
        let heat = scope.percent(if by_total { total } else { own });
        let mut line = Line { heat, ..line(scope, &function, hottest, shares) };
        line.detail += &format!(": {} of its own", scope.amount(own));
        sheet.lines.push(line);
    }
    sheet
}

/// Who called the last of `path`, in the stacks where each of them called the one before.
pub fn callers(scope: &mut Scope<'_>, path: &[Function]) -> Sheet {
    let Callers { through, callers } = breakdown::callers(&scope.selected(), path);
    let names: Vec<_> = path.iter().map(function_title).collect();
    let share = scope.percent(through);
    let mut sheet = Sheet::saying(format!("{share:.2}% goes through {}", names.join(" <- ")));
    sheet.columns = vec![Column::number("Total"), Column::name("Caller"), Column::text("In")];
    sheet.is_absent = callers.is_empty();
    for (caller, total) in callers {
        let line = match caller {
            Some((caller, at)) => line(scope, &caller, at, vec![scope.share(total)]),
            None => Line::new([scope.share(total), "[the stack ends here]".into()]),
        };
        sheet.lines.push(Line { heat: scope.percent(total), ..line });
    }
    sheet
}

pub fn processes(scope: &mut Scope<'_>) -> Sheet {
    let mut sheet = counted(scope);
    sheet.columns = vec![Column::number("Share"), Column::number("Pid"), Column::name("Command")];
    let names = scope.recording.process_names();
    for (pid, total) in breakdown::processes(&scope.selected()) {
        let (name, shown) = (names.get(&pid).copied().unwrap_or(UNKNOWN), pid as i32);
        sheet.lines.push(Line {
            heat: scope.percent(total),
            key: pid.to_string(),
            detail: format!("{name}, process {shown}: {}", scope.amount(total)),
            zoom: Some(Zoom::Process { pid, name: format!("{name}[{shown}]") }),
            ..Line::new([scope.share(total), shown.to_string(), name.to_owned()])
        });
    }
    sheet
}

/// An empty sheet, which says so if it will stay empty.
fn counted(scope: &Scope<'_>) -> Sheet {
    match (scope.profile.rows.is_empty(), scope.is_live) {
        (false, _) => Sheet::default(),
        (true, true) => Sheet::saying("No samples in this interval."),
        (true, false) => Sheet::saying("No samples."),
    }
}

//! The screen of waits: where threads were off the CPU, why, and for how long.

use analysis::NoticeCode;
use analysis::breakdown::{self, WaitSite};
use export::duration;

use super::functions;
use super::place::function_title;
use super::scope::Scope;
use super::sheet::{self, Column, Line, Sheet};

pub fn all(scope: &mut Scope<'_>) -> Sheet {
    if scope.profile.rows.is_empty() {
        let otherwise = match (scope.is_live, scope.selection.events.is_empty()) {
            (true, _) => "No wait ended in this interval.",
            (false, true) => "This recording has no waits; record with --off-cpu.",
            (false, false) => "No waits.",
        };
        return Sheet::saying(
            scope.notice(NoticeCode::OffCpuUnavailable).unwrap_or_else(|| otherwise.into()),
        );
    }
    let mut sheet = Sheet::default();
    sheet.intro.extend(
        scope.is_live.then(|| "A wait counts whole, in the interval where it ends.".into()),
    );
    sheet.columns.extend(["Time", "Waits", "Longest"].map(Column::number));
    sheet.columns.extend([
        Column::text("For"),
        Column::text("Thread"),
        Column::name("In function"),
    ]);
    for site in breakdown::wait_sites(&scope.selected()) {
        let WaitSite { reason, comm, function, location, total, lengths } = site;
        let known = |text: String| if lengths.count() > 0 { text } else { "-".into() };
        let (count, longest) = (sheet::short(lengths.count() as f64), duration(lengths.max()));
        let numbers = [duration(total.period), known(count), known(longest)];

        let cells =
            numbers.into_iter().chain([reason.into(), comm.to_string(), function_title(&function)]);
        let mut line = Line {
            cells: Line::new(cells).cells,
            ..functions::line(scope, &function, location, Vec::new())
        };
        line.key += &format!(" {reason} {comm}");
        line.detail += &format!(": {} of all waiting", scope.share(total));
        if lengths.count() > 0 {
            let [median, high] = [50.0, 99.0].map(|percent| duration(lengths.percentile(percent)));
            line.detail += &format!(", p50 {median}, p99 {high}");
        }
        sheet.lines.push(Line { heat: scope.percent(total), ..line });
    }
    sheet
}

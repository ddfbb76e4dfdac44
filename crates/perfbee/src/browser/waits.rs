//! The screen of waits: where threads were off the CPU, why, and for how long.

use std::cmp::Reverse;
use std::sync::Arc;

use analysis::NoticeCode;
use analysis::Total;
use analysis::waits::{self, Lengths};
use rustc_hash::FxHashMap;

use super::functions::Functions;
use super::scope::Scope;
use super::sheet::{self, Column, Line, Sheet};
use export::duration;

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
    let mut functions = Functions::default();
    let mut sites = FxHashMap::<(&str, Arc<str>, usize), (Total, Lengths)>::default();
    for row in &scope.profile.rows {
        let reason = waits::reason(scope.recording, scope.profile, row);
        let site = waits::site_location(scope.recording, scope.profile.stack(row.stack));
        let function = functions.number(scope.recording, site);
        let comm = scope.recording.thread(row.thread).comm.clone();
        let (total, lengths) = sites.entry((reason, comm, function)).or_default();
        total.add(row.samples, row.period);
        scope.profile.waits.lengths(row).into_iter().for_each(|more| lengths.merge(more));
    }
    let mut sites: Vec<_> = sites.into_iter().collect();
    sites.sort_by_key(|(site, (total, _))| (Reverse(total.period), site.clone()));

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
    for ((reason, comm, function), (total, lengths)) in sites {
        let known = |text: String| if lengths.count() > 0 { text } else { "-".into() };
        let (count, longest) = (sheet::short(lengths.count() as f64), duration(lengths.max()));
        let numbers = [duration(total.period), known(count), known(longest)];
        let function = functions.get(function);
        let cells = numbers.into_iter().chain([reason.into(), comm.to_string(), function.title()]);
        let mut line = Line { cells: Line::new(cells).cells, ..function.line(Vec::new()) };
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

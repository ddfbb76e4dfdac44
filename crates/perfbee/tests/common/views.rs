//! Reads one function's figures from every view.

use serde_json::Value;

use super::Scratch;
use super::chromium::Chromium;
use super::exports::{export, folded};
use super::json::list;
use super::tmux::Terminal;

/// Checks that `report`, the browser, the page, folded stacks and `diff` agree on each function of
/// `perf.data` that is named. Returns its own period and its total one; zeros if none shows it.
pub fn agreed_periods(
    scratch: &Scratch,
    page: &mut Chromium,
    flags: &[&str],
    names: &[&str],
) -> Vec<[u64; 2]> {
    let json = |args: &[&str]| scratch.ok(&[args, flags].concat()).json();
    let report = json(&["report", "--json", "--sort", "symbol"])["events"][0].take();
    let whole = report["period"].as_f64().unwrap();

    // It has only own costs, on which native inlining has no bearing.
    let diff_flags = flags.iter().copied().filter(|&flag| flag != "--inline");
    let diff: Vec<_> =
        ["diff", "--json", "perf.data", "perf.data"].into_iter().chain(diff_flags).collect();
    let diff = scratch.ok(&diff).json();

    let stacks = folded(scratch, flags);

    page.open(&export(scratch, "out.html", flags));
    let page = page.eval(
        "opened.then(page => {
            const { own, total } = page.costs.byFunction();
            return page.profile.functions.map(({ name }, at) => ({ name, own: own[at], total: total[at] }));
        })",
    );

    let terminal = Terminal::start(scratch, (160, 500), &[&["report"], flags].concat());
    terminal.sees("q quit");
    // Either flag adds a first tab.
    let has_report = flags.iter().any(|flag| flag.ends_with("inline"));
    let screen =
        terminal.press(&[if has_report { "2" } else { "1" }]).wait("functions", |screen| {
            screen
                .lines()
                .any(|line| line.split_whitespace().eq(["Self", "Total", "Function", "In"]))
        });

    let agreed = |&name: &&str| {
        let periods = figures(&report["rows"], "symbol", name, ["/period", "/children_period"]);
        assert_eq!(figures(&page, "name", name, ["/own", "/total"]), periods, "the page: {name}");
        let compared = figures(&diff["functions"], "symbol", name, ["/old/period", "/new/period"]);
        assert_eq!(compared, [periods[0]; 2], "diff: {name}");
        let through = stacks.iter().filter(|(stack, _)| stack.iter().any(|frame| frame == name));
        assert_eq!(through.map(|(_, cost)| cost).sum::<u64>(), periods[1], "folded: {name}");

        let rows = screen.lines().take_while(|line| !line.contains(" of its own"));
        let rows = rows.filter(|line| {
            line.replace("[bpf] ", "[bpf]").split_whitespace().any(|word| word == name)
        });
        let shown: Vec<_> =
            rows.flat_map(str::split_whitespace).filter(|it| it.ends_with('%')).collect();
        let shares = periods.iter().filter(|&&period| period > 0);
        let shares: Vec<_> =
            shares.map(|&it| format!("{:.2}%", 100.0 * it as f64 / whole)).collect();
        let shown: Vec<_> = shown.iter().map(|it| it.trim_start_matches('>')).collect();
        assert_eq!(shown, shares, "the browser: {name}\n{screen}");
        periods
    };
    names.iter().map(agreed).collect()
}

/// Of the one row that has this name, with or without a BPF tag.
#[track_caller]
fn figures(rows: &Value, field: &str, name: &str, pointers: [&str; 2]) -> [u64; 2] {
    let mut rows = list(rows);
    rows.retain(|row| {
        let own = row[field].as_str().unwrap();
        own.strip_prefix("bpf_prog_").and_then(|rest| rest.get(17..)).unwrap_or(own) == name
    });
    assert!(rows.len() <= 1, "{rows:?}");
    pointers.map(|at| rows.first().map_or(0, |row| row.pointer(at).unwrap().as_u64().unwrap()))
}

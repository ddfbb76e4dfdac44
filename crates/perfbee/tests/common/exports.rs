//! Exports perf.data, and reads each format back.

use std::fs::File;

use flate2::read::GzDecoder;
use serde_json::Value;

use super::chromium::Chromium;
use super::{Scratch, succeed};

pub fn export(scratch: &Scratch, file: &str, flags: &[&str]) -> std::path::PathBuf {
    scratch.ok(&[&["export", "-o", file], flags].concat());
    scratch.path(file)
}

/// Each stack, root first, and its cost.
pub fn folded(scratch: &Scratch, flags: &[&str]) -> Vec<(Vec<String>, u64)> {
    let text = std::fs::read_to_string(export(scratch, "out.folded", flags)).unwrap();
    let parse = |line: &str| {
        let (stack, cost) = line.rsplit_once(' ').unwrap();
        (stack.split(';').map(str::to_owned).collect(), cost.parse().unwrap())
    };
    text.lines().map(parse).collect()
}

/// What `go tool pprof` prints, given these options.
pub fn pprof(scratch: &Scratch, flags: &[&str], options: &[&str]) -> String {
    let file = export(scratch, "out.pb.gz", flags);
    let mut go = scratch.command("go");
    // A recent Go builds pprof on first use.
    go.env("GOCACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/go"));
    succeed(go.args(["tool", "pprof"]).args(options).arg(file)).stdout
}

/// The threads of a Firefox profile, once their tables are found consistent, and its `meta`.
pub fn firefox(scratch: &Scratch, flags: &[&str]) -> (Vec<Value>, Value) {
    let file = File::open(export(scratch, "out.json.gz", flags)).unwrap();
    let mut profile: Value = serde_json::from_reader(GzDecoder::new(file)).unwrap();
    let threads = profile["threads"].as_array().unwrap().clone();
    for thread in &threads {
        for (table, column, target) in [
            ("samples", "stack", "stackTable"),
            ("stackTable", "frame", "frameTable"),
            ("frameTable", "func", "funcTable"),
        ] {
            let (indexes, limit) = (numbers(&thread[table][column]), &thread[target]["length"]);
            assert_eq!(thread[table]["length"], indexes.len());
            assert!(indexes.iter().all(|&index| index < limit.as_f64().unwrap()), "{table}");
        }
        assert!(numbers(&thread["samples"]["timeDeltas"]).iter().all(|&delta| delta >= 0.0));
    }
    (threads, profile["meta"].take())
}

/// The sum of the weights of a Firefox thread's samples.
pub fn weight(thread: &Value) -> f64 {
    match &thread["samples"]["weight"] {
        Value::Null => thread["samples"]["length"].as_f64().unwrap(),
        weights => numbers(weights).iter().sum(),
    }
}

pub fn numbers(column: &Value) -> Vec<f64> {
    column.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

/// The samples and the period of all of the report's rows.
pub fn report(scratch: &Scratch, flags: &[&str]) -> (u64, u64) {
    let report =
        scratch.ok(&[&["report", "--json", "--no-children", "--sort", "comm"], flags].concat());
    let report = report.json();
    let rows = report["events"][0]["rows"].as_array().unwrap();
    let sum = |field: &str| rows.iter().map(|row| row[field].as_u64().unwrap()).sum();
    (sum("samples"), sum("period"))
}

/// Checks every format against the report. Returns the sum of the Firefox weights, and their type.
#[track_caller]
pub fn check_totals(scratch: &Scratch, browser: &mut Chromium, flags: &[&str]) -> (f64, Value) {
    let (_, period) = report(scratch, flags);
    assert!(period > 0, "{flags:?}");
    assert_eq!(
        folded(scratch, flags).iter().map(|(_, cost)| cost).sum::<u64>(),
        period,
        "{flags:?}"
    );

    let top = pprof(scratch, flags, &["-top", "-unit=ns"]);
    assert!(top.contains(&format!(" of {period}ns total")), "{flags:?}: {period}: {top}");

    browser.open(&export(scratch, "out.html", flags));
    assert_eq!(browser.eval("opened.then(page => page.costs.total)"), period, "{flags:?}");

    browser.open(&export(scratch, "out.svg", flags));
    let (scale, unit) = if period >= 1_000_000_000 { (1e9, "s") } else { (1e6, "ms") };
    let expected = format!("all ({:.2} {unit}, 100.00%)", period as f64 / scale);
    assert_eq!(browser.text("#frames title"), expected, "{flags:?}");

    let (threads, _) = firefox(scratch, flags);
    (threads.iter().map(weight).sum(), threads[0]["samples"]["weightType"].clone())
}

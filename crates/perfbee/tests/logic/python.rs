//! Interpreted frames in every view.

use perfdata::Extension;
use perfdata::extension::InterpretedRecord;
use serde_json::{Value, json};
use synthetic::{Binary, MILLISECOND as MS, Synthetic};

use crate::common::Scratch;
use crate::common::exports::{firefox, folded, pprof};
use crate::common::json::{annotations, lines, rows, with};

const LOOP: &str = "_PyEval_EvalFrameDefault";
const SOURCE: &str =
    "class Hive:\n    def work(self):\n        a = 1\n        b = 2\n        c = 3\n";

/// `binary` has the interpreter. `Hive.work` is called back by `sort`, which `<module>` calls.
fn process(scratch: &Scratch, binary: &str, symbol_prefixes: &[&str]) -> Synthetic {
    let python =
        Binary::write(scratch.path(binary), &["_start", "main", LOOP, "PyDict_Get", "own"]);
    let libc = Binary::write(scratch.path("libc.so.6"), &["malloc", "sort", "pthread_cond_wait"]);
    let source = scratch.path("hive.py");
    std::fs::write(&source, SOURCE).unwrap();
    let mut file = Synthetic::new();
    file.thread(1, 1, "app").map(&python).map(&libc).interpreter(&python.path, symbol_prefixes);
    file.interpreted(20, "Hive.work", source.to_str().unwrap(), 2);
    file.interpreted(21, "<module>", "/app/__init__.py", 1);
    file
}

fn in_work<'a>(callees: &[&'a str], line: &'a str) -> Vec<&'a str> {
    [callees, &[LOOP, line, "sort", LOOP, "<module>:7", "main", "_start"]].concat()
}

fn example() -> Scratch {
    let scratch = Scratch::new();
    let mut file = process(&scratch, "python3", &[]);
    file.samples(40, &in_work(&[], "Hive.work:3"));
    file.samples(30, &in_work(&["PyDict_Get"], "Hive.work:5"));
    file.samples(20, &in_work(&["malloc", "PyDict_Get"], "Hive.work:5"));
    file.samples(10, &["PyDict_Get", "main", "_start"]);
    file.save(scratch.path("perf.data"));
    scratch
}

fn table(scratch: &Scratch, keys: &str, flags: &[&str], last: &str) -> Value {
    let (rows, _) = rows(scratch, keys, &[&["--no-children"], flags].concat());
    let fields = || keys.split(',').chain([last]);
    rows.iter()
        .map(|row| fields().map(|field| row[field.replace('-', "_")].clone()).collect::<Value>())
        .collect()
}

fn stacks(scratch: &Scratch, flags: &[&str]) -> Vec<String> {
    folded(scratch, flags).iter().map(|(stack, _)| stack[1..].join(" ")).collect()
}

#[test]
fn the_interpreters_cost_goes_to_the_line_that_it_runs() {
    let scratch = example();
    for flags in [&[][..], &["-g", "none"]] {
        let expected = json!([
            ["hive.py", "Hive.work", 70],
            ["libc.so.6", "malloc", 20],
            ["python3", "PyDict_Get", 10]
        ]);
        assert_eq!(table(&scratch, "dso,symbol", flags, "samples"), expected);
    }
    let lines = table(&scratch, "srcline", &["-g", "none", "-S", "Hive.work"], "samples");
    assert_eq!(lines, json!([["hive.py:3", 40], ["hive.py:5", 30]]));
    let (rows, notices) = rows(&scratch, "dso,symbol", &["--children"]);
    assert_eq!(with(&rows, "symbol", "<module>")["dso"], "app/__init__.py");
    assert_eq!(with(&rows, "symbol", "<module>")["children_period"], 90 * synthetic::PERIOD);
    assert_eq!(notices, [] as [Value; 0]);
}

#[test]
fn a_flag_shows_the_interpreter() {
    let scratch = example();
    let shown = table(&scratch, "symbol", &["--show-interpreter", "-g", "none"], "samples");
    assert_eq!(shown, json!([[LOOP, 40], ["PyDict_Get", 40], ["malloc", 20]]));
    let whole = format!("_start main <module> {LOOP} sort Hive.work {LOOP} PyDict_Get malloc");
    assert!(stacks(&scratch, &["--show-interpreter"]).contains(&whole));
}

#[test]
fn every_export_has_them() {
    let scratch = example();
    let expected = [
        "_start <module> sort Hive.work",
        "_start <module> sort Hive.work malloc",
        "_start main PyDict_Get",
    ];
    assert_eq!(stacks(&scratch, &[]), expected);
    let top = pprof(&scratch, &[], &["-top", "-lines"]);
    let has = |share, line| top.lines().any(|it| it.contains(share) && it.ends_with(line));
    assert!(has("40.00%", "/hive.py:3") && has("30.00%", "/hive.py:5"), "{top}");
    let (threads, _) = firefox(&scratch, &[]);
    assert!(threads[0]["stringArray"].as_array().unwrap().contains(&"Hive.work".into()));
    let script = scratch.ok(&["script"]).stdout;
    assert!(
        script.lines().any(|it| it.contains(" Hive.work") && it.ends_with("/hive.py)")),
        "{script}"
    );
}

#[test]
fn a_program_with_python_built_in_keeps_its_own_frames() {
    let scratch = Scratch::new();
    let mut file = process(&scratch, "game", &["Py", "_Py"]);
    file.samples(1, &in_work(&["PyDict_Get", "own"], "Hive.work:3"))
        .save(scratch.path("perf.data"));
    assert_eq!(stacks(&scratch, &[]), ["_start main <module> sort Hive.work own"]);
}

#[test]
fn annotate_lists_lines_with_their_text_while_the_source_fits() {
    let scratch = example();
    let listed = || {
        let (annotations, notices) = annotations(&scratch, &["Hive.work"]);
        let line = |it: &Value| json!([it["line"], it["source"], it["samples"]]);
        (lines(&annotations).iter().map(line).collect::<Value>(), notices)
    };
    let expected =
        json!([[2, "def work(self):", 0], [3, "a = 1", 40], [4, "b = 2", 0], [5, "c = 3", 50]]);
    assert_eq!(listed(), (expected, Vec::new()));
    assert!(scratch.ok(&["annotate", "--stdio"]).stdout.contains("c = 3"));

    std::fs::write(scratch.path("hive.py"), format!("import os\n\n{SOURCE}")).unwrap();
    let (lines, notices) = listed();
    assert_eq!(lines, json!([[3, null, 40], [5, null, 50]]));
    with(&notices, "code", "source-missing");
}

#[test]
fn a_wait_for_the_gil_has_that_reason_and_its_line_as_site() {
    let scratch = Scratch::new();
    let mut file = process(&scratch, "python3", &[]);
    let futex = ["futex_wait", "pthread_cond_wait"];
    file.blocked(30 * MS, &in_work(&[&futex[..], &["[GIL]", "own"]].concat(), "Hive.work:3"));
    file.woken_by((1, 1), &in_work(&["futex_wake"], "Hive.work:4"));
    file.blocked(20 * MS, &in_work(&[&futex[..], &["own"]].concat(), "Hive.work:5"));
    file.thread_times(0, 50 * MS, 0).save(scratch.path("perf.data"));
    let expected =
        json!([["GIL", "Hive.work hive.py:3", 30 * MS], ["lock", "Hive.work hive.py:5", 20 * MS]]);
    assert_eq!(table(&scratch, "reason,site", &[], "period"), expected);
    let wakers = table(&scratch, "waker-stack", &[], "period");
    assert_eq!(wakers[1][0], "futex_wake <- Hive.work <- sort <- <module> <- _start");
}

#[test]
fn a_function_is_one_under_all_its_ids_and_none_is_guessed() {
    let scratch = Scratch::new();
    let mut file = process(&scratch, "python3", &[]);
    file.samples(4, &[LOOP, "<module>:1", "_start"]);
    file.extension(Extension::Interpreted(InterpretedRecord::Retired { below: 16 }));
    file.interpreted(30, "<module>", "/app/__init__.py", 1)
        .samples(4, &[LOOP, "<module>:2", "_start"]);
    file.interpreted(31, "<module>", "/lib/app/__init__.py", 1);
    file.samples(2, &[LOOP, "<module>:1", "_start"]);
    file.samples(1, &[LOOP, "0x7e00000099000001", "_start"]).save(scratch.path("perf.data"));
    let (rows, _) = rows(&scratch, "dso,symbol", &["--no-children"]);
    let rows: Value = rows.iter().map(|row| json!([row["dso"], row["samples"]])).collect();
    assert_eq!(rows, json!([["app/__init__.py", 8], ["app/__init__.py", 2], ["[interpreter]", 1]]));
}

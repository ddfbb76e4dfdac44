//! Values as people type and save them, and names that must stay text.

use std::fs;

use serde_json::json;

use crate::support::{Running, Scratch, wait_until};

#[test]
fn json_has_the_typed_fields_of_a_tracepoint() {
    let scratch = Scratch::new();
    let script = "trap '' USR1; kill -USR1 $$";
    scratch.ok(&["record", "-N", "-e", "signal:signal_generate", "--", "sh", "-c", script]);
    let sample = &scratch.ok(&["script", "--json"]).json_lines()[0];
    let fields = &sample["fields"];
    assert_eq!([&fields["sig"], &fields["comm"]], [&json!(10), &json!("sh")], "{sample}");
    assert_eq!(fields["pid"], sample["pid"]);
    assert!(scratch.ok(&["script", "-C", "0,60000"]).stderr.contains("no CPU 60000"));
    assert!(sample["trace"].as_str().unwrap().starts_with("sig=10 "), "{sample}");
}

#[test]
fn stat_takes_the_lines_of_pgrep_and_keeps_formulas_as_text() {
    let scratch = Scratch::new();
    let names = ["=HYPERLINK(1)", "+1", "-1", "@A1", " =1"];
    let threads = names.map(|name| {
        let mut shell = scratch.command("sh");
        shell.args(["-c", "printf %s \"$0\" >/proc/$$/comm; read line", name]);
        let shell = Running::start(shell.stdin(std::process::Stdio::piped()));
        let comm = || fs::read_to_string(format!("/proc/{}/comm", shell.pid())).unwrap();
        wait_until("it has its name", || comm().trim_end() == name);
        shell
    });
    let pids = threads.each_ref().map(Running::pid).join("\n");
    let flags = ["--per-thread", "-x,", "-e", "cs,\n", "-I", "0.1s", "--interval-count", "1"];
    let csv = scratch.ok(&[&["stat", "-p", &pids][..], &flags].concat()).stderr;
    for (name, thread) in names.iter().zip(&threads) {
        assert!(csv.contains(&format!(",'{name}-{},", thread.pid())), "{csv}");
    }
    let seconds: f64 = csv.split(',').next().unwrap().trim().parse().unwrap();
    assert!(seconds >= 0.1, "{csv}");
}

//! Python's functions in waits and wakers.

use std::fs;

use serde_json::Value;

use super::{SCENES, Stage, for_each_python, line_of, outline, playing, recorder, stacks};
use crate::common::json::rows;
use crate::support::{Scratch, wait_until};

for_each_python!(waits_have_sites_and_reasons);

/// Two threads take turns at the GIL while the first joins them. Then one sleeps past the end.
fn waits_have_sites_and_reasons(python: &str) {
    let scratch = Scratch::new();
    let scenes = playing(SCENES, &["contend", "parked"]);
    let mut python = Stage::start(scratch.command(python).args(scenes));
    python.hear("ready");
    let pid = python.process.pid();
    let flags = ["--off-cpu", "--wakers", "-p", &pid, "--", "cat"];
    let mut recording = Stage::start(&mut recorder(&scratch, &flags));
    recording.say();
    recording.hear("");
    python.say();
    python.hear("parked");
    wait_until("the last thread sleeps", || {
        let mut threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let waits_in = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("stack"));
        threads.any(|thread| {
            waits_in(thread).is_ok_and(|it| it.contains("sleep") || it.contains("select"))
        })
    });
    recording.finish();

    let keys = "state,reason,site,waker-stack";
    let (mut rows, _) = rows(&scratch, keys, &["--no-children", "-g", "none"]);
    rows.retain(|row| row["state"] == "blocked");
    let text = |row: &Value, key: &str| row[key].as_str().unwrap().to_owned();
    let at = |site: &str| -> Vec<_> {
        rows.iter().filter(|it| text(it, "site").starts_with(site)).collect()
    };
    let time = |rows: &[&Value], reason: &str| -> u64 {
        rows.iter()
            .filter(|it| it["reason"] == reason)
            .map(|it| it["period"].as_u64().unwrap())
            .sum()
    };

    let (spinning, joining) =
        (at("spin scenes.py:"), at(&format!("contend scenes.py:{}", line_of("the join"))));
    assert!(time(&spinning, "GIL") > 20_000_000 && time(&spinning, "lock") == 0, "{rows:#?}");
    assert!(time(&joining, "lock") > 20_000_000, "{rows:#?}");
    let is_woken_by_run = |it: &&Value| text(it, "waker_stack").contains("<- start.<locals>.run");
    assert!(joining.iter().filter(|it| it["reason"] == "lock").any(is_woken_by_run), "{rows:#?}");

    let sleeping = at(&format!("idle scenes.py:{}", line_of("the sleep")));
    assert!(time(&sleeping, "sleep") + time(&sleeping, "poll") > 0, "{rows:#?}");
    let parked = "idle relay parked.<locals>.<lambda> start.<locals>.run";
    // An emulator may cut a copy short, and such a stack says that it lacks frames.
    let mut whole = stacks(&scratch, &[]);
    whole.retain(|stack| stack.last().is_none_or(|root| root["symbol"] != "[incomplete]"));
    let outlines: Vec<_> = whole.iter().map(|stack| outline(stack)).collect();
    assert!(outlines.iter().any(|it| it == parked), "{outlines:#?}");
    assert!(outlines.iter().all(|it| !it.starts_with("idle") || it == parked), "{outlines:#?}");
}

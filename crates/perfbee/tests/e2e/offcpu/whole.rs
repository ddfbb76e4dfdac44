//! Waits and wakers have whole stacks without frame pointers. The workload is `deep_waits.c`.

use std::collections::BTreeSet;

use super::*;

/// The workload's own functions from the outermost on, and `[incomplete]`.
fn own_frames(sample: &Value) -> String {
    let is_own = |frame: &&Value| {
        frame["symbol"] == "[incomplete]"
            || frame["dso"].as_str().is_some_and(|dso| dso.ends_with("deep_waits"))
    };
    let frames = sample["stack"].as_array().unwrap().iter().rev().filter(is_own);
    let names: Vec<_> = frames.map(|frame| frame["symbol"].as_str().unwrap()).collect();
    names.join(";").replace(&"descend;".repeat(200), "200;")
}

fn stacks_are_whole(flags: &[&str]) {
    let scratch = Scratch::new();
    let mut workload = Talker::workload(&scratch, "deep_waits", &[]);
    let pid = workload.ready();
    let whole = ["--call-graph", "whole", "--wakers", "-p", &pid];
    let recorder = Talker::recorder(&scratch, &[&whole, flags].concat());
    workload.say();
    workload.hear();
    wait_until_blocked(&pid);
    recorder.interrupt();

    let samples = scratch.ok(&["script", "--json", "--no-inline"]).json_lines();
    let stacks = |event: &str| -> BTreeSet<String> {
        samples.iter().filter(|sample| sample["event"] == event).map(own_frames).collect()
    };
    let (waits, wakers) = (stacks("offcpu-time"), stacks("offcpu-waker"));
    for way in ["", "interrupted;handler;"] {
        for wait in ["first_wait", "last_wait"] {
            let expected = format!("thread;big_frame;200;{way}both_waits;{wait}");
            assert!(waits.contains(&expected), "{expected} is not among {waits:#?}");
        }
    }
    assert!(waits.contains("_start;main;await_both"), "{waits:#?}");
    assert!(wakers.contains("_start;main;big_frame;200;wake_both"), "{wakers:#?}");
    assert!(waits.iter().all(|stack| !stack.contains("[incomplete]")), "{waits:#?}");
}

#[test]
fn from_before_the_start_until_after_the_end() {
    stacks_are_whole(&[]);
}

#[test]
fn from_an_interrupt() {
    stacks_are_whole(&["--off-cpu-capture", "interrupt"]);
}

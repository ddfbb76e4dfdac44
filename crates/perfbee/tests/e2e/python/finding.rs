//! Interpreters wherever they are, and those that cannot be read.

use std::fs;

use super::{
    SCENES, SYSTEMS, Stage, installed, is_python, outlines_in_spin, playing, record, recorder,
    stacks, symbol, wait_for_text,
};
use crate::common::json::{rows, with};
use crate::support::{Scratch, succeed, workload};

const METHODS: &str = "spin Hive.work.<locals>.größe Hive.work Hive.__init__ methods <module>";

#[test]
fn one_that_was_running_before() {
    let scratch = Scratch::new();
    let mut python = Stage::start(scratch.command(SYSTEMS).args(playing(SCENES, &["methods"])));
    python.hear("ready");
    let pid = python.process.pid();
    let mut recording = Stage::start(&mut recorder(&scratch, &["-p", &pid, "--", "cat"]));
    recording.say();
    recording.hear("");
    python.finish();
    recording.finish();
    assert_eq!(outlines_in_spin(&stacks(&scratch, &[])), [METHODS]);
}

#[test]
fn one_that_is_a_library_which_a_program_loads_later() {
    host_only!();
    let scratch = Scratch::new();
    let name = "import sys; print('libpython3.%d.so' % sys.version_info[1], end='')";
    let library = succeed(scratch.command(SYSTEMS).args(["-ISc", name])).stdout;
    record(&scratch, &[], &[&workload("python_host"), &library], &playing(SCENES, &["methods"]));
    let all = stacks(&scratch, &[]);
    assert_eq!(outlines_in_spin(&all), [METHODS]);
    let stack = all.iter().find(|stack| symbol(&stack[0]) == "spin").unwrap();
    assert_eq!(symbol(stack.iter().find(|frame| !is_python(frame)).unwrap()), "main");
}

/// The interpreter and the script are copies that only the container has.
fn has_names_in_a_container(python: &str) {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("inside")).unwrap();
    let enter = r#"mount -t tmpfs tmpfs inside && mkdir inside/bin && cp "$0" inside/bin/python3 &&
        ln -s "${0%/bin/*}/lib" inside/lib && cp "$1" inside && shift && exec inside/bin/python3 "$@""#;
    let command = ["unshare", "-m", "-p", "-f", "sh", "-c", enter, python, SCENES];
    let script = scratch.path("inside/scenes.py");
    // The container stays until the recorder has read the script, which 3.9 needs for classes.
    let scenes = playing(script.to_str().unwrap(), &["methods", "parked"]);
    let mut stage = Stage::start(recorder(&scratch, &["--"]).args(command).args(scenes));
    stage.hear("ready");
    wait_for_text(&scratch, "Python");
    stage.say();
    wait_for_text(&scratch, "größe");
    stage.finish();
    assert_eq!(outlines_in_spin(&stacks(&scratch, &[])), [METHODS]);
}

#[test]
fn one_in_a_container() {
    has_names_in_a_container(SYSTEMS);
}

#[test]
fn an_old_one_in_a_container() {
    host_only!();
    let Some(python) = installed("3.9") else { skip!("needs-python") };
    has_names_in_a_container(&python);
}

#[test]
fn names_outlast_the_samples_that_are_overwritten() {
    let scratch = Scratch::new();
    let scenes = playing(SCENES, &["deep"; 20]);
    succeed(recorder(&scratch, &["--overwrite=256K", "--", SYSTEMS]).args(scenes));
    let all = stacks(&scratch, &[]);
    assert_eq!(outlines_in_spin(&all), [format!("spin {}deep <module>", "descend ".repeat(301))]);
    assert!(scratch.ok(&["report", "--header"]).stdout.contains("only the last"));
}

#[track_caller]
fn has_a_note_and_native_frames(python: &str, note: &str) {
    let scratch = Scratch::new();
    record(&scratch, &[], &[python], &playing(SCENES, &["methods"]));
    let all = stacks(&scratch, &[]);
    assert!(all.iter().flatten().any(|frame| symbol(frame) == "_PyEval_EvalFrameDefault"));
    assert!(!all.iter().flatten().any(is_python));
    let (_, notices) = rows(&scratch, "dso", &[]);
    let text = &with(&notices, "code", "unknown-interpreter")["text"];
    assert!(text.as_str().unwrap().contains(note), "{text}");
}

#[test]
fn a_later_version_is_not_guessed() {
    let scratch = Scratch::new();
    let print = "import sys; print(sys.hexversion, end='')";
    let version = succeed(scratch.command(SYSTEMS).args(["-ISc", print])).stdout;
    let version = version.parse::<u64>().unwrap().to_le_bytes();
    let mut bytes = fs::read(SYSTEMS).unwrap();
    bytes.as_chunks_mut().0.iter_mut().filter(|it| **it == version).for_each(|it| it[2] = 99);
    fs::write(scratch.path("patched"), bytes).unwrap();
    // Another test's fork could inherit a descriptor of ours, and make the file too busy to run.
    succeed(scratch.command("install").args(["patched", "python3"]));
    has_a_note_and_native_frames(scratch.path("python3").to_str().unwrap(), "is Python 3.99");
}

#[test]
fn an_older_version_and_a_free_threaded_build_are_not_guessed() {
    host_only!();
    let (Some(old), Some(free)) = (installed("3.8"), installed("3.14t")) else {
        skip!("needs-python")
    };
    has_a_note_and_native_frames(&old, "older than 3.9");
    has_a_note_and_native_frames(&free, "free-threaded");
}

//! What is read without `-i`, beside a `perf.data` that is left from earlier.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use synthetic::Synthetic;

use crate::common::{Ran, Scratch, perfbee_path, run};

const SCRIPT: [&str; 3] = ["script", "-F", "comm"];

fn one_sample_of(comm: &str) -> Synthetic {
    let mut file = Synthetic::new();
    file.thread(1, 1, comm).samples(1, &["leaf"]);
    file
}

fn stale() -> Scratch {
    Scratch::with(&one_sample_of("stale"))
}

fn piped(command: &mut Command) -> std::process::Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

#[test]
fn a_pipe_is_read_however_late_it_starts() {
    let scratch = stale();
    let mut child = piped(&mut scratch.perfbee(&SCRIPT));
    let mut note = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut note).unwrap();
    assert!(note.contains("waiting for a recording on standard input"), "{note}");
    child.stdin.take().unwrap().write_all(&one_sample_of("fresh").as_pipe()).unwrap();
    assert_eq!(Ran::from(child.wait_with_output().unwrap()).stdout.trim(), "fresh");
}

#[test]
fn the_empty_pipe_of_a_recorder_that_failed_is_an_error() {
    let scratch = stale();
    for command in [&["script"][..], &["report"], &["annotate"], &["export", "-o", "out.folded"]] {
        let ran = Ran::from(piped(&mut scratch.perfbee(command)).wait_with_output().unwrap());
        assert_eq!((ran.code, &*ran.stdout), (Some(1), ""), "{command:?}");
        assert!(ran.stderr.contains("standard input: it is empty"), "{ran:#?}");
    }
}

#[test]
fn a_file_on_standard_input_is_read_if_it_is_a_recording() {
    let (scratch, fresh) = (stale(), one_sample_of("fresh"));
    let text = b"the lines of a script".to_vec();
    for (bytes, comm) in [(fresh.as_file(), "fresh"), (fresh.as_pipe(), "fresh"), (text, "stale")] {
        std::fs::write(scratch.path("input"), bytes).unwrap();
        let input = std::fs::File::open(scratch.path("input")).unwrap();
        assert_eq!(run(scratch.perfbee(&SCRIPT).stdin(input)).stdout.trim(), comm);
    }
}

#[test]
fn the_silent_pipe_of_a_whole_session_is_not_waited_for() {
    let scratch = stale();
    // As under ssh.
    let mut child = piped(scratch.command("setsid").arg("-w").arg(perfbee_path()).args(SCRIPT));
    let _held_open = child.stdin.take();
    let ran = Ran::from(child.wait_with_output().unwrap());
    assert_eq!(ran.stdout.trim(), "stale");
    assert!(ran.stderr.contains("this is perf.data"), "{ran:#?}");
}

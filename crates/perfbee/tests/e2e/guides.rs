//! Runs the `sh` blocks of each guide, in order, as one script, and the steps of `make demo`.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::common::markdown::{checkout, lines, pages};
use crate::support::{Running, Scratch, perfbee_path, wait_until, workload};

/// The process group of a guide, with whatever it left in the background.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

/// Runs a guide, and returns its output if it fails.
fn failure(guide: &Path) -> Option<String> {
    let commands = lines(guide).into_iter().filter(|(fence, _)| fence.as_deref() == Some("sh"));
    let script: String = commands.map(|(_, line)| line + "\n").collect();
    if script.is_empty() {
        return Some("it has no `sh` block".into());
    }
    let ours = [perfbee_path().parent().unwrap().to_owned(), workloads::path("")];
    let theirs = std::env::var_os("PATH").unwrap();
    let path = std::env::join_paths(ours.into_iter().chain(std::env::split_paths(&theirs)));

    let scratch = Scratch::new();
    let log = File::create(scratch.path(".log")).unwrap();
    let mut bash = scratch.command("bash");
    bash.args(["-exc", &script]).env("PATH", path.unwrap()).process_group(0);
    bash.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
    let mut bash = Running::start(&mut bash);
    let _group = Group(Pid::from_child(&bash.0));
    wait_until(&format!("{} ends", guide.display()), || bash.0.try_wait().unwrap().is_some());
    let output = fs::read(scratch.path(".log")).unwrap();
    (!bash.0.wait().unwrap().success()).then(|| String::from_utf8_lossy(&output).into_owned())
}

#[test]
fn every_guide_runs() {
    host_only!();
    let guides = pages(&checkout().join("docs/guides"));
    assert!(!guides.is_empty());
    let failures: String = guides
        .iter()
        .filter_map(|guide| Some(format!("\n{}:\n{}", guide.display(), failure(guide)?)))
        .collect();
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn the_demos_steps_show_its_lines_with_no_warning_and_at_most_one_note() {
    host_only!();
    let script = fs::read_to_string(checkout().join("scripts/demo")).unwrap();
    let (scratch, demo) = (Scratch::new(), workload("xdp_demo"));
    let mut runs = vec![scratch.ok(&["record", "-g", "--", &demo, "500"])];
    let steps = script.lines().filter_map(|line| line.strip_prefix("show "));
    runs.extend(steps.map(|step| scratch.ok(&Vec::from_iter(step.split(' ')))));
    let said: String = runs.iter().map(|ran| ran.stderr.as_str()).collect();
    assert!(!said.contains("warning: ") && said.matches("note: ").count() <= 1, "{said}");
    assert!(runs[1].stdout.contains("xdp_filter.bpf.c:"), "{}", runs[1].stdout);
    assert!(fs::read_to_string(scratch.path("profile.html")).unwrap().contains("<script"));
}

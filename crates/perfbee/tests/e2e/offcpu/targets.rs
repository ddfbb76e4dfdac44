//! Each kind of target gives its own threads and no others.

use std::path::PathBuf;

use super::*;

/// For guests only.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn new(name: &str) -> Self {
        let path = PathBuf::from("/sys/fs/cgroup").join(name);
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    pub fn set(&self, file: &str, text: &str) {
        fs::write(self.0.join(file), text).unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

fn pids(report: &Report) -> Vec<String> {
    let mut pids: Vec<_> =
        report.list("threads").iter().map(|one| one["pid"].to_string()).collect();
    pids.sort();
    pids.dedup();
    pids
}

#[test]
fn one_thread() {
    host_only!();
    let scratch = Scratch::new();
    let mut workload = Talker::workload(&scratch, "waits", &["reasons"]);
    let tid = tids(&workload.ready()).into_iter().find(|tid| of_thread(tid, "comm") == "poll");
    Talker::recorder(&scratch, &["-t", &tid.unwrap()]).interrupt();
    let report = Report::of(&scratch, &["--sort", "reason"]);
    assert_eq!(report.list("threads").len(), 1);
    assert_eq!(report.time(&[("reason", "poll")]), number(report.thread("poll"), "total_ns"));
}

#[test]
fn a_process_with_the_children_that_it_starts() {
    host_only!();
    for (flag, processes) in [("-g", 2), ("--no-inherit", 1)] {
        let scratch = Scratch::new();
        let mut workload = Talker::workload(&scratch, "waits", &["pingpong", "10"]);
        let recorder = Talker::recorder(&scratch, &["-p", &workload.ready(), flag]);
        workload.say();
        recorder.ends();
        assert_eq!(pids(&Report::of(&scratch, &[])).len(), processes);
    }
}

#[test]
fn the_whole_machine_and_a_cgroup() {
    guest_only!();
    let scratch = Scratch::new();
    let (_parent, child) = (Cgroup::new("waiting"), Cgroup::new("waiting/below"));
    let [mut inside, mut outside] =
        [(); 2].map(|()| Talker::workload(&scratch, "waits", &["reasons"]));
    let (inside, outside) = (inside.ready(), outside.ready());
    child.set("cgroup.procs", &inside);

    Talker::recorder(&scratch, &["-G", "waiting"]).interrupt();
    let report = Report::of(&scratch, &["--sort", "comm,reason"]);
    assert_eq!(pids(&report), [inside.as_str()]);
    report.row(&[("comm", "lock"), ("reason", "lock")]);

    Talker::recorder(&scratch, &["-a", "--all-cgroups"]).interrupt();
    let report = Report::of(&scratch, &["--sort", "cgroup,reason"]);
    assert!(pids(&report).contains(&inside) && pids(&report).contains(&outside));
    report.row(&[("cgroup", "/waiting/below"), ("reason", "network")]);
    let total = sum(report.list("threads"), "total_ns");
    assert_near("all threads", report.time(&[]), total, total / 100);
}

#[test]
fn what_cannot_be_done_is_refused() {
    host_only!();
    let scratch = Scratch::new();
    for (args, advice) in [
        (&["--off-cpu", "-C", "0"][..], "-a in place of -C"),
        (&["--off-cpu", "-k", "realtime"], "-k monotonic"),
        (&["--off-cpu", "--off-cpu-thresh", "soon"], "50us"),
        (&["--off-cpu", "--off-cpu-thresh=-1"], "50us"),
        (&["--wakers"], "--off-cpu"),
    ] {
        let said = scratch.refused(&[&["record"], args, &["--", "true"]].concat());
        assert!(said.contains(advice), "{args:?}: {said}");
    }
    scratch.ok(&["record", "--", "true"]);
    for args in [["--view", "wall"], ["--sort", "reason"], ["--min-wait", "1"]] {
        assert!(scratch.refused(&[&["report"], &args[..]].concat()).contains("--off-cpu"));
    }
    scratch.ok(&["record", "--off-cpu", "--", "true"]);
    assert!(scratch.refused(&["report", "--sort", "waker"]).contains("--wakers"));
}

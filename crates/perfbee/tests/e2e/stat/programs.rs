//! `stat -b`: with probes in the guests, and without them where the machine refuses fentry.

use std::sync::atomic::{AtomicU32, Ordering};

use super::*;
use crate::support::{guest, succeed};

/// `c/bpf_counted.c`, with a name and a tag that no other test has.
pub struct Loader {
    pub worker: Worker,
    pub ids: Vec<String>,
    pub name: String,
}

fn unique() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    std::process::id() << 8 | NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Loader {
    pub fn new(object: &str, copies: u32, programs: &[&str]) -> Self {
        Self::named(unique(), object, copies, programs)
    }

    fn named(key: u32, object: &str, copies: u32, programs: &[&str]) -> Self {
        let mut command = Command::new(workload("bpf_counted"));
        command.arg(object).args([key, unique(), copies].map(|number| number.to_string()));
        let mut worker = Worker::start(command.args(programs));
        let ids: Vec<String> = worker.answer().split_whitespace().map(str::to_owned).collect();
        assert_eq!(ids.len(), copies as usize * programs.len());
        Self { worker, ids, name: format!("counted_program_{key:08x}") }
    }

    /// Returns the runs of all copies.
    pub fn run(&mut self, times: u32) -> f64 {
        self.worker.order(&format!("run {times}")).parse().unwrap()
    }
}

fn of_id(counts: &Counts, id: &str) -> Counts {
    let id: u32 = id.parse().unwrap();
    let has_it = |row: &&Value| row["prog-ids"].as_array().unwrap().contains(&id.into());
    Counts {
        rows: counts.rows.iter().filter(has_it).cloned().collect(),
        notices: counts.notices.clone(),
    }
}

#[test]
fn a_program_run_n_times_shows_n_runs_by_id_name_or_tag() {
    let mut loader = Loader::new("counted", 1, &["counted_program"]);
    loader.run(77);
    let idle = Counts::of(&["-b", &loader.ids[0], "--", "true"]);
    assert_eq!((idle.sum("bpf-runs"), idle.sum("bpf-time")), (0.0, 0.0));
    let tag = idle.rows[0]["prog-tag"].as_str().unwrap();
    let words = [&loader.name.clone(), &loader.ids[0].clone(), tag];
    for word in words.into_iter().take(if guest().is_some() { 1 } else { 3 }) {
        let watcher = Watcher::start(&["-b", word, "-e", "cpu-clock"]);
        loader.run(12_345);
        let counts = watcher.finish();
        assert_eq!(counts.sum("bpf-runs"), 12_345.0, "{counts:#?}");
        let time = counts.row("bpf-time");
        assert_eq!(time["prog"], *loader.name);
        let (each, cost) =
            (time["metric-value"].as_f64().unwrap(), time["probe-cost"].as_f64().unwrap());
        // 3,200 multiplications, each of which waits for the last.
        assert!(cost > 0.0 && each - cost > 500.0, "{counts:#?}");
        if guest().is_some() {
            assert_eq!(counts.row("cpu-clock")["method"], "probes", "{counts:#?}");
            assert!(counts.sum("cpu-clock") * 1e6 > counts.sum("bpf-time") / 2.0, "{counts:#?}");
        }
    }
}

#[test]
fn two_hundred_copies_under_unequal_load_are_summed() {
    // Attaching takes an emulator long, so only one guest has them all.
    let copies = if guest().is_none_or(|guest| guest == "6.12") { 200 } else { 8 };
    let mut loader = Loader::new("counted", copies, &["counted_program"]);
    let all = Watcher::start(&["-b", &loader.name]);
    let third = Watcher::start(&["-b", &loader.ids[2]]);
    let runs = loader.run(10);
    let all = all.finish();
    assert_eq!((runs, all.sum("bpf-runs")), (25.0 * f64::from(copies), runs), "{all:#?}");
    assert_eq!(all.row("bpf-runs")["prog-ids"].as_array().unwrap().len(), copies as usize);
    assert_eq!(third.finish().sum("bpf-runs"), 30.0);
}

#[test]
fn a_name_that_fits_different_programs_lists_them() {
    host_only!();
    let key = unique();
    let [one, other] = [(); 2].map(|()| Loader::named(key, "counted", 1, &["counted_program"]));
    let error = Scratch::new().refused(&["stat", "-b", &one.name, "--", "true"]);
    for loader in [&one, &other] {
        assert!(error.contains(&format!("id {} ", loader.ids[0])), "{error}");
    }
}

#[test]
fn a_pinned_path_names_a_program() {
    guest_only!();
    let scratch = Scratch::new();
    succeed(Command::new("mount").args(["-t", "bpf", "bpf"]).arg(scratch.dir()));
    let mut loader = Loader::new("counted", 1, &["counted_program"]);
    let path = scratch.path("program").into_os_string().into_string().unwrap();
    loader.worker.order(&format!("pin {path}"));
    let watcher = Watcher::start(&["-b", &path]);
    succeed(Command::new("umount").arg(scratch.dir()));
    loader.run(100);
    // The program is counted to its end, though its loader has gone.
    drop(loader);
    assert_eq!(watcher.finish().sum("bpf-runs"), 100.0);
}

#[test]
fn all_lists_every_program_with_those_that_come_later() {
    let mut early = Loader::new("counted", 2, &["counted_program"]);
    let watcher = Watcher::start(&["-b", "all"]);
    let mut late = Loader::new("counted", 1, &["counted_program"]);
    early.run(100);
    late.run(700);
    let counts = watcher.finish();
    assert_eq!(counts.only("prog", &early.name).sum("bpf-runs"), 300.0);
    assert_eq!(counts.only("prog", &late.name).sum("bpf-runs"), 700.0);

    let table = Scratch::new().ok(&["stat", "-b", "all", "--", "true"]).stderr;
    let line = table.lines().find(|line| line.contains(&early.name)).unwrap();
    assert!(
        line.trim_start().starts_with("0 ") && line.contains("(sched_cls, 2 copies"),
        "{table}"
    );
}

#[test]
fn without_btf_runs_are_exact_and_events_are_estimates() {
    let mut loader = Loader::new("counted_no_btf", 1, &["counted_program"]);
    let cpu_time = Watcher::start(&["-e", "task-clock", "-p", &loader.worker.pid()]);
    let watcher = Watcher::start(&["-b", &loader.ids[0], "-e", "cpu-clock,faults"]);
    let runs = loader.run(if guest().is_some() { 30_000 } else { 100_000 });
    let (counts, cpu_time) = (watcher.finish(), cpu_time.finish().sum("task-clock"));
    assert_eq!(counts.sum("bpf-runs"), runs);
    assert!(
        counts.says("no-fentry") && counts.row("bpf-time")["method"] == "statistics",
        "{counts:#?}"
    );
    let clock = counts.row("cpu-clock");
    assert_eq!(clock["method"], "sampling");
    let (estimate, error) = (counts.sum("cpu-clock"), clock["error"].as_f64().unwrap());
    assert!(error > 0.0 && estimate < cpu_time + 4.0 * error, "{cpu_time}: {counts:#?}");
    // An emulated timer skips ticks when the host is busy.
    assert!(guest().is_some() || estimate > cpu_time / 2.0, "{cpu_time}: {counts:#?}");
    assert_eq!(counts.row("faults")["counter-value"], "<not counted>");
}

#[test]
fn a_clock_cannot_sample_a_program_that_runs_with_interrupts_off() {
    let loader = Loader::new("counted_no_btf", 1, &["counted_switch"]);
    let switches = ["--", &workload("counts"), "switch", "300"];
    let counts = Counts::of(&[&["-b", &loader.ids[0], "-e", "cpu-clock"], &switches[..]].concat());
    assert!(counts.sum("bpf-runs") >= 300.0 && counts.sum("bpf-time") > 0.0, "{counts:#?}");
    assert_eq!(counts.row("cpu-clock")["counter-value"], "<not counted>");
}

#[test]
fn a_tail_call_is_in_its_caller_and_its_target_is_estimated() {
    let mut loader = Loader::new("counted", 1, &["counted_caller", "counted_program"]);
    let watcher = Watcher::start(&["-b", &loader.ids.join(",")]);
    loader.run(30_000);
    let counts = watcher.finish();
    let (caller, target) = (of_id(&counts, &loader.ids[0]), of_id(&counts, &loader.ids[1]));
    assert_eq!(caller.sum("bpf-runs"), 30_000.0);
    assert!(caller.sum("bpf-time") > 30_000.0 * 500.0 && counts.says("includes-tail-calls"));
    assert_eq!(target.row("bpf-runs")["counter-value"], "<not counted>");
    assert!(target.sum("bpf-time") > 0.0 && target.row("bpf-time")["error"].is_number());
    assert!(counts.says("runs-unseen"), "{counts:#?}");
}

#[test]
fn a_freplace_program_is_counted_and_is_in_its_host() {
    guest_only!();
    let mut loader = Loader::new("counted", 1, &["counted_host", "counted_guest"]);
    for id in loader.ids.clone() {
        let watcher = Watcher::start(&["-b", &id]);
        loader.run(3000);
        let counts = watcher.finish();
        assert_eq!(counts.sum("bpf-runs"), 3000.0, "{counts:#?}");
        assert!(counts.sum("bpf-time") > 3000.0 * 500.0, "{counts:#?}");
        assert_eq!(counts.says("includes-freplace"), id == loader.ids[0], "{counts:#?}");
    }
}

#[test]
fn a_run_that_holds_another_counted_program_is_dropped() {
    guest_only!();
    let mut loader = Loader::new("counted", 1, &["counted_outer", "counted_inner"]);
    let watcher = Watcher::start(&["-b", &loader.ids.join(",")]);
    loader.run(500);
    let counts = watcher.finish();
    let (outer, inner) = (of_id(&counts, &loader.ids[0]), of_id(&counts, &loader.ids[1]));
    assert_eq!((outer.sum("bpf-runs"), inner.sum("bpf-runs")), (500.0, 500.0), "{counts:#?}");
    assert_eq!(outer.row("bpf-time")["counter-value"], "<not counted>");
    assert!(outer.row("bpf-time")["dropped"] == 500 && counts.says("runs-dropped"));
    assert!(inner.row("bpf-time")["dropped"].as_u64() < Some(250), "{counts:#?}");
}

#[test]
fn variant_preempt_a_preempted_run_is_dropped_and_not_charged_the_wait() {
    guest_only!();
    let mut loader = Loader::new("counted", 1, &["counted_sleepable"]);
    pin(Some(&loader.worker), 1);
    let _hogs = [(); 3].map(|()| {
        let mut hog = Worker::counts();
        hog.order("pin 1");
        hog.order("hog 0");
        hog
    });
    let cpu_time = Watcher::start(&["-e", "task-clock", "-p", &loader.worker.pid()]);
    let watcher = Watcher::start(&["-b", &loader.ids[0], "-e", "cs"]);
    loader.run(10_000);
    let (counts, cpu_time) = (watcher.finish(), cpu_time.finish().sum("task-clock"));
    assert_eq!((counts.sum("bpf-runs"), counts.sum("cs")), (10_000.0, 0.0), "{counts:#?}");
    assert!(counts.row("bpf-time")["dropped"].as_u64() > Some(0), "{counts:#?}");
    assert!(counts.sum("bpf-time") < cpu_time * 1.2e6, "{cpu_time}: {counts:#?}");
}

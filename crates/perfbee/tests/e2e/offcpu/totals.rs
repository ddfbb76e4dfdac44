//! A thread's time adds up, and agrees with the scheduler's own account.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::*;
use crate::support::{perfbee_path, succeed};

const THREADS: [&str; 6] =
    ["blocked", "sleeper", "half-busy", "fighter-1", "fighter-2", "restless"];

/// Running and runnable time, by thread name.
fn schedstat(pid: &str) -> HashMap<String, [u64; 2]> {
    let of = |tid: String| {
        let stat = of_thread(&tid, "schedstat");
        let mut times = stat.split(' ').map(|time| time.parse().unwrap());
        (of_thread(&tid, "comm"), [times.next().unwrap(), times.next().unwrap()])
    };
    tids(pid).into_iter().map(of).collect()
}

/// An emulated switch takes longer than 70 µs.
fn states() -> [&'static str; 3] {
    host_or_guest(["states", "1000", "70"], ["states", "2000", "20000"])
}

/// Lets the threads act, and returns the scheduler's totals once they are blocked again.
fn act(workload: &mut Talker, pid: &str) -> HashMap<String, [u64; 2]> {
    workload.say();
    assert_eq!(workload.hear(), "done");
    wait_until_blocked(pid);
    schedstat(pid)
}

fn check(
    scratch: &Scratch,
    life: RangeInclusive<u64>,
    stolen: u64,
    scheduler: impl Fn(&str) -> [u64; 2],
) {
    let report = Report::of(scratch, &["--sort", "tid,state"]);
    assert_eq!(report.0["events"][0]["event"], "wall");
    for name in THREADS {
        let thread = report.thread(name);
        let total = number(thread, "total_ns");
        assert!(life.contains(&total), "{thread} did not live for {life:?}");
        assert!(number(thread, "unaccounted_ns") <= total / 100, "{thread}");
        let time = |having: &[_]| {
            sum(report.rows(having).into_iter().filter(|row| row["tid"] == thread["tid"]), "period")
        };
        assert_near(name, time(&[]), total, total / 100);
        let state = |state| time(&[("state", state)]);
        for each in ["running", "blocked", "runnable"] {
            assert_near(name, state(each), number(thread, &format!("{each}_ns")), total / 100);
        }
        let ([running, runnable], margin) = (scheduler(name), total * 3 / 100 + stolen);
        let [ran, queued] = [state("running"), state("runnable")];
        assert_near(
            &format!("{name} running and runnable"),
            ran + queued,
            running + runnable,
            margin,
        );
        // The host may pause an emulated CPU for long between a wake-up and the switch.
        if guest().is_none() || name.starts_with("fighter") {
            assert_near(&format!("{name} running"), ran, running, margin);
            assert_near(&format!("{name} runnable"), queued, runnable, margin);
        }
    }
    let fighters = ["fighter-1", "fighter-2"].map(|name| report.thread(name));
    assert!(sum(fighters, "runnable_ns") > 900 * MS, "{fighters:?}");
}

#[test]
fn time_adds_up_for_a_running_process() {
    let scratch = Scratch::new();
    let mut workload = Talker::workload(&scratch, "waits", &states());
    let pid = workload.ready();
    let (before, stolen_before, spawned) = (schedstat(&pid), stolen(), now());
    let recorder = Talker::recorder(&scratch, &["-p", &pid]);
    let started = now();
    let after = act(&mut workload, &pid);
    let shortest = now() - started;
    recorder.interrupt();
    check(&scratch, shortest..=now() - spawned, stolen() - stolen_before, |name| {
        [0, 1].map(|at| after[name][at] - before[name][at])
    });
}

#[test]
fn time_adds_up_for_a_command() {
    let scratch = Scratch::new();
    let (stolen_before, spawned) = (stolen(), now());
    let mut recorder = Talker::start(record(&scratch, &[&workload("waits")]).args(states()));
    let pid = recorder.ready();
    let started = now();
    let scheduler = act(&mut recorder, &pid);
    let shortest = now() - started;
    recorder.interrupt();
    check(&scratch, shortest..=now() - spawned, stolen() - stolen_before, |name| scheduler[name]);
}

/// In a pid namespace of its own, where no other process can take the id.
#[test]
fn threads_that_migrate_exit_and_share_an_id_stay_apart() {
    let scratch = Scratch::new();
    let mut command = scratch.command("unshare");
    command.args(["-p", "-f", "--mount-proc"]).arg(perfbee_path());
    let ran = succeed(command.args(record(&scratch, &[&workload("waits"), "lives"]).get_args()));
    let report = Report::of(&scratch, &["--sort", "tid"]);
    assert_eq!(report.thread("first")["tid"], report.thread("second")["tid"]);
    assert_eq!(ran.stdout.lines().count(), 2);
    for (name, numbers) in ran.stdout.lines().filter_map(|line| line.split_once(' ')) {
        let numbers: Vec<u64> = numbers.split(' ').map(|number| number.parse().unwrap()).collect();
        let (thread, sleeps, life) = (report.thread(name), numbers[0], numbers[1]..=numbers[2]);
        assert!(life.contains(&number(thread, "total_ns")), "{thread} did not live for {life:?}");
        assert!(number(thread, "unaccounted_ns") <= life.start() / 100, "{thread}");
        // Until it has named itself, its time is under its parent's name.
        let time = report.time(&[("thread", name)]);
        assert!((sleeps * 9 * MS..=*life.end()).contains(&time), "{name}: {time} in {life:?}");
    }
}

#[test]
fn views_split_the_time_and_filters_cut_it() {
    host_only!();
    let scratch = Scratch::new();
    succeed(&mut record(&scratch, &[&workload("waits"), "sites", "20000", "3"]));
    let of = |args: &[&str]| Report::of(&scratch, &[&["--sort", "state"], args].concat());
    let (wall, cpu, off) = (of(&[]), of(&["--view", "cpu"]), of(&["--view", "off-cpu"]));
    assert_eq!(cpu.time(&[]), wall.time(&[("state", "running")]));
    assert_eq!(cpu.time(&[]) + off.time(&[]), wall.time(&[]));
    assert_near("the total", number(&wall.0["events"][0], "period"), wall.time(&[]), 1000);

    let samples = scratch.ok(&["script", "--json"]).json_lines();
    let sleeps = samples.iter().filter(|sample| sample["event"] == "offcpu-time");
    let longest = sleeps.max_by_key(|sample| number(sample, "period")).unwrap();
    let seconds = |time: u64| format!("{}.{:09}", time / (1000 * MS), time % (1000 * MS));
    let end = number(longest, "time");
    let span = format!("{},{}", seconds(end - 30 * MS), seconds(end - 20 * MS));
    let cut = of(&["--time", &span]);
    assert_near("10 ms in the middle of a wait", cut.time(&[]), 10 * MS, MS / 10);

    let text = scratch.ok(&["report", "--stdio"]).stdout;
    let table = text.find("Running     Blocked    Runnable       Total Unaccounted");
    assert!(table.is_some() && table < text.find("View 'wall'"), "{text}");
}

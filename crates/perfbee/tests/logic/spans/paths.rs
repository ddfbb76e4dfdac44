//! Whose time each part of a span is.

use perfdata::extension::{Pause, Span, TimelineRecord, TimelineStart, Waker};
use synthetic::{MILLISECOND as MS, Synthetic};

use super::{folded, server, timeline};
use crate::common::Scratch;
use crate::common::json::{rows, with};

fn path(file: &Synthetic, flags: &[&str]) -> Vec<String> {
    folded(&Scratch::with(file), "critical-path", flags)
}

#[test]
fn blocked_time_goes_through_every_waker_and_none_to_a_bystander() {
    let front = "[span serve];[thread front];serve";
    let holder = format!("{front};pipe_read;[thread worker];lock;futex_wait;[thread holder];hold");
    let expected = [
        format!("{front};parse 2"),
        format!("{front};pipe_read;[thread worker];compute 3"),
        format!("{holder};compact 20"),
        format!("{holder};fsync;[disk];[blocked] 10"),
    ];
    assert_eq!(path(&server(20), &["--span-id", "10"]), expected);
    let flags = ["--view", "critical-path", "--no-children"];
    let (rows, _) = rows(&Scratch::with(&server(20)), "comm,state,reason,waker", &flags);
    let disk = with(&rows, "waker", "[interrupt] disk");
    assert!(
        disk["comm"] == "holder" && disk["reason"] == "disk" && disk["period"] == 20 * MS,
        "{disk}"
    );
    assert_eq!(with(&rows, "comm", "worker")["period"], 60 * MS);
}

#[test]
fn a_waker_gets_only_the_wait_and_other_causes_stay_with_the_waiter() {
    let mut file = timeline(&["serve"], 0);
    file.thread(2, 2, "busy")
        .runs(100 * MS, &["spin"])
        .at(0)
        .thread(9, 9, "client")
        .thread(1, 1, "front");
    file.runs(40 * MS, &["parse"]).sleeps(MS, Waker::Thread(2), &["lock"]);
    file.sleeps(2 * MS, Waker::Timer, &["nap"]).sleeps(3 * MS, Waker::Network, &["recv"]);
    file.woken_by((9, 9), &["write"]).sleeps(4 * MS, Waker::Outsider(9), &["read"]);
    file.runnable(5 * MS, &["parse"]).pause(50 * MS, 50 * MS, Waker::Preempted).span_since(0, 0);
    let expected = [
        "lock;[thread busy];spin 1",
        "nap;[timer];[blocked] 2",
        "parse 40",
        "parse;[runnable] 5",
        "read;[woken by client];[blocked] 4",
        "recv;[network];[blocked] 3",
    ];
    assert_eq!(path(&file, &[]), expected.map(|it| format!("[span serve];[thread front];{it}")));
}

#[test]
fn a_wait_that_times_out_and_begins_again_is_its_wakers() {
    let mut file = timeline(&["serve"], 0);
    file.thread(2, 2, "holder").runs(100 * MS, &["hold"]).at(0).thread(1, 1, "front");
    file.sleeps(5 * MS, Waker::Timer, &["lock"]).sleeps(7 * MS, Waker::Timer, &["nap"]);
    for waker in [Waker::Timer, Waker::Timer, Waker::Thread(2)] {
        file.runs(MS, &["check"]).sleeps(10 * MS, waker, &["lock"]);
    }
    file.span_since(0, 0);
    let expected = [
        "check 3",
        "lock;[thread holder];hold 30",
        "lock;[timer];[blocked] 5",
        "nap;[timer];[blocked] 7",
    ];
    assert_eq!(path(&file, &[]), expected.map(|it| format!("[span serve];[thread front];{it}")));
}

/// `make` starts `long`, and beside it three short jobs that each wake it. Then it starts `last`.
#[test]
fn a_parent_waits_for_the_child_that_ends_last() {
    let mut file = timeline(&[], 1);
    file.thread(1, 1, "make").at(MS);
    let mut job = |pid, name, start: u64, length: u64| {
        file.switch_to(1, 1)
            .at(start * MS)
            .fork(pid)
            .born_of(1)
            .exec(name)
            .runs(length * MS, &["work"]);
    };
    job(2, "long", 1, 49);
    (0..3).for_each(|index| job(3 + index as u32, "short", 1 + 10 * index, 10));
    job(6, "last", 50, 20);
    file.switch_to(1, 1).at(0).runs(MS, &["plan"]);
    for (length, child) in [(10, 3), (10, 4), (10, 5), (19, 2), (20, 6)] {
        file.sleeps(length * MS, Waker::Exit(child), &["wait"]);
    }
    file.thread_times(MS, 69 * MS, 0);
    let expected = ["plan 1", "wait;[thread last];work 20", "wait;[thread long];work 49"];
    assert_eq!(path(&file, &[]), expected.map(|it| format!("[command];[thread make];{it}")));
}

#[test]
fn a_child_in_the_background_gets_no_time_from_before_it_was_told_to_stop() {
    let mut file = timeline(&[], 1);
    file.thread(1, 1, "sh").at(1).fork(2).born_of(1).exec("server");
    file.sleeps(31 * MS - 1, Waker::Thread(4), &["accept"]).runs(4 * MS, &["shut_down"]);
    file.switch_to(1, 1).at(1).fork(3).born_of(1).exec("job").runs(30 * MS - 1, &["work"]);
    file.switch_to(1, 1).fork(4).born_of(1).exec("stop").runs(2 * MS, &["send"]);
    file.switch_to(1, 1).at(1).sleeps(30 * MS - 1, Waker::Exit(3), &["wait"]);
    file.sleeps(2 * MS, Waker::Exit(4), &["wait"]).sleeps(3 * MS, Waker::Exit(2), &["wait"]);
    file.thread_times(1, 35 * MS - 1, 0);
    let (rows, _) =
        rows(&Scratch::with(&file), "comm", &["--view", "critical-path", "--no-children"]);
    let periods = ["job", "stop", "server"].map(|name| with(&rows, "comm", name)["period"].clone());
    assert_eq!(periods, [30 * MS - 1, MS, 4 * MS]);
}

/// Two threads get work at 1 ms, and answer after 80 and 100.
#[test]
fn a_fan_out_is_the_time_of_the_thread_that_answers_last() {
    for (is_pool, second_place) in [(false, "join_b"), (true, "join_a")] {
        let mut file = timeline(&["serve"], 0);
        for (tid, name, length) in [(2, "short", 80), (3, "long", 100)] {
            file.at(0).thread(1, tid, name).at(MS);
            if is_pool {
                file.pause(0, MS, Waker::Thread(1))
            } else {
                file.born_of(1)
            };
            file.runs(length * MS, &["work"]);
        }
        file.at(0).thread(1, 1, "front").at(MS).sleeps(80 * MS, Waker::Thread(2), &["join_a"]);
        file.sleeps(20 * MS, Waker::Thread(3), &[second_place]).span_since(0, MS);
        let path = path(&file, &[]);
        assert!(path.iter().all(|line| line.contains("[thread long];work")), "{path:?}");
    }
}

#[test]
fn a_helper_that_was_told_to_stop_gets_only_the_wait_for_its_end() {
    for polls in [true, false] {
        let mut file = timeline(&[], 1);
        file.thread(1, 1, "main").at(MS).fork(2).born_of(1).exec("job").runs(95 * MS, &["work"]);
        file.switch_to(1, 1).at(MS);
        let pid = if polls { file.fork(3) } else { file.spawn(3) }.pid;
        file.born_of(1).thread(pid, 3, "helper");
        for _ in 0..9 + u64::from(polls) {
            if polls {
                file.sleeps(10 * MS, Waker::Timer, &["nap"])
            } else {
                file.runs(10 * MS, &["spin"])
            };
        }
        let last = if polls { 5 * MS } else { MS };
        file.switch_to(1, 1).at(MS).sleeps(95 * MS, Waker::Exit(2), &["wait"]);
        file.sleeps(last, Waker::Exit(3), &["join"]).thread_times(0, 95 * MS + last, 0);
        let (rows, _) =
            rows(&Scratch::with(&file), "comm", &["--view", "critical-path", "--no-children"]);
        assert_eq!(
            ["job", "helper"].map(|it| with(&rows, "comm", it)["period"].clone()),
            [95 * MS, last]
        );
    }
}

#[test]
fn a_chain_of_any_length_is_followed_to_its_end() {
    const THREADS: u32 = 20_000;
    let mut file = timeline(&["serve"], 0);
    let wait = |tid| {
        let end = 10 * MS + u64::from(THREADS - tid);
        Pause { tid, left: 0, woken: end, resumed: end, cpu: 0, waker: Waker::Thread(tid + 1) }
    };
    file.timeline_record(TimelineRecord::Pauses((1..THREADS).map(wait).collect()));
    file.thread(1, THREADS, "last").runs(10 * MS, &["work"]);
    file.thread(1, 1, "first").at(11 * MS).span_since(0, 0);
    let path = path(&file, &["--comms", "last"]);
    assert!(
        path.len() == 1 && path[0].ends_with(";[more threads];[thread last];work 10000001"),
        "{path:?}"
    );
}

#[test]
fn spans_that_lost_records_touch_are_marked() {
    let mut file = server(3);
    file.timeline_record(TimelineRecord::Lost { start: 102 * MS, end: 103 * MS });
    file.at(207 * MS).lose(3 * MS / synthetic::PERIOD);
    let scratch = Scratch::with(&file);
    let latency = scratch.ok(&["latency", "--json"]).json();
    let marks =
        [0, 1, 2].map(|index| latency["spans"][0]["slowest"][index]["records_lost"].clone());
    assert_eq!(marks, [false, true, true]);
    let (rows, notices) = rows(&scratch, "symbol", &["--view", "critical-path"]);
    assert_eq!(with(&rows, "symbol", "[span serve, records lost]")["children_period"], 10 * MS);
    assert!(
        with(&notices, "code", "spans-touched")["text"].as_str().unwrap().contains("2 of 3 spans")
    );
}

/// Wakers are drawn freely, so there are rings, wakers that sleep, and threads that never were.
#[test]
fn on_random_schedules_each_path_adds_up_to_its_span() {
    for seed in 0..12 {
        let (mut random, mut file) = (fastrand::Rng::with_seed(seed), timeline(&["a", "b"], 0));
        let (threads, mut spans) = (2 + seed as u32, Vec::new());
        for tid in 1..=threads {
            file.thread(tid, tid, format!("thread{}", tid % 3)).at(random.u64(..MS));
            for _ in 0..60 {
                let (other, left) = (random.u32(..threads + 2), file.time);
                let wakers =
                    [Waker::Thread(other), Waker::Exit(other), Waker::Fork(other), Waker::Timer];
                match (wakers[random.usize(..4)], random.u64(1..3 * MS)) {
                    (Waker::Fork(_), _) if random.u8(..8) > 0 => {
                        file.at(left + 999).pause(left, left, Waker::Preempted)
                    }
                    (Waker::Fork(parent), _) => file.born_of(parent),
                    (waker, length) if length > MS => file.sleeps(length, waker, &["wait"]),
                    (waker, length) => file.at(left + length).pause(left, left + length / 2, waker),
                };
                file.runs(random.u64(..2 * MS), &[format!("function{}", random.u8(..3))]);
                let (start, length) = (random.u64(..140 * MS), random.u64(..20 * MS));
                spans.extend((random.u8(..6) == 0).then_some(Span {
                    name: random.u16(..2),
                    pid: tid,
                    tid,
                    start,
                    length,
                }));
            }
        }
        spans.sort_by_key(|span| span.start);
        file.timeline_record(TimelineRecord::Spans(spans.clone()));
        let scratch = Scratch::with(&file);
        let sum = |flags: &[&str]| {
            let args =
                [&["--view", "critical-path", "--no-children", "-g", "none"], flags].concat();
            rows(&scratch, "tid,state", &args)
                .0
                .iter()
                .map(|row| row["period"].as_u64().unwrap())
                .sum::<u64>()
        };
        assert_eq!(sum(&[]), spans.iter().map(|span| span.length).sum::<u64>(), "seed {seed}");
        let index = random.usize(..spans.len());
        assert_eq!(
            sum(&["--span-id", &(index + 1).to_string()]),
            spans[index].length,
            "seed {seed}"
        );
    }
}

#[test]
fn diff_compares_span_for_span() {
    let scratch = Scratch::with(&server(20));
    server(60).save(scratch.path("more.data"));
    let diff =
        scratch.ok(&["diff", "--view", "critical-path", "--json", "perf.data", "more.data"]).json();
    assert_eq!(diff["basis"], "span");
    let changed = crate::common::json::with_verdict(&diff, "functions", "slower");
    assert!(changed.is_empty() && diff["functions"].as_array().unwrap().len() == 4, "{diff}");
}

#[test]
fn diff_finds_a_longer_wait_in_a_few_spans() {
    let scratch = Scratch::new();
    for (name, length) in [("old", 30 * MS), ("new", 120 * MS)] {
        let mut file = timeline(&["serve"], 0);
        (0..10).for_each(|it| {
            _ = file.sleeps(length, Waker::Disk, &["fsync"]).span_since(0, it * length)
        });
        file.save(scratch.path(name));
    }
    let diff = scratch.ok(&["diff", "--view", "critical-path", "old", "new"]).stdout;
    assert!(diff.contains("+300.00") && !diff.contains("Nothing changed"), "{diff}");
}

#[test]
fn a_go_span_gets_nothing_of_other_goroutines() {
    let mut file = timeline(&["main.nap"], 0);
    let (span_names, go_functions) = (vec!["main.nap".into()], vec![0]);
    file.timeline_record(TimelineRecord::Start(TimelineStart {
        span_names,
        go_functions,
        ..Default::default()
    }));
    file.thread(1, 2, "other").runs(50 * MS, &["main.hold"]).at(0).thread(1, 1, "go");
    file.runs(2 * MS, &["main.nap"]).runs(20 * MS, &["main.hold"]);
    file.sleeps(5 * MS, Waker::Thread(2), &["runtime.park"]).span_since(0, 0);
    let expected = [
        "[goroutine parked or elsewhere] 20",
        "[goroutine parked or elsewhere];[blocked] 5",
        "main.nap 2",
    ];
    assert_eq!(path(&file, &[]), expected.map(|it| format!("[span main.nap];[thread go];{it}")));
}

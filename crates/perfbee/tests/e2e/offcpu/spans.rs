//! `record --span` and `--min-span`. The workload is `crates/workloads/c/requests.c`.

use std::fs;
use std::io::Write;

use perfdata::extension::Span;
use rustix::process::Signal;

use super::timeline::Timeline;
use super::{MS, Talker, record};
use crate::support::{Scratch, succeed, wait_until, workload};

/// What the workload said of one request. The times of its work are 0 if it has none.
#[derive(Debug)]
pub struct Call {
    name: String,
    pub before: u64,
    work: (u64, u64),
    after: u64,
}

impl Call {
    fn parse(line: &str) -> Self {
        let words: Vec<_> = line.split(' ').collect();
        let [before, began, ended, after] = [1, 2, 3, 4].map(|index| words[index].parse().unwrap());
        Self { name: words[0].into(), before, work: (began, ended), after }
    }

    pub fn holds(&self, span: &Span) -> bool {
        let has_work = self.work.0 == 0 || span.start <= self.work.0 && self.work.1 <= span.end();
        self.before <= span.start && span.end() <= self.after && has_work
    }
}

impl Talker {
    /// The line is a name, a count, and the microseconds of work.
    pub(super) fn request(&mut self, line: &str) -> Vec<Call> {
        self.write(line);
        let count = line.split(' ').nth(1).unwrap().parse().unwrap();
        (0..count).map(|_| Call::parse(&self.hear())).collect()
    }

    fn write(&mut self, line: &str) {
        self.process.0.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    fn semaphore(&mut self) -> String {
        self.write("semaphore 0 0");
        self.hear()
    }
}

/// Each call has one span, which covers its work and no more than itself.
#[track_caller]
fn assert_exact(timeline: &Timeline, calls: &[Call]) {
    assert_eq!(timeline.spans.len(), calls.len(), "{:?} {:?}", timeline.spans, timeline.notices);
    for call in calls {
        let name = timeline.start.span_names.iter().position(|name| *name == call.name).unwrap();
        let own = timeline.spans.iter().filter(|it| usize::from(it.name) == name && call.holds(it));
        assert_eq!(own.count(), 1, "{call:?} {:?}", timeline.spans);
    }
    assert!(!timeline.notices.iter().any(|it| it.contains("spans of")), "{:?}", timeline.notices);
}

/// A copy, so that the probes of other tests are not in it.
fn own_copy(scratch: &Scratch, name: &str) -> String {
    succeed(scratch.command("cp").args([&workload(name), "server"]));
    scratch.path("server").to_str().unwrap().to_owned()
}

fn serve(scratch: &Scratch, flags: &[&str], program: &str, lines: &[&str]) -> Vec<Call> {
    let mut recorder = Talker::start(record(scratch, flags).args(["--", program]));
    recorder.hear();
    let calls = lines.iter().flat_map(|line| recorder.request(line)).collect();
    drop(recorder.process.0.stdin.take());
    recorder.ends();
    calls
}

#[test]
fn each_kind_of_span_is_exact_in_a_stripped_binary() {
    let scratch = Scratch::new();
    let server = own_copy(&scratch, "requests_stripped");
    let function = format!("--span=func:{server}:jumper");
    let markers = format!("--span=usdt:{server}:order__start:shop.order-done");
    let lines = ["jumper 4 500", "order__start 6 500", "pselect6 3 0"];
    let calls = serve(&scratch, &[&function, &markers, "--span=syscall:pselect6"], &server, &lines);
    assert_exact(&Timeline::of(&scratch), &calls);
}

#[test]
fn a_span_lasts_through_recursion_and_tail_calls() {
    let scratch = Scratch::new();
    let server = own_copy(&scratch, "requests");
    let names = ["recursive", "tail_caller", "ping", "relay"];
    let flags = names.map(|name| format!("--span=func:{server}:{name}"));
    let lines = names.map(|name| format!("{name} 5 100"));
    let (flags, lines) =
        (flags.each_ref().map(String::as_str), lines.each_ref().map(String::as_str));
    let calls = serve(&scratch, &flags, &server, &lines);
    assert_exact(&Timeline::of(&scratch), &calls);
}

#[test]
fn a_tail_call_between_two_pointers_is_counted_and_soon_timed() {
    let scratch = Scratch::new();
    let server = own_copy(&scratch, "requests");
    let span = format!("--span=func:{server}:far_relay");
    let mut recorder = Talker::start(&mut record(&scratch, &[&span, "--", &server]));
    recorder.hear();
    wait_until("the file appears", || scratch.path("perf.data").exists());
    let mut calls = Vec::new();
    // Once the recorder has written a span, it has heard of the tail call before it.
    wait_until("a span is written", || {
        calls.extend(recorder.request("far_relay 1 5000"));
        !Timeline::of(&scratch).spans.is_empty()
    });
    calls.extend(recorder.request("far_relay 2 100"));
    recorder.interrupt();
    let timeline = Timeline::of(&scratch);
    assert_eq!(timeline.spans.len(), calls.len());
    let is_whole: Vec<_> =
        calls.iter().zip(&timeline.spans).map(|(call, it)| call.holds(it)).collect();
    assert!(is_whole.ends_with(&[true, true]), "{calls:?} {:?}", timeline.spans);
    let warning =
        format!("{} spans of far_relay ended unseen", is_whole.iter().filter(|it| !**it).count());
    assert_eq!(
        timeline.notices.iter().any(|it| it.starts_with(&warning)),
        is_whole.contains(&false)
    );
}

#[test]
fn only_the_target_counts_and_nothing_stays_after_a_kill() {
    let scratch = Scratch::new();
    let server = own_copy(&scratch, "requests");
    let [mut target, mut other] = [0; 2].map(|_| Talker::start(&mut scratch.command(&server)));
    let (pid, _) = (target.ready(), other.ready());
    // As after an upgrade.
    fs::remove_file(&server).unwrap();
    own_copy(&scratch, "requests");
    let span = format!("--span=usdt:{server}:order__start:order__done");
    let recorder = Talker::recorder(&scratch, &[&span, "-p", &pid]);
    assert_eq!(target.semaphore(), "1");
    other.request("order__start 3 0");
    let calls = target.request("order__start 3 0");
    wait_until("the file appears", || scratch.path("perf.data").exists());
    wait_until("the spans are written", || Timeline::of(&scratch).spans.len() >= calls.len());
    recorder.process.signal(Signal::KILL);
    wait_until("the probes are gone", || target.semaphore() == "0");
    assert_exact(&Timeline::of(&scratch), &calls);
}

#[test]
fn a_path_is_that_of_the_targets_container() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("inside")).unwrap();
    let inside = scratch.path("inside").to_str().unwrap().to_owned();
    let script = format!(
        "mount -t tmpfs none {inside} && cp {} {inside}/real && ln -s {inside}/real {inside}/link && exec {inside}/real",
        workload("requests")
    );
    let mut target = Talker::start(scratch.command("unshare").args(["-m", "sh", "-c", &script]));
    let (pid, span) = (target.ready(), format!("--span=func:{inside}/link:plain"));
    let recorder = Talker::recorder(&scratch, &[&span, "-p", &pid]);
    let calls = target.request("plain 3 0");
    recorder.interrupt();
    assert_exact(&Timeline::of(&scratch), &calls);
}

#[test]
fn min_span_counts_all_and_keeps_what_overlaps_the_slow() {
    let scratch = Scratch::new();
    let server = own_copy(&scratch, "requests");
    let span = format!("--span=func:{server}:plain");
    let lines = ["plain 100 1000", "plain 1 150000", "plain 100 1000"];
    let calls = serve(&scratch, &[&span, "--min-span", "100ms"], &server, &lines);
    let timeline = Timeline::of(&scratch);
    assert!(timeline.spans.iter().all(|span| span.length >= 100 * MS));
    let counted: u64 = timeline.counted.iter().map(|it| it.count).sum();
    assert_eq!(counted as usize + timeline.spans.len(), calls.len());
    assert!(counted > 0 && timeline.counted.iter().all(|it| (MS..100 * MS).contains(&it.length)));

    let slow = timeline.spans.iter().find(|span| calls[100].holds(span)).unwrap();
    assert!(
        timeline.pauses.iter().any(|it| slow.start < it.left && it.resumed - it.left > 100 * MS)
    );
    let is_near = |start, end| timeline.spans.iter().any(|it| it.start <= end && start <= it.end());
    assert!(timeline.pauses.iter().all(|pause| is_near(pause.left, pause.resumed)));
    let samples = scratch.ok(&["script", "-F", "event"]).stdout;
    let sleeps = samples.matches("offcpu-time").count();
    assert!((1..=4 * timeline.spans.len()).contains(&sleeps), "{samples}");
}

#[test]
fn stacks_are_whole_in_the_trap_of_a_probe() {
    host_only!();
    let scratch = Scratch::new();
    let server = own_copy(&scratch, "requests");
    let span = format!("--span=func:{server}:idle");
    serve(&scratch, &[&span, "-g", "-F", "4000"], &server, &["idle 1 10000"]);
    let samples = scratch.ok(&["script"]).stdout;
    let probed: Vec<_> = samples.split("\n\n").filter(|it| it.contains(" idle+")).collect();
    assert!(probed.len() >= 10 && !samples.contains("[uprobes]"), "{samples}");
    assert_eq!(probed.iter().find(|it| !it.contains(" call_idle+")), None);
}

#[test]
fn what_cannot_be_probed_is_refused_with_the_way_out() {
    let scratch = Scratch::new();
    let (server, stripped) = (workload("requests"), workload("requests_stripped"));
    for (span, words) in [
        (format!("func:{server}:recursiv"), "did you mean recursive"),
        (format!("func:{stripped}:system_call"), "is stripped"),
        (format!("usdt:{server}:order__strat:order__done"), "did you mean order__start"),
        ("func:/no/such/file:main".into(), "No such file"),
        ("func:/dev/null:main".into(), "not a regular file"),
        ("syscall:raed".into(), "did you mean read"),
        ("func:main".into(), "func:PATH:FUNCTION"),
    ] {
        let line = scratch.refused(&["record", "--span", &span, "--", "true"]);
        assert!(line.contains(words), "{span}: {line}");
    }
    assert!(scratch.refused(&["record", "--min-span", "1", "--", "true"]).contains("--span"));
    assert!(!scratch.path("perf.data").exists());
}

fn assert_exact_in(scratch: &Scratch, name: &str) {
    let span = format!("--span=func:./server:{name}");
    let told = succeed(&mut record(scratch, &["-g", &span, "--", "./server"]));
    let calls: Vec<_> = told.stdout.lines().map(Call::parse).collect();
    assert!(calls.len() >= 10);
    assert_exact(&Timeline::of(scratch), &calls);
}

#[test]
fn an_exception_ends_a_span_and_harms_nothing() {
    host_only!();
    let scratch = Scratch::new();
    fs::write(scratch.path("server.cc"), include_str!("spans.cc")).unwrap();
    succeed(scratch.command("g++").args(["-O2", "-o", "server", "server.cc"]));
    assert_exact_in(&scratch, "shop::Till::serve");
}

#[test]
fn a_goroutine_may_move_grow_its_stack_and_panic() {
    host_only!();
    let scratch = Scratch::new();
    fs::write(scratch.path("server.go"), include_str!("spans.go")).unwrap();
    succeed(scratch.command("go").args(["build", "-ldflags=-s -w", "-o", "server", "server.go"]));
    assert_exact_in(&scratch, "main.serve");
}

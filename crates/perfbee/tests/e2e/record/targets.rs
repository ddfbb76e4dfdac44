//! Which tasks are sampled, and that every sample is either there or counted as lost.

use rustix::process::Signal;

use super::shell::{Counts, FAULTS, Shell, counts, symbols};

fn family(pages: u64) -> Counts {
    counts(&["main", "early", "late", "forked", "execed"].map(|name| (name, pages)))
}

#[test]
fn a_command_is_followed_through_threads_forks_and_execs() {
    let shell = Shell::new();
    shell.ok(&format!("perfbee record {FAULTS} -- touch_pages -f main 100"));
    assert_eq!(shell.touches("perf.data"), family(100));
}

#[test]
fn a_running_process_or_thread_is_sampled_until_it_ends() {
    for (flags, expected) in [
        ("-p", family(100)),
        ("-t", counts(&[("early", 100)])),
        ("-i -p", counts(&[("main", 100), ("early", 100)])),
    ] {
        let shell = Shell::new();
        let mut target = shell.start("touch_pages -w -f main 100");
        let early = target.expect("ready");
        let id = if flags == "-t" { early } else { target.process.pid() };
        let mut recorder = shell.start_recording("perf.data", &format!("{FAULTS} {flags} {id}"));
        target.proceed();
        target.succeeds();
        recorder.succeeds();
        assert_eq!(shell.touches("perf.data"), expected, "{flags}");
    }
}

#[test]
fn a_thread_has_names_for_the_code_that_other_threads_map() {
    let shell = Shell::new();
    let mut target = shell.start("sibling_maps 100");
    target.expect("ready");
    let flags = format!("{FAULTS} -t {}", target.process.pid());
    let mut recorder = shell.start_recording("perf.data", &flags);
    target.proceed();
    target.succeeds();
    recorder.succeeds();
    let report = shell.report("perf.data", "comm,symbol");
    assert_eq!(report.touches("comm"), counts(&[("sibling_maps", 200)]));
    assert_eq!(report.notice("threads-unwatched"), None);
}

/// Some kernels give the second sample of one fault the id of the first.
#[test]
fn an_event_that_is_sampled_twice_is_right_or_has_a_warning() {
    let shell = Shell::new();
    let mut target = shell.start("touch_pages -w main 100");
    target.expect("ready");
    let flags = format!("{FAULTS} -p {}", target.process.pid());
    let mut recorders = ["first", "second"].map(|file| shell.start_recording(file, &flags));
    target.proceed();
    recorders.iter_mut().for_each(|recorder| recorder.succeeds());
    let twin = "-e page-faults/name=more-faults/u";
    shell.ok(&format!("perfbee record {FAULTS} {twin} -o twins -- touch_pages main 100"));
    for (file, events) in [("first", 1), ("second", 1), ("twins", 2)] {
        let report = shell.report(file, "symbol");
        let touches = report.rows("").into_iter().filter(|row| row["symbol"] == "touch");
        let is_right = touches.filter(|row| row["samples"] == 100).count() == events;
        assert_eq!(is_right, report.notice("samples-garbled").is_none(), "{file}: {report:?}");
    }
}

#[test]
fn what_a_full_buffer_drops_is_counted() {
    let shell = Shell::new();
    let mut target = shell.start("touch_pages -w main 2000");
    target.expect("ready");
    let flags = format!("{FAULTS} -m 4K -p {}", target.process.pid());
    let mut recorder = shell.start_recording("perf.data", &flags);
    recorder.process.signal(Signal::STOP);
    let status = format!("/proc/{}/status", recorder.process.pid());
    recorder
        .wait_until("it stops", |_| std::fs::read_to_string(&status).unwrap().contains("T (stop"));
    target.proceed();
    target.succeeds();
    recorder.process.signal(Signal::CONT);
    recorder.succeeds();
    assert!(recorder.errors().contains("were lost"), "{}", recorder.errors());

    let report = shell.report("perf.data", "comm");
    let text = report.notice("lost-records").unwrap()["text"].as_str().unwrap();
    let lost: u64 = text.split(' ').next().unwrap().parse().unwrap();
    let kept = report.events()[0]["samples"].as_u64().unwrap();
    // The program has a few faults besides, and records of its name and its end.
    assert!(lost > 1000 && (2000..2050).contains(&(kept + lost)), "{kept} kept, {lost} lost");
}

#[test]
fn a_tracepoint_gives_each_hit_with_its_kernel_stack() {
    let shell = Shell::new();
    let flags = "-g -e sched:sched_process_fork --bpf-capture user";
    shell.ok(&format!("perfbee record {flags} -- touch_pages -f main 1"));
    let samples = shell.samples("perf.data");
    // One thread starts before the first has its name, and then a thread and a process.
    let names: Vec<_> = samples.iter().map(|sample| sample["comm"].as_str().unwrap()).collect();
    assert_eq!(names, ["touch_pages", "main", "main"]);
    for sample in &samples {
        assert!(symbols(sample).contains(&"kernel_clone"), "{sample}");
    }
}

#[test]
fn a_binary_that_is_deleted_keeps_its_symbols() {
    let shell = Shell::new();
    shell.ok("cp $WORKLOADS/touch_pages doomed");
    let mut recorder = shell.start_recording("perf.data", &format!("{FAULTS} -- ./doomed -w a 50"));
    recorder.expect("ready");
    shell.ok("rm doomed");
    let cached = "ls .debug/$(pwd -P)/doomed*/*/elf";
    recorder.wait_until("it is in the cache", |_| shell.run(cached).code == Some(0));
    recorder.proceed();
    recorder.succeeds();
    assert_eq!(shell.touches("perf.data"), counts(&[("a", 50)]));
}

//! `/metrics` for the tasks and programs that the test starts, and Prometheus reading it.

use std::fs::{self, File};
use std::time::Instant;

use super::server::{Server, wait_for_line, write_token};
use super::{Workload, packaged};
use crate::support::{Running, Scratch, run, succeed, wait_until};

const RUNS: &str = r#"perfbee_bpf_runs_total{program="three_lines_entry_point",type="sched_cls"}"#;

/// A program that is loaded and has not run yet, and its id.
fn waiting_program(scratch: &Scratch) -> (Workload, String) {
    let mut program = Workload::start(scratch, "bpf_run", &["-l", "-e", "three_lines", "300"]);
    let id = program.answer().strip_prefix("id ").unwrap().to_owned();
    assert_eq!(program.answer(), "loaded");
    (program, id)
}

/// Lets it run, and returns how often it did.
fn run_it(program: &mut Workload) -> f64 {
    program.order("").strip_prefix("runs ").unwrap().parse().unwrap()
}

#[test]
fn counts_every_run_and_keeps_the_count_after_the_unload() {
    let scratch = Scratch::new();
    let (service, (mut program, id)) = (Workload::service(&scratch), waiting_program(&scratch));
    let server =
        Server::start(&scratch, &["--metrics", "programs", "-b", &id, "-p", &service.pid()]);
    assert_eq!(server.metrics().value(RUNS), 0.0);
    let began = Instant::now();
    let runs = run_it(&mut program);
    let elapsed = began.elapsed().as_secs_f64();

    let metrics = server.metrics();
    assert_eq!(metrics.value(RUNS), runs);
    // It used 0.3 s, of which the timing itself takes a part.
    let seconds = metrics.value(&RUNS.replace("runs_total", "cpu_seconds_total"));
    assert!((0.02..elapsed).contains(&seconds), "{seconds} s in {elapsed} s");
    assert_eq!(metrics.count("perfbee_bpf_runs_total{"), 2, "it, and `[other]`");

    drop(program);
    server.wait_for("perfbee_bpf_unloaded_programs_total", 1.0);
    let metrics = server.metrics();
    assert_eq!(metrics.value(RUNS), runs);
    assert_eq!(metrics.value(&RUNS.replace("runs_total", "copies")), 0.0);
}

#[test]
fn the_workers_of_a_preforking_server_count_unless_they_are_left_out() {
    let scratch = Scratch::new();
    for (flags, processes) in [(&[][..], 6.0), (&["--no-inherit"], 1.0)] {
        let mut prefork = Workload::start(&scratch, "prefork", &["1000"]);
        assert!(prefork.answer().starts_with("ready"));
        let pid = prefork.pid();
        let server =
            Server::start(&scratch, &[&["--metrics", "events,waits", "-p", &pid], flags].concat());
        assert_eq!(prefork.order(""), "done 6");
        let metrics = server.metrics();
        let faults =
            metrics.value(r#"perfbee_cgroup_events_total{cgroup="/",event="page-faults"}"#);
        assert_eq!((faults / 1000.0).floor(), processes, "{faults}");
        // Each worker is woken once.
        let wakeups =
            metrics.value(r#"perfbee_cgroup_run_queue_latency_seconds_count{cgroup="/"}"#);
        assert!(wakeups >= processes, "{wakeups}");
    }
}

#[test]
fn prometheus_scrapes_with_the_example_configuration() {
    host_only!();
    let scratch = Scratch::new();
    let (mut service, (mut program, id)) = (Workload::service(&scratch), waiting_program(&scratch));
    write_token(&scratch, "perfbee-token");
    let server = Server::start(
        &scratch,
        &[
            "--token-file",
            "perfbee-token",
            "--metrics",
            "programs,events,waits",
            "-b",
            &id,
            "-p",
            &service.pid(),
        ],
    );
    let runs = run_it(&mut program);
    service.order("fault 5000");
    service.order("compete 100");

    fs::write(scratch.path("metrics"), server.metrics().0).unwrap();
    let text = File::open(scratch.path("metrics")).unwrap();
    succeed(scratch.command("promtool").args(["check", "metrics"]).stdin(text));

    let example = packaged("prometheus.yml");
    let config = example.replace("127.0.0.1:4233", &server.address).replace("15s", "1s");
    fs::write(scratch.path("prometheus.yml"), config).unwrap();
    let (_prometheus, url) = start_prometheus(&scratch);
    let query = |query: &str| -> Option<f64> {
        let ran =
            run(scratch.command("promtool").args(["query", "instant", "-o", "json", &url, query]));
        (ran.code == Some(0)).then(|| ran.json()[0]["value"][1].as_str()?.parse().ok())?
    };
    wait_until("Prometheus has scraped", || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        query("up") == Some(1.0)
    });
    assert_eq!(query(RUNS), Some(runs));
    assert_eq!(query("sum(perfbee_collector_up)"), Some(3.0));
    let faults = query(r#"perfbee_cgroup_events_total{cgroup="/",event="page-faults"}"#).unwrap();
    assert!((5000.0..5100.0).contains(&faults), "{faults}");
    let median =
        r#"histogram_quantile(0.5, perfbee_cgroup_run_queue_latency_seconds_bucket{cgroup="/"})"#;
    assert!(query(median).unwrap() > 0.0);
    assert!(query(r#"perfbee_cgroup_run_queue_latency_seconds_sum{cgroup="/"}"#).unwrap() > 0.08);
}

/// Returns it with its URL.
fn start_prometheus(scratch: &Scratch) -> (Running, String) {
    let log = scratch.path("prometheus.log");
    let mut command = scratch.command("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    command.arg("--web.listen-address=127.0.0.1:0").stderr(File::create(&log).unwrap());
    let mut prometheus = Running::start(&mut command);
    let address = wait_for_line(&mut prometheus, &log, "msg=\"Listening on\" address=");
    (prometheus, format!("http://{address}"))
}

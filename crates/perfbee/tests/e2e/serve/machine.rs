//! The whole machine, with cgroups and programs that come and go.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Instant;

use super::Workload;
use super::profiles::has_the_whole_sleep;
use super::server::Server;
use crate::support::{Running, Scratch, succeed, wait_until, workload};

/// It is removed when dropped, so its tasks must be declared after it.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new(name: &str) -> Self {
        let path = PathBuf::from("/sys/fs/cgroup").join(name);
        fs::create_dir(&path).unwrap();
        Self(path)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn each_cgroup_has_its_events_and_waits_and_those_of_its_descendants() {
    guest_only!();
    let scratch = Scratch::new();
    let server = Server::start(&scratch, &[]);
    let cgroups =
        ["shop", "shop/idle", "shop/we\"b\\\x1b", "shop/we\"b\\\x1b/deep"].map(Cgroup::new);
    let [_shop, _idle, _web, deep] = cgroups;
    let mut service = Workload::service(&scratch);
    service.order("fault 3000");
    let moved = Instant::now();
    fs::write(deep.0.join("cgroup.procs"), service.pid()).unwrap();
    service.order("fault 5000");
    service.order("compete 300");

    let wall = server.profile("wall", 2);
    has_the_whole_sleep(&wall);
    let metrics = server.metrics();
    let elapsed = moved.elapsed().as_secs_f64();
    assert!(!metrics.0.contains("deep") && !metrics.0.contains('\x1b'), "{}", metrics.0);
    let faults = |cgroup: &str| {
        metrics.value(&format!(
            r#"perfbee_cgroup_events_total{{cgroup="{cgroup}",event="page-faults"}}"#
        ))
    };
    let waits = |name: &str, cgroup: &str| {
        metrics.value(&format!(r#"perfbee_cgroup_{name}{{cgroup="{cgroup}"}}"#))
    };
    for cgroup in ["/shop", r#"/shop/we\"b\\\\x1b"#] {
        assert!((5000.0..5100.0).contains(&faults(cgroup)), "{}", faults(cgroup));
        let (blocked, queued) = (
            waits("blocked_seconds_total", cgroup),
            waits("run_queue_latency_seconds_sum", cgroup),
        );
        assert!((0.9 * wall.seconds..1.1 * elapsed).contains(&blocked), "{blocked} s of {elapsed}");
        assert!((0.25..2.0 * elapsed).contains(&queued), "{queued} s of {elapsed}");
        assert!(waits("run_queue_latency_seconds_count", cgroup) >= 4.0);
    }
    assert!(faults("/") > 8000.0);
    assert_eq!((faults("/shop/idle"), waits("blocked_seconds_total", "/shop/idle")), (0.0, 0.0));
    assert!(metrics.value("perfbee_own_bpf_cpu_seconds_total") > 0.0);

    // Three of the four CPUs are idle, which is not time on a CPU.
    let _program = Workload::busy_program(&scratch);
    let cpu = server.profile("profile", 2);
    assert!(cpu.seconds_in(&["three_lines.bpf.c:"]) > 0.0, "{cpu:#?}");
    assert!(cpu.seconds_in(&["do_idle"]) < cpu.seconds, "{cpu:#?}");
}

#[test]
fn series_stay_bounded_as_programs_and_cgroups_come_and_go() {
    guest_only!();
    let scratch = Scratch::new();
    let _top = Cgroup::new("churn");
    let flags = ["-G", "churn", "-b", "one_line_*", "--max-series", "4", "--linger", "2"];
    let server = Server::start(&scratch, &flags);
    let sizes = || {
        let metrics = server.metrics();
        let families = [
            "bpf_runs_total{program=\"one",
            "cgroup_blocked_seconds_total{",
            "cgroup_events_total{",
        ];
        let [programs, waits, events] =
            families.map(|start| metrics.count(&format!("perfbee_{start}")));
        assert!(programs <= 4 && waits <= 4 && events <= 4 * 3, "{}", metrics.0);
        [programs, waits, events / 3]
    };
    assert_eq!(sizes(), [0, 1, 1]);

    let cgroups: Vec<_> = (0..10).map(|number| Cgroup::new(&format!("churn/{number}"))).collect();
    let mut churn = scratch.command(workload("bpf_brief"));
    let churn = Running::start(churn.args(["100000", "100000"]).stdout(Stdio::null()));
    wait_until("there is no more room", || {
        let other = r#"perfbee_bpf_runs_total{program="[other]",type="[other]"}"#;
        sizes() == [4, 4, 4] && server.metrics().value(other) > 0.0
    });
    for source in ["events", "programs", "waits"] {
        let warning = format!(r#"perfbee_warnings_total{{source="{source}",code="series-full"}}"#);
        assert!(server.metrics().value(&warning) > 0.0);
    }
    drop((churn, cgroups));
    wait_until("their series are gone", || sizes() == [0, 1, 1]);

    // Each program is either seen or counted as missed, once a later one is seen.
    let gone = || {
        let metrics = server.metrics();
        ["unloaded", "missed"]
            .map(|how| metrics.value(&format!("perfbee_bpf_{how}_programs_total")))
            .iter()
            .sum::<f64>()
    };
    let load = || {
        let mut program = Workload::start(&scratch, "bpf_run", &["-l", "one_line", "1"]);
        program.answer();
        program
    };
    let (_first, before) = (load(), gone());
    succeed(scratch.command(workload("bpf_brief")).args(["10", "100"]));
    let _last = load();
    wait_until("all ten are accounted for", || gone() >= before + 10.0);
}

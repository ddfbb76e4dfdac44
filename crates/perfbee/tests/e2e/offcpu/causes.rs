//! Why a thread waited, and for whom.

use super::targets::Cgroup;
use super::*;
use crate::support::succeed;

fn is_named(row: &Value, field: &str, part: &str) -> bool {
    row[field].as_str().is_some_and(|text| text.contains(part))
}

#[test]
fn the_holder_of_a_mutex_is_the_waker() {
    let scratch = Scratch::new();
    succeed(&mut record(&scratch, &["-g", "--wakers", &workload("waits"), "lock"]));
    let report =
        Report::of(&scratch, &["--min-wait", "10", "--sort", "comm,reason,site,waker,waker-stack"]);
    let holder = format!("{}:holder", report.thread("holder")["tid"]);
    let row = report.row(&[("comm", "waiter"), ("reason", "lock")]);
    assert_eq!(row["waker"], holder, "{row}");
    assert_eq!(row["blocked_waits"]["count"], 5, "{}", report.0);
    assert!(is_named(row, "site", "in_lock waits.c:"), "{row}");
    assert!(is_named(row, "waker_stack", "release_lock <- holder"), "{row}");
    let sleep = report.row(&[("comm", "holder"), ("reason", "sleep")]);
    assert!(is_named(sleep, "waker", "[interrupt] "), "{sleep}");
    assert!(is_named(sleep, "waker_stack", "hrtimer"), "{sleep}");
}

#[test]
fn a_waker_outside_the_target_has_its_stack() {
    let scratch = Scratch::new();
    let (reader, writer) = std::io::pipe().unwrap();
    let relay = || {
        let mut command = scratch.command(workload("waits"));
        command.arg("relay").stdin(Stdio::piped()).stdout(Stdio::null());
        command
    };
    let mut outsider = Running::start(relay().stdout(writer));
    let target = Running::start(relay().stdin(reader));
    wait_until_blocked(&target.pid());
    let recorder = Talker::recorder(&scratch, &["-g", "--wakers", "-p", &target.pid()]);
    let turns = || of_thread(&target.pid(), "schedstat");
    let before = turns();
    outsider.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    wait_until("the target has run", || turns() != before);
    recorder.interrupt();
    let report = Report::of(&scratch, &["--sort", "reason,waker,waker-stack"]);
    let row = report.row(&[("reason", "pipe"), ("waker", &format!("{}:waits", outsider.pid()))]);
    assert!(is_named(row, "waker_stack", "relay <- main"), "{row}");
}

fn fight(scratch: &Scratch, cgroup: &Cgroup) -> Report {
    let mut workload = Talker::workload(scratch, "waits", &["states", "600", "100000"]);
    let pid = workload.ready();
    cgroup.set("cgroup.procs", &pid);
    let recorder = Talker::recorder(scratch, &["-p", &pid]);
    workload.say();
    workload.hear();
    recorder.interrupt();
    Report::of(scratch, &["--sort", "comm,reason,preemptor"])
}

#[test]
fn the_preemptor_is_named_with_its_cgroup() {
    // On the host, others use the CPU too.
    guest_only!();
    let (scratch, cgroup) = (Scratch::new(), Cgroup::new("fighters"));
    let report = fight(&scratch, &cgroup);
    let rival = format!("{}:fighter-2", report.thread("fighter-2")["tid"]);
    let row = report.row(&[("comm", "fighter-1"), ("reason", "run queue"), ("preemptor", &rival)]);
    assert_eq!(row["preemptor_cgroup"], "/fighters");
    let queued = number(report.thread("fighter-1"), "runnable_ns");
    assert!(number(row, "period") > queued / 2, "{}", report.0);
}

#[test]
fn a_cpu_quota_is_told_from_a_busy_cpu() {
    guest_only!();
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+cpu").unwrap();
    let (scratch, cgroup) = (Scratch::new(), Cgroup::new("limited"));
    cgroup.set("cpu.max", "10000 100000");
    let report = fight(&scratch, &cgroup);
    drop(cgroup);
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "-cpu").unwrap();
    let quota = [("comm", "fighter-1"), ("reason", "CPU quota"), ("preemptor", "[CPU quota]")];
    let queued = number(report.thread("fighter-1"), "runnable_ns");
    assert!(queued > 300 * MS && report.time(&quota) > queued * 2 / 3, "{}", report.0);
}

#[test]
fn disks_and_page_faults_are_reasons() {
    guest_only!();
    let scratch = Scratch::new();
    let mut command = record(&scratch, &["--off-cpu-thresh", "0", &workload("waits"), "disk"]);
    succeed(command.stdin(fs::File::open("/dev/vda").unwrap()));
    let report = Report::of(&scratch, &["--children", "--sort", "state,reason,symbol"]);
    for (function, reason) in [("read_directly", "disk"), ("touch_pages", "page fault")] {
        let row = report.row(&[("state", "blocked"), ("symbol", function)]);
        assert_eq!(row["reason"], reason);
    }
}

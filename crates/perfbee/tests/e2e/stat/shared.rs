//! Watchers that share counters, as they come and go.

use rustix::process::Signal;

use super::*;
use crate::support::succeed;

/// The ids of the BPF maps that a process holds.
fn maps_of(pid: &str) -> Vec<String> {
    let files = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let texts = files.filter_map(|file| fs::read_to_string(file.path()).ok());
    texts
        .filter_map(|text| Some(text.lines().find(|line| line.starts_with("map_id"))?.into()))
        .collect()
}

#[test]
fn eight_watchers_share_one_hub_and_outlive_one_that_is_killed() {
    let mut worker = Worker::counts();
    let pid = worker.pid();
    let args = ["-e", "faults,cs", "-p", &pid];
    let plain = Watcher::start(&args);
    let perfs = crate::support::perfs();
    let theirs: Vec<_> = perfs.iter().map(|perf| Watcher::launch(perf, &args).counting()).collect();
    let args = [&args[..], &[SHARED]].concat();
    // The first makes the counters, and the others arrive all at once.
    let first = Watcher::start(&args);
    let others: Vec<_> = (1..8).map(|_| Watcher::launch(&perfbee_path(), &args)).collect();
    let others: Vec<_> = others.into_iter().map(Watcher::counting).collect();
    let firsts = maps_of(&first.cat.pid());
    for other in &others {
        let maps = maps_of(&other.cat.pid());
        let own = maps.iter().filter(|map| !firsts.contains(map)).count();
        assert!(maps.len() > 5 && own == 1, "only its token is its own: {maps:?} {firsts:?}");
    }

    worker.order("family 2000");
    first.cat.process.signal(Signal::KILL);
    drop(first);
    worker.order("family 1000");
    // It takes the slot of the killed one, and none of its tasks or counts.
    let bystander = Worker::counts();
    let late = Watcher::start(&["-e", "faults", "-p", &bystander.pid(), SHARED]);
    worker.order("family 1000");

    assert_faults(&late.finish(), 0, 0);
    let oracles: Vec<_> = theirs.into_iter().chain([plain]).map(Watcher::finish).collect();
    for counts in others.into_iter().map(Watcher::finish) {
        assert_faults(&counts, 24_000, 1000);
        for oracle in &oracles {
            assert_near("faults", counts.sum("faults"), oracle.sum("faults"), 0.5);
        }
    }
}

#[test]
fn a_reused_pid_inherits_nothing_and_nothing_stays_after_the_last_watcher() {
    guest_only!();
    let (mut watched, mut other) = (Worker::counts(), Worker::counts());
    let args = ["-e", "faults", "-p", &watched.pid()];
    let [plain, shared] = MODES.map(|mode| Watcher::start(&[&args, mode].concat()));
    let killed = Watcher::start(&["-a", "-e", "cs", SHARED]);
    let last_pid = "/proc/sys/kernel/ns_last_pid";
    let before = fs::read(last_pid).unwrap();
    watched.order("children 20");
    fs::write(last_pid, before).unwrap();
    other.order("family 1000");
    assert_near("faults", shared.finish().sum("faults"), plain.finish().sum("faults"), 0.5);

    let switch =
        || Counts::of(&["-b", "all", "--", "true"]).only("prog", "perfbee_switch").rows.len();
    assert!(switch() > 0);
    drop(killed);
    wait_until("the programs are unloaded", || switch() == 0);
}

#[test]
fn a_watcher_in_a_pid_namespace_shares_with_one_outside() {
    let mut worker = Worker::counts();
    let outside = Watcher::start(&["-e", "faults", "-p", &worker.pid(), SHARED]);
    let mut inside = Command::new("unshare");
    inside.args(["-p", "-f", "--mount-proc"]).arg(perfbee_path());
    inside.args(["stat", "-j", "-e", "faults", SHARED, "--", &workload("counts"), "family", "500"]);
    assert_faults(&Counts::parse(&succeed(&mut inside).stderr), 3000, 500);
    worker.order("touch 700");
    assert_faults(&outside.finish(), 700, 20);
}

#[test]
fn more_watchers_can_be_killed_than_there_are_slots() {
    host_only!();
    let mut worker = Worker::counts();
    let args = ["-e", "faults", "-p", &worker.pid(), SHARED];
    let keeper = Watcher::start(&args);
    for _ in 0..66 {
        drop(Watcher::start(&args));
        worker.order("touch 10");
    }
    assert_faults(&keeper.finish(), 660, 10);
}

#[test]
fn without_cap_sys_admin_the_counters_work_and_are_not_shared() {
    guest_only!();
    let mut command = Command::new(workload("confine"));
    // CAP_PERFMON and CAP_BPF, and room for the maps where they count as locked memory.
    command.args(["-l", "268435456", "-u", "1000", "-c", "38", "-c", "39"]).arg(perfbee_path());
    command.args([
        "stat",
        "-j",
        "-e",
        "faults",
        SHARED,
        "--",
        &workload("counts"),
        "family",
        "500",
    ]);
    let setting = "/proc/sys/kernel/perf_event_paranoid";
    let before = fs::read(setting).unwrap();
    fs::write(setting, "2").unwrap();
    let ran = crate::support::run(&mut command);
    fs::write(setting, before).unwrap();
    let counts = Counts::parse(&ran.stderr);
    assert!(counts.says("not-shared"), "{ran:#?}");
    assert_faults(&counts, 3000, 500);
}

//! Commands, processes and threads, with counters of our own and with shared ones.

use super::*;
use crate::support::{guest, perfs};

const EVENTS: &str = "faults,task-clock,cs";

/// The counts of one order by plain counters, by shared ones, and by each perf.
fn counted_by_all(order: &str) -> Vec<Counts> {
    let mut worker = Worker::counts();
    let pid = worker.pid();
    let args = ["-e", EVENTS, "-p", &pid];
    let ours = MODES.map(|mode| Watcher::start(&[&args, mode].concat()));
    let theirs: Vec<_> =
        perfs().iter().map(|perf| Watcher::launch(perf, &args).counting()).collect();
    worker.order(order);
    ours.into_iter().chain(theirs).map(Watcher::finish).collect()
}

#[test]
fn a_family_has_its_known_faults_and_those_that_perf_counts() {
    let all = counted_by_all("family 4000");
    for ours in &all[..2] {
        assert_faults(ours, 24_000, 400);
        assert!(ours.notices.is_empty(), "{ours:#?}");
        for other in &all {
            assert_near("faults", ours.sum("faults"), other.sum("faults"), 0.5);
        }
    }
}

#[test]
fn short_lived_children_count_as_in_perf() {
    let children = if guest().is_some() { 100 } else { 10_000 };
    let all = counted_by_all(&format!("children {children}"));
    let exit = "sched:sched_process_exit";
    let closes_early = Counts::of(&["-e", exit, "--", "true"]).sum(exit) == 0.0;
    for (ours, other) in all[..2].iter().flat_map(|ours| all.iter().map(move |other| (ours, other)))
    {
        assert!(ours.sum("faults") > f64::from(children), "{ours:#?}");
        assert_near("faults", ours.sum("faults"), other.sum("faults"), 0.5);
        // Emulation makes the moments between the kernel's hooks and ours long.
        let percent = if guest().is_some() { 15.0 } else { 3.0 };
        if !closes_early {
            assert_near("task-clock", ours.sum("task-clock"), other.sum("task-clock"), percent);
        }
        assert_near("switches", ours.sum("cs"), other.sum("cs"), percent);
    }
    if closes_early {
        // Only shared counters then see a child free its memory, which is less work than its fork.
        let ratio = all[1].sum("task-clock") / all[0].sum("task-clock");
        assert!((1.0..2.0).contains(&ratio), "{all:#?}");
    }
}

#[test]
fn a_command_counts_from_its_exec_and_no_inherit_leaves_out_its_family() {
    let counts = workload("counts");
    for mode in MODES {
        let run = |flags: &[&str]| {
            Counts::of(&[mode, flags, &["-e", "faults", "--", &counts, "family", "1000"]].concat())
        };
        assert_faults(&run(&[]), 6000, 500);
        assert_faults(&run(&["--no-inherit"]), 1000, 250);
    }
}

#[test]
fn a_context_switch_belongs_to_the_outgoing_task() {
    let mut worker = Worker::counts();
    worker.order("pin 0");
    let events = "cs,sched:sched_switch,syscalls:sys_enter_write";
    let args = ["-e", events, "--no-inherit", "-p", &worker.pid()];
    let watchers = MODES.map(|mode| Watcher::start(&[&args, mode].concat()));
    worker.order("switch 400");
    let [plain, shared] = watchers.map(Watcher::finish);
    assert_eq!(shared.sum("syscalls:sys_enter_write"), 401.0);
    for event in events.split(',') {
        assert!(plain.sum(event) >= 400.0, "{plain:#?}");
        assert_near(event, shared.sum(event), plain.sum(event), 0.5);
    }
}

#[test]
fn threads_that_exist_are_found_and_can_be_counted_alone() {
    let mut worker = Worker::counts();
    worker.order("linger 1");
    let pid = worker.pid();
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let mut tids = tasks.map(|task| task.unwrap().file_name().into_string().unwrap());
    let sleeper = tids.find(|tid| *tid != pid).unwrap();

    let each = Watcher::start(&["-e", "faults", "--per-thread", "-p", &pid]);
    let busy = MODES.map(|mode| Watcher::start(&[&["-e", "faults", "-t", &pid], mode].concat()));
    let idle = Watcher::start(&["-e", "faults", "-t", &sleeper, SHARED]);
    worker.order("touch 2000");
    for watcher in busy {
        assert_faults(&watcher.finish(), 2000, 20);
    }
    assert_faults(&idle.finish(), 0, 5);
    let each = each.finish();
    assert_eq!(each.rows.len(), 2, "{each:#?}");
    assert_faults(&each.only("thread", &format!("counts-{pid}")), 2000, 20);
}

#[test]
fn intervals_keep_up_with_a_task_that_never_leaves_its_cpu() {
    let mut worker = Worker::counts();
    let pid = worker.pid();
    let args = ["-e", "faults,task-clock", "-I", "50", "-p", &pid];
    let watchers = MODES.map(|mode| Watcher::start(&[&args, mode].concat()));
    worker.order("hog 3000");
    for watcher in watchers {
        let before = watcher.so_far().rows.len();
        wait_until("two more intervals end", || watcher.so_far().rows.len() >= before + 4);
        assert_faults(&watcher.so_far(), 3000, 20);
    }
}

#[test]
fn a_user_without_privileges_counts_user_code_and_is_told() {
    guest_only!();
    let setting = "/proc/sys/kernel/perf_event_paranoid";
    let before = fs::read(setting).unwrap();
    fs::write(setting, "2").unwrap();
    let run = |flags: &[&str]| {
        let mut command = Command::new(perfbee_path());
        command.args(["stat", "-j", "-e", "faults"]).args(flags);
        command.args(["--", &workload("counts"), "touch", "1000"]);
        crate::support::run(std::os::unix::process::CommandExt::uid(&mut command, 1000))
    };
    let (plain, shared, machine) = (run(&[]), run(&[SHARED]), run(&["-a"]));
    fs::write(setting, before).unwrap();

    let counts = Counts::parse(&plain.stderr);
    assert!(counts.sum("faults:u") >= 1000.0 && counts.says("user-only"), "{plain:#?}");
    assert!(shared.code == Some(1) && shared.stderr.contains("CAP_BPF"), "{shared:#?}");
    assert!(machine.code == Some(1) && machine.stderr.contains("paranoid"), "{machine:#?}");
}

//! CPUs that leave and return.

use super::cgroups::Tree;
use super::programs::Loader;
use super::*;

/// Takes a CPU offline until it is dropped.
struct Offline(String);

impl Offline {
    fn take(cpu: u32) -> Self {
        let switch = format!("/sys/devices/system/cpu/cpu{cpu}/online");
        fs::write(&switch, "0").unwrap();
        Self(switch)
    }
}

impl Drop for Offline {
    fn drop(&mut self) {
        fs::write(&self.0, "1").unwrap();
    }
}

#[test]
fn counts_stay_right_with_a_cpu_offline_and_after_it_returns() {
    guest_only!();
    std::thread::spawn(count_while_cpus_come_and_go).join().unwrap();
}

fn count_while_cpus_come_and_go() {
    // This thread and its watchers leave the other CPUs to the worker.
    pin(None, 0);
    let tree = Tree::new("hotplug");
    let mut worker = Worker::counts();
    tree.put(&worker, "");
    let pid = worker.pid();
    let one = Offline::take(1);
    let start = |flags: &[&str]| Watcher::start(&[&["-e", "faults", "-I", "200"], flags].concat());
    let own = start(&["-p", &pid]);
    let exact =
        [&["-p", &pid, SHARED][..], &["-G", &tree.name], &["-G", &tree.name, SHARED]].map(start);
    let machines = [&["-a", "-A"][..], &["-a", "-A", SHARED]].map(start);
    let mut touch_on = |cpu: u32, faults: u32| {
        worker.order(&format!("pin {cpu}"));
        worker.order(&format!("touch {faults}"));
    };
    touch_on(2, 3000);
    touch_on(3, 5000);
    // One leaves and returns, and one arrives that was not there at the start.
    drop(Offline::take(2));
    drop(one);
    for watcher in exact.iter().chain(&machines) {
        let before = watcher.so_far().rows.last().map(|row| row["interval"].as_f64().unwrap());
        wait_until("the watcher has noticed", || {
            let counts = watcher.so_far();
            let mut times: Vec<_> =
                counts.rows.iter().map(|row| row["interval"].as_f64()).collect();
            times.dedup();
            counts.says("cpu-hotplug") && times.iter().filter(|&&time| time > before).count() >= 2
        });
    }
    touch_on(1, 7000);
    touch_on(2, 6000);
    touch_on(3, 1000);
    let _three = Offline::take(3);

    for watcher in exact.into_iter().chain([own]) {
        assert_faults(&watcher.finish(), 22_000, 50);
    }
    for counts in machines.map(Watcher::finish) {
        for (cpu, faults) in [("1", 7000), ("2", 9000), ("3", 6000)] {
            assert_faults(&counts.only("cpu", cpu), faults, 100);
        }
    }
}

#[test]
fn a_program_is_counted_on_a_cpu_that_has_returned() {
    guest_only!();
    let mut loader = Loader::new("counted", 1, &["counted_program"]);
    let watcher = Watcher::start(&["-b", &loader.ids[0], "-e", "cpu-clock", "-I", "100"]);
    drop(Offline::take(2));
    let before = watcher.so_far().rows.len();
    wait_until("two more intervals end", || watcher.so_far().rows.len() >= before + 6);
    pin(Some(&loader.worker), 2);
    loader.run(2000);
    let counts = watcher.finish();
    assert_eq!(counts.sum("bpf-runs"), 2000.0);
    assert!(counts.sum("cpu-clock") * 1e6 > counts.sum("bpf-time") / 2.0, "{counts:#?}");
}

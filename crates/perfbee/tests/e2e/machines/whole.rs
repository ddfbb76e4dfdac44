//! `-a`, `-C`, `-G` and `--all-cgroups`.

use crate::record::shell::{FAULTS, FAULTS_AND_TIME, Shell, counts, symbols};

const ROOT: &str = "/sys/fs/cgroup";

/// Removes the cgroups that a test made.
struct Cgroups(&'static str);

impl Drop for Cgroups {
    fn drop(&mut self) {
        Shell::new()
            .run(&format!("cd {ROOT} && find {} -depth -type d -exec rmdir {{}} \\;", self.0));
    }
}

/// A line that makes a cgroup and causes faults in it.
fn touch_in(cgroup: &str, name: &str, pages: u64) -> String {
    let join = format!("echo 0 >{ROOT}{cgroup}/cgroup.procs");
    format!("mkdir -p {ROOT}{cgroup} && ({join} && exec touch_pages {name} {pages})")
}

#[test]
fn the_whole_machine_has_old_tasks_new_tasks_and_the_kernel() {
    guest_only!();
    let shell = Shell::new();
    let mut old = shell.start("touch_pages -w old 100");
    old.expect("ready");
    // It is stopped, rather than timed: a slow guest may spend any budget on starting it.
    let busy = shell.start("spin 600000");
    let flags = format!("-a -g {FAULTS_AND_TIME} --bpf-capture user");
    let mut recorder = shell.start_recording("perf.data", &flags);
    old.proceed();
    old.succeeds();
    shell.ok("touch_pages new 200");
    recorder.wait_until("time is sampled", |_| {
        shell.has_samples("perf.data")
            && shell.report("perf.data", "symbol").has_time_in("symbol", "heavy")
    });
    drop(busy);
    recorder.interrupt();
    assert_eq!(shell.touches("perf.data"), counts(&[("old", 100), ("new", 200)]));
    let samples = shell.samples("perf.data");
    let mut idle = samples.iter().filter(|sample| sample["comm"] == "swapper");
    assert!(idle.any(|sample| symbols(sample).contains(&"do_idle")));
}

#[test]
fn chosen_cpus_name_code_that_was_mapped_on_others() {
    guest_only!();
    let shell = Shell::new();
    let mut recorder = shell.start_recording("perf.data", &format!("{FAULTS} -C 1,3"));
    let mut mover = shell.start("taskset 1 touch_pages -w moved 100");
    mover.expect("ready");
    shell.ok(&format!("taskset -p 2 {}", mover.process.pid()));
    mover.proceed();
    mover.succeeds();
    shell.ok("taskset 4 touch_pages elsewhere 200; taskset 8 touch_pages chosen 300");
    recorder.interrupt();
    let report = shell.report("perf.data", "cpu,comm,symbol");
    assert_eq!(report.touches("comm"), counts(&[("moved", 100), ("chosen", 300)]));
    assert_eq!(report.touches("cpu"), counts(&[("1", 100), ("3", 300)]));
}

#[test]
fn chosen_cgroups_include_their_descendants_and_nothing_else() {
    guest_only!();
    let (_made, shell) = (Cgroups("chosen"), Shell::new());
    shell.ok(&format!("mkdir -p {ROOT}/chosen/a/below {ROOT}/chosen/b"));
    let steps = [
        touch_in("/chosen/a", "a", 100),
        touch_in("/chosen/a/below", "below", 200),
        touch_in("/chosen/b", "b", 300),
        touch_in("/chosen/c", "c", 400),
        "touch_pages none 500".to_owned(),
    ];
    let steps = steps.join(" && ");
    shell.ok(&format!("perfbee record {FAULTS} -G chosen/a,chosen/b -- sh -c '{steps}'"));
    assert_eq!(shell.touches("perf.data"), counts(&[("a", 100), ("below", 200), ("b", 300)]));
    shell.refuses("perfbee record -e cpu-clock -G chosen,chosen/a -- true", "count twice");
}

#[test]
fn every_cgroup_is_named_with_its_container_and_pod() {
    guest_only!();
    let (_made, shell) = (Cgroups("kubepods kubepods.slice"), Shell::new());
    let ids = ["0123456789abcdef".repeat(4), "fedcba9876543210".repeat(4)];
    let pods = ["6f1c2a9e-3b4d-4c5e-8f70-112233445566", "00000000-1111-4222-8333-abcdefabcdef"];
    let slice = format!("kubepods-burstable-pod{}.slice", pods[0].replace('-', "_"));
    let systemd = format!("/kubepods.slice/{slice}/cri-containerd-{}.scope", ids[0]);
    let cgroupfs = format!("/kubepods/besteffort/pod{}/{}", pods[1], ids[1]);
    // One is older than the recording. The other comes and goes during it.
    shell.ok(&format!("mkdir -p {ROOT}{systemd}"));
    let steps = [
        touch_in(&systemd, "a", 100),
        touch_in(&cgroupfs, "a", 200),
        format!("rmdir {ROOT}{cgroupfs} && touch_pages a 300"),
    ];
    let steps = steps.join(" && ");
    for scope in ["-a", ""] {
        shell.ok(&format!("perfbee record {FAULTS} --all-cgroups {scope} -- sh -c '{steps}'"));
        let report = shell.report("perf.data", "cgroup,symbol");
        let by =
            |[first, second, rest]: [&str; 3]| counts(&[(first, 100), (second, 200), (rest, 300)]);
        assert_eq!(report.touches("cgroup"), by([&systemd, &cgroupfs, "/"]));
        assert_eq!(report.touches("container_id"), by([&ids[0], &ids[1], "null"]));
        assert_eq!(report.touches("pod_uid"), by([pods[0], pods[1], "null"]));
    }
}

//! `probed N` calls each of its functions N times in each of four tasks.

use std::path::Path;

use rustix::process::Signal;

use super::{counts, samples_of, with_probed};
use crate::record::shell::{Shell, symbols};
use crate::support::{perfs, wait_until};

const LEAF: &str = "uprobe:./probed:leaf";
const MARKER: &str = "usdt:./probed:passed";
const RECORD: &str = "perfbee record --bpf-capture user -m 4M";

#[test]
fn calls_count_once_in_threads_and_children_without_privileges() {
    let shell = with_probed();
    let events = format!("{LEAF},{MARKER},uprobe:./probed:looping,uprobe:./probed:halved");
    assert_eq!(counts(&shell, &format!("-e {events} ./probed 50")), [200, 400, 200, 200]);
}

#[test]
fn only_the_target_counts() {
    let shell = with_probed();
    assert_eq!(counts(&shell, &format!("-i -e {LEAF} ./probed 50")), [50]);
    let mut target = shell.start("./probed 30 wait");
    target.expect("ready");
    // The command is no part of the target, though it runs the same code.
    let (pid, command) = (target.process.pid(), "sh -c './probed 7; touch begun; exec sleep 600'");
    let mut stat = shell.start(&format!("perfbee stat -x, -e {MARKER} -p {pid} -- {command}"));
    stat.wait_until("counting has begun", |_| shell.path("begun").exists());
    target.proceed();
    target.succeeds();
    stat.succeeds();
    assert!(stat.errors().starts_with("240,"), "{}", stat.errors());
}

#[test]
fn each_hit_is_a_sample_with_its_whole_stack_and_perf_reads_it() {
    let shell = with_probed();
    let said = shell.ok(&format!("{RECORD} -g -e {LEAF} -e {MARKER} ./probed 5")).stderr;
    for (event, hits) in [(LEAF, 20), (MARKER, 40)] {
        let samples = samples_of(&shell, event);
        assert_eq!(samples.len(), hits);
        for sample in &samples {
            let stack = symbols(sample);
            assert!(stack.starts_with(&["leaf", "caller", "work"]), "{sample} {said}");
            assert!(!stack.contains(&"[incomplete]") && sample["period"] == 1, "{sample} {said}");
        }
    }
    for perf in perfs() {
        let text = shell.ok(&format!("{} script -F event,ip,sym", perf.display())).stdout;
        assert_eq!((text.matches(LEAF).count(), text.matches(" caller").count()), (20, 60));
    }
}

#[test]
fn a_killed_perfbee_leaves_no_probe() {
    let shell = with_probed();
    let is_raised = || shell.ok("./probed 0 raised").stdout != "0\n";
    let mut stat = shell.start(&format!("perfbee stat -e {MARKER} -- cat"));
    stat.wait_until("the semaphore is raised", |_| is_raised());
    stat.process.signal(Signal::KILL);
    wait_until("the semaphore is lowered", || !is_raised());
}

#[test]
fn cpus_and_cgroups_and_periods() {
    guest_only!();
    let shell = with_probed();
    let _cgroup = crate::offcpu::targets::Cgroup::new("probed");
    let both =
        "sh -c './probed 5; echo 0 >/sys/fs/cgroup/probed/cgroup.procs; taskset 1 ./probed 25'";
    assert_eq!(counts(&shell, &format!("-a -e {LEAF},{LEAF} -G ,probed -- {both}")), [120, 100]);
    shell.ok(&format!("{RECORD} -c 10 -e {LEAF} -G probed -- {both}"));
    let periods: Vec<_> = samples_of(&shell, LEAF).iter().map(|it| it["period"].as_u64()).collect();
    assert_eq!(periods, [Some(10); 10]);
}

#[test]
fn a_kernel_function_is_counted_or_else_refused() {
    let shell = with_probed();
    let prefix = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    let function = format!("__{prefix}_sys_getpgid");
    let event = format!("kprobe:{function}");
    if !Path::new("/sys/bus/event_source/devices/kprobe").exists() {
        return shell
            .refuses(&format!("perfbee stat -e {event} true"), "the kernel has no kprobes");
    }
    assert_eq!(counts(&shell, &format!("-e {event} ./probed 50")), [200]);
    shell.ok(&format!("{RECORD} -g -e {event} ./probed 5"));
    let samples = samples_of(&shell, &event);
    assert_eq!(samples.len(), 20);
    for stack in samples.iter().map(symbols) {
        assert!(
            stack[0] == function && stack.windows(2).any(|it| it == ["leaf", "caller"]),
            "{stack:?}"
        );
    }
}

#[test]
fn mistakes_are_refused_with_the_nearest_names() {
    let shell = Shell::new();
    for (flags, cause) in [
        ("-e uprobe:probed:laef", "has no function `laef`; did you mean leaf"),
        ("-e usdt:probed:pased", "did you mean passed"),
        ("-e uprobe:./missing:f", "cannot use uprobe:./missing:f: No such file"),
        ("-e uprobe:probed", "a probe is written uprobe:PATH:FUNCTION"),
        ("-e uprobe:probed:leaf --bpf-counters", "counters of their own"),
    ] {
        shell.refuses(&format!("perfbee stat {flags} true"), cause);
    }
}

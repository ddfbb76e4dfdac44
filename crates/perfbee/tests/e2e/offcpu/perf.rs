//! perf reads our waits.

use super::*;
use crate::support::{perfs, succeed};

/// Each perf must print at least `count` samples of `waits MODE...` that have all these `parts`.
fn each_perf_prints(flag: &str, mode: &[&str], count: usize, parts: &[&str]) {
    let scratch = Scratch::new();
    // With no shell between, since perf 6.1 often unwinds wrongly after an exec.
    succeed(record(&scratch, &[flag, "--wakers", &workload("waits")]).args(mode));
    for perf in perfs() {
        let script = succeed(scratch.command(perf).args(["script", "--no-inline"])).stdout;
        let has_all = |sample: &&str| parts.iter().all(|part| sample.contains(part));
        assert!(script.split("\n\n").filter(has_all).count() >= count, "{parts:?}: {script}");
    }
}

#[test]
fn perf_prints_the_stacks() {
    host_only!();
    for (flag, function) in [("-g", " main"), ("--call-graph=dwarf", "long_site")] {
        let sleep = ["offcpu-time:", "hrtimer_nanosleep", function];
        each_perf_prints(flag, &["sites", "5000", "3"], 3, &sleep);
        // A sleeper may get its CPU at once, but two fighters share one.
        each_perf_prints(flag, &["states", "200", "20000"], 1, &["runqueue-time:", "fighter-"]);
    }
}

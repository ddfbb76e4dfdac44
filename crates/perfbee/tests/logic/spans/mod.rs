//! Spans and their critical paths.

mod choosing;
mod exports;
mod latency;
mod paths;

use perfdata::extension::Waker;
use synthetic::{MILLISECOND as MS, Synthetic};

use crate::common::Scratch;

/// With a CPU sample each millisecond.
fn timeline(span_names: &[&str], command: u32) -> Synthetic {
    let mut file = Synthetic::new();
    (file.period, file.interval) = (MS, MS);
    file.timeline(span_names, command);
    file
}

/// So many requests, 100 ms apart. `front` (1) parses for 2 ms and waits for `worker` (2), which
/// computes for 3 ms. In each tenth, that first waits 30 ms for `holder` (3), which spends 10 of
/// them on a disk. `bystander` (4) runs throughout.
fn server(requests: u64) -> Synthetic {
    let mut file = timeline(&["serve"], 0);
    for (tid, name) in (1..).zip(["front", "worker", "holder", "bystander"]) {
        file.thread(1, tid, name);
    }
    file.runs(100 * MS * requests, &["burn"]);
    for number in 0..requests {
        let (start, held) = (100 * MS * number + MS, if number % 10 == 9 { 30 * MS } else { 0 });
        file.switch_to(1, 2).at(start + 2 * MS);
        if held > 0 {
            file.woken_by((1, 3), &["unlock"]).sleeps(
                held,
                Waker::Thread(3),
                &["futex_wait", "lock"],
            );
            file.switch_to(1, 3).at(start).runs(22 * MS, &["compact", "hold"]);
            file.sleeps(10 * MS, Waker::Disk, &["fsync", "hold"]).switch_to(1, 2);
        }
        file.runs(3 * MS, &["compute"]).switch_to(1, 1).at(start).runs(2 * MS, &["parse", "serve"]);
        file.sleeps(held + 3 * MS, Waker::Thread(2), &["pipe_read", "serve"]).span_since(0, start);
        file.runs(5 * MS, &["log"]);
    }
    file.recorded_by("perfbee record", 100 * MS * requests);
    file
}

/// The lines of the folded stacks of a view, with their times in milliseconds.
fn folded(scratch: &Scratch, view: &str, flags: &[&str]) -> Vec<String> {
    let ran = scratch.ok(&[&["export", "--format", "folded", "--view", view], flags].concat());
    let stacks = ran.stdout.lines().filter(|line| !line.starts_with("[note"));
    stacks.map(|line| line.strip_suffix("000000").unwrap_or(line).to_owned()).collect()
}

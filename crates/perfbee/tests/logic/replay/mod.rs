//! Random histories of tasks, mappings and BPF programs, whose every name is known by construction.

mod machine;

use machine::{Machine, Named};
use serde_json::Value;

use crate::common::json::list;
use crate::common::{Scratch, succeed};

const CPUS: usize = 4;

/// Records as a recorder does: it empties each CPU's ring in turn, while the machine goes on for up
/// to `most_steps`. So a record may come a round after the later ones that depend on it.
fn record(machine: &mut Machine, rounds: usize, most_steps: usize, odds: u32) {
    let (mut rings, mut written) = (vec![Vec::new(); CPUS], machine.file.take_records());
    for _ in 0..rounds {
        for emptied in 0..CPUS {
            for _ in 0..machine.rng.usize(..=most_steps) {
                let cpu = machine.rng.usize(..CPUS);
                machine.file.cpu = cpu as u32;
                machine.step(odds);
                rings[cpu].extend(machine.file.take_records());
            }
            written.append(&mut rings[emptied]);
        }
        written.extend(machine.file.finish_round().take_records());
    }
    machine.file.records.append(&[written, rings.concat()].concat());
}

fn named(sample: &Value) -> Named {
    let number = |field: &str| sample[field].as_u64().unwrap();
    let frame = |it: &Value| {
        (it["symbol"].as_str().unwrap_or("[unknown]").to_owned(), it["prog_id"].as_u64())
    };
    Named {
        time: number("time"),
        task: (number("pid"), number("tid")),
        comm: sample["comm"].as_str().unwrap().into(),
        stack: list(&sample["stack"]).iter().map(frame).collect(),
    }
}

#[test]
fn each_sample_is_named_by_what_was_there_at_its_time() {
    for seed in 0..6 {
        let scratch = Scratch::new();
        let mut machine = Machine::new(&scratch, seed);
        // From rounds of a few records to a few rounds in all.
        let most_steps = 2 << seed;
        record(&mut machine, 600 / most_steps, most_steps, 2);
        let bytes = if seed % 2 == 0 { machine.file.as_file() } else { machine.file.as_pipe() };
        std::fs::write(scratch.path("perf.data"), bytes).unwrap();

        let samples = scratch.ok(&["script", "--json", "--no-inline"]).json_lines();
        let notices = list(&samples.last().unwrap()["notices"]);
        assert!(notices.iter().all(|it| it["code"] != "out-of-order"), "seed {seed}");
        let found: Vec<_> = samples.iter().map(named).collect();
        for (found, expected) in found.iter().zip(&machine.expected) {
            assert_eq!(found, expected, "seed {seed}");
        }
        assert_eq!(found.len(), machine.expected.len(), "seed {seed}");
        let frames = || found.iter().flat_map(|sample| &sample.stack);
        assert!(frames().filter(|frame| frame.1.is_some()).count() > 50, "seed {seed}");
        assert!(frames().filter(|frame| frame.0.starts_with("function")).count() > 500);
    }
}

#[test]
fn the_number_of_threads_changes_no_output() {
    // A step takes 32 rounds, and a thread 64 KB of it at a time: four steps, of up to eight parts.
    let scratch = Scratch::new();
    for (seed, name, rounds) in [(1, "perf.data.old", 20), (2, "perf.data", 110)] {
        let mut machine = Machine::new(&scratch, seed);
        record(&mut machine, rounds, 60, 20);
        machine.file.save(scratch.path(name));
    }
    for command in [
        "report",
        "report --no-children -g none --no-inline --sort comm,sym",
        "report --json --sort prog,srcline",
        "script",
        "export --format folded -o -",
        "export --format pprof -o -",
        "export --format firefox -o -",
        "diff --json",
    ] {
        let output = |threads: &str| {
            let mut perfbee = scratch.perfbee(&command.split(' ').collect::<Vec<_>>());
            let file = std::fs::File::create(scratch.path("out")).unwrap();
            let said = succeed(perfbee.env("PERFBEE_THREADS", threads).stdout(file)).stderr;
            (std::fs::read(scratch.path("out")).unwrap(), said)
        };
        let alone = output("1");
        assert!(alone.0.len() > 1000, "{command}");
        for threads in ["2", "7"] {
            assert!(output(threads) == alone, "`{command}` differs on {threads} threads");
        }
    }
}

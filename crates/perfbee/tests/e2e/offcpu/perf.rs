//! perf reads our waits, and we read its.

use perfdata::attr::{field, flag, kind, software};
use perfdata::record::{Comm, misc};
use perfdata::sample::context;
use perfdata::{Attr, Event, Features, RecordBuf, Sample, SampleId, Words, Writer};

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

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Two waits of thread 7, as perf writes them: one of 600 ms, and a sum of 250 ms with no time.
fn write_as_perf(scratch: &Scratch, in_payload: bool) {
    let fields = field::IDENTIFIER | field::IP | field::TID | field::TIME | field::PERIOD;
    let attr = Attr {
        kind: kind::SOFTWARE,
        config: software::BPF_OUTPUT,
        sample_period: 1,
        sample_type: fields | if in_payload { field::RAW } else { field::CALLCHAIN },
        flags: flag::SAMPLE_ID_ALL,
        ..Attr::default()
    };
    let event = Event { name: "offcpu-time".into(), attr, ids: vec![1] };
    let mut records = RecordBuf::new(&event);
    records.comm(&Comm { pid: 6, tid: 7, name: b"sleeper", exec: false }, SampleId::default());
    let chain = [context::USER, 0x1000, 0x2000];
    for (time, period) in [(1000 * MS, 600 * MS), (!0 << 32, 250 * MS)] {
        let payload = [bytes(&[7 << 32 | 6, period, 3]), bytes(&chain), vec![0; 12]].concat();
        let (chain, plain) = (bytes(&chain), Sample { id: 1, time, ..Sample::default() });
        let sample = match in_payload {
            // Its own fields are those of the task that was leaving the CPU.
            true => Sample { raw: &payload, period: 1, ..plain },
            false => Sample {
                pid: 6,
                tid: 7,
                period,
                ip: 0x1000,
                callchain: Words::new(&chain),
                ..plain
            },
        };
        records.sample(&attr, misc::USER, &sample);
    }
    let file = fs::File::create(scratch.path("perf.data")).unwrap();
    let mut writer = Writer::file(file, vec![event], &Features::default()).unwrap();
    writer.write(records.as_bytes()).unwrap();
    writer.finish(&Features::default()).unwrap();
}

#[test]
fn both_of_perfs_layouts_open() {
    host_only!();
    for in_payload in [false, true] {
        let scratch = Scratch::new();
        write_as_perf(&scratch, in_payload);
        let report =
            Report::of(&scratch, &["--view", "off-cpu", "--children", "--sort", "comm,symbol"]);
        assert!(report.warns("perf-off-cpu"));
        let caller = report.row(&[("comm", "sleeper"), ("address", "0x0000000000002000")]);
        assert_eq!(caller["children_period"], 850 * MS);
        assert_eq!(caller["blocked_waits"]["count"], 1);
        assert_eq!(caller["blocked_waits"]["max_ns"], 600 * MS);
    }
}

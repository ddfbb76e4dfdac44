//! `script`, and the kinds of sample that need more than one record's fields.

use std::io::Read;
use std::process::Stdio;

use perfdata::attr::{field, read_format};
use perfdata::record::{kind, misc};
use perfdata::sample::context;
use perfdata::{Event, RawRecord, Sample, Words};

use super::crafted::{Crafted, words};
use crate::support::Ran;

#[test]
fn fields_have_perfs_layout() {
    host_only!();
    let scratch = Crafted::example().save();
    let first = |flags: &[&str]| scratch.ok(&[&["script", "--time", "1,1"], flags].concat()).stdout;
    let with_callers = "worker      11 [001]     1.000000:       1000 cpu-clock: \n\
        \tffffffff81000010 hash+0x10 ([kernel.kallsyms])\n\
        \tffffffff81000110 lookup+0x10 ([kernel.kallsyms])\n\
        \tffffffff81000210 main+0x10 ([kernel.kallsyms])\n\n";
    assert_eq!(first(&[]), with_callers);
    let chosen = first(&["-G", "--ns", "-F", "comm,pid,tid,time,ip,sym"]);
    assert_eq!(
        chosen,
        "          worker      10/11          1.000000000:  ffffffff81000010 hash\n"
    );
}

#[test]
fn a_symbol_is_printed_without_its_address() {
    host_only!();
    let scratch = Crafted::example().save();
    let first = |flags: &[&str]| scratch.ok(&[&["script", "--time", "1,1"], flags].concat()).stdout;
    assert_eq!(first(&["-F", "sym"]), "\n\thash\n\tlookup\n\tmain\n\n");
    assert_eq!(first(&["-G", "-F", "sym,symoff,dso"]), " hash+0x10 ([kernel.kallsyms])\n");
    let without_frames = "          worker      11 [001]     1.000000:       1000 cpu-clock: \n";
    assert_eq!(first(&["-F", "-ip"]), without_frames);
}

#[test]
fn events_that_share_a_location_each_print_it_in_their_own_way() {
    host_only!();
    let mut crafted = Crafted::new();
    let mut flat = Event { name: "flat".into(), ids: vec![2], ..crafted.events[0].clone() };
    flat.attr.sample_type &= !field::CALLCHAIN;
    let ip = crafted.address("shared");
    for time in [1_500_000_000, 2_500_000_000] {
        crafted.samples(1, (1, 1), &["shared"]);
        let sample = Sample { id: 2, ip, time, ..Sample::default() };
        crafted.records.sample(&flat.attr, misc::KERNEL, &sample);
    }
    crafted.events.push(flat);
    let shown = crafted.save().ok(&["script", "-F", "sym"]).stdout;
    assert_eq!(shown, "\n\tshared\n\n shared\n".repeat(2));
}

#[test]
fn the_header_can_stand_alone_and_harmless_flags_change_nothing() {
    host_only!();
    let scratch = Crafted::example().save();
    let shown = |line: &str| scratch.ok(&line.split(' ').collect::<Vec<_>>()).stdout;
    assert_eq!(shown("script --header-only") + &shown("script -v"), shown("script --header"));
    assert_eq!(shown("report -v --skip-empty --stdio-color=never"), shown("report"));
}

#[test]
fn json_has_one_sample_a_line() {
    host_only!();
    let samples = Crafted::example().save().ok(&["script", "--json"]).json_lines();
    assert_eq!(samples.len(), 100);
    let last = &samples[99];
    assert_eq!((&last["comm"], &last["time"]), (&"client".into(), &100_000_000_000_u64.into()));
    assert_eq!(last["stack"][3]["symbol"], "main");
}

#[test]
fn names_never_reach_the_terminal_raw() {
    host_only!();
    let mut crafted = Crafted::new();
    let function = "a,b\x1b]0;title\x07\n\u{9b}2J\u{202e}";
    crafted.thread(1, 1, b"=\x1b[2J\xff\r").samples(1, (1, 1), &[function, function]);
    let scratch = crafted.save();
    for line in
        ["script", "script --json", "report", "report --json", "report -g folded", "report -t ,"]
    {
        let shown = scratch.ok(&line.split(' ').collect::<Vec<_>>()).stdout;
        let raw = |c: char| c == '\u{202e}' || (c.is_control() && !matches!(c, '\n' | '\t'));
        assert!(!shown.contains(raw) && shown.contains("title\\"), "{line}: {shown:?}");
    }
    assert_eq!(scratch.ok(&["script", "--json"]).json()["stack"][0]["symbol"], function);
    let row = scratch.ok(&["report", "-q", "-t", ",", "-g", "none", "-s", "comm,sym"]).stdout;
    assert!(row.contains(",'=\\x1b[2J\\xff\\x0d,[k] a.b"), "{row}");
}

#[test]
fn a_closed_pipe_ends_the_output_quietly() {
    host_only!();
    let mut crafted = Crafted::new();
    (0..5000).for_each(|number| crafted.samples(1, (number, number), &["leaf", "root"]));
    let scratch = crafted.save();
    let export = "export --format firefox -o -";
    for command in ["script", "script --json", "report", "report --json", export] {
        let mut perfbee = scratch.perfbee(&command.split(' ').collect::<Vec<_>>());
        let mut child = perfbee.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let ran = Ran::from(child.wait_with_output().unwrap());
        assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""), "{command:?}");
    }
}

#[test]
fn deferred_user_frames_join_their_samples() {
    host_only!();
    let mut crafted = Crafted::new();
    let ip = crafted.address("in_kernel");
    for cookie in [77, 77, 78] {
        let chain = words(&[context::KERNEL, ip, context::USER_DEFERRED, cookie]);
        crafted.sample(Sample {
            ip,
            pid: 5,
            tid: 5,
            callchain: Words::new(&chain),
            ..Sample::default()
        });
    }
    let (task, time, cpu, id) = (5 << 32 | 5, 4_000_000_000, 0, 1);
    let body = words(&[77, 2, 0x1234, 0x5678, task, time, cpu, id]);
    crafted.records.raw(RawRecord { kind: kind::CALLCHAIN_DEFERRED, misc: 0, body: &body });
    let ran = crafted.save().ok(&["script", "-F", "ip"]);
    let stacks: Vec<_> = ran
        .stdout
        .split_terminator("\n\n")
        .map(|it| it.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    let whole = "ffffffff81000010 1234 5678";
    assert_eq!(stacks, [whole, whole, "ffffffff81000010"]);
    assert!(ran.stderr.contains("1 stacks (33.3%) lack their user frames"), "{}", ran.stderr);
}

#[test]
fn a_sample_that_reads_a_group_counts_for_each_member() {
    host_only!();
    let mut crafted = Crafted::new();
    let leader = &mut crafted.events[0].attr;
    leader.sample_type |= field::READ;
    leader.read_format = read_format::GROUP | read_format::ID;
    let member = Event { name: "faults".into(), attr: *leader, ids: vec![2] };
    crafted.events.push(member);
    for (clock, faults) in [(100, 7), (250, 7), (300, 9)] {
        let read = words(&[2, clock, 1, faults, 2]);
        crafted.sample(Sample { read: Words::new(&read), ..Sample::default() });
    }
    let shown = crafted.save().ok(&["script", "-F", "period,event"]).stdout;
    let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(shown, "100 cpu-clock: 7 faults: 150 cpu-clock: 50 cpu-clock: 2 faults:");
}

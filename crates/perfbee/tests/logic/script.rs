//! `script`, and the kinds of sample that need more than one record's fields.

use std::io::Read;
use std::process::Stdio;

use perfdata::attr::{field, kind, read_format};
use perfdata::{Sample, Words};
use synthetic::{Synthetic, words};

use crate::common::{Ran, Scratch};
use crate::example;

#[test]
fn fields_have_perfs_layout() {
    let scratch = example();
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
    let scratch = example();
    let first = |flags: &[&str]| scratch.ok(&[&["script", "--time", "1,1"], flags].concat()).stdout;
    assert_eq!(first(&["-F", "sym"]), "\n\thash\n\tlookup\n\tmain\n\n");
    assert_eq!(first(&["-G", "-F", "sym,symoff,dso"]), " hash+0x10 ([kernel.kallsyms])\n");
    let without_frames = "          worker      11 [001]     1.000000:       1000 cpu-clock: \n";
    assert_eq!(first(&["-F", "-ip"]), without_frames);
}

#[test]
fn events_that_share_a_location_each_print_it_in_their_own_way() {
    let mut file = Synthetic::new();
    let flat = file.add_event("flat", kind::SOFTWARE, 0);
    file.events[flat].attr.sample_type &= !field::CALLCHAIN;
    for event in [0, flat, 0, flat] {
        file.event = event;
        file.samples(1, &["shared"]);
    }
    let shown = Scratch::with(&file).ok(&["script", "-F", "sym"]).stdout;
    assert_eq!(shown, "\n\tshared\n\n shared\n".repeat(2));
}

#[test]
fn the_header_can_stand_alone_and_harmless_flags_change_nothing() {
    let scratch = example();
    let shown = |line: &str| scratch.ok(&line.split(' ').collect::<Vec<_>>()).stdout;
    assert_eq!(shown("script --header-only") + &shown("script -v"), shown("script --header"));
    assert_eq!(shown("report -v --skip-empty --stdio-color=never"), shown("report"));
}

#[test]
fn json_has_one_sample_a_line() {
    let samples = example().ok(&["script", "--json"]).json_lines();
    assert_eq!(samples.len(), 100);
    let last = &samples[99];
    assert_eq!((&last["comm"], &last["time"]), (&"client".into(), &100_000_000_000_u64.into()));
    assert_eq!(last["stack"][3]["symbol"], "main");
}

#[test]
fn names_never_reach_the_terminal_raw() {
    let mut file = Synthetic::new();
    let function = "a,b\x1b]0;title\x07\n\u{9b}2J\u{202e}";
    file.thread(1, 1, b"=\x1b[2J\xff\r").samples(1, &[function, function]);
    let scratch = Scratch::with(&file);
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
    let mut file = Synthetic::new();
    (0..5000).for_each(|number| _ = file.switch_to(number, number).samples(1, &["leaf", "root"]));
    let scratch = Scratch::with(&file);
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
    let mut file = Synthetic::new();
    let ip = file.address("in_kernel");
    [77, 77, 78].into_iter().for_each(|cookie| _ = file.deferred_sample(cookie, &[ip]));
    file.user_frames(77, &[0x1234, 0x5678]);
    let ran = Scratch::with(&file).ok(&["script", "-F", "ip"]);
    let stacks: Vec<_> = ran
        .stdout
        .split_terminator("\n\n")
        .map(|it| it.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    let whole = "ffffffff81000010 1234 5678";
    // `[incomplete]` has the address 0.
    assert_eq!(stacks, [whole, whole, "ffffffff81000010 0"]);
    assert!(ran.stderr.contains("1 stacks (33.3%) lack their user frames"), "{}", ran.stderr);
}

#[test]
fn a_sample_that_reads_a_group_counts_for_each_member() {
    let mut file = Synthetic::new();
    let leader = &mut file.events[0].attr;
    leader.sample_type |= field::READ;
    leader.read_format = read_format::GROUP | read_format::ID;
    file.add_event("faults", kind::SOFTWARE, 0);
    for (clock, faults) in [(100, 7), (250, 7), (300, 9)] {
        let read = words(&[2, clock, 1, faults, 2]);
        let sample = Sample { read: Words::new(&read), ..file.next_sample() };
        file.write_sample(0, sample);
    }
    let shown = Scratch::with(&file).ok(&["script", "-F", "period,event"]).stdout;
    let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(shown, "100 cpu-clock: 7 faults: 150 cpu-clock: 50 cpu-clock: 2 faults:");
}

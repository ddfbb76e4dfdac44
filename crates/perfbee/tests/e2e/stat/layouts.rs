//! The three formats, the ways to end, and bad input.

use rustix::process::Signal;

use super::*;
use crate::support::{perfs, run, succeed};

/// Each line that is no comment, with every number as `0` and without spaces around it.
fn shape(text: &str) -> Vec<String> {
    let number = regex_lite::Regex::new(r" *[0-9]+(\.[0-9]+)?").unwrap();
    let rate = regex_lite::Regex::new("[KMG]/sec").unwrap();
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let lines =
        lines.map(|line| rate.replace_all(&number.replace_all(line, "0"), "/sec").into_owned());
    lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn every_format_has_the_columns_and_keys_of_perf() {
    host_only!();
    let scratch = Scratch::new();
    let mut hog = Worker::counts();
    hog.order("hog 0");
    let pid = hog.pid();
    let both = |args: &[&str]| {
        [perfbee_path(), perfs().remove(0)].map(|program| {
            let mut command = scratch.command(program);
            command.args(["stat", "-e", "task-clock,faults"]).args(args).env("LC_ALL", "C");
            succeed(&mut command).stderr
        })
    };
    let spin = workload("spin");
    let targets: [&[&str]; 4] = [
        &["--", &spin, "1"],
        &["-r", "2", "--", &spin, "1"],
        // perf prints no interval at all for a command that ends before it first looks.
        &["-I", "500", "--interval-count", "1", "-p", &pid],
        &["--per-thread", "-p", &pid, "--", "sleep", "0.5"],
    ];
    for target in targets {
        let [ours, theirs] = both(&[&["-x", ";"], target].concat());
        // Some perfs derive nothing for a thread, and others add lines for their own metrics.
        let columns = |text: &str| shape(text).iter().map(|line| line.split(';').count()).max();
        assert_eq!(columns(&ours), columns(&theirs), "{ours}{theirs}");
        let start = |text: &str| shape(text)[0].split(';').take(6).collect::<Vec<_>>().join(";");
        assert_eq!(start(&ours), start(&theirs));

        let [ours, theirs] = both(&[&["-j"], target].concat()).map(|text| Counts::parse(&text));
        let keys = |counts: &Counts| {
            counts.row("faults").as_object().unwrap().keys().cloned().collect::<Vec<_>>()
        };
        assert_eq!(keys(&ours), keys(&theirs));
    }
    let [ours, theirs] = both(targets[0]);
    assert_eq!(shape(&ours), shape(&theirs));
}

#[test]
fn the_default_events_are_those_of_perf_and_a_missing_one_is_not_zero() {
    host_only!();
    let counts = Counts::of(&["-d", "--", "true"]);
    let names: Vec<_> = counts.rows.iter().map(|row| row["event"].as_str().unwrap()).collect();
    assert_eq!(names[..4], ["task-clock", "context-switches", "cpu-migrations", "page-faults"]);
    assert!(names.last().unwrap().contains("LLC-load-misses"), "{names:?}");
    for mode in MODES {
        let counts = Counts::of(
            &[mode, &["-e", "software/config=999,name=none/,cs", "--", "true"]].concat(),
        );
        assert_eq!(counts.row("none")["counter-value"], "<not supported>");
    }
}

#[test]
fn repeats_give_the_mean_and_its_standard_error() {
    host_only!();
    let scratch = Scratch::new();
    let script =
        format!("echo >>runs; exec {} touch $(($(wc -l <runs) * 10000))", workload("counts"));
    let ran = scratch.ok(&["stat", "-j", "-r", "3", "-e", "faults", "--", "sh", "-c", &script]);
    let counts = Counts::parse(&ran.stderr);
    assert_faults(&counts, 20_000, 800);
    // 10,000 / sqrt(3), of the mean.
    assert_near("spread", counts.row("faults")["variance"].as_f64().unwrap(), 28.3, 3.0);
}

#[test]
fn it_ends_with_its_command_a_timeout_a_count_or_a_signal() {
    host_only!();
    let scratch = Scratch::new();
    assert_eq!(run(&mut scratch.perfbee(&["stat", "--", "sh", "-c", "exit 7"])).code, Some(7));
    let timed = scratch.ok(&["stat", "--timeout", "20", "--", "sleep", "1000"]).stderr;
    assert!(timed.contains("seconds time elapsed"), "{timed}");
    let counted =
        Counts::of(&["-e", "cs", "-I", "10", "--interval-count", "3", "--", "sleep", "1000"]);
    assert_eq!(counted.rows.len(), 3);

    let mut worker = Worker::counts();
    let watcher = Watcher::start(&["-e", "faults", "-p", &worker.pid()]);
    worker.order("touch 100");
    watcher.cat.process.signal(Signal::INT);
    wait_until("it prints", || !watcher.so_far().rows.is_empty());
    assert_faults(&watcher.finish(), 100, 10);
}

#[test]
fn a_file_is_replaced_only_by_a_run_that_starts() {
    host_only!();
    let scratch = Scratch::new();
    let args = ["stat", "-x,", "-o", "out", "-e"];
    scratch.ok(&[&args[..], &["cs", "--", "true"]].concat());
    scratch.ok(&[&args[..], &["faults", "--append", "--", "true"]].concat());
    scratch.refused(&[&args[..], &["cs", "--", "no-such-command"]].concat());
    let text = fs::read_to_string(scratch.path("out")).unwrap();
    assert!(text.starts_with("# started on") && text.contains(",cs,") && text.contains(",faults,"));
}

#[test]
fn bad_input_is_refused_in_one_line() {
    host_only!();
    let scratch = Scratch::new();
    let cases = [
        ("-e nothing", "unknown event `nothing`"),
        ("-p 4194999", "no process 4194999"),
        ("-C 4000", "CPU 4000"),
        ("-A", "-A needs -a, -C or a cgroup"),
        ("--per-thread", "--per-thread needs"),
        ("-G no/such", "no cgroup `no/such`"),
        ("--bpf-counters --for-each-cgroup no/such", "no cgroup `no/such`"),
        ("--for-each-cgroup (", "no regular expression"),
        ("--for-each-cgroup ^no-such$", "no cgroup fits"),
        ("-e cs -G /,/", "--for-each-cgroup"),
        ("--bpf-counters -e {cs,faults}", "braces"),
        ("-b no_such_program", "no loaded BPF program"),
        ("-b 2147483000", "no BPF program has the id"),
        ("-b /dev/null", "not a pinned BPF program"),
        ("-b all,1", "no other program"),
        ("-b all -C 0", "cannot be used with"),
        ("-r 0", "--repeat"),
        ("-I 0", "--interval-print"),
        ("-o no/such/file", "cannot write no/such/file"),
        ("--topdown", "does not support --topdown"),
    ];
    for (flags, expected) in cases {
        let args: Vec<&str> =
            ["stat"].into_iter().chain(flags.split(' ')).chain(["--", "touch", "ran"]).collect();
        let error = scratch.refused(&args);
        assert!(error.contains(expected), "{flags}: {error}");
        assert!(!scratch.path("ran").exists(), "{flags}");
    }
}

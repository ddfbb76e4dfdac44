//! `--switch-output`.

use super::shell::{FAULTS, FAULTS_AND_TIME, Shell, counts, symbols};
use super::steering::script;
use crate::support::perfs;

fn files(shell: &Shell) -> Vec<String> {
    let names = shell.ok("ls -d perf.data*").stdout;
    let is_stamped = |name: &str| name.len() == "perf.data.".len() + 16;
    assert!(names.lines().all(is_stamped), "{names}");
    names.lines().map(Into::into).collect()
}

#[test]
fn every_sample_is_in_one_file_with_its_names() {
    let shell = Shell::new();
    let flags = "--switch-output=64K -m 4M -N";
    let command = "sh -c 'touch_pages -f main 1500; sleep 0.3; touch_pages last 1500'";
    shell.ok(&format!("perfbee record {FAULTS} {flags} -- {command}"));
    let (files, mut total) = (files(&shell), counts(&[]));
    assert!(files.len() >= 2, "{files:?}");
    for (name, count) in files.iter().flat_map(|file| shell.touches(file)) {
        *total.entry(name).or_default() += count;
    }
    let names = ["main", "early", "late", "forked", "execed", "last"];
    assert_eq!(total, counts(&names.map(|name| (name, 1500))));
}

#[test]
fn a_later_file_has_the_code_and_the_waits_that_began_before_it() {
    host_only!();
    let shell = Shell::new();
    let python = "def known():\n    while True: pass\nprint('ready', flush=True)\nknown()";
    std::fs::write(shell.path("loop.py"), python).unwrap();
    let steps = "mkfifo out; exec 7<>out; bpf_run three_lines 100000 >out & first=$!; read word <&7
        python3 loop.py >out & second=$!; read word <&7; sleep 100 & third=$!; echo $third >sleeper
        for file in 1 2 3; do sleep 0.2; say snapshot; done
        sleep 0.4; say snapshot; kill $first $second $third";
    script(&shell, steps);
    let flags = "-g --off-cpu --switch-output --switch-max-files 2 --control fifo:ctl,ack";
    shell.ok(&format!("perfbee record {FAULTS_AND_TIME} {flags} -- sh steps"));
    let files = files(&shell);
    assert_eq!(files.len(), 2);

    let report = shell.report(&files[0], "comm,symbol,srcline --view events");
    assert!(report.notice("unclosed").is_none(), "{report:?}");
    assert!(report.has_time_in("source", "BURN(value, "), "{report:?}");
    let samples = shell.samples(&files[0]);
    for name in ["bpf_prog_test_run_skb", "syscall", "known"] {
        assert!(samples.iter().any(|it| symbols(it).contains(&name)), "no {name} in {report:?}");
    }
    // It sleeps throughout, and this file has its own part of that.
    let sleeper: u64 = shell.ok("cat sleeper").stdout.trim().parse().unwrap();
    let end_of_file = samples.iter().filter_map(|it| it["time"].as_u64()).max().unwrap();
    let length = end_of_file - samples[0]["time"].as_u64().unwrap();
    let waits = samples.iter().filter(|it| it["tid"] == sleeper && it["event"] == "offcpu-time");
    let slept: u64 = waits.filter_map(|it| it["period"].as_u64()).sum();
    assert!(slept >= 400_000_000 && slept < length + 300_000_000, "{slept} of {length}");
    for perf in perfs().iter().map(|perf| perf.display()) {
        let ran = shell.ok(&format!("{perf} script -G -F comm,ip,sym -i {}", files[0]));
        assert!(ran.stdout.contains("_sub_function_of_three"), "{ran:?}");
    }
}

#[test]
fn a_time_and_a_signal_switch_too() {
    host_only!();
    let shell = Shell::new();
    let written = |errors: String| errors.matches(" samples to ").count();
    let mut recorder = shell.start(&format!("perfbee record {FAULTS} --switch-output=50ms -- cat"));
    recorder.wait_until("two files are written", |job| written(job.errors()) >= 2);
    recorder.interrupt();
    assert_eq!(files(&shell).len(), written(recorder.errors()));

    shell.ok("rm perf.data*");
    let flags = format!("{FAULTS} --switch-output -- touch_pages -w later 50");
    let mut recorder = shell.start_recording("perf.data", &flags);
    recorder.expect("ready");
    recorder.process.signal(rustix::process::Signal::USR2);
    recorder.wait_until("a file is written", |job| written(job.errors()) == 1);
    recorder.proceed();
    recorder.succeeds();
    let touches: Vec<_> = files(&shell).iter().map(|file| shell.touches(file)).collect();
    assert_eq!(touches, [counts(&[]), counts(&[("later", 50)])]);
}

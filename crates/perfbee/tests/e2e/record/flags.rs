//! perf's flags and habits.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use rustix::time::ClockId;

use super::shell::{FAULTS, Shell, counts, now, symbols};

#[test]
fn time_is_shared_out_as_it_was_spent() {
    host_only!();
    let shell = Shell::new();
    shell.ok("perfbee record -e cpu-clock -F 2000 -g -- spin 500");
    let samples = shell.samples("perf.data");
    assert!(samples.iter().all(|sample| sample["period"] == 500_000));
    assert!((500..2000).contains(&samples.len()), "{} samples", samples.len());
    let under = |leaf| {
        samples.iter().filter(|sample| symbols(sample).starts_with(&[leaf, "work", "main"])).count()
    };
    let (heavy, both) = (under("heavy") as f64, (under("heavy") + under("light")) as f64);
    assert!(both > 0.8 * samples.len() as f64, "{both} of {}", samples.len());
    assert!((heavy / both - 0.75).abs() < 0.1, "{heavy} of {both}");
}

#[test]
fn the_default_event_is_cycles_or_else_cpu_clock_with_a_note() {
    host_only!();
    let shell = Shell::new();
    let said = shell.ok("perfbee record -- spin 50").stderr;
    let report = shell.report("perf.data", "comm");
    let event = report.events()[0]["event"].as_str().unwrap();
    assert!(event == "cpu-clock" || event.contains("cycles"), "{event}");
    assert_eq!(said.contains("cpu-clock in place of cycles"), event == "cpu-clock", "{said}");
    assert_eq!(report.notice("cpu-clock").is_some(), event == "cpu-clock");
}

#[test]
fn groups_terms_and_levels_choose_the_samples() {
    host_only!();
    let shell = Shell::new();
    let events = "{page-faults:u,page-faults:k},software/config=5,period=1,name=mine/u";
    shell.ok(&format!("perfbee record -c 1 -e '{events}' -- touch_pages a 200"));
    let report = shell.report("perf.data", "symbol");
    let in_touch = |event| {
        let rows = report.rows(event);
        rows.iter().find(|row| row["symbol"] == "touch").map(|row| row["samples"].as_u64().unwrap())
    };
    assert_eq!(
        ["page-faults:u", "page-faults:k", "mine"].map(in_touch),
        [Some(200), None, Some(200)]
    );
    assert!(!report.rows("page-faults:k").is_empty(), "exec faults in the kernel: {report:?}");
}

#[test]
fn a_period_makes_each_sample_stand_for_that_many() {
    host_only!();
    let shell = Shell::new();
    shell.ok("perfbee record -e page-faults:u -c 10 -- touch_pages a 10000");
    let report = shell.report("perf.data", "symbol");
    let row = report.rows("page-faults")[0];
    let (samples, period) = (row["samples"].as_u64().unwrap(), row["period"].as_u64().unwrap());
    // Each CPU that the task visits counts on its own.
    let cpus = std::thread::available_parallelism().unwrap().get() as u64;
    assert!(samples.abs_diff(1000) <= cpus && period == 10 * samples, "{row}");
}

#[test]
fn samples_are_stamped_by_the_chosen_clock() {
    host_only!();
    let shell = Shell::new();
    for (flag, clock) in [("", ClockId::Monotonic), ("-k CLOCK_REALTIME", ClockId::Realtime)] {
        let before = now(clock);
        shell.ok(&format!("perfbee record {FAULTS} {flag} -- touch_pages a 5"));
        let (during, samples) = (before..now(clock), shell.samples("perf.data"));
        assert!(samples.len() >= 5);
        assert!(samples.iter().all(|sample| during.contains(&sample["time"].as_u64().unwrap())));
    }
}

#[test]
fn compression_and_pipes_keep_every_sample() {
    host_only!();
    let shell = Shell::new();
    for level in ["-z", "-z5", "--compression-level=3"] {
        shell.ok(&format!("perfbee record {FAULTS} {level} -- touch_pages a 3000"));
        assert_eq!(shell.touches("perf.data"), counts(&[("a", 3000)]));
        assert!(shell.ok("perfbee report --stats").stdout.contains("COMPRESSED"), "{level}");
    }
    let command = "sh -c 'echo noise; touch_pages a 3000'";
    let piped = shell.ok(&format!("perfbee record {FAULTS} -o - -- {command} | cat >piped"));
    assert!(piped.stderr.contains("noise"), "{piped:?}");
    assert_eq!(shell.touches("- <piped"), counts(&[("a", 3000)]));
}

#[test]
fn the_commands_status_is_passed_on() {
    host_only!();
    let shell = Shell::new();
    for (command, code) in [("exit 0", 0), ("exit 7", 7), ("kill -KILL $$", 137)] {
        let ran = shell.run(&format!("perfbee record -q -- sh -c '{command}'"));
        assert_eq!((ran.code, ran.stderr.as_str()), (Some(code), ""));
        assert!(shell.report("perf.data", "comm").notice("unclosed").is_none());
    }
}

#[test]
fn a_signal_closes_the_file_and_ends_the_command() {
    host_only!();
    for signal in [Signal::INT, Signal::TERM] {
        let shell = Shell::new();
        let command = "sh -c 'touch_pages a 100; echo pid $$; read line'";
        let mut recorder = shell.start_recording("perf.data", &format!("{FAULTS} -- {command}"));
        let pid = recorder.expect("pid");
        recorder.process.signal(signal);
        recorder.succeeds();
        let report = shell.report("perf.data", "comm,symbol");
        assert_eq!(report.touches("comm"), counts(&[("a", 100)]));
        assert!(report.notice("unclosed").is_none());
        assert!(fs::metadata(format!("/proc/{pid}")).is_err());
    }
}

#[test]
fn the_file_is_private_and_an_earlier_one_is_kept() {
    host_only!();
    let shell = Shell::new();
    shell.ok("echo earlier >perf.data; umask 0; perfbee record -N -- true");
    assert_eq!(fs::metadata(shell.path("perf.data")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_to_string(shell.path("perf.data.old")).unwrap(), "earlier\n");
    // With -N there is no cache.
    assert_eq!(shell.ok("ls -A").stdout, "perf.data\nperf.data.old\n");
}

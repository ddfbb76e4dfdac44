//! `top`. On the host it watches only what the test starts.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::tmux::Terminal;
use super::{LARGE, SMALL, burning_line};
use crate::annotate::FOR_EVER;
use crate::bpf::process::{Talker, record_flags};
use crate::support::{Running, Scratch, run, wait_until, workload};

/// Run-time statistics are on for as long as someone holds a descriptor for them.
fn has_statistics_on(pid: Pid) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())).unwrap();
    let mut targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.any(|target| target.to_string_lossy().contains("bpf-stats"))
}

/// Runs `top --stdio` over the whole of a command, as one snapshot.
fn snapshot(scratch: &Scratch, tabs: &str, command: &[&str]) -> crate::support::Ran {
    let flags = ["top", "--stdio", "-d", "3600", "-E", "100000", "--tabs", tabs];
    run(&mut scratch.perfbee(&[&flags[..], &record_flags()[2..], &["--"], command].concat()))
}

#[track_caller]
fn row<'a>(text: &'a str, holding: &str) -> Vec<&'a str> {
    let found = text.lines().find(|line| line.contains(holding));
    found.unwrap_or_else(|| panic!("no {holding} in\n{text}")).split_whitespace().collect()
}

#[test]
fn enter_goes_from_program_to_function_to_source() {
    host_only!();
    let scratch = Scratch::new();
    let mut program = Talker::workload("bpf_run", &["three_lines", FOR_EVER]);
    program.hear("id");
    for size in [SMALL, LARGE] {
        let terminal =
            Terminal::start(&scratch, size, &["top", "-d", "0.4", "-p", &program.process.pid()]);
        terminal.selects("first_sub_function_of_three");
        assert!(!has_statistics_on(terminal.pid()));

        // Its share, its runs a second and the nanoseconds of each.
        terminal.press(&["2"]).wait("its runs", |screen| {
            let selected =
                screen.lines().find_map(|line| line.strip_prefix('>')).unwrap_or_default();
            let numbers =
                selected.split_whitespace().take_while(|it| it.starts_with(char::is_numeric));
            selected.contains("three_lines_entry") && numbers.count() == 3
        });
        assert!(has_statistics_on(terminal.pid()));
        let to_program = ["2", "/", "three_lines_entry", "Enter", "Enter"];
        let to_function = [&to_program[..], &["/", "second_sub", "Enter"]].concat();
        terminal.goes_to(&to_function, "second_sub_function_of_three");
        terminal.goes_to(&[&to_function[..], &["Enter"]].concat(), &burning_line("SECOND"));
        wait_until("statistics are off", || !has_statistics_on(terminal.pid()));

        // Only a zoom gives it all of the samples.
        let screen = terminal.goes_to(&["1", "/", "call_target", "Enter", "z"], "100.00%");
        assert!(screen.contains("%: three_lines_tail_call_target"), "{screen}");
        assert!(!screen.contains("sub_function"), "{screen}");
        terminal.goes_to(&["1", "Enter"], &burning_line("THIRD"));
        assert_eq!(terminal.press(&["q"]).ends(), 0);
    }
}

#[test]
fn a_paused_view_keeps_the_source_of_a_program_that_has_gone() {
    host_only!();
    let scratch = Scratch::new();
    // What the command prints and reads must stay off the screen.
    let script =
        r#""$0" three_lines 120000 & echo $! >running; read -r line; wait; sleep 1.5; exit 3"#;
    let command = ["top", "-d", "0.2", "--", "sh", "-c", script, &workload("bpf_run")];
    let terminal = Terminal::start(&scratch, SMALL, &command);
    terminal.selects("first_sub_function_of_three");
    terminal.goes_to(&["1", "/", "second_sub", "Enter", "Enter"], &burning_line("SECOND"));
    terminal.press(&["p"]).sees("PAUSED");
    let running = fs::read_to_string(scratch.path("running")).unwrap().trim().parse().unwrap();
    kill_process(Pid::from_raw(running).unwrap(), Signal::KILL).unwrap();

    terminal.sees("ENDED");
    terminal.press(&["1", "/", "second_sub", "Enter", "Enter"]).selects(&burning_line("SECOND"));
    assert_eq!(terminal.press(&["q"]).ends(), 3);
}

#[test]
fn waits_are_recorded_once_they_are_looked_at() {
    host_only!();
    let scratch = Scratch::new();
    let sleeper =
        Running::start(scratch.command("sh").args(["-c", "while sleep 0.05; do :; done"]));
    let terminal = Terminal::start(&scratch, SMALL, &["top", "-d", "0.4", "-p", &sleeper.pid()]);
    terminal.sees("samples of");
    terminal
        .press(&["3"])
        .wait("both waits", |screen| screen.contains(" child ") && screen.contains(" sleep "));
}

#[test]
fn the_terminal_is_given_back_however_it_ends() {
    host_only!();
    let scratch = Scratch::new();
    let sleeper = Running::start(scratch.command("sleep").arg("600"));
    let start = || {
        let terminal =
            Terminal::start(&scratch, SMALL, &["top", "--tabs", "programs", "-p", &sleeper.pid()]);
        terminal.sees("q quit");
        terminal
    };
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT] {
        let terminal = start();
        kill_process(terminal.pid(), signal).unwrap();
        assert_eq!(terminal.ends(), 0, "{signal:?}");
    }

    let terminal = start();
    let status = format!("/proc/{}/stat", terminal.pid().as_raw_pid());
    drop(terminal);
    wait_until("it ends with its terminal", || {
        fs::read_to_string(&status).map_or(true, |it| it.contains(") Z "))
    });

    let terminal = Terminal::start(&scratch, SMALL, &["top", "--", "./absent"]);
    assert_eq!(terminal.ends(), 1);
    terminal.sees("cannot run `./absent`");
}

#[test]
fn a_snapshot_has_functions_programs_and_waits() {
    let scratch = Scratch::new();
    let script = r#""$0" map_sites 1500 >/dev/null; sleep 0.2; exit 7"#;
    let ran =
        snapshot(&scratch, "functions,programs,waits", &["sh", "-c", script, &workload("bpf_run")]);
    assert_eq!(ran.code, Some(7), "{ran:#?}");
    let tables: Vec<_> = ran.stdout.split("\n\n").collect();
    let percent = |cell: &str| cell.trim_end_matches('%').parse::<f64>().unwrap();

    // Its helpers count for the program, as they do for its main function.
    let function = row(tables[1], " map_sites  ");
    let program = row(tables[2], " map_sites ");
    assert!(percent(program[0]) > 2.0 * percent(function[0]), "{ran:#?}");
    assert!((percent(program[0]) - percent(function[1])).abs() < 10.0, "{ran:#?}");
    assert!(program[1..3].iter().all(|cell| cell.starts_with(char::is_numeric)), "{program:?}");
    assert!(program.iter().any(|cell| cell.starts_with("bpf_run[")), "{program:?}");
    let sleep = row(tables[3], "  sleep  ");
    assert!(sleep[1] == "s" || sleep[1] == "ms" && percent(sleep[0]) >= 190.0, "{sleep:?}");
}

#[test]
fn programs_that_came_and_went_are_listed() {
    host_only!();
    let ran = snapshot(&Scratch::new(), "programs", &[&workload("bpf_brief"), "4", "20000"]);
    for number in 0..4 {
        row(&ran.stdout, &format!(" one_line_000{number} "));
    }
    assert!(ran.stdout.contains("(ended)"), "{ran:#?}");
}

#[test]
fn text_stops_when_asked_and_bad_flags_get_one_line() {
    host_only!();
    let scratch = Scratch::new();
    let spin = workload("spin");
    let flags = ["top", "-d", "0.4", "-E", "1", "--snapshots", "3", "--", &spin, FOR_EVER];
    let text = scratch.ok(&flags).stdout;
    assert_eq!(text.matches("# perfbee top: ").count(), 3, "{text}");
    assert!(!text.contains('\x1b') && text.matches("  spin\n").count() <= 3, "{text}");

    let refused = |flags: &[&str]| scratch.refused(&[&["top"], flags, &["--", &spin]].concat());
    assert!(refused(&["-d", "0"]).contains("0.2"));
    assert!(refused(&["--tabs", "cats"]).contains("programs"));
    assert!(refused(&["-e", "cats"]).contains("cats"));
    assert!(refused(&["--tui"]).contains("terminal"));
    assert!(refused(&["-K"]).contains("-K"));
    assert!(refused(&["--bpf-object", "absent.o"]).contains("absent.o"));
    assert!(scratch.refused(&["top", "-p", "4194305"]).contains("no process"));
}

#[test]
fn the_whole_machine_is_the_default() {
    guest_only!();
    let mut program = Talker::workload("bpf_run", &["three_lines", FOR_EVER]);
    program.hear("id");
    let flags = ["top", "-d", "3", "--snapshots", "1"];
    let ran = Scratch::new().ok(&[&flags[..], &record_flags()[2..]].concat());
    let entry = row(ran.stdout.split("# BPF programs").nth(1).unwrap(), "three_lines_entry_point");
    assert!(entry[0].ends_with('%') && entry[4].starts_with("bpf_run["), "{ran:#?}");
}

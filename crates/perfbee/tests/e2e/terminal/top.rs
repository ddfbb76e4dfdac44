//! `top`. On the host it watches only what the test starts.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{LARGE, SMALL, burning_line};
use crate::annotate::FOR_EVER;
use crate::bpf::process::{Talker, record_flags};
use crate::common::tmux::Terminal;
use crate::support::{Running, Scratch, run, succeed, wait_until, workload};

/// Run-time statistics are on for as long as someone holds a descriptor for them.
fn has_statistics_on(pid: Pid) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())).unwrap();
    let mut targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.any(|target| target.to_string_lossy().contains("bpf-stats"))
}

/// Reads the snapshots of `top --stdio` until `pick` finds what it wants in one.
fn first_snapshot_with<T>(flags: &[&str], pick: impl Fn(&str) -> Option<T>) -> T {
    let scratch = Scratch::new();
    let mut top = scratch.perfbee(&["top", "-d", "1", "-E", "1000", "--snapshots", "150"]);
    let mut top = Running::start(top.args(&record_flags()[2..]).args(flags).stdout(Stdio::piped()));
    let mut snapshot = String::new();
    for line in BufReader::new(top.0.stdout.take().unwrap()).lines().map(Result::unwrap) {
        if line.starts_with("# perfbee top: ") {
            if let Some(found) = pick(&snapshot) {
                return found;
            }
            snapshot.clear();
        }
        snapshot += &(line + "\n");
    }
    panic!("no snapshot had it; the last was\n{snapshot}")
}

/// The words of the first row that has `word`, in the table with this title.
fn row(snapshot: &str, title: &str, word: &str) -> Option<Vec<String>> {
    let table = snapshot.split("\n\n").find(|table| table.starts_with(&format!("# {title}: ")))?;
    let mut rows = table.lines().map(|line| line.split_whitespace().map(String::from).collect());
    rows.find(|words: &Vec<String>| words.iter().any(|it| it == word))
}

fn number(cell: &str) -> Option<f64> {
    cell.trim_end_matches(['%', 'k', 'M']).parse().ok()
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
        terminal.wait("the span of its run time", |screen| {
            screen.split_whitespace().collect::<Vec<_>>().join(" ").contains("% of a CPU over ")
        });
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
    let mut program = Talker::workload("bpf_run", &["map_sites", FOR_EVER]);
    program.hear("id");
    let sleeper = Running::start(Command::new("sh").args(["-c", "while sleep 0.2; do :; done"]));
    let pids = format!("{},{}", program.process.pid(), sleeper.pid());
    let flags = ["--tabs", "functions,programs,waits", "-p", &pids];
    let (program, snapshot) = first_snapshot_with(&flags, |snapshot| {
        let samples = snapshot.split_once("# Functions: ")?.1.split(' ').next().and_then(number)?;
        let program = row(snapshot, "BPF programs", "map_sites")?;
        let has_runs = number(&program[1])? > 0.0 && number(&program[2])? > 0.0;
        let has_wait = row(snapshot, "Waits", "child").is_some();
        (samples >= 50.0 && has_runs && has_wait).then(|| (program, snapshot.to_owned()))
    });
    // Its helpers count for the program, and are most of its cost.
    let own = snapshot.lines().filter(|line| line.ends_with("[bpf] map_sites"));
    // A function that only calls has no first share.
    let own = own.filter(|line| line.matches('%').count() == 2);
    let own: f64 = own.filter_map(|line| number(line.split_whitespace().next()?)).sum();
    assert!(number(&program[0]) > Some(1.5 * own), "{snapshot}");
}

#[test]
fn a_debug_file_that_is_overwritten_is_read_no_further() {
    host_only!();
    let scratch = Scratch::new();
    let strip = r#"objcopy --only-keep-debug "$0" app.debug; strip -o app "$0""#;
    succeed(scratch.command("sh").args(["-ec", strip, &workload("spin")]));
    let app = Running::start(scratch.command(scratch.path("app")).arg(FOR_EVER));
    let debug_file = scratch.path("app.debug");
    first_snapshot_with(&["-p", &app.pid()], |snapshot| {
        row(snapshot, "Functions", "app")?;
        let is_named = row(snapshot, "Functions", "heavy").is_some();
        if is_named {
            fs::write(&debug_file, "").unwrap();
        }
        (!is_named && fs::metadata(&debug_file).unwrap().len() == 0).then_some(())
    });
}

#[test]
fn programs_that_came_and_went_are_listed() {
    host_only!();
    let flags = ["top", "-d", "3600", "-E", "100000", "--tabs", "programs", "--", "sh", "-c"];
    let command = [r#""$0" 4 20000 >/dev/null; exit 7"#, &workload("bpf_brief")];
    let ran = run(Scratch::new().perfbee(&flags).args(command));
    assert_eq!(ran.code, Some(7), "{ran:#?}");
    let rows =
        (0..4).map(|number| row(&ran.stdout, "BPF programs", &format!("one_line_000{number}")));
    let rows: Vec<_> = rows.map(|row| row.expect(&ran.stdout)).collect();
    // Another test may have a copy of one of them loaded.
    assert!(rows.concat().iter().any(|word| word == "(ended)"), "{ran:#?}");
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
    let mut attached = Talker::workload("bpf_hook", &["0", "tracepoint"]);
    attached.hear("loaded");
    first_snapshot_with(&[], |snapshot| {
        let hooked = row(snapshot, "BPF programs", "hooked_tracepoint")?;
        hooked.iter().find(|cell| *cell == "task_rename")?;
        let entry = row(snapshot, "BPF programs", "three_lines_entry_point")?;
        (entry[0].ends_with('%') && entry.get(4)?.starts_with("bpf_run[")).then_some(())
    });
}

#[test]
fn callers_are_known_without_frame_pointers() {
    host_only!();
    let scratch = Scratch::new();
    let program =
        Running::start(scratch.command(workload("stack_shapes")).args([FOR_EVER, "large"]));
    let terminal = Terminal::start(&scratch, SMALL, &["top", "-d", "0.4", "-p", &program.pid()]);
    terminal.selects("burn");
    for caller in ["work", "large", "main"] {
        terminal.press(&["c"]).selects(caller);
    }
}

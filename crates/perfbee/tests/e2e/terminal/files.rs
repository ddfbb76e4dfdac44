//! `report` and `annotate` on a terminal.

use super::{LARGE, SMALL, burning_line};
use crate::annotate::{line_of, record, record_program};
use crate::common::chromium::Chromium;
use crate::common::json::{list, with};
use crate::common::tmux::Terminal;
use crate::common::views::agreed_periods;
use crate::support::{Scratch, workload};

#[test]
fn report_zooms_searches_and_goes_through_to_the_line() {
    host_only!();
    let scratch = Scratch::new();
    record_program(&scratch, "three_lines", 2000);
    for size in [SMALL, LARGE] {
        let terminal = Terminal::start(&scratch, size, &["report"]);
        let screen = terminal.selects("first_sub_function_of_three");
        assert!(screen.lines().last().unwrap().contains("q quit"), "{screen}");

        let screen = terminal.press(&["/", "SECOND_sub", "Enter"]).selects("second_sub_function");
        assert!(!screen.contains("first_sub_function"), "{screen}");
        terminal.press(&["Enter"]).selects(&burning_line("SECOND"));
        terminal.press(&["Enter"]).sees("mul ");
        terminal.press(&["Left", "c"]).selects("three_lines_entry_point");

        terminal.press(&["2", "/", "call_target", "Enter", "z"]).sees("Zoomed to ");
        let screen = terminal.selects("three_lines_tail_call_target");
        assert!(screen.contains("100.00%") && !screen.contains("sub_function"), "{screen}");
        terminal.press(&["Left"]).selects("first_sub_function_of_three");

        terminal.press(&["2"]).selects("three_lines_entry_point");
        terminal.press(&["Enter"]).sees("tail call through");
        terminal.press(&["Enter"]).selects(&burning_line("FIRST"));
        terminal.press(&["?"]).sees("callers of this function");
        terminal.press(&["Left", "3"]).sees("record with --off-cpu");
        assert_eq!(terminal.press(&["q"]).ends(), 0);
    }
}

#[test]
fn flags_choose_the_first_screen_or_text() {
    host_only!();
    let scratch = Scratch::new();
    record_program(&scratch, "three_lines", 2000);
    let start = |args: &[&str]| Terminal::start(&scratch, SMALL, args);

    let terminal = start(&["report", "--sort", "srcline", "--no-children"]);
    terminal.selects("BURN(value, FIRST_COST);");
    terminal.press(&["Down", "Down", "Enter"]).selects(&burning_line("THIRD"));
    drop(terminal);

    let terminal = start(&["annotate"]);
    terminal.selects(&burning_line("FIRST"));
    terminal.press(&["h"]).selects(&burning_line("SECOND"));
    terminal.press(&["/", "third_cost", "Enter"]).selects(&burning_line("THIRD"));
    // A call is found under its line, and leads to its function.
    terminal.press(&["/", "   second_sub_function", "Enter"]).selects(":  ");
    terminal.press(&["Enter"]).sees("> second_sub_function_of_three");
    terminal.selects(&burning_line("SECOND"));
    for (width, height) in [("2", "2"), ("20", "5"), ("100", "30")] {
        terminal.tmux(&["resize-window", "-x", width, "-y", height]);
        terminal.press(&["i", "PageDown", "w", "w", "h"]);
    }
    terminal.sees("q quit");
    assert_eq!(terminal.press(&["C-c"]).ends(), 0);
    drop(terminal);

    let terminal = start(&["report", "--stdio", "--sort", "prog", "-q", "--percent-limit", "50"]);
    assert_eq!(terminal.ends(), 0);
    assert!(terminal.tmux(&["capture-pane", "-p", "-S", "-"]).contains("three_lines_entry_point"));
}

#[test]
fn native_code_opens_at_its_line_and_names_stay_text() {
    host_only!();
    let scratch = Scratch::new();
    let hostile = "./\x1b[2J\x1b]0;x\x07\ny";
    std::os::unix::fs::symlink(workload("spin"), scratch.path(hostile)).unwrap();
    record(&scratch, &["-g", "--", hostile, "300"]);
    let terminal = Terminal::start(&scratch, SMALL, &["report"]);
    terminal.selects("heavy");
    terminal.press(&["4"]).selects(r"\x1b[2J\x1b]0;x\x07\ny");
    terminal.press(&["Enter"]).sees(r"%: \x1b[2J\x1b]0;x\x07\ny[");
    let line = line_of("c/spin.c", "\t\theavy();");
    // A search for `work` could find a function of the kernel first.
    terminal.press(&["/", "heavy", "Enter", "c"]).selects("work");
    terminal.press(&["Enter"]).selects(&format!("{line}  heavy();"));
}

#[test]
fn all_views_charge_the_innermost_function_of_a_program_unless_told_otherwise() {
    host_only!();
    let (scratch, object) = (Scratch::new(), workload("inlined.bpf.o"));
    let twice = format!("{0} inlined 100 && {0} inlined 100", workload("bpf_run"));
    record(&scratch, &["-g", "--", "sh", "-c", &twice]);
    let names =
        ["shared_by_all_callers", "heavy_caller", "inlines_everything", "real_sub_function"];
    let mut page = Chromium::start();
    let inlined = agreed_periods(&scratch, &mut page, &["--bpf-object", &object], &names);
    let real =
        agreed_periods(&scratch, &mut page, &["--bpf-object", &object, "--no-inline"], &names);
    assert!(inlined[0][0] > 5 * inlined[2][0] && inlined[1][1] > inlined[3][1], "{inlined:?}");
    assert_eq!(real[..2], [[0, 0]; 2]);
    assert!(real[2][0] >= inlined[1][1] && real[2][1] == inlined[2][1], "{real:?} {inlined:?}");

    // An object that fits only one side must not make the cost seem to move.
    let edited = ["-g", "-o", "edited.data", "--", &workload("bpf_run"), "inlined_edited", "100"];
    record(&scratch, &edited);
    let diff =
        scratch.ok(&["diff", "--json", "--bpf-object", &object, "perf.data", "edited.data"]).json();
    let functions = list(&diff["functions"]);
    assert_eq!(with(&functions, "symbol", "inlines_everything")["old"]["period"], real[2][0]);
}

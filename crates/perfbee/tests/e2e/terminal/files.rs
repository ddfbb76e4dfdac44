//! `report` and `annotate` on a terminal.

use super::tmux::Terminal;
use super::{LARGE, SMALL, burning_line};
use crate::annotate::{line_of, record, record_program};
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

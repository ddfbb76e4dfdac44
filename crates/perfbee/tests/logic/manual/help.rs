//! `--help`, the reference pages, the man pages and the completions.

use std::fs;

use crate::common::markdown::checkout;
use crate::common::{Scratch, succeed};

/// The commands that `perfbee --help` lists.
fn commands(scratch: &Scratch) -> Vec<String> {
    let help = scratch.ok(&["--help"]).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names: Vec<String> = listed
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .map(str::to_owned)
        .collect();
    assert!(names.iter().any(|name| name == "record"), "{help}");
    names
}

#[test]
fn every_help_has_a_summary_and_an_example() {
    let scratch = Scratch::new();
    for command in commands(&scratch) {
        let help = scratch.ok(&[&command, "--help"]).stdout;
        assert!(!help.starts_with("Usage"), "{command} has no summary");
        let example = help.split_once("\nExample").map_or("", |(_, example)| example);
        assert!(example.contains(&format!("perfbee {command}")), "{command} has no example");
    }
}

#[test]
fn every_flag_is_in_its_reference_page() {
    let scratch = Scratch::new();
    let mut missing = Vec::new();
    for command in commands(&scratch) {
        let page = format!("docs/commands/{command}.md");
        let text = fs::read_to_string(checkout().join(&page)).unwrap_or_default();
        // A command that reads recordings shares its choice of samples with `report`.
        let shared = fs::read_to_string(checkout().join("docs/commands/report.md")).unwrap();
        let shared = shared.split("\n## ").filter(|it| {
            ["Choosing", "Finding", "Coming"].iter().any(|start| it.starts_with(start))
        });
        let text =
            if text.contains("(report.md#") { text + &String::from_iter(shared) } else { text };
        let text = text.replace("[no-]", "") + &text.replace("[no-]", "no-");
        let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric() && c != '-').collect();
        for line in scratch.ok(&[&command, "-h"]).stdout.lines() {
            let start = line.trim_start();
            let spellings: Vec<_> = start
                .split([' ', ',', '[', '.', '='])
                .filter(|word| !word.is_empty())
                .take_while(|word| word.starts_with('-'))
                .collect();
            let is_flag = !spellings.is_empty() && line.len() - start.len() <= 6;
            if is_flag && !spellings.iter().any(|flag| *flag == "--help" || words.contains(flag)) {
                missing.push(format!("{page}: {}", spellings.join(", ")));
            }
        }
    }
    assert!(missing.is_empty(), "{missing:#?}");
}

#[test]
fn every_command_has_a_man_page_and_completes() {
    let scratch = Scratch::new();
    scratch.ok(&["manual", "share"]);
    for command in commands(&scratch) {
        let page = scratch.path(&format!("share/man/man1/perfbee-{command}.1"));
        let text = fs::read_to_string(page).unwrap().replace("\\-", "-");
        assert!(text.contains(&format!("perfbee {command}")));
    }
    let complete = ". share/bash-completion/completions/perfbee
        COMP_WORDS=(perfbee record --call) COMP_CWORD=2
        _perfbee perfbee --call record; echo \"${COMPREPLY[@]}\"";
    assert_eq!(succeed(scratch.command("bash").args(["-c", complete])).stdout, "--call-graph\n");
}

#[test]
fn an_unwritable_manual_folder_is_refused() {
    assert!(Scratch::new().refused(&["manual", "/dev/null/share"]).contains("/dev/null/share"));
}

//! The page of a real BPF program, in Chromium.

use serde_json::Value;

use super::{lines_with, record};
use crate::common::chromium::Chromium;
use crate::common::exports::report;
use crate::common::page::{click_frame, duration, frame, open, table, visit, width};
use crate::support::workload;

const SECOND: &str = "second_sub_function_of_three";

#[test]
fn a_click_on_a_bpf_frame_zooms_and_opens_its_hot_line() {
    host_only!();
    let scratch = record(&[], &[&workload("bpf_run"), "three_lines", "400"]);
    let mut browser = open(&scratch);
    let (_, total) = report(&scratch, &[]);
    let (_, second) = report(&scratch, &["-S", SECOND]);

    browser.click("byId('search')");
    browser.type_text("second_sub");
    let matched: f64 = browser.text("#matched").trim_end_matches("% matched").parse().unwrap();
    // Interrupts add a little below the function.
    let own = 100.0 * second as f64 / total as f64;
    assert!(own > 10.0 && matched > own - 0.01 && matched < own + 10.0, "{matched} {own}");

    let [x, y, before] = frame(&mut browser, SECOND).unwrap();
    browser.click_at(x, y);
    assert!(before < 0.6);
    assert_eq!(width(&mut browser, SECOND), 1.0);
    assert_eq!(width(&mut browser, "first_sub_function_of_three"), 0.0);

    let line = lines_with("three_lines.bpf.c", "BURN(value, SECOND_COST)")[0];
    assert_eq!(browser.text("#source-name"), "three_lines_entry_point");
    assert_eq!(browser.text(".hottest .place"), line.to_string());
    assert_eq!(browser.text(".hottest .text").trim(), "BURN(value, SECOND_COST);");
    // The line is 30 of the program's 80 turns.
    let share: f64 = browser.text(".hottest .cost").trim_end_matches('%').parse().unwrap();
    assert!((25.0..50.0).contains(&share), "{share}");
    assert!(browser.text(".hottest .instruction.costly .text").len() > 2);
    assert!(browser.text(".hottest").contains("mul"));

    let programs = browser.text("#programs tbody");
    assert!(
        programs.contains("three_lines_tail_call_target") && programs.contains("sched_cls"),
        "{programs}"
    );
    browser.click("document.querySelector('#programs button')");
    assert_eq!(browser.text(".hottest .text").trim(), "BURN(value, FIRST_COST);");
    maps_and_native_source_are_those_of_the_terminal(&mut browser);
    assert_eq!(browser.mishaps, [] as [Value; 0]);
}

fn maps_and_native_source_are_those_of_the_terminal(browser: &mut Chromium) {
    let scratch = record(&[], &[&workload("xdp_demo"), "300"]);
    visit(browser, &scratch, &[]);
    let report = scratch.ok(&["report", "--json", "--no-children", "--sort", "map"]).json();
    let rows = report["events"][0]["rows"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["map_operation"].is_string()).map(|row| {
        let [map, operation] = ["map", "map_operation"].map(|it| row[it].as_str().unwrap().into());
        vec![map, operation, duration(&row["period"])]
    });
    let (mut rows, mut shown) =
        (Vec::from_iter(rows), table(browser, "maps", &["Map", "Operation", "Cost"]));
    rows.sort();
    shown.sort();
    assert!(!rows.is_empty());
    assert_eq!(shown, rows);

    click_frame(browser, "main");
    let listing = scratch.ok(&["annotate", "--json", "main"]).json();
    let lines = listing["events"][0]["annotations"][0]["functions"][0]["lines"].as_array().unwrap();
    let hottest = lines.iter().max_by_key(|line| line["period"].as_u64()).unwrap();
    assert_eq!(browser.text(".hottest .amount"), duration(&hottest["period"]));
    assert!(browser.text(".hottest .text").contains(hottest["source"].as_str().unwrap()));
}

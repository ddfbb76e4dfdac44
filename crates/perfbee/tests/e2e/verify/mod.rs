//! `perfbee verify`.

mod commands;
mod objects;
mod others;
mod rejections;
mod views;

use serde_json::Value;

use crate::support::json::list;
use crate::support::{Scratch, run};

/// What `verify --json` prints. It must exit with `code`.
#[track_caller]
fn verify(scratch: &Scratch, args: &[&str], code: i32) -> Value {
    let ran = run(&mut scratch.perfbee(&[&["verify", "--json"], args].concat()));
    assert_eq!(ran.code, Some(code), "{ran:#?}");
    ran.json()
}

/// The programs that the verifier has seen. Each one's log must add up to the kernel's count.
#[track_caller]
fn whole_programs(results: &Value) -> Vec<Value> {
    let mut programs = list(&results["programs"]);
    programs.retain(|program| program["verdict"] != "not verified");
    for program in &programs {
        assert_eq!(program["walked_in_log"], program["walked"], "{program}");
        assert!(program["walked"].as_u64() > Some(0), "{program}");
    }
    programs
}

/// The one of `places` whose source holds this text.
#[track_caller]
fn line(places: &Value, text: &str) -> Value {
    let mut found = list(places);
    found.retain(|place| place["source"].as_str().is_some_and(|source| source.contains(text)));
    assert_eq!(found.len(), 1, "{text} in {places}");
    found.remove(0)
}

/// Every guest's verifier does. A host's may reason about a loop as a whole.
fn follows_each_turn() -> bool {
    crate::support::guest().is_some()
}

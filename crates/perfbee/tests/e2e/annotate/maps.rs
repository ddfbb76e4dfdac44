//! Which map a sample was working on.

use std::collections::BTreeSet;

use serde_json::json;

use super::*;

#[test]
fn each_map_is_charged_for_its_own_operations() {
    let scratch = Scratch::new();
    record_program(&scratch, "map_sites", 2500);

    let (mut maps, _) = rows(&scratch, "prog,map", &[]);
    maps.retain(|row| row["prog"] == "map_sites");
    let [thrice, once, unknown] = ["looked_up_three_times", "passed_as_an_argument", "[unknown]"]
        .map(|name| {
            let row = with(&maps, "map", name);
            assert_eq!(row["map_operation"], "lookup", "{row}");
            assert_eq!(
                row["map_type"],
                if name == "[unknown]" { json!(null) } else { json!("hash") }
            );
            samples([row])
        });
    let lookups = thrice + once + unknown;
    assert_share("three lookups", (thrice, lookups), 50.0, 8.0);
    assert_share("the site with two maps", (unknown, lookups), 33.3, 8.0);
    assert_eq!(with(&maps, "map", "updated_once")["map_operation"], "update");
    assert!(maps.iter().all(|row| row["map"] != "either_this_one" && row["map"] != "or_that_one"));

    // The helpers count for the program, and for the lines that call them.
    let (programs, _) = rows(&scratch, "prog", &[]);
    let program = with(&programs, "prog", "map_sites");
    assert_eq!(samples([program]), samples(&maps));
    assert!(program["own_samples"].as_u64().unwrap() + lookups <= samples([program]));
    let lines = lines(&annotations(&scratch, &["map_sites"]).0);
    let line = |text| with(&lines, "line", line_of("bpf/map_sites.bpf.c", text));
    let looks_up = line("elem(&looked_up_three_times");
    let map = json!({"name": "looked_up_three_times", "type": "hash", "operation": "lookup"});
    assert_eq!(looks_up["maps"], json!([map]));
    let instructions = list(&looks_up["instructions"]);
    // A sample on the call instruction itself is the map's too.
    assert_eq!(samples(instructions.iter().filter(|it| it["map"] == map)), thrice);
    let call = with(&instructions, "map", map);
    assert!(looks_up["called_samples"].as_u64() > Some(thrice / 2), "{looks_up}");
    assert!(call["callee"].as_str().unwrap().contains("lookup_elem"), "{call}");
    let inlined =
        json!({"name": "inlined_by_the_verifier", "type": "array", "operation": "lookup"});
    assert_eq!(line("elem(&inlined_by_the_verifier")["maps"], json!([inlined]));
    let text = scratch.ok(&["annotate", "map_sites"]).stdout;
    let names_map = |line: &&str| line.ends_with("  [map updated_once (hash) update]");
    assert!(text.lines().filter(names_map).any(|it| it.contains("htab_map_update")), "{text}");
}

#[test]
fn an_inner_map_is_named_after_the_map_that_holds_it() {
    let scratch = Scratch::new();
    record_program(&scratch, "nested_maps", 300);

    let lines = lines(&annotations(&scratch, &["nested_maps"]).0);
    let describe = |map: &Value| format!("{} {} {}", map["name"], map["type"], map["operation"]);
    let found: BTreeSet<_> =
        all(&lines, "maps").iter().map(|it| describe(it).replace('"', "")).collect();
    let expected = [
        "counts_in_a_hash hash_of_maps lookup",
        "counts_in_a_hash[] array lookup",
        "flows_in_a_hash hash_of_maps lookup",
        "flows_in_a_hash[] lru_hash delete",
        "flows_in_a_hash[] lru_hash lookup",
        "flows_in_an_array array_of_maps lookup",
        "flows_in_an_array[] lru_hash update",
        "flows_in_an_array[] or fallback lru_hash lookup",
    ];
    assert_eq!(Vec::from_iter(found), expected);
    let (mut maps, _) = rows(&scratch, "prog,map", &[]);
    maps.retain(|row| row["prog"] == "nested_maps");
    assert_eq!(with(&maps, "map_operation", "update")["map"], "flows_in_an_array[]");
    assert!(maps.iter().all(|row| row["map"] != "[unknown]"), "{maps:?}");
}

#[test]
fn without_stacks_no_helper_is_guessed() {
    host_only!();
    let scratch = Scratch::new();
    record(&scratch, &["--", &workload("bpf_run"), "map_sites", "200"]);
    assert!(scratch.refused(&["report", "--sort", "map"]).contains("-g"));
    let (programs, notices) = rows(&scratch, "prog", &[]);
    let program = with(&programs, "prog", "map_sites");
    assert_eq!(program["samples"], program["own_samples"]);
    assert_eq!(with(&notices, "code", "bpf-helpers-uncounted")["warning"], true);
    with(&annotations(&scratch, &["map_sites"]).1, "code", "bpf-helpers-uncounted");
}

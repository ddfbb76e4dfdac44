//! `report`, on a recording whose every figure is known.

use serde_json::json;
use synthetic::Synthetic;

use crate::common::Scratch;
use crate::example;

/// The rows of a report on the example, with commas between their columns.
fn rows(flags: &str) -> Vec<String> {
    let line = format!("report --stdio -q -t , -g none {flags}");
    let ran = example().ok(&line.split_whitespace().collect::<Vec<_>>());
    ran.stdout.lines().filter(|row| !row.is_empty()).map(str::to_owned).collect()
}

fn graph(flags: &str) -> String {
    let line = format!("report -q --sort symbol {flags}");
    example().ok(&line.split_whitespace().collect::<Vec<_>>()).stdout.trim_end().into()
}

#[test]
fn the_layout_is_perfs() {
    let ran = example().ok(&["report", "--stdio", "--no-children", "-g", "none", "-n"]);
    let expected = "\
#
# Total Lost Samples: 0
#
# Samples: 100  of event 'cpu-clock'
# Event count (approx.): 100000
#
# Overhead       Samples  Command  Shared Object      Symbol
# ........  ............  .......  .................  ..........
#
    70.00%            70  worker   [kernel.kallsyms]  [k] hash
    20.00%            20  client   [kernel.kallsyms]  [k] walk
    10.00%            10  server   [kernel.kallsyms]  [k] lookup

";
    assert_eq!((ran.stdout.as_str(), ran.stderr.as_str()), (expected, ""));
}

#[test]
fn callers_are_charged_once_for_each_stack() {
    let expected = [
        "100.00%,0.00%,[k] main",
        "70.00%,70.00%,[k] hash",
        "60.00%,10.00%,[k] lookup",
        "20.00%,0.00%,[k] insert",
        "20.00%,20.00%,[k] walk",
    ];
    assert_eq!(rows("--sort sym"), expected);
    assert_eq!(rows("--sort sym --percent-limit 60"), expected[..3]);
    assert!(rows("--sort sym --max-stack 2").contains(&"10.00%,0.00%,[k] main".into()));
}

#[test]
fn tasks_and_cpus_make_rows() {
    assert_eq!(rows("--no-children --sort pid"), ["80.00%,10:server", "20.00%,20:client"]);
    let by_thread = ["70.00%,11:worker,001", "20.00%,20:client,000", "10.00%,10:server,000"];
    assert_eq!(rows("--no-children --sort tid,cpu"), by_thread);
}

#[test]
fn filters_keep_shares_of_the_whole() {
    let flat = |flags| rows(&format!("--no-children --sort sym {flags}"));
    assert_eq!(flat("--comms client,server"), ["20.00%,[k] walk", "10.00%,[k] lookup"]);
    assert_eq!(flat("--symbols lookup"), ["10.00%,[k] lookup"]);
    assert_eq!(flat("-S lookup --percentage relative"), ["100.00%,[k] lookup"]);
    assert_eq!(flat("--dsos [kernel.kallsyms]").len(), 3);
    assert!(flat("--dsos libc.so.6").is_empty());
    assert!(example().ok(&["report", "-c", "none"]).stderr.contains("no row"));
    assert_eq!(flat("--time 66,85"), ["50.00%,[k] lookup", "25.00%,[k] hash", "25.00%,[k] walk"]);
}

#[test]
fn a_filter_leaves_out_what_it_would_make_wrong() {
    let scratch = super::versions::format_1();
    assert!(scratch.ok(&["report"]).stdout.contains("Unaccounted"));
    assert!(!scratch.ok(&["report", "-C", "0-3"]).stdout.contains("Unaccounted"));
    let programs = scratch.ok(&["report", "--json", "-s", "prog", "-c", "sleep"]).stdout;
    assert!(!programs.contains(r#""not_sampled":"ran""#), "{programs}");
}

#[test]
fn call_graphs_have_each_shape() {
    let from_main = "   100.00%     0.00%  [k] main
            |
            ---main
               |
               |--60.00%--lookup
               |          |
               |           --50.00%--hash
               |
               |--20.00%--insert
               |          hash
               |
                --20.00%--walk
                          walk
                          walk";
    assert_eq!(graph("--percent-limit 100 -g graph,0.5"), from_main);
    let to_hash = "    70.00%  [k] hash
            |
            ---hash
               |
               |--71.43%--lookup
               |          main
               |
                --28.57%--insert
                          main";
    assert_eq!(graph("--no-children -S hash -g fractal"), to_hash);
    let folded = "    70.00%  [k] hash\n50 main;lookup;hash\n20 main;insert;hash";
    assert_eq!(graph("--no-children -S hash -g folded,0,caller,count"), folded);
}

#[test]
fn json_has_the_same_figures() {
    let report = example().ok(&["report", "--json", "--header", "-s", "symbol"]).json();
    let lookup = json!({
        "symbol": "lookup", "samples": 10, "period": 10_000, "percent": 10.0,
        "children_samples": 60, "children_period": 60_000, "children_percent": 60.0,
    });
    assert_eq!(report["events"][0]["rows"][2], lookup);
    assert_eq!(report["events"][0]["samples"], 100);
    assert_eq!(report["header"]["hostname"], "synthetic");
}

#[test]
fn many_stacks_sum_the_same_in_parts() {
    let mut file = Synthetic::new();
    let names: Vec<_> = (0..100).map(|number| format!("f{number}")).collect();
    for (leaf, caller) in
        names.iter().flat_map(|leaf| names.iter().map(move |caller| (leaf, caller)))
    {
        file.samples(1, &[leaf, caller]);
    }
    let report = Scratch::with(&file).ok(&["report", "--json", "-s", "symbol"]).json();
    let rows = report["events"][0]["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 100);
    assert!(rows.iter().all(|row| row["samples"] == 100 && row["children_samples"] == 199));
}

#[test]
fn stats_and_header_describe_the_file() {
    let scratch = example();
    let stats = scratch.ok(&["report", "--stats"]).stdout;
    assert!(
        stats.contains("   COMM events:          3")
            && stats.contains(" SAMPLE events:        100"),
        "{stats}"
    );
    assert!(scratch.ok(&["report", "--header-only"]).stdout.contains("# hostname : synthetic\n"));
}

#[test]
fn stats_refuse_each_filter() {
    let scratch = example();
    for flag in ["--comms", "--pid", "--tid", "--cpu", "--dsos", "--symbols", "--time"] {
        let refusal = scratch.refused(&["report", "--stats", flag, "1,2"]);
        assert!(refusal.contains("--stats") && refusal.contains(flag), "{refusal}");
    }
}

#[test]
fn a_loss_is_told_in_every_format() {
    let mut file = Synthetic::example();
    file.lose(25);
    let scratch = Scratch::with(&file);
    let warning = "25 records (20.0%) were lost";
    for args in [&["report"][..], &["report", "--json"], &["report", "-t", ","]] {
        let ran = scratch.ok(args);
        assert!(ran.stdout.contains(warning) && ran.stderr.contains(warning), "{ran:#?}");
    }
    assert!(scratch.ok(&["script"]).stderr.contains(warning));
}

#[test]
fn bad_input_gets_one_line_that_names_it() {
    assert!(Scratch::new().refused(&["report"]).contains("perfbee record"));
    let scratch = example();
    std::fs::write(scratch.path("notes.txt"), "no recording, only a few words").unwrap();
    for (line, named) in [
        ("report -i notes.txt", "not a perf.data file"),
        ("script -i notes.txt", "not a perf.data file"),
        ("report --sort colour", "colour"),
        ("report --sort cgroup", "--all-cgroups"),
        ("report -g sideways", "sideways"),
        ("report --percent-limit 200", "0 to 100"),
        ("report --time later", "later"),
        ("report --branch-history", "--branch-history"),
        ("script -F comm,brstack", "brstack"),
        ("script -s tool.py", "-s"),
        ("repot", "report"),
    ] {
        let said = scratch.refused(&line.split(' ').collect::<Vec<_>>());
        assert!(said.contains(named), "{line}: {said}");
    }
}

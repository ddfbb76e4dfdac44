//! Object files.

use super::{follows_each_turn, line, verify, whole_programs};
use crate::support::json::{list, with};
use crate::support::{Scratch, run, workload};

#[test]
fn three_loops_have_their_shares_from_the_object_and_through_a_loader() {
    let (object, loader) = (workload("three_loops.bpf.o"), workload("bpf_run"));
    for source in [&[&*object][..], &["--", &loader, "three_loops", "0"]] {
        let results = verify(&Scratch::new(), source, 0);
        let [program] = &whole_programs(&results)[..] else { panic!("{results}") };
        assert_eq!(
            (&program["name"], &program["type"]),
            (&"three_loops_in_a_row".into(), &"xdp".into())
        );
        for turns in [600, 200, 400] {
            let text = format!("COUNT_DOWN({turns})");
            let cost = line(&results["lines"], &text);
            if follows_each_turn() {
                assert_eq!(cost["walked"], 2 * turns + 1);
                assert!((cost["percent"].as_f64().unwrap() - f64::from(turns) / 12.0).abs() < 2.0);
                assert_eq!(line(&program["loops"], &text)["turns"], turns);
            }
        }
    }
}

#[test]
fn a_constant_decides_what_is_walked_and_the_budget_holds_to_the_instruction() {
    let (scratch, object) = (Scratch::new(), workload("three_loops.bpf.o"));
    let walked = verify(&scratch, &[&object], 0)["programs"][0]["walked"].as_u64().unwrap();
    for budget in [walked.to_string(), format!("{}%", walked as f64 / 1e4)] {
        verify(&scratch, &[&object, "--budget", &budget], 0);
        let more = verify(&scratch, &[&object, "--budget", &budget, "--set", "takes_detour=1"], 3);
        assert_eq!(line(&more["lines"], "STEPS(7)")["walked"], 7);
        assert_eq!(more["programs"][0]["over_budget"], true);
    }
    let ran =
        run(&mut scratch.perfbee(&["verify", &object, "--budget", &(walked - 1).to_string()]));
    assert!(ran.code == Some(3) && ran.stdout.contains("instructions, by 1."), "{ran:#?}");
}

#[test]
fn a_log_that_is_cut_says_by_how_much() {
    let object = workload("walked_calls.bpf.o");
    let results = verify(&Scratch::new(), &[&object, "--prog", "calls", "--log-size", "4K"], 0);
    let program = &results["programs"][0];
    let missing = program["walked"].as_u64().unwrap() - program["walked_in_log"].as_u64().unwrap();
    assert!(program["verdict"] == "accepted" && missing > 0, "{program}");
    let notices = list(&results["notices"]);
    let text = with(&notices, "code", "verifier-log-cut")["text"].as_str().unwrap();
    assert!(text.contains(&format!("the last {missing} of")), "{text}");
}

#[test]
fn a_program_without_btf_has_instruction_numbers() {
    let scratch = Scratch::new();
    let results =
        verify(&scratch, &["-o", "perf.data", &workload("three_loops_stripped.bpf.o")], 0);
    assert_eq!(line(&results["lines"], "r5 = 200")["instruction"], 3);
    let report = scratch.ok(&["report", "--stdio", "-g", "none", "--sort", "srcline"]).stdout;
    assert!(report.contains("three_loops_in_a_row:instruction 3\n"), "{report}");
}

#[test]
fn what_is_no_object_gets_one_line_and_loses_no_recording() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("v.data"), "earlier").unwrap();
    for input in ["v.data", &workload("spin"), "missing.o"] {
        assert!(scratch.refused(&["verify", "-o", "v.data", input]).contains(input));
    }
    assert!(scratch.refused(&["verify", "-o", "v.data", "--", "./missing"]).contains("./missing"));
    assert!(scratch.refused(&["verify", "--budget", "many", "x.o"]).contains("20%"));
    assert_eq!(std::fs::read_to_string(scratch.path("v.data")).unwrap(), "earlier");
    assert_eq!(std::fs::read_dir(scratch.dir()).unwrap().count(), 1);
}

#[test]
fn neither_a_map_without_a_size_nor_an_object_without_programs_stops_the_rest() {
    let (scratch, empty) = (Scratch::new(), workload("no_programs.bpf.o"));
    let results = verify(&scratch, &[&workload("verify_cases.bpf.o"), "--prog", "looks_up"], 0);
    assert_eq!(results["programs"][0]["verdict"], "accepted");

    let results = verify(&scratch, &[&empty, &workload("three_loops.bpf.o")], 0);
    assert_eq!(results["programs"][0]["verdict"], "accepted");
    assert!(results["notices"].to_string().contains("no_programs.bpf.o has no programs"));
    assert!(scratch.refused(&["verify", &empty]).contains("has no programs"));
}

#[test]
fn a_dead_call_adds_no_stack_with_or_without_a_log() {
    let (scratch, object) = (Scratch::new(), workload("verify_cases.bpf.o"));
    let depth = |flags: &[&str]| {
        let results = verify(&scratch, &[&[&*object, "--prog", "dead_call"], flags].concat(), 0);
        results["programs"][0]["stack_depth"].as_u64()
    };
    assert_eq!((depth(&[]), depth(&["--set", "calls_deep=1"])), (Some(256), Some(320)));
    // Older kernels do not tell it.
    assert!(matches!(depth(&["--lines", "0"]), Some(256) | None));
}

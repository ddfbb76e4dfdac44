//! `annotate`, and the inlined functions that `--bpf-object` adds.

use serde_json::{Value, json};

use super::*;

const THREE_LINES: &str = "bpf/three_lines.bpf.c";

#[test]
fn three_lines_are_shown_with_their_shares_and_instructions() {
    let scratch = Scratch::new();
    record_program(&scratch, "three_lines", 3500);

    let (shown, _) = annotations(&scratch, &[]);
    let names: Vec<_> = shown.iter().map(|annotation| annotation["name"].clone()).collect();
    assert_eq!(names, ["three_lines_entry_point", "three_lines_tail_call_target"]);
    let call = json!({"table": "three_lines_tail_calls", "slot": 0, "prog": names[1]});
    assert!(list(&shown[0]["program"]["tail_calls"]).contains(&call), "{}", shown[0]["program"]);
    let lines = lines(&shown);
    for (cost, share) in [("FIRST", 50.0), ("SECOND", 30.0), ("THIRD", 20.0)] {
        let text = format!("BURN(value, {cost}_COST);");
        let line = with(&lines, "source", &*text);
        assert_eq!(line["line"], line_of(THREE_LINES, &text));
        assert!((line["percent"].as_f64().unwrap() - share).abs() <= 5.0, "{line}");
        let instructions = list(&line["instructions"]);
        assert_eq!(samples(&instructions), samples([line]));
        let multiplications =
            instructions.iter().filter(|it| it["text"].to_string().contains("mul "));
        assert_eq!(multiplications.count(), 32, "{line}");
    }
    let instructions = all(&lines, "instructions");
    with(&instructions, "callee", "first_sub_function_of_three");

    let (programs, _) = rows(&scratch, "prog", &[]);
    for annotation in &shown {
        let row = with(&programs, "prog", annotation["name"].clone());
        assert_eq!(row["samples"], annotation["samples"]);
    }
    assert!(list(&programs[0]["tail_calls"]).contains(&call), "{}", programs[0]);
}

#[test]
fn a_name_may_be_a_programs_or_a_functions() {
    host_only!();
    let scratch = Scratch::new();
    record_program(&scratch, "three_lines", 500);
    let functions = |args: &[&str]| -> Vec<Value> {
        let functions = all(&annotations(&scratch, args).0, "functions");
        functions.iter().map(|function| function["name"].clone()).collect()
    };
    let second = "second_sub_function_of_three";
    assert_eq!(functions(&[second]), [second]);
    assert_eq!(functions(&["three_lines_tail_call_target"]), ["three_lines_tail_call_target"]);
    assert_eq!(functions(&["three_lines_ent"]), functions(&[]));
    let (symbols, _) = rows(&scratch, "symbol", &["--no-children"]);
    let as_in_perf = symbols[0]["symbol"].as_str().unwrap();
    assert_eq!(functions(&["-s", as_in_perf]), ["first_sub_function_of_three"]);

    let (unsampled, notices) = annotations(&scratch, &["three_lines_replacement"]);
    assert_eq!(with(&lines(&unsampled), "source", "BURN(other, THIRD_COST);")["samples"], 0);
    with(&notices, "code", "no-samples");

    let (local, _) = annotations(&scratch, &[second]);
    let (global, _) = annotations(&scratch, &[second, "--percent-type", "global-hits"]);
    assert_eq!(local[0]["percent"], 100.0);
    let share = 100.0 * samples(&local) as f64 / samples(&symbols) as f64;
    assert!((global[0]["percent"].as_f64().unwrap() - share).abs() < 1e-6);

    let text = scratch.ok(&["annotate"]).stdout;
    let hottest = text.lines().skip_while(|line| !line.contains("Hottest lines")).nth(1).unwrap();
    let line = line_of(THREE_LINES, "BURN(value, FIRST_COST)");
    assert!(
        hottest.ends_with(&format!("three_lines.bpf.c:{line}  BURN(value, FIRST_COST);")),
        "{text}"
    );
    assert!(text.contains("mul ") && text.contains(" first_sub_function_of_three\n"), "{text}");
    assert!(!scratch.ok(&["annotate", "--no-instructions"]).stdout.contains("mul "));
    assert!(!scratch.ok(&["annotate", "--no-source"]).stdout.contains("BURN"));

    assert!(scratch.refused(&["annotate", "entry_point"]).contains("mean three_lines_entry_point"));
    assert!(scratch.refused(&["annotate", "absent"]).contains("`absent`"));
    assert!(scratch.refused(&["annotate", "bpf_test_run"]).contains("--vmlinux"));
    assert!(scratch.refused(&["annotate", "--tui"]).contains("terminal"));
    assert!(scratch.refused(&["annotate", "--asm-raw"]).contains("--asm-raw"));
    assert!(scratch.refused(&["annotate", "--time", "0,1"]).contains("no samples"));
    assert!(scratch.refused(&["annotate", "-i", "record.log"]).contains("record.log"));
}

#[test]
fn a_program_without_btf_has_its_instructions_and_a_note() {
    let scratch = Scratch::new();
    record_program(&scratch, "no_btf", 300);
    let (shown, notices) = annotations(&scratch, &[]);
    assert_eq!(shown[0]["name"], "one_line_0000");
    let lines = lines(&shown);
    assert!(lines.iter().all(|line| line["line"].is_null()), "{lines:?}");
    let instructions = all(&lines, "instructions");
    let multiplications = instructions.iter().filter(|it| it["text"].to_string().contains("mul "));
    assert_eq!(multiplications.count(), 32);
    assert_eq!(samples(&instructions), samples(&shown));
    let note = with(&notices, "code", "bpf-no-btf")["text"].to_string();
    assert!(note.contains("clang -g") && note.contains("link-arg=--btf"), "{note}");
}

#[test]
fn native_code_has_its_lines_and_what_they_call() {
    let scratch = Scratch::new();
    let recorder = Recorder::start(&scratch, &["-g", "--", &workload("spin"), FOR_EVER]);
    recorder.wait_for_more_samples(800);
    recorder.stop();
    let (hottest, _) = annotations(&scratch, &[]);
    assert_eq!((&hottest[0]["name"], &hottest[0]["dso"]), (&json!("heavy"), &json!("spin")));
    let first = line_of("c/spin.c", "i < 3 * ROUND");
    let in_loop =
        lines(&hottest).into_iter().filter(|it| it["line"] == first || it["line"] == first + 1);
    assert!(samples(&in_loop.collect::<Vec<_>>()) * 10 > samples(&hottest) * 9, "{hottest:?}");

    let lines = lines(&annotations(&scratch, &["work"]).0);
    let [heavy, light] = ["heavy", "light"].map(|callee| {
        let line = with(&lines, "line", line_of("c/spin.c", &format!("\t\t{callee}();")));
        with(&list(&line["instructions"]), "callee", callee)["called_samples"].as_u64().unwrap()
    });
    assert_share("heavy()", (heavy, heavy + light), 75.0, 5.0);
    if crate::support::guest().is_none() {
        with(&lines, "source", "heavy();");
    }
}

#[test]
fn the_object_tells_through_which_caller_a_line_was_inlined() {
    let scratch = Scratch::new();
    record_program(&scratch, "inlined", 1000);
    for object in ["inlined.bpf.o", "inlined_dwarf4.bpf.o"] {
        let flag = ["--bpf-object", &workload(object)];
        let (rows, notices) = rows(&scratch, "symbol", &flag);
        let whole = |name| with(&rows, "symbol", name)["children_samples"].as_u64().unwrap();
        let (heavy, light) = (whole("heavy_caller"), whole("light_caller"));
        assert_share("heavy_caller", (heavy, heavy + light), 75.0, 3.0);
        assert_eq!(with(&rows, "symbol", "shared_by_all_callers")["inlined"], true);
        assert!(rows.iter().all(|row| row["symbol"] != "dead_caller"), "{rows:?}");
        assert!(
            notices.iter().all(|it| !it["code"].to_string().contains("bpf-object")),
            "{notices:?}"
        );
        let own = |rows: &[_]| with(rows, "symbol", "shared_by_all_callers")["samples"].clone();
        let chosen = [flag[0], flag[1], "--symbols", "shared_by_all_callers"];
        assert_eq!(own(&self::rows(&scratch, "symbol", &chosen).0), own(&rows));
        let lines = lines(&annotations(&scratch, &[flag[0], flag[1], "light_caller"]).0);
        assert_eq!(
            with(&lines, "source", "BURN(value, turns);")["inlined"],
            "shared_by_all_callers"
        );
    }

    for (object, code) in
        [("inlined_edited.bpf.o", "bpf-object-differs"), ("one_line.bpf.o", "bpf-object-unused")]
    {
        let (rows, notices) = rows(&scratch, "symbol", &["--bpf-object", &workload(object)]);
        assert_eq!(with(&notices, "code", code)["warning"], true);
        assert!(rows.iter().all(|row| row["symbol"] != "heavy_caller"), "{rows:?}");
    }
    let refusal = |object| scratch.refused(&["annotate", "--bpf-object", &workload(object)]);
    assert!(refusal("no_btf.bpf.o").contains("clang -g"));
    assert!(refusal("spin").contains("not an ELF object for BPF"));
}

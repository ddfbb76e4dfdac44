//! What the stacks of running code hold.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    SCENES, SYSTEMS, for_each_python, is_python, line_of, outline, outlines_in_spin, playing,
    record, stacks, symbol,
};
use crate::support::{Scratch, perfs, succeed};

for_each_python!(has_every_frame_in_its_place);

fn has_every_frame_in_its_place(python: &str) {
    let deep = format!("spin {}deep <module>", "descend ".repeat(301));
    let scenes = [
        ("methods", "spin Hive.work.<locals>.größe Hive.work Hive.__init__ methods <module>"),
        ("callbacks", "spin 蜂 relay inner_callback relay callbacks <module>"),
        ("generators", "spin produce pass_on generators <module>"),
        ("coroutines", "spin awaited awaiting coroutines <module>"),
        ("threads", "spin 蜂 start.<locals>.run"),
        ("forks", "spin forks <module>"),
        ("deep", &deep),
    ];
    let scratch = Scratch::new();
    let names = [&scenes.map(|it| it.0)[..], &["short_lived"]].concat();
    let printed = record(&scratch, &[], &[python], &playing(SCENES, &names));
    let all = stacks(&scratch, &[]);
    assert_eq!(outlines_in_spin(&all), Vec::from_iter(BTreeSet::from(scenes.map(|it| it.1))));

    let in_spin: Vec<_> = all.iter().filter(|it| outline(it).starts_with("spin")).collect();
    let lines = |stack: &[Value]| -> Vec<String> {
        stack.iter().filter(|it| is_python(it)).map(|it| it["line"].to_string()).collect()
    };
    let callers: BTreeSet<_> = in_spin.iter().map(|stack| lines(stack)[1..].join(" ")).collect();
    assert_eq!(callers, printed.lines().map(String::from).collect());

    let is_hot = |leaf: &Value| symbol(leaf) == "spin" && leaf["line"] == line_of("the hot line");
    let hot = in_spin.iter().filter(|stack| is_hot(&stack[0])).count();
    assert!(2 * hot > in_spin.len(), "{hot} of {}", in_spin.len());
    let is_hidden = |it: &Value| !symbol(it).starts_with("_PyEval") && symbol(it) != "[incomplete]";
    assert_eq!(in_spin.iter().copied().flatten().find(|it| !is_hidden(it)), None);

    no_function_has_a_dead_ones_name(&all);
}

/// Each of these functions lives for a millisecond, at the addresses of those before it.
fn no_function_has_a_dead_ones_name(all: &[Vec<Value>]) {
    let mut numbers = Vec::new();
    for outline in all.iter().map(|stack| outline(stack)) {
        let Some((number, callers)) =
            outline.strip_prefix("made_").and_then(|it| it.split_once(' '))
        else {
            continue;
        };
        let number: usize = number.parse().unwrap();
        assert_eq!(callers, format!("{} short_lived <module>", ["even", "odd"][number % 2]));
        numbers.push(number);
    }
    numbers.dedup();
    assert!(numbers.len() >= 5 && numbers.is_sorted(), "{numbers:?}");
}

#[test]
fn deep_stacks_at_a_high_rate_keep_their_frames_and_their_share() {
    host_only!();
    let scratch = Scratch::new();
    let scenes = playing(SCENES, &["deep_and_shallow"]);
    let printed = record(&scratch, &["-F", "20000", "-m", "16M"], &[SYSTEMS], &scenes);
    let spent: Vec<f64> = printed.split_whitespace().map(|it| it.parse().unwrap()).collect();
    let folded = crate::common::exports::folded(&scratch, &[]);
    let time_of = |wanted: &dyn Fn(&[String]) -> bool| {
        folded.iter().filter(|it| wanted(&it.0)).map(|it| it.1 as f64 / 1e9).sum::<f64>()
    };
    let count = |stack: &[String], name| stack.iter().filter(|it| it.ends_with(name)).count();
    assert!(time_of(&|stack| count(stack, "[incomplete]") > 0) < 0.01 * spent[1]);
    let [top, bottom] =
        [0, 901].map(|depth| time_of(&|it| count(it, "burn") == 1 && count(it, "dive") == depth));
    // Copying takes up to a quarter of the time at the bottom, and no sample falls into it.
    let (share, measured) = (bottom / (top + bottom), [0.75 * spent[1], spent[1]]);
    let [least, most] = measured.map(|deep| deep / (spent[0] + deep));
    assert!((least - 0.08..most + 0.08).contains(&share), "{top} and {bottom} for {spent:?}");
}

#[test]
fn a_stack_too_deep_to_read_says_so() {
    let scratch = Scratch::new();
    record(&scratch, &[], &[SYSTEMS], &playing(SCENES, &["too_deep"]));
    let mut all = stacks(&scratch, &[]);
    all.retain(|stack| outline(stack).starts_with("spin"));
    assert!(!all.is_empty());
    for stack in all {
        let outermost: Vec<_> = stack.iter().rev().take(2).map(symbol).collect();
        assert!(stack.len() > 1400 && outermost == ["[incomplete]", "descend"], "{outermost:?}");
    }
}

#[test]
fn the_interpreter_can_be_shown_and_perf_opens_the_file() {
    let scratch = Scratch::new();
    record(&scratch, &[], &[SYSTEMS], &playing(SCENES, &["callbacks"]));
    let shown = stacks(&scratch, &["--show-interpreter"]);
    let stack = shown.iter().find(|stack| outline(stack).starts_with("spin")).unwrap();
    for function in ["spin", "inner_callback", "callbacks"] {
        let at = stack.iter().position(|frame| symbol(frame) == function).unwrap();
        // The loop's rare paths have no name in a stripped binary.
        let callee = symbol(&stack[at - 1]);
        assert!(callee == "_PyEval_EvalFrameDefault" || !callee.contains("Py"), "{callee}");
        assert!(stack[at - 1]["dso"].as_str().unwrap().contains("python3"), "{stack:#?}");
    }
    for perf in perfs() {
        let read =
            succeed(scratch.command(perf).args(["script", "-F", "tid,ip,sym", "--no-inline"]));
        assert_eq!(read.stdout.split("\n\n").filter(|it| !it.is_empty()).count(), shown.len());
        assert!(read.stdout.contains(" relay\n"), "{}", read.stdout);
    }
}

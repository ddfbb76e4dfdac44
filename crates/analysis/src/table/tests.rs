//! Tables against sums that are made the plain way.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::prelude::*;
use synthetic::Synthetic;

use super::{CallGraph, Key, Label, Query, Summation, Table};
use crate::{Options, Profile, Replay, Selection};

/// A thread, a stack of functions by number, and how many samples it has.
type Run = (u32, Vec<u8>, u64);

fn runs() -> impl Strategy<Value = Vec<Run>> {
    vec((1..4_u32, vec(0..8_u8, 1..7), 1..300_u64), 1..30)
}

fn table(runs: &[Run], query: &Query, keeps_rows: bool) -> Table {
    let mut file = Synthetic::new();
    for (thread, stack, count) in runs {
        let stack: Vec<_> = stack.iter().map(|function| format!("f{function}")).collect();
        file.thread(*thread, *thread, format!("t{thread}")).samples(*count, &stack).finish_round();
    }
    let mut replay = Replay::new(file.reader(), &Options::default()).unwrap();
    let (mut summation, mut profile) =
        (Summation::of_replay(query, &mut replay, keeps_rows), Profile::default());
    while summation.add_step(&mut replay, &mut profile) {}
    let selections = Selection::for_each_event(&replay.recording(), &profile);
    summation.tables(&replay.recording(), &profile, selections).remove(0)
}

/// The text of each entry's cells, with its own samples and those with its callees.
fn figures(table: &Table) -> Vec<(String, (u64, u64))> {
    let entries = table.entries.iter().map(|entry| {
        let texts: Vec<_> = entry.cells.iter().map(|cell| cell.text()).collect();
        (texts.join(" "), (entry.own.samples, entry.whole.samples))
    });
    entries.collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn a_sample_counts_once_for_each_function_in_its_stack(
        runs in runs(), children: bool, max_stack in 1..8_usize
    ) {
        let mut expected = BTreeMap::<String, (u64, u64)>::new();
        for (thread, stack, count) in &runs {
            let charged = stack.iter().take(if children { max_stack } else { 1 });
            for function in BTreeSet::from_iter(charged) {
                let sums = expected.entry(format!("t{thread} [k] f{function}")).or_default();
                sums.0 += if *function == stack[0] { *count } else { 0 };
                sums.1 += count;
            }
        }
        let query = Query { children, max_stack, ..Query::by(vec![Key::Comm, Key::Symbol]) };
        let direct = figures(&table(&runs, &query, false));
        prop_assert!(direct.is_sorted_by(|a, b| a.1.1 >= b.1.1));
        prop_assert_eq!(&direct, &figures(&table(&runs, &query, true)));
        prop_assert_eq!(direct.len(), expected.len());
        prop_assert_eq!(BTreeMap::from_iter(direct), expected);
    }

    #[test]
    fn the_stacks_under_an_entry_add_up_to_it(runs in runs(), children: bool, from_caller: bool) {
        let graph = Some(CallGraph { from_caller, label: Label::Function, least_percent: 0.0 });
        let table = table(&runs, &Query { children, graph, ..Query::by(vec![Key::Symbol]) }, false);
        for entry in &table.entries {
            let branches = table.callers.branches(&entry.paths, |_| true);
            prop_assert_eq!(branches.iter().map(|it| it.total.samples).sum::<u64>(), entry.whole.samples);
        }
        let own: u64 = table.entries.iter().map(|entry| entry.own.samples).sum();
        prop_assert_eq!(own, runs.iter().map(|run| run.2).sum::<u64>());
    }
}

#[test]
fn equal_entries_keep_the_order_of_their_first_samples() {
    let runs: Vec<Run> = [5, 2, 7, 0].map(|function| (1, vec![function], 4000)).into();
    let names = figures(&table(&runs, &Query::by(vec![Key::Symbol]), false)).into_iter();
    assert_eq!(Vec::from_iter(names.map(|it| it.0)), ["[k] f5", "[k] f2", "[k] f7", "[k] f0"]);
}

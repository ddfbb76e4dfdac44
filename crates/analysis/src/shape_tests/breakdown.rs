use super::*;
use crate::breakdown::{Zoom, callers, functions, program_parts, wait_sites};
use crate::function::Function;
use crate::{Row, Total};

#[test]
fn each_function_has_its_leaves_and_the_stacks_through_it() {
    for (seed, policy) in (0..SEEDS).zip(POLICIES.into_iter().cycle()) {
        let (_folder, mut file) = machine();
        let stacks = random_samples(&mut file, seed);
        look(&file, None, policy, |selected, _| {
            let costs = functions(selected, false);
            assert_eq!(costs.iter().map(|it| it.own).sum::<Total>(), selected.selection.total);
            assert!(costs.is_sorted_by(|a, b| a.own.period >= b.own.period));
            assert_eq!(
                costs.iter().any(|it| it.function.inlined),
                policy == FramePolicy::InlineAll
            );
            for cost in costs {
                let (name, path) = (cost.function.name(), [cost.function.clone()]);
                let own = period_of(&stacks, |it| names(&it[0], FramePolicy::Real) == [name]);
                let total = period_of(&stacks, |it| all_names(it, policy).contains(&name));
                assert_eq!((cost.own.period, cost.total.period), (own, total), "{seed} {name}");
                assert!(own == 0 || cost.function.has_own_cost());
                assert_eq!(callers(selected, &path).through, cost.total);
                let zoomed = Zoom::narrow(&path.map(Zoom::Function), selected);
                assert_eq!(zoomed.iter().map(Row::total).sum::<Total>(), cost.total);
            }
        });
    }
}

#[test]
fn one_name_in_two_binaries_programs_or_builds_is_two_functions() {
    let (folder, mut file) = machine();
    file.map(&Binary::write(folder.path().join("other"), &["work"]));
    file.load(&Program::new(3, XDP, "guard").with_code(&["guard:1", BPF[2]]));
    file.load(&Program::new(4, XDP, "filter").with_code(&["filter:1", BPF[2]]));
    for (count, frame) in [
        (1, "app!work"),
        (2, "other!work"),
        (3, "4!parse"),
        (4, "3!parse"),
        (5, "1!parse"),
        (6, "2!parse"),
    ] {
        file.samples(count, &[frame]);
    }
    let costs = look(&file, None, FramePolicy::default(), |selected, _| functions(selected, false));
    let found: Vec<_> = costs.iter().map(|it| (&*it.function.owner, it.own.samples)).collect();
    assert_eq!(found, [("filter", 11), ("guard", 4), ("filter", 3), ("other", 2), ("app", 1)]);
}

#[test]
fn an_inlined_function_is_called_by_those_that_hold_it() {
    let (_folder, mut file) = machine();
    file.samples(3, &["hash:2 in work:12", "main"]).samples(1, &["hash:2 in main:6"]);
    look(&file, None, FramePolicy::InlineAll, |selected, _| {
        let hash = functions(selected, true).into_iter().find(|it| it.function.inlined).unwrap();
        let found = callers(selected, &[hash.function]).callers.into_iter();
        let found: Vec<_> =
            found.map(|(it, total)| (it.unwrap().0.label(), total.samples)).collect();
        assert_eq!(found, [("work".into(), 3), ("main".into(), 1)]);
    });
}

#[test]
fn a_programs_functions_have_their_helpers_over_all_copies() {
    let (_folder, mut file) = machine();
    file.samples(2, &["1!parse", "1!filter"]).samples(5, &["helper", "2!parse", "2!filter"]);
    file.samples(1, &["2!filter"]).samples(9, &["main"]);
    let parts = look(&file, None, FramePolicy::default(), |it, _| program_parts(it, "filter"));
    let figures = |(it, cost, _): &(Function, crate::Cost, _)| {
        (it.label(), cost.own.samples, cost.called.samples)
    };
    let found: Vec<_> = parts.functions.iter().map(figures).collect();
    assert_eq!(found, [("parse".into(), 2, 5), ("filter".into(), 1, 0)]);
}

#[test]
fn waits_are_summed_by_reason_and_by_the_function_that_waited() {
    let (_folder, mut file) = machine();
    file.blocked(30, &["pipe_read", "work:11"]).blocked(20, &["pipe_write", "hash:2 in work:12"]);
    file.blocked(7, &["futex_wait", "work:11"]).blocked(9, &["pipe_read", "main"]);
    let sites = look(&file, Some(View::OffCpu), FramePolicy::default(), |it, _| wait_sites(it));
    let found: Vec<_> = sites
        .iter()
        .map(|it| (it.reason, it.function.name(), it.total.period, it.lengths.max()))
        .collect();
    assert_eq!(found, [("pipe", "work", 50, 30), ("pipe", "main", 9, 9), ("lock", "work", 7, 7)]);
}

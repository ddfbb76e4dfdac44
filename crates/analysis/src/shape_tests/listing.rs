use symbols::SourceFrame;

use super::*;
use crate::listing::{CodeCosts, Instruction, Lines, Listing, Position};
use crate::{Cost, NoticeSubject, Total};

fn listings(selected: &Selected, name: &str) -> Vec<Listing> {
    let costs = CodeCosts::gather(selected);
    let [choice] = &costs.find(selected.recording, name)[..] else { panic!("{name} is not one") };
    costs.listings(selected.recording, choice)
}

#[test]
fn each_line_has_its_samples_and_the_parts_add_up() {
    for seed in 0..SEEDS {
        let (_folder, mut file) = machine();
        let stacks = random_samples(&mut file, seed);
        for name in ["filter", "parse", "work"] {
            let all = look(&file, None, FramePolicy::default(), |it, _| listings(it, name));
            let [Listing { functions, cost, .. }] = &all[..] else { panic!("{all:?}") };
            assert_eq!(functions.len(), if name == "filter" { 2 } else { 1 });
            assert_eq!(functions.iter().map(|it| it.cost).sum::<Cost>(), *cost);
            let columns = Listing::columns(&all);
            assert_eq!(columns.iter().map(|it| (it.part)(*cost)).sum::<Total>(), cost.total());
            for function in functions {
                for line in &function.lines {
                    let (inner, number) =
                        (line.inlined.as_ref().unwrap_or(&function.name), line.line.unwrap());
                    let is_leaf = |stack: &[String]| {
                        stack[0].contains(&format!("{inner}:{number}"))
                            && names(&stack[0], FramePolicy::Real) == [&*function.name]
                    };
                    assert_eq!(
                        line.cost.own.period,
                        period_of(&stacks, is_leaf),
                        "{seed} {line:?}"
                    );
                    assert_eq!(line.instructions.iter().map(|it| it.cost).sum::<Cost>(), line.cost);
                }
                // Each instruction of synthetic code is one byte.
                let mut instructions = function.lines.iter().flat_map(|line| &line.instructions);
                assert!(instructions.all(|it| it.offset == Some(it.index as u64)));
            }
        }
    }
}

#[test]
fn columns_and_notices_follow_the_code() {
    let (folder, mut file) = machine();
    file.load(&Program::new(3, XDP, "bare")).samples(1, &["bare"]);
    file.samples(1, &["helper", "filter:21", "main"]);
    look(&file, None, FramePolicy::default(), |selected, _| {
        for (name, expected) in [("bare", "Own"), ("filter", "Own Helpers"), ("main", "Own Called")]
        {
            let columns = Listing::columns(&listings(selected, name));
            assert_eq!(columns.iter().map(|it| it.name).collect::<Vec<_>>().join(" "), expected);
        }
        let subject = |name| listings(selected, name)[0].notices[0].subject.clone();
        assert_eq!(subject("bare"), NoticeSubject::Programs(vec!["bare".into()]));
        let app = folder.path().join("app").display().to_string();
        assert_eq!(subject("main"), NoticeSubject::Binaries(vec![app]));
    });
}

#[test]
fn code_without_addresses_is_charged_by_index() {
    let mut lines = Lines::default();
    for (index, line) in [4, 9, 4].into_iter().enumerate() {
        let frame = SourceFrame { line: Some(line), ..SourceFrame::default() };
        lines.add(&[frame], Instruction { index, ..Instruction::default() });
    }
    let cost = |samples| Cost { own: Total { samples, period: samples }, ..Cost::default() };
    let charged =
        [0, 1, 2, 3].map(|at| lines.charge(Position::Index(at), cost(1 << at)).map(|it| it.index));
    assert_eq!(charged, [Some(0), Some(1), Some(2), None]);
    assert!(lines.charge(Position::Offset(0), cost(100)).is_none());
    let lines = lines.finish("rejected".into()).lines;
    assert_eq!(lines.iter().map(|line| line.cost).collect::<Vec<_>>(), [cost(5), cost(2)]);
}

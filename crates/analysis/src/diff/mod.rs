//! What changed between two profiles, by BPF program, function and source line.

mod align;
mod noise;
mod tally;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use noise::{Change, Cost, Judge};
use tally::FunctionTally;
pub use tally::{Line, Owner, Tally};

use crate::Notice;

/// One thing, with its old and its new cost.
#[derive(Debug, Clone)]
pub struct Entry<What> {
    pub what: What,
    pub costs: [Cost; 2],
    pub change: Change,
}

#[derive(Debug, Clone)]
pub struct LinePair {
    pub owner: Owner,
    /// `None` on the side that lacks it.
    pub lines: [Option<Line>; 2],
    /// The binary changed, so the two may not be the same line.
    pub is_guess: bool,
}

/// Each list has the changes beyond noise first, and then the largest first.
pub struct Diff {
    pub judge: Judge,
    pub totals: [Cost; 2],
    pub programs: Vec<Entry<Arc<str>>>,
    pub functions: Vec<Entry<Owner>>,
    pub lines: Vec<Entry<LinePair>>,
    pub notices: Vec<Notice>,
}

impl Diff {
    /// Neither tally may be empty.
    pub fn new(old: Tally, new: Tally, is_absolute: bool) -> Self {
        let totals = [old.total, new.total];
        let programs = side_by_side([old.programs, new.programs]);
        let (mut functions, mut lines) = (Vec::new(), Vec::new());
        for (owner, [old, new]) in side_by_side([old.functions, new.functions]) {
            lines.extend(pair_lines(&owner, &old, &new));
            functions.push((owner, [old.own, new.own]));
        }
        functions.retain(|(_, costs)| has_cost(costs));
        lines.retain(|(_, costs)| has_cost(costs));

        let judge = Judge::new(totals, is_absolute);
        let notices = [rebuilt_notice(&lines), total_notice(totals).filter(|_| !is_absolute)];
        let judge_of_all = judge.among(programs.len() + functions.len() + lines.len());
        Self {
            judge,
            totals,
            programs: judged(judge_of_all, programs),
            functions: judged(judge_of_all, functions),
            lines: judged(judge_of_all, lines),
            notices: notices.into_iter().flatten().collect(),
        }
    }
}

fn has_cost(costs: &[Cost; 2]) -> bool {
    costs.iter().any(|cost| cost.period > 0)
}

fn side_by_side<Key: Ord, Value: Default>(
    sides: [BTreeMap<Key, Value>; 2],
) -> BTreeMap<Key, [Value; 2]> {
    let mut both: BTreeMap<Key, [Value; 2]> = BTreeMap::new();
    for (side, values) in sides.into_iter().enumerate() {
        for (key, value) in values {
            both.entry(key).or_default()[side] = value;
        }
    }
    both
}

fn pair_lines(
    owner: &Owner,
    old: &FunctionTally,
    new: &FunctionTally,
) -> Vec<(LinePair, [Cost; 2])> {
    // If one side ran the function but lacks its lines, all the other's would look new.
    if [old, new].iter().any(|side| side.own.period > 0 && side.lines.is_empty()) {
        return Vec::new();
    }
    let is_guess = !old.lines.is_empty() && !new.lines.is_empty() && old.build_id != new.build_id;
    let partners = if owner.program.is_some() {
        align::align(&old.texts(), &new.texts())
    } else {
        let places: BTreeMap<_, _> =
            new.lines.keys().map(|line| new.place(line)).zip(0..).collect();
        old.lines.keys().map(|line| places.get(&old.place(line)).copied()).collect()
    };
    let mut unpaired: Vec<_> = new.lines.iter().map(Some).collect();
    let mut pairs: Vec<_> = old
        .lines
        .iter()
        .zip(partners)
        .map(|(old, new)| [Some(old), new.and_then(|new| unpaired[new].take())])
        .collect();
    pairs.extend(unpaired.into_iter().flatten().map(|new| [None, Some(new)]));
    let described = pairs.into_iter().map(|pair| {
        let lines = pair.map(|side| side.map(|(line, _)| line.clone()));
        let costs = pair.map(|side| side.map(|(_, cost)| *cost).unwrap_or_default());
        (LinePair { owner: owner.clone(), lines, is_guess }, costs)
    });
    described.collect()
}

fn judged<What>(
    judge: Judge,
    costs: impl IntoIterator<Item = (What, [Cost; 2])>,
) -> Vec<Entry<What>> {
    let entry = |(what, costs): (What, [Cost; 2])| Entry {
        what,
        costs,
        change: judge.change(costs[0], costs[1]),
    };
    let mut entries: Vec<_> = costs.into_iter().map(entry).collect();
    entries.sort_by(|Entry { change: a, .. }, Entry { change: b, .. }| {
        a.is_noise().cmp(&b.is_noise()).then(b.delta.abs().total_cmp(&a.delta.abs()))
    });
    entries
}

fn rebuilt_notice(lines: &[(LinePair, [Cost; 2])]) -> Option<Notice> {
    let guesses = lines.iter().filter(|(pair, _)| pair.is_guess);
    let mut binaries: Vec<&str> = guesses.map(|(pair, _)| &*pair.owner.dso).collect();
    binaries.sort();
    binaries.dedup();
    let text = format!(
        "{} changed between the recordings, and only BPF programs carry their source: lines are \
         matched by their distance from the start of their function, so trust the functions first",
        binaries.join(", ")
    );
    (!binaries.is_empty()).then(|| Notice::warning("diff-lines-by-number", text))
}

fn total_notice(totals: [Cost; 2]) -> Option<Notice> {
    let change = Judge::new(totals, true).change(totals[0], totals[1]);
    let text = format!(
        "the total changed by {:+.0}%, which shares cannot show; if both runs did the same work, use --absolute",
        change.delta
    );
    (!change.is_noise()).then(|| Notice::note("diff-total-changed", text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Total;

    /// One native function, with all its cost on one line if it has debug information.
    fn tally(build: u8, line: Option<u32>) -> Tally {
        let cost = Cost::from(Total { samples: 1000, period: 1000 });
        let mut function = FunctionTally::default();
        (function.own, function.build_id) = (cost, Some(vec![build]));
        let line = line.map(|number| Line { file: "a.c".into(), number, text: None });
        function.lines.extend(line.map(|line| (line, cost)));
        let owner = Owner { dso: "a".into(), program: None, symbol: "f".into() };
        Tally { total: cost, functions: [(owner, function)].into(), ..Tally::default() }
    }

    #[test]
    fn lines_that_only_one_side_knows_did_not_grow() {
        assert!(Diff::new(tally(1, None), tally(1, Some(5)), false).lines.is_empty());
    }

    #[test]
    fn lines_of_a_rebuilt_binary_are_guesses() {
        for (build, is_guess) in [(1, false), (2, true)] {
            let diff = Diff::new(tally(1, Some(5)), tally(build, Some(6)), false);
            assert_eq!(diff.lines[0].what.is_guess, is_guess);
            assert_eq!(diff.notices.len(), usize::from(is_guess));
        }
    }
}

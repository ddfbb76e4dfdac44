//! What changed between old and new recordings, by BPF program, function and source line.

mod align;
mod noise;

mod work;

mod per_run;
mod rebuilt;
mod tree;

mod side;

mod by_line;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use by_line::{LineCost, ProgramLines};
pub use noise::{Change, Cost, Costs, NoiseTest};
use rebuilt::{Binaries, about, lines_notice};
use side::{FunctionCosts, Side};
pub use side::{FunctionName, Line};
pub use tree::tree;
pub use work::{Basis, Run};

use crate::function::FramePolicy;
use crate::{Notice, NoticeCode};

/// One thing, with its old and its new cost.
#[derive(Debug, Clone)]
pub struct Entry<What> {
    pub what: What,
    pub costs: [Costs; 2],
    pub change: Change,
}

#[derive(Debug, Clone)]
pub struct Program {
    pub name: Arc<str>,
    /// If it has these, its change is in percent of the old one, and not of the profile.
    pub nanoseconds_per_run: Option<[f64; 2]>,
}

#[derive(Debug, Clone)]
pub struct LinePair {
    pub function: FunctionName,
    /// `None` on the side that lacks it.
    pub lines: [Option<Line>; 2],
    /// The binary changed, so the two may not be the same line.
    pub is_guess: bool,
}

/// What the user wants to compare.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    Shares,
    /// Costs, on the basis that suits the recordings.
    Costs,
    /// Costs, of recordings that are known to have done the same work.
    Totals,
}

/// Each list has the changes beyond noise first, and then the largest first.
pub struct Diff {
    pub basis: Basis,
    pub test: NoiseTest,
    pub policy: FramePolicy,
    pub totals: [Costs; 2],
    pub programs: Vec<Entry<Program>>,
    pub functions: Vec<Entry<FunctionName>>,
    pub lines: Vec<Entry<LinePair>>,
    pub notices: Vec<Notice>,
}

impl Diff {
    /// `sides` is the old recordings and the new ones. Each side has one at least, and each
    /// recording has a cost.
    pub fn new(sides: &mut [Vec<Run>; 2], measure: Measure, policy: FramePolicy) -> Self {
        let recordings = sides.iter().flatten().map(Run::recording);
        crate::programs::make_names_comparable(recordings.collect());
        let (rebuilt, policy) = (rebuilt::stripped(sides), side::common_policy(sides, policy));
        let is_exact = sides.iter().flatten().all(Run::is_exact);
        let compare = |sides: &[Vec<Run>; 2], basis| {
            let sums = sides.each_ref().map(|runs| Side::new(runs, policy, &rebuilt));
            let mut diff = Self::of_sides(sums, basis, is_exact);
            diff.notices
                .extend(rebuilt::stripped_notice(&rebuilt).map(|it| about(sides, &rebuilt, it)));
            let guessed = diff.rebuilt_binaries();
            diff.notices.extend(lines_notice(&guessed).map(|it| about(sides, &guessed, it)));
            diff.policy = policy;
            diff
        };
        let basis = match measure {
            // Counts need no clock to be set side by side, and shares would hide what changed.
            _ if is_exact => return compare(sides, Basis::Total),
            Measure::Shares | Measure::Costs if work::are_of_spans(sides) => Basis::Span,
            Measure::Shares => return compare(sides, Basis::Share),
            Measure::Costs => work::basis_of_costs(sides),
            Measure::Totals => Basis::Total,
        };
        work::weigh(sides, basis);
        let per_run = per_run::weigh(sides);
        let mut diff = compare(sides, basis);
        let is_equally_long = work::are_equally_long(sides);
        if measure == Measure::Costs
            && basis != Basis::Span
            && sides[0][0].selection.view != Some(crate::selection::View::CriticalPath)
            && !per_run.are_the_work
            && let Some(ratio) = diff.work_in_fixed_time(is_equally_long)
        {
            sides[1].iter_mut().for_each(|run| run.weights.rest /= ratio);
            diff = compare(sides, Basis::Typical);
            diff.notices.push(estimate_notice(ratio));
        } else if basis == Basis::Second && !is_equally_long {
            let text = "the recordings differ in length, so costs are compared for each second; if \
                they did the same work, use --absolute";
            diff.notices.push(Notice::note(NoticeCode::DiffPerSecond, text));
        }
        let is_per_run = |name: &Arc<str>| per_run.programs.iter().any(|it| it.what.name == *name);
        diff.programs.retain(|program| !is_per_run(&program.what.name));
        diff.programs.extend(per_run.programs);
        sort(&mut diff.programs);
        diff
    }

    pub fn total(&self) -> Change {
        self.test.change(&self.totals)
    }

    /// Those whose lines are matched by guesses.
    fn rebuilt_binaries(&self) -> Binaries {
        let guesses = self.lines.iter().filter(|line| line.what.is_guess);
        guesses.map(|line| line.what.function.dso.clone()).collect()
    }

    fn of_sides([old, new]: [Side; 2], basis: Basis, is_exact: bool) -> Self {
        let totals = [old.total, new.total];
        let programs = side_by_side([old.programs, new.programs]);
        let (mut functions, mut lines) = (Vec::new(), Vec::new());
        for (name, [old, new]) in side_by_side([old.functions, new.functions]) {
            lines.extend(pair_lines(&name, &old, &new));
            functions.push((name, [old.own, new.own]));
        }
        functions.retain(|(_, costs)| has_cost(costs));
        lines.retain(|(_, costs)| has_cost(costs));

        let is_absolute = basis != Basis::Share;
        let notices = total_notice(&totals).filter(|_| !is_absolute).into_iter().collect();
        let test = NoiseTest::new(totals.clone(), is_absolute).exact(is_exact);
        let test_of_all = test.among(programs.len() + functions.len() + lines.len());
        let program = |(name, costs)| (Program { name, nanoseconds_per_run: None }, costs);
        Self {
            basis,
            test,
            policy: FramePolicy::default(),
            totals,
            programs: judged(&test_of_all, programs.into_iter().map(program)),
            functions: judged(&test_of_all, functions),
            lines: judged(&test_of_all, lines),
            notices,
        }
    }

    /// In a fixed time, what one function saves the others spend on more work. Where a growth is
    /// offset like that, returns how many times as much work the new side seems to have done.
    fn work_in_fixed_time(&self, is_equally_long: bool) -> Option<f64> {
        let total = self.total();
        let is_fixed = self.basis == Basis::Second
            || is_equally_long
            || work::are_alike([total.old, total.new]);
        let shares = NoiseTest::new(self.totals.clone(), false).among(self.functions.len());
        let grown = self.functions.iter().filter(|it| is_fixed && it.change.delta > 0.0);
        let grown = grown.filter(|function| !shares.change(&function.costs).is_noise());
        let growth = grown.map(|function| function.change.delta).max_by(f64::total_cmp)?;
        let costs = self.functions.iter().map(|it| (it.change.old, it.change.new));
        let ratio = work::typical_ratio(costs);
        // If the total fell too, most functions may simply be faster, which is not less work.
        let is_offset = total.delta < growth / 2.0 && (ratio > 1.0 || total.delta > -growth / 2.0);
        (is_offset && !work::are_alike([1.0, ratio])).then_some(ratio)
    }
}

fn has_cost(costs: &[Costs; 2]) -> bool {
    costs.iter().any(|costs| costs.sum().period > 0)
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
    name: &FunctionName,
    old: &FunctionCosts,
    new: &FunctionCosts,
) -> Vec<(LinePair, [Costs; 2])> {
    // If one side ran the function but lacks its lines, all the other's would look new.
    if [old, new].iter().any(|side| side.own.sum().period > 0 && side.lines.is_empty()) {
        return Vec::new();
    }
    let is_rebuilt = old.build_ids.union(&new.build_ids).count() > 1;
    let is_guess = !old.lines.is_empty() && !new.lines.is_empty() && is_rebuilt;
    let partners = if name.program.is_some() {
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
        let costs = pair.map(|side| side.map(|(_, costs)| costs.clone()).unwrap_or_default());
        (LinePair { function: name.clone(), lines, is_guess }, costs)
    });
    described.collect()
}

fn judged<What>(
    test: &NoiseTest,
    costs: impl IntoIterator<Item = (What, [Costs; 2])>,
) -> Vec<Entry<What>> {
    let entry = |(what, costs)| Entry { what, change: test.change(&costs), costs };
    let mut entries: Vec<_> = costs.into_iter().map(entry).collect();
    sort(&mut entries);
    entries
}

fn sort<What>(entries: &mut [Entry<What>]) {
    entries.sort_by(|Entry { change: a, .. }, Entry { change: b, .. }| {
        a.is_noise().cmp(&b.is_noise()).then(b.delta.abs().total_cmp(&a.delta.abs()))
    });
}

fn estimate_notice(ratio: f64) -> Notice {
    let text = format!(
        "some functions took the time that others gave up, and the recordings do not say how much \
         work was done; the typical function suggests {ratio:.2} times the old work, so the new \
         costs are divided by that. If the work was the same, use --absolute"
    );
    Notice::warning(NoticeCode::DiffWorkEstimated, text)
}

fn total_notice(totals: &[Costs; 2]) -> Option<Notice> {
    let change = NoiseTest::new(totals.clone(), true).change(totals);
    let text = format!(
        "the total changed by {:+.0}%, which shares cannot show; if both runs did the same work, use --absolute",
        change.delta
    );
    (!change.is_noise()).then(|| Notice::note(NoticeCode::DiffTotalChanged, text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Total;

    /// One native function, with all its cost on one line if it has debug information.
    fn side(build: u8, line: Option<u32>) -> Side {
        let cost = Costs::from_iter([Total { samples: 1000, period: 1000 }.into()]);
        let mut function = FunctionCosts::default();
        (function.own, function.build_ids) = (cost.clone(), [Some(vec![build])].into());
        let line = line.map(|number| Line { file: "a.c".into(), number, text: None });
        function.lines.extend(line.map(|line| (line, cost.clone())));
        let name =
            FunctionName { dso: "a".into(), program: None, symbol: "f".into(), inlined: false };
        Side { total: cost, functions: [(name, function)].into(), ..Side::default() }
    }

    #[test]
    fn lines_that_only_one_side_knows_did_not_grow() {
        assert!(
            Diff::of_sides([side(1, None), side(1, Some(5))], Basis::Share, false).lines.is_empty()
        );
    }

    #[test]
    fn lines_of_a_rebuilt_binary_are_guesses() {
        for (build, is_guess) in [(1, false), (2, true)] {
            let diff =
                Diff::of_sides([side(1, Some(5)), side(build, Some(6))], Basis::Share, false);
            assert_eq!(diff.lines[0].what.is_guess, is_guess);
            assert_eq!(lines_notice(&diff.rebuilt_binaries()).is_some(), is_guess);
        }
    }
}

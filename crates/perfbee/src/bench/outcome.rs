//! All that a benchmark found, for the text and the JSON to show.

use std::fmt::Display;
use std::path::Path;

use analysis::diff::{LineCost, ProgramLines};
use analysis::{Estimate, Notice, NoticeCode};
use capture::bench::{Bench, Census, Differences, Hook, SlowPacket, Tally};

const SLOWEST: usize = 5;

pub struct Outcome {
    pub pcap: String,
    pub hook: Hook,
    pub census: Census,
    /// One, or the old and the new.
    pub sides: Vec<Side>,
    /// In percent.
    pub change: Option<Estimate>,
    pub differences: Differences,
    pub notices: Vec<Notice>,
}

pub struct Side {
    pub object: String,
    pub program: String,
    pub passes: u64,
    pub rounds: usize,
    /// Nanoseconds a packet.
    pub time: Estimate,
    call: f64,
    /// The most frequent first.
    pub verdicts: Vec<Verdict>,
    pub slowest: Vec<SlowPacket>,
    pub lines: ProgramLines,
}

pub struct Verdict {
    pub name: String,
    pub packets: u64,
    pub time: Estimate,
}

/// In nanoseconds a packet.
pub struct LineChange<'a> {
    /// `None` on the side that lacks it.
    pub lines: [Option<&'a LineCost>; 2],
    pub times: [f64; 2],
    pub noise: f64,
}

pub fn change(tallies: &[&Tally]) -> Option<Estimate> {
    let [old, new] = tallies else { return None };
    Some(Estimate::of_change(&old.rounds, &new.rounds))
}

pub fn direction(change: &Estimate) -> &'static str {
    match change.value > 0.0 {
        _ if change.contains(0.0) => "noise",
        true => "slower",
        false => "faster",
    }
}

pub fn notices(bench: &Bench, differences: &Differences) -> Vec<Notice> {
    let (mut notices, census) = (bench.notices().to_vec(), bench.census());
    if differences.count > 0 {
        let text = format!(
            "the two programs treat {} of {} packets differently, so they do not do the same work",
            differences.count, census.run
        );
        notices.push(Notice::warning(NoticeCode::BenchOutputsDiffer, text));
    }
    notices
}

impl Outcome {
    pub fn new(bench: &Bench, pcap: &Path, differences: Differences) -> Self {
        let side = |(index, tally): (usize, &&Tally)| {
            let verdicts = tally.verdicts.iter().map(|it| Verdict {
                name: it.name.clone(),
                packets: it.packets,
                time: Estimate::of_times(&it.rounds),
            });
            let mut verdicts: Vec<_> = verdicts.collect();
            verdicts.sort_by_key(|verdict| std::cmp::Reverse(verdict.packets));
            Side {
                object: bench.subject(index).file.path().display().to_string(),
                program: bench.subject(index).program.clone(),
                passes: tally.passes,
                rounds: tally.rounds.len(),
                time: Estimate::of_times(&tally.rounds),
                call: tally.call,
                verdicts,
                slowest: bench.slowest(index, SLOWEST),
                lines: ProgramLines::default(),
            }
        };
        Self {
            pcap: pcap.display().to_string(),
            hook: bench.hook(),
            census: bench.census(),
            sides: bench.tallies().iter().enumerate().map(side).collect(),
            change: change(&bench.tallies()),
            notices: notices(bench, &differences),
            differences,
        }
    }

    pub fn lacks_lines(&mut self, why: impl Display) {
        self.notices
            .push(Notice::note(NoticeCode::BenchNoLines, format!("no lines are shown: {why}")));
    }

    pub fn judge(&mut self, limit: f64) {
        let Some(change @ Estimate { value, low, high }) = self.change else { return };
        let text =
            format!("the time per packet changed by {value:+.1}% ({low:+.1}% to {high:+.1}%)");
        if value > limit && !change.contains(0.0) {
            let text = format!("{text}, above the limit of {limit}%");
            self.notices.push(Notice::warning(NoticeCode::DiffRegression, text));
        } else if high > limit {
            let text =
                format!("{text}, which may be above the limit of {limit}%; raise --duration");
            self.notices.push(Notice::warning(NoticeCode::DiffInconclusive, text));
        }
    }

    /// The largest first.
    pub fn line_changes(&self) -> Vec<LineChange<'_>> {
        let [old, new] = &self.sides[..] else { return Vec::new() };
        let changes = old.lines.pairs(&new.lines).into_iter().map(|lines| {
            let [old, new] = [(old, lines[0]), (new, lines[1])]
                .map(|(side, line)| line.map_or((0.0, 0.0), |line| side.line_time(line)));
            // Of many lines, some stray by two standard errors.
            let drift = old.0 * self.change.map_or(0.0, |it| it.margin()) / 100.0;
            LineChange { lines, times: [old.0, new.0], noise: 3.0 * (old.1 + new.1).sqrt() + drift }
        });
        let mut changes: Vec<_> = changes.filter(|it| it.times != [0.0; 2]).collect();
        changes.sort_by(|a, b| b.delta().abs().total_cmp(&a.delta().abs()));
        changes
    }
}

impl Side {
    /// Nanoseconds a packet, and their variance.
    pub fn line_time(&self, line: &LineCost) -> (f64, f64) {
        let (share, variance) = self.lines.share(line);
        let own = (self.time.value - self.call).max(0.0);
        (share * own, variance * own * own)
    }
}

impl LineChange<'_> {
    pub fn delta(&self) -> f64 {
        self.times[1] - self.times[0]
    }

    pub fn is_noise(&self) -> bool {
        self.delta().abs() <= self.noise
    }
}

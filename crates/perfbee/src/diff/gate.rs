//! `--fail-above`.

use analysis::diff::{Change, Diff};
use analysis::{Notice, NoticeCode};
use anyhow::{Result, bail};

use super::counts::Whole;
use super::text;

/// A program that ran without counters would pass for one that did no work.
pub fn check_counted(diff: &Diff) -> Result<()> {
    match diff.notices.iter().find(|it| it.warning && it.code == NoticeCode::BpfNotCounted) {
        Some(notice) => bail!("--fail-above cannot judge incomplete counts: {}", notice.text),
        None => Ok(()),
    }
}

/// Names the largest growth above the limit. One beyond noise comes before one that may be chance.
pub fn judge(diff: &Diff, limit: f64, exact: Option<Whole>) -> Option<Notice> {
    let above = changes(diff).filter(|(.., change)| change.delta > limit);
    let (name, whole, change) = above.max_by(|(.., a), (.., b)| {
        b.is_noise().cmp(&a.is_noise()).then(a.delta.total_cmp(&b.delta))
    })?;
    let text = match exact.map(|exact| exact.counts(&change)) {
        Some([old, new, delta]) => {
            format!(
                "{name} grew by {delta}, from {old} to {new}, above the limit of {limit}% of {whole}"
            )
        }
        None => {
            format!("{name} grew by {:.2}% of {whole}, above the limit of {limit}%", change.delta)
        }
    };
    let doubt = match (change.is_noise(), diff.test.is_single() && !diff.test.is_exact()) {
        (false, false) => return Some(Notice::warning(NoticeCode::DiffRegression, text)),
        (false, true) => {
            let text = format!("{text}, unless the machine's speed changed by more than half");
            return Some(Notice::warning(NoticeCode::DiffRegression, text));
        }
        (true, false) => "more or longer recordings may tell",
        (true, true) => {
            "one recording a side cannot show how much runs differ, so give several with --old and --new"
        }
    };
    let text = format!("{text} but within the noise of ±{:.2}; {doubt}", change.noise);
    Some(Notice::warning(NoticeCode::DiffInconclusive, text))
}

/// What changed, what its figures are percentages of, and the change. Lines come last, so that
/// they win a tie: they say the most.
fn changes(diff: &Diff) -> impl Iterator<Item = (String, &'static str, Change)> {
    const PROFILE: &str = "the old total";
    let total = ("the total".to_owned(), PROFILE, diff.total());
    let programs = diff.programs.iter().map(|entry| {
        let whole = entry.what.nanoseconds_per_run.map_or(PROFILE, |_| "its time per run");
        (entry.what.name.to_string(), whole, entry.change)
    });
    let functions = diff.functions.iter().map(|it| (it.what.symbol.clone(), PROFILE, it.change));
    let lines = diff.lines.iter().filter(|entry| !entry.what.is_guess);
    let lines = lines.map(|entry| (text::place(&entry.what), PROFILE, entry.change));
    [total].into_iter().chain(programs).chain(functions).chain(lines)
}

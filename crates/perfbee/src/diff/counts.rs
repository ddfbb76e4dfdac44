//! The figures of exact recordings, in which a percentage would hide a small change.

use analysis::diff::{Change, Diff};

/// The old total, of which a change holds percentages. Several recordings give their mean.
#[derive(Clone, Copy)]
pub struct Whole(f64);

impl Whole {
    /// `None` for sampled recordings.
    pub fn of(diff: &Diff, old_runs: usize) -> Option<Self> {
        diff.test.is_exact().then(|| Self(diff.totals[0].sum().period as f64 / old_runs as f64))
    }

    /// The old count, the new one and their difference.
    pub fn counts(self, change: &Change) -> [f64; 3] {
        // A mean may have a fraction.
        let count = |percent: f64| (percent * self.0).round() / 100.0;
        [change.old, change.new, change.delta].map(count)
    }
}

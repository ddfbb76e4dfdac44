//! Whether two costs differ by more than two runs of one program would.

use std::ops::AddAssign;

use crate::{Row, Total};

/// The most often that chance may mark any row at all of a comparison.
const FALSE_ALARM: f64 = 0.001;
/// Runs also differ in clock speed, caches and alignment, which more samples do not cure. This
/// part of a cost is allowed for that.
const DRIFT: f64 = 0.1;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Cost {
    pub samples: u64,
    pub period: u64,
    /// The sum of each sample's squared period, which is the variance of `period`.
    squares: f64,
}

impl Cost {
    pub fn of(row: &Row) -> Self {
        Total { samples: row.samples, period: row.period }.into()
    }
}

/// The samples are taken to weigh the same.
impl From<Total> for Cost {
    fn from(Total { samples, period }: Total) -> Self {
        Self { samples, period, squares: (period as f64).powi(2) / samples.max(1) as f64 }
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.period = self.period.saturating_add(other.period);
        self.squares += other.squares;
    }
}

/// All in percent: of each profile's own total, or of the old total if the judge is absolute.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Change {
    pub old: f64,
    pub new: f64,
    pub delta: f64,
    /// The largest `delta`, either way, that means nothing.
    pub noise: f64,
}

impl Change {
    pub fn is_noise(&self) -> bool {
        self.delta.abs() <= self.noise
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Judge {
    totals: [Cost; 2],
    is_absolute: bool,
    standard_errors: f64,
}

impl Judge {
    /// Neither total may be 0.
    pub fn new(totals: [Cost; 2], is_absolute: bool) -> Self {
        Self { totals, is_absolute, standard_errors: 0.0 }.among(1)
    }

    /// The more rows are compared, the further one of them strays by chance.
    pub fn among(self, rows: usize) -> Self {
        Self { standard_errors: (2.0 * (rows.max(1) as f64 / FALSE_ALARM).ln()).sqrt(), ..self }
    }

    pub fn change(&self, old: Cost, new: Cost) -> Change {
        let [old_total, new_total] = self.totals.map(|total| total.period as f64);
        let before = old.period as f64 / old_total;
        let after = new.period as f64 / if self.is_absolute { old_total } else { new_total };
        let (variance, drifting) = if self.is_absolute {
            ((old.squares + new.squares) / old_total.powi(2), before.max(after))
        } else {
            // A share near all of the profile can move only as far as the rest does.
            (self.variance_of_shares([old, new]), before.max(after).min(1.0 - before.min(after)))
        };
        let noise = self.standard_errors * variance.sqrt() + DRIFT * drifting;
        let [old, new, noise] = [before, after, noise].map(|part| 100.0 * part);
        Change { old, new, delta: new - old, noise }
    }

    /// The larger of two estimates: from the samples that each side has, which suits samples of
    /// unequal weight, and from their common share, which suits a side that has none.
    fn variance_of_shares(&self, costs: [Cost; 2]) -> f64 {
        let sum = |costs: [Cost; 2]| costs[0].period as f64 + costs[1].period as f64;
        let common = sum(costs) / sum(self.totals);
        let (mut apart, mut pooled) = (0.0, 0.0);
        for (cost, total) in costs.into_iter().zip(self.totals) {
            let (share, scale) =
                (cost.period as f64 / total.period as f64, (total.period as f64).powi(2));
            let outside = (total.squares - cost.squares).max(0.0);
            apart += ((1.0 - share).powi(2) * cost.squares + share.powi(2) * outside) / scale;
            pooled += common * (1.0 - common) * total.squares / scale;
        }
        apart.max(pooled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(count: u64, period: u64) -> Cost {
        Total { samples: count, period: count * period }.into()
    }

    #[test]
    fn the_same_shift_is_noise_in_few_samples_and_a_change_in_many() {
        let shift = |total| {
            let judge = Judge::new([samples(total, 1); 2], false);
            judge.change(samples(total * 3 / 10, 1), samples(total * 4 / 10, 1))
        };
        assert!(shift(100).is_noise());
        assert!(!shift(10_000).is_noise());
        assert!((shift(10_000).delta - 10.0).abs() < 1e-9);
    }

    #[test]
    fn a_longer_run_changes_costs_but_not_shares() {
        let totals = [samples(10_000, 5), samples(20_000, 5)];
        let change =
            |absolute| Judge::new(totals, absolute).change(samples(5000, 5), samples(10_000, 5));
        assert_eq!((change(false).delta, change(true).delta), (0.0, 50.0));
        assert!(change(false).is_noise() && !change(true).is_noise());
    }

    #[test]
    fn one_heavy_sample_is_not_evidence() {
        let (light, heavy) = (samples(10_000, 1), samples(1, 5000));
        let mut with_heavy = light;
        with_heavy += heavy;
        assert!(Judge::new([light, with_heavy], false).change(Cost::default(), heavy).is_noise());
    }
}

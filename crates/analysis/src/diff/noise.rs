//! Whether two costs differ by more than two runs of one program would.

use std::ops::AddAssign;

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use crate::{Row, Total};

/// With one recording a side: the most often that sampling may mark any row of a comparison.
const SAMPLING_FALSE_ALARM: f64 = 0.001;
/// With several: the most often that chance may call any row of one list grown.
const FALSE_ALARM: f64 = 0.01;
/// Runs also differ in clock speed, caches and neighbours, and one recording cannot show by how
/// much. These parts of a share and of a cost are allowed for that.
const SHARE_DRIFT: f64 = 0.1;
const COST_DRIFT: f64 = 0.5;
/// With fewer degrees of freedom, a spread says less than those allowances do.
const ENOUGH_FREEDOM: usize = 4;

/// What one thing cost in one recording.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Cost {
    pub samples: u64,
    pub period: u64,
    /// The period, had the recording done as much work as the old ones.
    pub(super) weighted: f64,
    /// The sum of each sample's squared part of `weighted`, which is the variance of that.
    squares: f64,
}

impl Cost {
    pub fn of(row: &Row) -> Self {
        row.total().into()
    }

    pub(super) fn times(self, weight: f64) -> Self {
        Self { weighted: self.weighted * weight, squares: self.squares * weight * weight, ..self }
    }

    /// The same samples, judged by a figure that is the mean of `observations`.
    pub(super) fn measured_as(self, figure: f64, observations: f64) -> Self {
        Self { weighted: figure, squares: figure * figure / observations.max(1.0), ..self }
    }
}

/// The samples are taken to weigh the same.
impl From<Total> for Cost {
    fn from(Total { samples, period }: Total) -> Self {
        Self { samples, period, ..Self::default() }.measured_as(period as f64, samples as f64)
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.period = self.period.saturating_add(other.period);
        self.weighted += other.weighted;
        self.squares += other.squares;
    }
}

/// What one thing cost in each recording of a side.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Costs(Vec<Cost>);

impl Costs {
    pub fn add(&mut self, recording: usize, cost: Cost) {
        *crate::slot(&mut self.0, recording) += cost;
    }

    pub fn get(&self, recording: usize) -> Cost {
        self.0.get(recording).copied().unwrap_or_default()
    }

    pub fn sum(&self) -> Cost {
        let mut sum = Cost::default();
        self.0.iter().for_each(|&cost| sum += cost);
        sum
    }
}

impl FromIterator<Cost> for Costs {
    fn from_iter<I: IntoIterator<Item = Cost>>(costs: I) -> Self {
        Self(costs.into_iter().collect())
    }
}

/// Means in percent: of each recording's own total, or of the old total if the test is absolute.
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

#[derive(Debug, Clone)]
pub struct NoiseTest {
    totals: [Costs; 2],
    is_absolute: bool,
    rows: usize,
    false_alarm: f64,
    is_exact: bool,
}

impl NoiseTest {
    /// Each side's totals have an entry for each of its recordings.
    pub fn new(totals: [Costs; 2], is_absolute: bool) -> Self {
        Self { totals, is_absolute, rows: 1, false_alarm: FALSE_ALARM, is_exact: false }
    }

    /// For costs that were counted, and not sampled: any change is one.
    pub(super) fn exact(self, is_exact: bool) -> Self {
        Self { is_exact, ..self }
    }

    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    /// The more rows are compared, the further one of them strays by chance.
    pub fn among(&self, rows: usize) -> Self {
        Self { rows: rows.max(1), ..self.clone() }
    }

    /// For one of several things that are each their own total.
    pub(super) fn one_of(&self, wholes: usize) -> Self {
        Self { false_alarm: self.false_alarm / wholes.max(1) as f64, ..self.among(wholes) }
    }

    /// Whether it has only one recording a side, and so no spread to go by.
    pub fn is_single(&self) -> bool {
        self.totals.iter().all(|side| side.0.len() == 1)
    }

    pub fn change(&self, costs: &[Costs; 2]) -> Change {
        let parts = [0, 1].map(|side| self.parts(side, &costs[side]));
        let [before, after] = [0, 1].map(|side| mean(&parts[side]));
        let sampling_error = self.sampling_variance(costs).sqrt();
        let drift = if self.is_absolute {
            COST_DRIFT * before.min(after)
        } else {
            // A share near all of the profile can move only as far as the rest does.
            SHARE_DRIFT * before.max(after).min(1.0 - before.min(after))
        };
        let noise = if self.is_exact {
            // The mean of equal figures can be off in its last bits.
            let is_rounding = (after - before).abs() <= 8.0 * f64::EPSILON * before;
            let after = if is_rounding { before } else { after };
            let (old, new) = (100.0 * before, 100.0 * after);
            return Change { old, new, delta: new - old, noise: 0.0 };
        } else if self.is_single() {
            (2.0 * (self.rows as f64 / SAMPLING_FALSE_ALARM).ln()).sqrt() * sampling_error + drift
        } else {
            let [old_total, new_total] =
                [0, 1].map(|side| mean(&self.parts(side, &self.totals[side])));
            let share = (before + after) / (old_total + new_total).max(f64::MIN_POSITIVE);
            self.noise_of_several(&parts, share, sampling_error, drift)
        };
        let [old, new, noise] = [before, after, noise].map(|part| 100.0 * part);
        Change { old, new, delta: new - old, noise }
    }

    /// Student's test. The rows of a list divide its false alarms by their shares, so a thousand
    /// small rows do not blunt the test of a large one.
    fn noise_of_several(
        &self,
        parts: &[Vec<f64>; 2],
        share: f64,
        sampling_error: f64,
        drift: f64,
    ) -> f64 {
        let chance = self.false_alarm * share.clamp(1e-6, 1.0);
        let freedom = parts[0].len() + parts[1].len() - 2;
        let squared_deviations = |parts: &Vec<f64>| {
            let mean = mean(parts);
            parts.iter().map(|part| (part - mean).powi(2)).sum::<f64>()
        };
        let variance = parts.iter().map(squared_deviations).sum::<f64>() / freedom as f64;
        let error = parts.iter().map(|side| variance / side.len() as f64).sum::<f64>().sqrt();
        let student = StudentsT::new(0.0, 1.0, freedom as f64).expect("there are three recordings");
        let normal_errors = -Normal::standard().inverse_cdf(chance);
        let mut noise = -student.inverse_cdf(chance) * error;
        if freedom < ENOUGH_FREEDOM {
            noise = noise.min(drift + normal_errors * error.max(sampling_error));
        }
        // A few small counts can agree by chance, so no spread is believed below that of sampling.
        noise.max(normal_errors * sampling_error)
    }

    fn parts(&self, side: usize, costs: &Costs) -> Vec<f64> {
        let part = |recording| costs.get(recording).weighted / self.whole(side, recording);
        (0..self.totals[side].0.len()).map(part).collect()
    }

    /// What counts as 100% in one recording.
    fn whole(&self, side: usize, recording: usize) -> f64 {
        let whole = match self.is_absolute {
            true => self.totals[0].sum().weighted / self.totals[0].0.len() as f64,
            false => self.totals[side].get(recording).weighted,
        };
        // A machine that only idled has samples, but no cost.
        if whole > 0.0 { whole } else { 1.0 }
    }

    /// Of the difference between the sides' means.
    fn sampling_variance(&self, costs: &[Costs; 2]) -> f64 {
        let sums = [costs[0].sum(), costs[1].sum()];
        if !self.is_absolute {
            return variance_of_shares(sums, [self.totals[0].sum(), self.totals[1].sum()]);
        }
        let [old, new] = [0, 1].map(|side| self.totals[side].0.len() as f64);
        let apart = sums[0].squares / (old * old) + sums[1].squares / (new * new);
        // This suits a side with few recordings, in which the row has no samples.
        let pooled = (sums[0].squares + sums[1].squares) / (old * new);
        apart.max(pooled) / self.whole(0, 0).powi(2)
    }
}

pub(super) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The larger of two estimates: from the samples that each side has, which suits samples of
/// unequal weight, and from their common share, which suits a side that has none.
fn variance_of_shares(costs: [Cost; 2], totals: [Cost; 2]) -> f64 {
    let sum = |costs: [Cost; 2]| costs[0].weighted + costs[1].weighted;
    let common = sum(costs) / sum(totals);
    let (mut apart, mut pooled) = (0.0, 0.0);
    for (cost, total) in costs.into_iter().zip(totals) {
        let (share, scale) = (cost.weighted / total.weighted, total.weighted.powi(2));
        let outside = (total.squares - cost.squares).max(0.0);
        apart += ((1.0 - share).powi(2) * cost.squares + share.powi(2) * outside) / scale;
        pooled += common * (1.0 - common) * total.squares / scale;
    }
    apart.max(pooled)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One recording for each count.
    fn samples(counts: &[u64], period: u64) -> Costs {
        counts.iter().map(|&samples| Total { samples, period: samples * period }.into()).collect()
    }

    /// Of a program with one function.
    fn change(old: &[u64], new: &[u64]) -> Change {
        let costs = [samples(old, 1), samples(new, 1)];
        NoiseTest::new(costs.clone(), true).change(&costs)
    }

    #[test]
    fn the_same_shift_is_noise_in_few_samples_and_a_change_in_many() {
        let shift = |total| {
            let test = NoiseTest::new([samples(&[total], 1), samples(&[total], 1)], false);
            test.change(&[samples(&[total * 3 / 10], 1), samples(&[total * 4 / 10], 1)])
        };
        assert!(shift(100).is_noise());
        assert!(!shift(10_000).is_noise());
        assert!((shift(10_000).delta - 10.0).abs() < 1e-9);
    }

    #[test]
    fn a_longer_run_changes_costs_but_not_shares() {
        let totals = [samples(&[10_000], 5), samples(&[20_000], 5)];
        let costs = [samples(&[5000], 5), samples(&[10_000], 5)];
        let change = |absolute| NoiseTest::new(totals.clone(), absolute).change(&costs);
        assert_eq!((change(false).delta, change(true).delta), (0.0, 50.0));
        assert!(change(false).is_noise() && !change(true).is_noise());
    }

    #[test]
    fn one_heavy_sample_is_not_evidence() {
        let (light, heavy) = (samples(&[10_000], 1), samples(&[1], 5000));
        let mut with_heavy = light.clone();
        with_heavy.add(0, heavy.sum());
        let test = NoiseTest::new([light, with_heavy], false);
        assert!(test.change(&[Costs::default(), heavy]).is_noise());
    }

    #[test]
    fn one_recording_a_side_proves_only_a_large_change() {
        assert!(change(&[1_000_000], &[1_400_000]).is_noise());
        assert!(!change(&[1000], &[2000]).is_noise());
        assert!(!change(&[1000, 1100], &[2500]).is_noise());
    }

    #[test]
    fn the_noise_of_several_is_students() {
        let old = [80_000, 90_000, 100_000, 110_000, 120_000];
        // The standard error is 10%, and 2.896 is the 99th percentile with 8 degrees of freedom.
        let change = change(&old, &old.map(|count| count + 30_000));
        assert!((change.noise - 28.96).abs() < 0.01 && !change.is_noise(), "{change:?}");
    }

    #[test]
    fn small_counts_that_agree_by_chance_are_not_evidence() {
        assert!(change(&[2, 2, 2], &[3, 3, 3]).is_noise());
    }

    /// A normal deviate.
    fn deviate(random: &mut fastrand::Rng) -> f64 {
        (0..12).map(|_| random.f64()).sum::<f64>() - 6.0
    }

    /// In how many of 100 trials anything grew, with five recordings a side. A program has one
    /// function of 5,000 samples and 100 that share as many. Each run, and each function in it,
    /// has its own speed.
    fn alarms(slowdown_of_first: f64, slowdown_of_rest: f64, spread: f64) -> usize {
        let mut random = fastrand::Rng::with_seed(1);
        let mut trial = || {
            let mut rows = vec![[Costs::default(), Costs::default()]; 101];
            let mut totals = [Costs::default(), Costs::default()];
            for (side, recording) in (0..10).map(|run| (run / 5, run % 5)) {
                let speed = (spread * deviate(&mut random)).exp();
                for (index, row) in rows.iter_mut().enumerate() {
                    let (usual, slowdown) = match index {
                        0 => (5000.0, slowdown_of_first),
                        _ => (964.0 / index as f64, slowdown_of_rest),
                    };
                    let own_speed = (spread / 2.0 * deviate(&mut random)).exp();
                    let expected = usual * speed * own_speed * [1.0, slowdown][side];
                    let count = (expected + expected.sqrt() * deviate(&mut random)) as u64;
                    let cost = samples(&[count], 1).sum();
                    row[side].add(recording, cost);
                    totals[side].add(recording, cost);
                }
            }
            let test = NoiseTest::new(totals.clone(), true);
            let mut changes = [&totals].into_iter().chain(&rows).map(|costs| test.change(costs));
            changes.any(|change| change.delta > change.noise)
        };
        (0..100).filter(|_| trial()).count()
    }

    #[test]
    fn chance_rarely_marks_any_of_many_rows_however_busy_the_machine() {
        for spread in [0.0, 0.05, 0.3] {
            let alarms = alarms(1.0, 1.0, spread);
            assert!(alarms <= 4, "{alarms} false alarms at a spread of {spread}");
        }
    }

    #[test]
    fn a_speed_up_is_no_growth_and_a_slowdown_of_30_percent_is() {
        assert!(alarms(0.25, 1.0, 0.06) <= 4);
        assert!(alarms(1.3, 1.0, 0.06) >= 90);
        assert!(alarms(1.3, 1.3, 0.06) >= 90);
    }
}

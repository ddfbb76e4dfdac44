//! A figure with its 95% interval, from several measurements on a machine that may be busy.

use statrs::distribution::{ContinuousCDF, StudentsT};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// Of times, which are above 0. What disturbs them multiplies them, so it works on logarithms.
    pub fn of_times(times: &[f64]) -> Self {
        Self::trimmed(times.iter().map(|time| time.ln()).collect()).map(f64::exp)
    }

    /// In percent, from pairs that were each measured together.
    pub fn of_change(old: &[f64], new: &[f64]) -> Self {
        let ratios: Vec<_> = old.iter().zip(new).map(|(old, new)| new / old).collect();
        Self::of_times(&ratios).map(|ratio| 100.0 * (ratio - 1.0))
    }

    /// The larger distance to an end of the interval.
    pub fn margin(&self) -> f64 {
        (self.high - self.value).max(self.value - self.low)
    }

    pub fn contains(&self, value: f64) -> bool {
        (self.low..=self.high).contains(&value)
    }

    fn map(self, change: impl Fn(f64) -> f64) -> Self {
        Self { value: change(self.value), low: change(self.low), high: change(self.high) }
    }

    /// The mean without the fifth at each end, and Tukey and McLaughlin's interval for it.
    fn trimmed(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let cut = values.len() / 5;
        let kept = &values[cut..values.len() - cut];
        let (count, value) = (kept.len() as f64, mean(kept));
        let Ok(students) = StudentsT::new(0.0, 1.0, count - 1.0) else {
            return Self { value, low: f64::NEG_INFINITY, high: f64::INFINITY };
        };
        let (least, most) = (kept[0], kept[kept.len() - 1]);
        let pulled_in: Vec<_> = values.iter().map(|it| it.max(least).min(most)).collect();
        let centre = mean(&pulled_in);
        let squares: f64 = pulled_in.iter().map(|it| (it - centre).powi(2)).sum();
        let margin = students.inverse_cdf(0.975) * (squares / (count * (count - 1.0))).sqrt();
        Self { value, low: value - margin, high: value + margin }
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_values_get_students_interval() {
        let found = Estimate::trimmed(vec![9.0, 10.0, 11.0]);
        assert!(found.value == 10.0 && (found.margin() - 2.484).abs() < 0.001, "{found:?}");
    }

    #[test]
    fn a_disturbed_round_and_a_drift_of_both_sides_hide_no_change() {
        let old: Vec<_> = (0..10).map(|round| 100.0 + 20.0 * f64::from(round)).collect();
        let mut new: Vec<_> = old.iter().map(|time| time * 1.15).collect();
        new[3] *= 4.0;
        let change = Estimate::of_change(&old, &new);
        assert!((change.value - 15.0).abs() < 1e-6 && change.margin() < 1e-6, "{change:?}");
    }
}

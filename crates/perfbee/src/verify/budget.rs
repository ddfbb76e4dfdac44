//! `--budget`.

use analysis::verifier::Summary;

use crate::values::{quantity, text};

#[derive(Debug, Clone, Copy)]
pub enum Budget {
    Instructions(u64),
    /// Of the kernel's limit.
    Percent(f64),
}

impl Budget {
    pub fn parse(budget: &str) -> Result<Self, &'static str> {
        let budget = text::trim(budget);
        let parsed = match budget.ends_with('%') {
            true => quantity::percent(budget).map(Self::Percent),
            false => budget.replace([',', '_'], "").parse().ok().map(Self::Instructions),
        };
        parsed.ok_or("expected a number of instructions, such as 200000, or a share of the limit, such as 20%")
    }

    pub fn instructions(self, summary: &Summary) -> u64 {
        match self {
            Self::Instructions(count) => count,
            // The last term undoes the rounding of a share such as 0.57%.
            Self::Percent(percent) => (percent * summary.limit as f64 / 100.0 + 1e-6) as u64,
        }
    }
}

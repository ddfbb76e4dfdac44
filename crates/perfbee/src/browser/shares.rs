//! What the percentages of a listing are of.

use analysis::Total;
use analysis::listing::Listing;

#[derive(clap::ValueEnum, Clone, Copy, Default, PartialEq, Eq)]
pub enum PercentType {
    #[default]
    LocalPeriod,
    GlobalPeriod,
    LocalHits,
    GlobalHits,
}

pub struct Shares {
    kind: PercentType,
    pub shown: Total,
    pub all: Total,
}

impl Shares {
    pub fn new(kind: PercentType, listings: &[Listing], all: Total) -> Self {
        let shown = Listing::total(listings).total();
        Self { kind, shown, all }
    }

    pub fn is_local(&self) -> bool {
        matches!(self.kind, PercentType::LocalPeriod | PercentType::LocalHits)
    }

    pub fn percent(&self, part: Total) -> f64 {
        let whole = if self.is_local() { self.shown } else { self.all };
        match self.kind {
            PercentType::LocalPeriod | PercentType::GlobalPeriod => part.percent_of(whole),
            _ => part.percent_of(Total { period: 0, ..whole }),
        }
    }
}

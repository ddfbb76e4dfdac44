//! What a recording came to.

use perfdata::extension::Notice;

#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub samples: u64,
    pub bytes: u64,
    /// Those that came at the very end.
    pub notices: Vec<Notice>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct SampleStats {
    pub samples: u64,
    pub lost: u64,
    pub throttles: u64,
    /// The times of the first and the last sample.
    pub span: Option<(u64, u64)>,
}

impl SampleStats {
    pub fn count_sample(&mut self, time: u64) {
        let (first, last) = self.span.unwrap_or((u64::MAX, 0));
        self.span = Some((first.min(time), last.max(time)));
        self.samples += 1;
    }
}

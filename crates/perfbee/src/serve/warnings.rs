//! Whatever makes a figure doubtful. Nobody reads a server's terminal, so it is a metric too.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use analysis::{Notice, NoticeCode};

use super::exposition::Exposition;
use crate::output;

type Counts = BTreeMap<(&'static str, NoticeCode), u64>;

/// Counts by source and code.
#[derive(Default)]
pub struct Warnings(Mutex<Counts>);

impl Warnings {
    /// Counts each code once, and prints a warning the first time that its code is seen.
    pub fn count(&self, source: &'static str, notices: &[Notice]) {
        let warnings = notices.iter().filter(|notice| notice.warning);
        let by_code: BTreeMap<_, _> = warnings.map(|it| (it.code, &it.text)).collect();
        for (code, text) in by_code {
            let count = *self.counts().entry((source, code)).and_modify(|n| *n += 1).or_insert(1);
            if count == 1 {
                output::warn(format_args!("{source}: {text}"));
            }
        }
    }

    pub fn expose(&self, out: &mut Exposition) {
        out.counter("perfbee_warnings_total", "Warnings. The first of each kind is in the log.");
        for ((source, code), count) in &*self.counts() {
            out.value(&[("source", source), ("code", code.into())], count);
        }
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

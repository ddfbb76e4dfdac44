//! The most recent records, in bounded memory.
//!
//! Whole rounds are dropped, the oldest first. What later samples still need of them (the tasks,
//! mappings and BPF programs that were alive) is kept as the [`Past`].

mod code;
mod owned;
mod part;
mod past;
mod sampled;
mod series;
mod snapshot;
mod sweeper;
mod tasks;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use past::Past;
use perfdata::{Event, Features};
pub use series::{Files, Series, Switch};
pub use snapshot::Snapshot;

/// What keeping a part costs, beside its bytes.
const PART_OVERHEAD: usize = 128;

#[derive(Clone)]
struct Round {
    /// Each holds whole records and whole extensions.
    parts: Vec<Arc<[u8]>>,
    /// No record of it is later than this.
    end: u64,
}

impl Round {
    fn size(&self) -> usize {
        self.parts.iter().map(|part| part.len() + PART_OVERHEAD).sum()
    }
}

pub struct History {
    limit: usize,
    events: Vec<Event>,
    rounds: VecDeque<Round>,
    /// The size of `rounds`.
    size: usize,
    unfinished: Vec<Arc<[u8]>>,
    past: Past,
    /// Samples up to this time may have been dropped.
    horizon: Option<u64>,
}

impl History {
    /// Keeps `limit` bytes, and less than a round more. Side-band records belong to `tracking`.
    pub fn new(limit: usize, events: Vec<Event>, tracking: usize) -> Self {
        Self {
            limit,
            past: Past::new(&events[tracking]),
            events,
            rounds: VecDeque::new(),
            size: 0,
            unfinished: Vec::new(),
            horizon: None,
        }
    }

    pub fn write(&mut self, records: &[u8]) {
        self.unfinished.push(records.into());
    }

    pub fn finish_round(&mut self, now: u64) {
        if self.unfinished.is_empty() {
            return;
        }
        let round = Round { parts: std::mem::take(&mut self.unfinished), end: now };
        self.size += round.size();
        self.rounds.push_back(round);
        while let Some(oldest) =
            self.rounds.pop_front_if(|old| self.size - old.size() >= self.limit)
        {
            self.size -= oldest.size();
            oldest.parts.iter().for_each(|part| self.past.add(part));
            // The next round may hold records from before this one's end, but none from before
            // the end of the one before.
            if let Some(settled) = self.horizon.replace(oldest.end) {
                self.past.settle(settled, now);
            }
        }
    }

    /// What is held now. The round must be finished.
    pub fn snapshot(&self, features: &Features, until: u64, is_last: bool) -> Snapshot {
        Snapshot {
            is_last,
            events: self.events.clone(),
            features: features.clone(),
            past: self.past.records(),
            earlier_runs: self.past.code.runs(),
            rounds: self.rounds.iter().cloned().collect(),
            from: self.horizon,
            until,
        }
    }
}

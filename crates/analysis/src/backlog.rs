//! Samples on their way into a profile.
//!
//! Finding one sample's row misses the processor's cache several times, each miss after the one
//! before. Short loops over many samples let the misses overlap.

use std::hint::black_box;
use std::ops::Range;

use crate::stacks::StackHash;
use crate::{LocationId, Profile, Recording, Row, Sample, StackId};

/// Few enough that what they need stays in the cache until it is used.
const MOST_WAITING: usize = 128;

#[derive(Default)]
pub(crate) struct Backlog {
    /// Each with its part of `locations`.
    rows: Vec<(Row, Range<usize>)>,
    hashes: Vec<StackHash>,
    locations: Vec<LocationId>,
    guesses: Vec<StackId>,
}

impl Backlog {
    #[inline]
    pub fn add(&mut self, profile: &mut Profile, recording: &mut Recording, sample: &Sample<'_>) {
        // A wait's length is known only while it is delivered, and is filed under its stack.
        if recording.waits.length().is_some() {
            self.flush(profile);
            return profile.add(recording, sample);
        }
        let Some(row) = profile.count(recording, sample) else { return };
        let start = self.locations.len();
        sample.push_locations(recording, &mut self.locations);
        self.hashes.push(StackHash::of(&self.locations[start..]));
        self.rows.push((row, start..self.locations.len()));
        if self.rows.len() == MOST_WAITING {
            self.flush(profile);
        }
    }

    pub fn flush(&mut self, profile: &mut Profile) {
        self.guesses.extend(self.hashes.iter().filter_map(|&hash| profile.stacks.guess(hash)));
        for guess in self.guesses.drain(..) {
            let stack = profile.stack(guess);
            black_box((stack[0], stack[stack.len() - 1]));
            black_box(profile.first_row(guess).map(|row| (row.event, row.samples)));
        }
        for ((row, frames), hash) in self.rows.drain(..).zip(self.hashes.drain(..)) {
            let stack = profile.stacks.intern(&self.locations[frames], hash);
            profile.add_row(Row { stack, ..row });
        }
        self.locations.clear();
    }
}

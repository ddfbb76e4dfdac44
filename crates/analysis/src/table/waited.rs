//! The waits of one entry.

use crate::profile::Lengths;
use crate::sample::Kind;
use crate::{Profile, Recording, Row};

#[derive(Default)]
pub struct Waited([Lengths; 2]);

impl Waited {
    /// The index of a row's state, and its waits. `None` for a row without single waits.
    pub(super) fn of<'a>(
        recording: &Recording,
        profile: &'a Profile,
        row: &Row,
    ) -> Option<(usize, &'a Lengths)> {
        let kind = Kind::of(&recording.events()[usize::from(row.event)])?;
        Some((usize::from(kind == Kind::Runnable), profile.waits.lengths(row)?))
    }

    pub(super) fn add(&mut self, (state, lengths): (usize, &Lengths)) {
        self.0[state].merge(lengths);
    }

    pub fn by_state(&self) -> [(&'static str, &Lengths); 2] {
        [("blocked", &self.0[0]), ("runnable", &self.0[1])]
    }

    /// The state that holds more time, and its waits.
    pub fn longer(&self) -> (&'static str, &Lengths) {
        self.by_state()[usize::from(self.0[1].time() > self.0[0].time())]
    }
}

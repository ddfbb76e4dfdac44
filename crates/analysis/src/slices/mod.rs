//! A profile's rows by slice of time: enough to give any run of slices the figures of `--time`.

mod log;
mod waits;

mod collect;

mod running;

use collect::Key;
pub use collect::Slicer;
pub use running::{Pool, Running};
pub use waits::WaitGroup;

use crate::{Profile, Recording};

#[derive(Default)]
pub struct Slices {
    /// Of the first, on the recording's clock.
    pub start: i128,
    pub width: u64,
    pub count: u16,
    /// In no order. What a row has beyond these has no time.
    pub costs: Vec<SliceCost>,
    pub waits: Vec<WaitGroup>,
    /// If not, there were too many, and each group's slices are `(0, 0)`.
    pub waits_have_times: bool,
    pub running: Running,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SliceCost {
    /// An index into [`Profile::rows`].
    pub row: u32,
    pub slice: u16,
    pub period: u64,
}

impl Slicer {
    /// No view may have rescaled `profile`.
    pub fn finish(mut self, recording: &Recording, profile: &Profile) -> Slices {
        let (lives, chosen) = (crate::waits::lives(recording, profile), &profile.filter.times);
        let (start, end) = recording.about.span();
        self.cover(recording, chosen, start..end.min(crate::sample::MADE_UP_TIME - 1));
        for (&life, stretches) in lives.iter().map(|(life, it)| (life, &it.stretches)) {
            for stretch in stretches {
                let time = self.cover(recording, chosen, stretch.clone());
                if let Some((time, log)) = time.zip(self.log.as_mut()) {
                    log.spread(self.keys.index_of(&Key::Alive(life)), &time, chosen);
                }
            }
        }
        let mut slices =
            Slices { running: Running::new(recording, profile, &lives), ..Slices::default() };
        let Some((log, (first, last))) = self.log.and_then(|log| log.bounds.map(|it| (log, it)))
        else {
            return slices;
        };
        (slices.start, slices.width) = (log.start_of(first), log.width);
        slices.count = (last - first + 1) as u16;

        let numbers: Vec<_> =
            profile.rows.iter().map(|it| self.keys.index_of(&Key::of(it))).collect();
        let mut rows = vec![None; self.keys.values.len()];
        numbers.iter().zip(0..).for_each(|(&key, row)| rows[key as usize] = Some(row));
        for entry in log.entries.into_iter().filter(|it| it.value > 0) {
            let (key, slice) = (entry.key as usize, (entry.slice - first) as u16);
            match rows[key] {
                Some(row) => slices.costs.push(SliceCost { row, slice, period: entry.value }),
                None => slices.running.add(recording, self.keys.values[key], slice, entry.value),
            }
        }
        slices.waits_have_times = !self.waits.forgot_times;
        let first = if slices.waits_have_times { first } else { 0 };
        slices.waits.extend(self.waits.all.into_values().filter_map(|group| {
            let slices = (group.slices.0 - first, group.slices.1 - first);
            Some(WaitGroup { row: rows[group.row as usize]?, slices, ..group })
        }));
        slices
    }
}

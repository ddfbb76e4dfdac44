//! Notes when each sample was, while a profile is being filled.

use std::ops::Range;

use super::log::Log;
use super::waits::{WaitGroup, WaitGroups};
use crate::profile::WaitClass;
use crate::sample::{Kind, MADE_UP_TIME};
use crate::split_event::cpu_events;
use crate::{Filter, Numbering, Profile, Recording, Row, Sample, StackId, ThreadId, TimeRanges};

/// What is summed. All but rows count whatever the filter lets pass.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Row(u16, ThreadId, u32, u64, StackId, WaitClass),
    /// By [`crate::Thread::life`]: the time that it was followed, its waits, and the period of its
    /// CPU samples.
    Alive(u64),
    Waited(u64),
    Sampled(u64),
    /// By event.
    Samples(usize),
    Period(usize),
}

impl Key {
    pub fn of(row: &Row) -> Self {
        Self::Row(row.event, row.thread, row.cpu, row.cgroup, row.stack, row.wait)
    }
}

#[derive(Default)]
pub struct Slicer {
    pub(super) keys: Numbering<Key>,
    pub(super) log: Option<Log>,
    pub(super) waits: WaitGroups,
    /// Whether the recording has every switch, and its events for the CPU.
    running: Option<(bool, Vec<usize>)>,
}

impl Slicer {
    /// In place of [`Profile::add`].
    pub fn add(&mut self, profile: &mut Profile, recording: &Recording, sample: &Sample<'_>) {
        let row = profile.add(recording, sample);
        let (event, filter) = (&recording.events()[sample.event], &profile.filter);
        let is_wait = Kind::is_wait(event);
        if sample.time >= MADE_UP_TIME || !is_wait && Kind::of(event).is_some() {
            return;
        }
        let interval = sample.wait_interval().filter(|_| is_wait);
        let time = match interval.clone() {
            None if !filter.times.contains(sample.time) => return,
            None => sample.time..sample.time + 1,
            Some(interval) => interval,
        };
        let Some(time) = self.cover(recording, &filter.times, time) else { return };
        let tallies = self.tallies(recording, filter, sample);
        let Some(log) = &mut self.log else { return };
        let slice = log.slice_of(time.start);
        let of_row = row.map(|row| (Key::of(&row), row.period));
        for (key, value) in [of_row].into_iter().chain(tallies).flatten() {
            let number = self.keys.index_of(&key);
            match interval {
                Some(_) => log.spread(number, &time, &filter.times),
                None => log.add(number, slice, value),
            }
            if let (Key::Row(..), Some(wait)) = (key, sample.wait) {
                let count = sample.period as f64 / wait.length.max(1) as f64;
                let slices = (slice, log.slice_of(time.end - 1));
                self.waits.add(WaitGroup { row: number, slices, longest: wait.length, count });
            }
        }
    }

    /// Makes room for the part of `time` between the first and the last chosen moment.
    pub(super) fn cover(
        &mut self,
        recording: &Recording,
        chosen: &TimeRanges,
        time: Range<u64>,
    ) -> Option<Range<u64>> {
        let first = chosen.0.iter().map(|it| *it.start()).min().unwrap_or(0);
        let end = chosen.0.iter().map(|it| it.end().saturating_add(1)).max().unwrap_or(u64::MAX);
        let time = Some(time.start.max(first)..time.end.min(end)).filter(|it| !it.is_empty())?;
        let origin = || recording.about.started.unwrap_or(time.start).max(first);
        match self.log.get_or_insert_with(|| Log::new(origin())).cover(&time) {
            0 => {}
            doublings => self.waits.widen(doublings),
        }
        Some(time)
    }

    /// What a view needs of the sample to turn periods into running time.
    fn tallies(
        &mut self,
        recording: &Recording,
        filter: &Filter,
        sample: &Sample<'_>,
    ) -> [Option<(Key, u64)>; 2] {
        let find = || (recording.has_switches(), cpu_events(recording.events()));
        let (has_switches, cpu_events) = self.running.get_or_insert_with(find);
        let (event, period) = (&recording.events()[sample.event], sample.period);
        let life = || recording.thread(sample.thread).life;
        match (*has_switches, cpu_events.contains(&sample.event)) {
            (true, true) => [Some((Key::Sampled(life()), period)), None],
            (true, false) if Kind::is_wait(event) => [Some((Key::Waited(life()), period)), None],
            (false, true) if !event.attr.is_clock() && filter.covers(sample) => {
                [(Key::Samples(sample.event), 1), (Key::Period(sample.event), period)].map(Some)
            }
            _ => [None, None],
        }
    }
}

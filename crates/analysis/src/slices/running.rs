//! What [`View::apply`](crate::waits::View::apply) knows of running time, by slice, so that a reader
//! can share it among the samples of any range as `--time` would.

use std::collections::BTreeMap;

use perfdata::attr::{field, flag};
use perfdata::sample::ABSENT;

use super::collect::Key;
use crate::split_event::cpu_events;
use crate::waits::{Life, WaitClass};
use crate::{Profile, Recording, Row};

/// Running time, and the period of the samples that share it.
#[derive(Default)]
pub struct Pool {
    /// No range has more.
    pub time: f64,
    pub period: u64,
    /// The same by slice. A sampled wait can make a slice's time negative.
    pub slices: BTreeMap<u16, (i64, u64)>,
}

#[derive(Default)]
pub struct Running {
    /// If the recording has every switch: by [`crate::Thread::life`].
    pub of_threads: BTreeMap<u64, Pool>,
    /// Otherwise: for each CPU event that is no clock.
    pub of_events: BTreeMap<usize, Pool>,
    /// An empty row of the event [`Running::UNSAMPLED`] for each thread that passes the filter. It
    /// gets the thread's time in a range where that has no sample.
    pub unsampled: Profile,
}

impl Running {
    pub const UNSAMPLED: u16 = u16::MAX;

    pub(super) fn new(
        recording: &Recording,
        profile: &Profile,
        lives: &BTreeMap<u64, Life>,
    ) -> Self {
        let (mut running, filter) = (Self::default(), &profile.filter);
        let events = cpu_events(recording.events());
        let has_cgroups = recording.events().iter().any(|it| it.attr.samples(field::CGROUP));
        let is_shown =
            filter.cpus.is_empty() && filter.dsos.is_empty() && filter.symbols.is_empty();
        let stack = running.unsampled.intern(&[recording.ids.marker(crate::Marker::NotSampled)]);
        for (&life, Life { totals, seen, .. }) in lives {
            let (time, period) = (totals.running as f64, seen.cpu_period);
            running.of_threads.insert(life, Pool { time, period, ..Pool::default() });
            if is_shown && filter.has_thread(recording.thread(totals.thread)) {
                running.unsampled.add_row(Row {
                    time: None,
                    event: Self::UNSAMPLED,
                    thread: totals.thread,
                    cpu: ABSENT,
                    cgroup: if has_cgroups { totals.cgroup } else { 0 },
                    stack,
                    wait: WaitClass::default(),
                    samples: 0,
                    period: 0,
                });
            }
        }
        for event in events.into_iter().filter(|_| !recording.has_switches()) {
            let (attr, total) = (&recording.events()[event].attr, profile.total(event));
            if !attr.is_clock() && attr.has(flag::FREQ) {
                let time = nanoseconds(recording, event, total.samples);
                running
                    .of_events
                    .insert(event, Pool { time, period: total.period, ..Pool::default() });
            }
        }
        running
    }

    pub(super) fn add(&mut self, recording: &Recording, key: Key, slice: u16, value: u64) {
        let signed = value.min(i64::MAX as u64) as i64;
        let (pool, time, period) = match key {
            Key::Row(..) => return,
            Key::Alive(life) => (self.of_threads.get_mut(&life), signed, 0),
            Key::Waited(life) => (self.of_threads.get_mut(&life), -signed, 0),
            Key::Sampled(life) => (self.of_threads.get_mut(&life), 0, value),
            Key::Samples(event) => {
                (self.of_events.get_mut(&event), nanoseconds(recording, event, value) as i64, 0)
            }
            Key::Period(event) => (self.of_events.get_mut(&event), 0, value),
        };
        if let Some(pool) = pool {
            let sums = pool.slices.entry(slice).or_default();
            *sums = (sums.0.saturating_add(time), sums.1.saturating_add(period));
        }
    }
}

fn nanoseconds(recording: &Recording, event: usize, samples: u64) -> f64 {
    samples as f64 * 1e9 / recording.events()[event].attr.sample_period.max(1) as f64
}

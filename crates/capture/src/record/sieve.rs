//! `--min-span`: holds records back until it is known whether a slow span overlaps them, and then
//! lets through only those samples and pauses. All other records pass.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use perfdata::extension::{
    BLOCKED_EVENT, Item, PREEMPTOR_EVENT, Pauses, RUNNABLE_EVENT, TimelineRecord, UNSEEN_TASK,
    WAKER_EVENT, items, wait_flag,
};
use perfdata::record::kind;
use perfdata::{Attr, Event, Extension, RawRecord, RecordBuf, Sample, SampleId};
use rustc_hash::FxHashSet;

use super::inspect::parse_sample;

/// Beyond the shortest slow span: for its end to be drained, and for a waker's wait to arrive.
const MARGIN: u64 = 500_000_000;
/// A wait for a CPU that has no sample, and that lies between a sleep and its sample, is shorter.
const UNSAMPLED_WAIT: u64 = 1_000_000;
/// Beyond this the oldest two become one, which only a wait that is as old can tell.
const MOST_STRETCHES: usize = 1 << 16;

/// Each with whether it is a sleep's, since wakers and preemptors are numbered apart.
type Cookies = FxHashSet<(bool, u64)>;

fn has_cookie(sample: &Sample<'_>, event: &str, cookies: &Cookies) -> bool {
    cookies.contains(&(event == WAKER_EVENT, sample.addr >> wait_flag::COOKIE_SHIFT))
}

struct Held {
    records: Vec<u8>,
    /// No record of it is later.
    time: u64,
    ends_round: bool,
}

pub struct Sieve {
    min_span: u64,
    events: Vec<Event>,
    /// The event that side-band records belong to.
    tracking: Attr,
    held: VecDeque<Held>,
    /// The ends of the stretches that slow spans cover, by their starts. They do not touch.
    slow: BTreeMap<u64, u64>,
    /// The thread, the time and the length of the latest wait for a CPU. Its sleep comes next.
    last_runnable: (u32, u64, u64),
    pub dropped_samples: u64,
}

impl Sieve {
    pub fn new(min_span: u64, events: Vec<Event>, tracking: usize) -> Self {
        let tracking = events[tracking].attr;
        let (held, slow, last_runnable) = Default::default();
        Self { min_span, events, tracking, held, slow, last_runnable, dropped_samples: 0 }
    }

    pub fn hold(&mut self, records: &[u8], time: u64) {
        self.held.push_back(Held { records: records.into(), time, ends_round: false });
    }

    pub fn end_round(&mut self, time: u64) {
        self.held.push_back(Held { records: Vec::new(), time, ends_round: true });
    }

    pub fn keep(&mut self, Range { mut start, mut end }: Range<u64>) {
        while let Some((&other, &other_end)) = self.slow.range(..=end).next_back()
            && other_end >= start
        {
            self.slow.remove(&other);
            (start, end) = (start.min(other), end.max(other_end));
        }
        self.slow.insert(start, end);
        if self.slow.len() > MOST_STRETCHES
            && let Some(((start, _), (_, end))) = self.slow.pop_first().zip(self.slow.pop_first())
        {
            self.slow.insert(start, end);
        }
    }

    /// For a snapshot: a span that has just begun may yet turn out slow.
    pub fn keep_undecided(&mut self, now: u64) {
        self.keep(now.saturating_sub(self.min_span)..now);
    }

    fn overlaps(&self, start: u64, end: u64) -> bool {
        self.slow.range(..=end).next_back().is_some_and(|(_, &other_end)| other_end >= start)
    }

    /// What is settled, given all spans up to `now`. Each part comes with the time of the round that
    /// it ends, if it ends one.
    pub fn release(&mut self, now: u64) -> Vec<(RecordBuf, Option<u64>)> {
        let due = self.held.partition_point(|it| it.time + self.min_span + MARGIN <= now);
        let mut released = Vec::new();
        // It takes a look at all that is held, so it waits until that is worth it.
        let waited = |first: &Held| first.time + 2 * (self.min_span + MARGIN) <= now;
        if !self.held.front().is_some_and(waited) {
            return released;
        }
        let cookies = self.cookies();
        let unseen = self.samples().filter(|(it, _)| it.tid == UNSEEN_TASK);
        let strangers = unseen
            .filter(|(it, event)| has_cookie(it, event, &cookies))
            .map(|it| it.0.time)
            .collect();
        for held in self.held.drain(..due).collect::<Vec<_>>() {
            let mut out = RecordBuf::default();
            items(&held.records).for_each(|item| self.sift(item, &cookies, &strangers, &mut out));
            released.push((out, held.ends_round.then_some(held.time)));
        }
        released
    }

    fn parse<'a>(&self, raw: RawRecord<'a>) -> Option<(Sample<'a>, &str)> {
        let (sample, _) = parse_sample(raw, &self.events).filter(|_| raw.kind == kind::SAMPLE)?;
        let event = self.events.iter().find(|event| event.ids.contains(&sample.id))?;
        Some((sample, &event.name))
    }

    fn samples(&self) -> impl Iterator<Item = (Sample<'_>, &str)> {
        let all = self.held.iter().flat_map(|held| RawRecord::all(&held.records));
        all.filter(|raw| raw.kind == kind::SAMPLE).filter_map(|raw| self.parse(raw))
    }

    /// A task outside our pid namespace is named anew for each sample. `kept` are their times.
    fn names_dropped_stranger(&self, raw: RawRecord<'_>, kept: &FxHashSet<u64>) -> bool {
        let at = (raw.kind == kind::COMM).then(|| SampleId::parse(raw.body, &self.tracking).ok());
        at.flatten().is_some_and(|at| at.tid == UNSEEN_TASK && !kept.contains(&at.time))
    }

    /// Whether a wait is kept. `None` for any other sample.
    fn keeps_wait(
        &self,
        wait: &Sample<'_>,
        event: &str,
        last: &mut (u32, u64, u64),
    ) -> Option<bool> {
        let length = match event {
            RUNNABLE_EVENT => {
                *last = (wait.tid, wait.time, wait.weight);
                wait.weight
            }
            BLOCKED_EVENT if (last.0, last.1) == (wait.tid, wait.time) => wait.weight + last.2,
            BLOCKED_EVENT => wait.weight,
            _ => return None,
        };
        Some(self.overlaps(wait.time.saturating_sub(length + UNSAMPLED_WAIT), wait.time))
    }

    /// Those of the waits that are kept, which their wakers and preemptors have too.
    fn cookies(&self) -> Cookies {
        let mut last = self.last_runnable;
        let samples = self.samples();
        let kept =
            samples.filter(|(it, event)| self.keeps_wait(it, event, &mut last) == Some(true));
        kept.map(|(it, event)| (event == BLOCKED_EVENT, it.addr >> wait_flag::COOKIE_SHIFT))
            .collect()
    }

    fn sift(
        &mut self,
        item: Item<'_>,
        cookies: &Cookies,
        strangers: &FxHashSet<u64>,
        out: &mut RecordBuf,
    ) {
        match item {
            Item::Record(raw) if raw.kind == kind::SAMPLE => {
                let mut last = self.last_runnable;
                let is_kept = self.parse(raw).is_some_and(|(sample, event)| match event {
                    WAKER_EVENT | PREEMPTOR_EVENT => has_cookie(&sample, event, cookies),
                    _ => (self.keeps_wait(&sample, event, &mut last))
                        .unwrap_or_else(|| self.overlaps(sample.time, sample.time)),
                });
                self.last_runnable = last;
                if is_kept { out.raw(raw) } else { self.dropped_samples += 1 }
            }
            Item::Record(raw) if self.names_dropped_stranger(raw, strangers) => {}
            Item::Record(raw) => out.raw(raw),
            Item::Extension(extension) => match *extension {
                Extension::Timeline(TimelineRecord::Pauses(all)) => {
                    let kept: Pauses =
                        all.iter().filter(|it| self.overlaps(it.left, it.resumed)).collect();
                    if !kept.is_empty() {
                        out.extension(&Extension::Timeline(TimelineRecord::Pauses(kept)));
                    }
                }
                other => out.extension(&other),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use perfdata::attr::field;
    use perfdata::extension::{Pause, Waker};

    use super::*;
    use crate::sys::perf_event::dummy_attr;

    const MS: u64 = 1_000_000;
    const NAMES: [&str; 4] = ["cpu-clock", BLOCKED_EVENT, RUNNABLE_EVENT, WAKER_EVENT];

    fn sieve() -> Sieve {
        let mut attr = dummy_attr(0, libc::CLOCK_MONOTONIC);
        attr.sample_type |= field::IP | field::ADDR | field::WEIGHT;
        let event = |(name, id): (&str, u64)| Event { name: name.into(), attr, ids: vec![id] };
        Sieve::new(20 * MS, NAMES.into_iter().zip(0..).map(event).collect(), 0)
    }

    #[test]
    fn only_what_overlaps_a_slow_span_passes_and_a_wait_brings_its_waker() {
        let (mut sieve, mut records) = (sieve(), RecordBuf::default());
        // The event, the time, the length and the cookie.
        let samples = [
            (0, 99, 0, 0),
            (0, 110, 0, 0),
            (3, 140, 0, 7),
            (3, 141, 0, 8),
            (1, 150, 9, 8),
            (2, 160, 20, 0),
            (1, 160, 15, 7),
        ];
        for (id, time, length, cookie) in samples {
            let (time, weight, addr) = (time * MS, length * MS, cookie << wait_flag::COOKIE_SHIFT);
            records.sample(
                &sieve.events[0].attr,
                0,
                &Sample { id, time, weight, addr, ..Sample::default() },
            );
        }
        let pause = |(left, resumed): (u64, u64)| {
            let (left, resumed) = (left * MS, resumed * MS);
            Pause { tid: 1, left, woken: left, resumed, cpu: 0, waker: Waker::Preempted }
        };
        let pauses = [(90, 95), (96, 101), (125, 160), (131, 135)].map(pause);
        records
            .extension(&Extension::Timeline(TimelineRecord::Pauses(pauses.into_iter().collect())));
        sieve.hold(records.as_bytes(), 200 * MS);
        assert!(sieve.release(300 * MS).is_empty());
        sieve.keep(100 * MS..120 * MS);
        sieve.keep(110 * MS..130 * MS);

        let (mut kept_samples, mut kept_pauses) = (Vec::new(), Vec::new());
        for item in items(sieve.release(u64::MAX)[0].0.as_bytes()) {
            match item {
                Item::Record(raw) => {
                    kept_samples.extend(sieve.parse(raw).map(|it| (it.0.id, it.0.time / MS)))
                }
                Item::Extension(extension) => match *extension {
                    Extension::Timeline(TimelineRecord::Pauses(all)) => {
                        kept_pauses.extend(all.iter())
                    }
                    other => panic!("{other:?}"),
                },
            }
        }
        assert_eq!(kept_samples, [(0, 110), (3, 140), (1, 160)]);
        assert_eq!(kept_pauses, pauses[1..3]);
        assert_eq!((sieve.dropped_samples, sieve.held.len(), sieve.slow.len()), (4, 0, 1));
    }
}

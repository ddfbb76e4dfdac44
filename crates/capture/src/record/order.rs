//! Puts the records of all rings and sources in order of time.
//!
//! Rings are drained one after another, so a sample can be seen before the mapping that another CPU
//! made for it. Whatever came before a record is in some ring by the time that record is stamped.

use std::mem;

use perfdata::record::kind;
use perfdata::{Attr, Event, RawRecord, RecordBuf, SampleId};

use crate::source::UserStack;

/// Every sample begins with its identifier, its ip and its thread.
const SAMPLE_TIME_AT: usize = 24;

struct Entry {
    time: u64,
    offset: usize,
    stack: Option<Box<UserStack>>,
}

pub struct Order {
    /// The event that side-band records belong to.
    tracking: Attr,
    records: RecordBuf,
    entries: Vec<Entry>,
    /// How many bytes of `records` have an entry.
    indexed: usize,
    spare: RecordBuf,
    /// The time of the latest record that was held back.
    held_until: Option<u64>,
}

impl Order {
    pub fn new(tracking: &Event) -> Self {
        Self {
            tracking: tracking.attr,
            records: RecordBuf::new(tracking),
            entries: Vec::new(),
            indexed: 0,
            spare: RecordBuf::new(tracking),
            held_until: None,
        }
    }

    /// Takes the records that `write` makes, and returns them too.
    pub fn add<T>(&mut self, write: impl FnOnce(&mut RecordBuf) -> T) -> (T, &[u8]) {
        let made = write(&mut self.records);
        let new = &self.records.as_bytes()[self.indexed..];
        for raw in RawRecord::all(new) {
            let time = time_of(raw, &self.tracking).unwrap_or(0);
            self.entries.push(Entry { time, offset: self.indexed, stack: None });
            self.indexed += raw.size();
        }
        (made, new)
    }

    pub fn add_with_stack(&mut self, sample: RawRecord<'_>, stack: UserStack) {
        self.add(|records| records.raw(sample));
        if let Some(entry) = self.entries.last_mut() {
            entry.stack = Some(Box::new(stack));
        }
    }

    /// Hands over the records up to `horizon`, a time from before the rings were last drained. None
    /// is held back twice, whatever the clock does.
    pub fn release(
        &mut self,
        horizon: u64,
        mut each: impl FnMut(RawRecord<'_>, Option<&UserStack>),
    ) {
        let horizon = horizon.max(self.held_until.unwrap_or(0));
        self.entries.sort_by_key(|entry| entry.time);
        self.entries.retain_mut(|entry| {
            let bytes = &self.records.as_bytes()[entry.offset..];
            let Ok(Some(raw)) = RawRecord::first(bytes) else { return false };
            if entry.time <= horizon {
                each(raw, entry.stack.as_deref());
                return false;
            }
            entry.offset = self.spare.as_bytes().len();
            self.spare.append(&bytes[..raw.size()]);
            true
        });
        mem::swap(&mut self.records, &mut self.spare);
        self.spare.clear();
        self.indexed = self.records.as_bytes().len();
        self.held_until = self.entries.last().map(|entry| entry.time);
    }
}

/// An extension's is 0, so its pieces stay together and come first.
fn time_of(raw: RawRecord<'_>, tracking: &Attr) -> Option<u64> {
    match raw.kind {
        kind::SAMPLE => Some(u64::from_le_bytes(*raw.body.get(SAMPLE_TIME_AT..)?.first_chunk()?)),
        _ => Some(SampleId::parse(raw.body, tracking).ok()?.time),
    }
}

#[cfg(test)]
mod tests {
    use perfdata::Sample;
    use perfdata::attr::field;
    use perfdata::record::Comm;

    use super::*;
    use crate::sys::perf_event::dummy_attr;

    fn order() -> Order {
        let mut attr = dummy_attr(0, libc::CLOCK_MONOTONIC);
        attr.sample_type |= field::IP;
        Order::new(&Event { name: "dummy".into(), attr, ids: vec![1] })
    }

    /// Even times are samples.
    fn add(order: &mut Order, times: &[u64]) {
        let attr = order.tracking;
        for &time in times {
            let comm = Comm { pid: 1, tid: 1, name: b"a", exec: false };
            order.add(|out| match time % 2 {
                0 => out.sample(&attr, 0, &Sample { time, ..Sample::default() }),
                _ => out.comm(&comm, SampleId { time, ..SampleId::default() }),
            });
        }
    }

    fn release(order: &mut Order, horizon: u64) -> Vec<u64> {
        let (attr, mut times) = (order.tracking, Vec::new());
        order.release(horizon, |raw, _| times.extend(time_of(raw, &attr)));
        times
    }

    #[test]
    fn a_sample_waits_for_what_another_ring_may_still_hold() {
        let mut order = order();
        add(&mut order, &[4, 14, 3, 8]);
        assert_eq!(release(&mut order, 10), [3, 4, 8]);
        add(&mut order, &[13, 22]);
        assert_eq!(release(&mut order, 20), [13, 14]);
        assert_eq!(release(&mut order, u64::MAX), [22]);
    }

    #[test]
    fn a_clock_that_is_set_back_holds_nothing_for_long() {
        let mut order = order();
        add(&mut order, &[1000]);
        assert_eq!(release(&mut order, 10), []);
        add(&mut order, &[12]);
        assert_eq!(release(&mut order, 20), [12, 1000]);
    }
}

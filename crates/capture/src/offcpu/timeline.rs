//! Turns the messages of `timeline_ring.h` into the records of a timeline.

use std::ops::Range;

use perfdata::Extension;
use perfdata::extension::{Pause, Pauses, TimelineRecord, TimelineStart, Waker};
use rustc_hash::FxHashMap;

use super::messages::{BLOCKED, RUNNING, Totals};
use super::skeleton::types::{stay as Stay, timeline_message as Message};
use crate::source::Sink;
use crate::sys::Plain;

/// Keeps each extension within one record.
const PAUSES_AT_ONCE: usize = 2048;

// SAFETY: it holds only integers.
unsafe impl Plain for Message {}

#[derive(Default)]
pub struct Timeline {
    pauses: Pauses,
    /// For each thread that the last pass has accounted for, the time from which it has.
    closed: FxHashMap<u32, u64>,
}

pub fn write(record: TimelineRecord, sink: &mut Sink) {
    sink.records.extension(&Extension::Timeline(record));
}

impl Timeline {
    pub fn start(start: TimelineStart, sink: &mut Sink) -> Self {
        write(TimelineRecord::Start(start), sink);
        Self::default()
    }

    pub fn add(&mut self, message: &Message, sink: &mut Sink) {
        if self.closed.get(&message.tid).is_some_and(|&since| message.start >= since) {
            return;
        }
        let waker = Waker::decode(message.kind as u8, message.waker_or_pid);
        let stay = message.start..message.end;
        let (woken, cpu) = (message.woken_or_address, message.cpu_or_name);
        self.pauses.push(pause(message.tid, stay, woken, cpu, waker));
        if self.pauses.len() >= PAUSES_AT_ONCE {
            self.flush(sink);
        }
    }

    /// Ends the thread's timeline, with the pause that it is in.
    pub fn close(&mut self, totals: &Totals) {
        let (thread, open) = (&totals.thread, totals.thread.pause);
        if thread.state as usize == RUNNING {
            self.closed.insert(thread.tid, totals.time);
            return;
        }
        let waker = match (Stay(open.stay.into()), open.waker_kind) {
            // It was read in the middle of a switch, whose message has the pause.
            (Stay::STAY_ON_CPU, _) => return drop(self.closed.insert(thread.tid, totals.time)),
            _ if thread.state as usize == BLOCKED => Waker::StillWaiting,
            (Stay::STAY_PREEMPTED, _) | (Stay::STAY_UNSEEN, 0) => Waker::Preempted,
            (_, kind) => Waker::decode(kind as u8, open.waker),
        };
        self.closed.insert(thread.tid, open.since);
        self.pauses.push(pause(thread.tid, open.since..totals.time, open.woken, totals.cpu, waker));
    }

    pub fn flush(&mut self, sink: &mut Sink) {
        if !self.pauses.is_empty() {
            write(TimelineRecord::Pauses(std::mem::take(&mut self.pauses)), sink);
        }
    }
}

fn pause(tid: u32, stay: Range<u64>, woken: u64, cpu: u32, waker: Waker) -> Pause {
    let (left, resumed) = (stay.start, stay.end.max(stay.start));
    let woken = match waker {
        Waker::Preempted => left,
        Waker::StillWaiting | Waker::Unknown => resumed,
        // A waker may be at work before the thread is off the CPU.
        _ => woken.clamp(left, resumed),
    };
    Pause { tid, left, woken, resumed, cpu, waker }
}

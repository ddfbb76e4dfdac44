//! Turns the messages of `timeline_ring.h` into the records of a timeline.

use std::ops::Range;

use perfdata::Extension;
use perfdata::extension::{
    Notice, NoticeCode, Pause, Pauses, TimelineRecord, TimelineStart, Waker,
};
use rustc_hash::FxHashMap;

use super::messages::{BLOCKED, RUNNING, Totals};
use super::programs::Programs;
use super::skeleton::types::{stay as Stay, timeline_message as Message};
use super::spans::{SpanKind, SpanPlan, Spans};
use crate::source::{Options, Sink};
use crate::sys::{Cause, Plain, clock};
use crate::target::Scope;

/// Keeps each extension within one record.
const PAUSES_AT_ONCE: usize = 2048;

// SAFETY: it holds only integers.
unsafe impl Plain for Message {}

pub struct Timeline {
    spans: Spans,
    pauses: Pauses,
    /// For each thread that the last pass has accounted for, the time from which it has.
    closed: FxHashMap<u32, u64>,
    told_of_gap: bool,
}

fn write(record: TimelineRecord, sink: &mut Sink) {
    sink.records.extension(&Extension::Timeline(record));
}

impl Timeline {
    /// The `programs` must be following their threads, so that each span has its pauses.
    pub fn start(
        programs: &Programs,
        plans: &[SpanPlan],
        options: &Options,
        scope: &Scope,
        sink: &mut Sink,
    ) -> Result<Self, Cause> {
        let min_span = options.min_span.as_nanos() as u64;
        let spans = Spans::attach(plans, programs.shared_maps(), min_span, options.live)?;
        let span_names = plans.iter().map(|plan| plan.name.clone()).collect();
        let command = if let Scope::Command { pid } = scope { *pid } else { 0 };
        let in_go = plans.iter().zip(0..).filter(|(plan, _)| plan.kind == SpanKind::GoFunction);
        let go_functions = in_go.map(|(_, index)| index).collect();
        let start = TimelineStart { span_names, go_functions, min_span, command };
        write(TimelineRecord::Start(start), sink);
        Ok(Self {
            spans,
            pauses: Pauses::default(),
            closed: FxHashMap::default(),
            told_of_gap: false,
        })
    }

    pub fn receive(&mut self, programs: &mut Programs, sink: &mut Sink) {
        let Some(ring) = &mut programs.timeline_ring else { return };
        ring.drain(|mut bytes| Message::take(&mut bytes).iter().for_each(|it| self.add(it, sink)));
        self.flush(sink);
        self.spans.flush(clock::now(libc::CLOCK_MONOTONIC), sink);
        if programs.take_gap(sink) && !std::mem::replace(&mut self.told_of_gap, true) {
            let text = "some switches are missing from the timeline, since the buffer was full or the \
                        kernel did not report them; record fewer threads";
            sink.records
                .extension(&Extension::Notice(Notice::warning(NoticeCode::TimelineLost, text)));
        }
    }

    /// Comes before the threads are closed, so that no span outlasts their pauses.
    pub fn stop_spans(&mut self) {
        self.spans.stop();
    }

    pub fn finish(self, now: u64, sink: &mut Sink) {
        self.spans.finish(now, sink);
    }

    fn add(&mut self, message: &Message, sink: &mut Sink) {
        if self.spans.receive(message, sink)
            || self.closed.get(&message.tid).is_some_and(|&since| message.start >= since)
        {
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
        // One that was read in the middle of a switch has sent its pause.
        if thread.state as usize == RUNNING || Stay(open.stay.into()) == Stay::STAY_ON_CPU {
            self.closed.insert(thread.tid, totals.time);
            return;
        }
        let waker = match (Stay(open.stay.into()), open.waker_kind) {
            _ if thread.state as usize == BLOCKED => Waker::StillWaiting,
            (Stay::STAY_PREEMPTED, _) | (Stay::STAY_UNSEEN, 0) => Waker::Preempted,
            (_, kind) => Waker::decode(kind as u8, open.waker),
        };
        self.closed.insert(thread.tid, open.since);
        self.pauses.push(pause(thread.tid, open.since..totals.time, open.woken, totals.cpu, waker));
    }

    fn flush(&mut self, sink: &mut Sink) {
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

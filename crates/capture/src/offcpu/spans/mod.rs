//! The requests of a timeline: what marks them, and which are kept.

mod counts;
mod probes;

crate::sys::include_skeleton!(skeleton, "spans");

use std::fs::File;
use std::sync::Arc;

use libbpf_rs::MapCore;
use perfdata::Extension;
use perfdata::extension::{Notice, NoticeCode, Span, TimelineRecord};

use self::counts::Counts;
use self::probes::Probes;
use super::skeleton::types::{timeline_kind as Kind, timeline_message as Message};
use crate::source::Sink;
use crate::sys::Cause;
pub use crate::sys::uprobe::Place;

/// Keeps each extension within one record.
const SPANS_AT_ONCE: usize = 2048;

/// One `--span`.
#[derive(Debug, Clone)]
pub struct SpanPlan {
    pub name: String,
    pub kind: SpanKind,
    pub probes: Vec<SpanProbes>,
    /// How far from a function's entry those [`Role::Land`] are that follow calls of it.
    pub return_sites: Vec<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SpanKind {
    Function,
    GoFunction,
    Markers,
    SystemCall(i32),
}

#[derive(Debug, Clone)]
pub struct SpanProbes {
    pub file: Arc<File>,
    pub role: Role,
    pub places: Vec<Place>,
}

/// Each has a program in `spans.bpf.c`. At one place, they run from the last to the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    End,
    Loop,
    TailCall,
    Begin,
    Land,
}

pub struct Spans {
    /// By the index of their name.
    probes: Vec<Probes>,
    kept: Vec<Span>,
    min_span: u64,
    counts: Counts,
}

impl Spans {
    /// `maps` are the table of followed threads and the timeline's ring.
    pub fn attach(
        plans: &[SpanPlan],
        maps: (&impl MapCore, &impl MapCore),
        min_span: u64,
        is_live: bool,
    ) -> Result<Self, Cause> {
        let attach = |(plan, index): (&SpanPlan, u16)| {
            let context = format!("--span {}", plan.name);
            Probes::attach(plan, index, maps).map_err(|cause| cause.context(&context))
        };
        let mut probes: Vec<_> = plans.iter().zip(0..).map(attach).collect::<Result<_, _>>()?;
        probes.iter_mut().for_each(|probes| probes.set_on(true));
        Ok(Self { probes, kept: Vec::new(), min_span, counts: Counts::new(is_live) })
    }

    /// Returns `false` if the message is a pause.
    pub fn receive(&mut self, message: &Message, sink: &mut Sink) -> bool {
        let (name, pid, start) = (message.cpu_or_name as u16, message.waker_or_pid, message.start);
        match Kind(message.kind) {
            Kind::TIMELINE_SPAN => {
                let length = message.end.saturating_sub(start);
                self.add(Span { name, pid, tid: message.tid, start, length }, sink);
            }
            Kind::TIMELINE_TAIL_CALL => {
                let probes = self.probes.get_mut(usize::from(name));
                probes.into_iter().for_each(|it| it.watch_return(pid, message.woken_or_address));
            }
            _ => return false,
        }
        true
    }

    fn add(&mut self, span: Span, sink: &mut Sink) {
        if span.length < self.min_span {
            return self.counts.add(&span);
        }
        sink.slow_spans.extend((self.min_span > 0).then_some(span.start..span.end()));
        self.kept.push(span);
        if self.kept.len() >= SPANS_AT_ONCE {
            self.write_kept(sink);
        }
    }

    fn write_kept(&mut self, sink: &mut Sink) {
        if !self.kept.is_empty() {
            let spans = TimelineRecord::Spans(std::mem::take(&mut self.kept));
            sink.records.extension(&Extension::Timeline(spans));
        }
    }

    /// Called after each pass over the ring.
    pub fn flush(&mut self, now: u64, sink: &mut Sink) {
        self.write_kept(sink);
        self.counts.write_if_due(sink);
        for probes in &mut self.probes {
            probes.take_gap(sink);
            // A span that is slow already need not end for its detail to be let through.
            let open = if self.min_span > 0 { probes.open_spans(now) } else { Vec::new() };
            let slow = open.iter().map(|open| open.span).filter(|it| it.length >= self.min_span);
            sink.slow_spans.extend(slow.map(|span| span.start..span.end()));
        }
    }

    /// No span begins or ends after this.
    pub fn stop(&mut self) {
        self.probes.iter_mut().for_each(|probes| probes.set_on(false));
    }

    /// Called after `stop`, once the ring is empty.
    pub fn finish(mut self, now: u64, sink: &mut Sink) {
        for probes in std::mem::take(&mut self.probes) {
            let (mut faults, mut unfinished) = (probes.faults(), 0);
            for open in probes.open_spans(now) {
                faults.cut_short += u64::from(open.is_cut_short);
                if open.has_ended { self.add(open.span, sink) } else { unfinished += 1 }
            }
            let mut tell = |count: u64, notice: fn(NoticeCode, String) -> Notice, code, what| {
                let text = format!("{count} spans of {} {what}", probes.name);
                if count > 0 {
                    sink.records.extension(&Extension::Notice(notice(code, text)));
                }
            };
            let what = "found no room, and are missing; choose a span that is less frequent";
            tell(faults.lost, Notice::warning, NoticeCode::SpansLost, what);
            let what =
                "ended unseen, after a tail call or a jump out of it, and count only up to that";
            tell(faults.cut_short, Notice::warning, NoticeCode::SpansCutShort, what);
            let what = "began and did not end during the recording, and are not counted";
            tell(faults.unpaired + unfinished, Notice::note, NoticeCode::SpansUnfinished, what);
        }
        self.write_kept(sink);
        self.counts.write(sink);
    }
}

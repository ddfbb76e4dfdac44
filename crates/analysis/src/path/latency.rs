//! How long the spans of one name took, and why the slow ones were slow.

use std::cmp::Reverse;

use perfdata::extension::Span;

use super::charge::Paths;
use super::excess::{self, Excess};
use crate::selection::View;
use crate::{Filter, Profile, ThreadId};

/// So many spans around the median stand for the typical one.
const MOST_TYPICAL: usize = 50_000;

pub struct Latency<'a> {
    pub name: &'a str,
    /// With those that the recorder only counted.
    pub count: u64,
    pub kept: usize,
    /// Each length with how many spans had it, the shortest first.
    lengths: Vec<(u64, u64)>,
    pub slowest: Vec<SlowSpan>,
    /// How many spans were compared as slow, and as typical.
    pub compared: [usize; 2],
    pub excess: Vec<Excess>,
}

pub struct SlowSpan {
    pub id: usize,
    pub span: Span,
    pub thread: ThreadId,
    pub has_loss: bool,
    /// The thread that has most of its critical path, and how many nanoseconds that is.
    pub mostly: Option<(ThreadId, u64)>,
}

/// The spans at least `from` long, and shorter than twice that.
pub struct Bucket {
    pub from: u64,
    pub count: u64,
}

impl<'a> Latency<'a> {
    /// One for each name. The filter's threads and times choose spans here, and no samples.
    pub fn all(paths: &Paths<'a>, profile: &mut Profile, most_listed: usize) -> Vec<Self> {
        let choice = profile.filter.take_threads_and_times();
        let names = paths.recording.about.schedule.span_names().iter().zip(0..=u16::MAX);
        names.map(|name| Self::new(paths, profile, &choice, name, most_listed)).collect()
    }

    fn new(
        paths: &Paths<'a>,
        profile: &mut Profile,
        choice: &Filter,
        (name, number): (&'a String, u16),
        most_listed: usize,
    ) -> Self {
        let (recording, schedule) = (paths.recording, &paths.recording.about.schedule);
        let thread_of = |span: &Span| {
            schedule.life_at(span.tid, span.end()).map(|life| paths.threads.all[life].thread)
        };
        let is_in_scope = |span: &Span| {
            span.name == number
                && choice.times.contains(span.start)
                && thread_of(span).is_some_and(|it| choice.has_thread(recording.thread(it)))
        };
        let spans = schedule.spans.iter().zip(1..).filter(|(span, _)| is_in_scope(span));
        let mut spans: Vec<(&Span, usize)> = spans.collect();
        spans.sort_unstable_by_key(|&(span, id)| (Reverse(span.length), id));
        let chosen: Vec<_> =
            spans.iter().filter(|(span, id)| choice.spans.has(*id, span)).collect();

        // Nothing is known of a span that was only counted, but its name and length.
        let counted = schedule.counted.iter().filter(|it| it.name == number);
        let is_chosen = |length| {
            let span = Span { name: number, pid: 0, tid: 0, start: 0, length };
            choice.chooses_only_spans() && choice.spans.has(0, &span)
        };
        let counted_in_all = counted.clone().fold(0, |sum, it| it.count.saturating_add(sum));
        let mut lengths: Vec<_> = chosen.iter().map(|(span, _)| (span.length, 1)).collect();
        lengths.extend(counted.filter(|it| is_chosen(it.length)).map(|it| (it.length, it.count)));
        lengths.sort_unstable();
        let count = lengths.iter().fold(0, |sum, &(_, count)| count.saturating_add(sum));

        let is_given = choice.spans.is_given() || counted_in_all > 0;
        let slow_count = if is_given { chosen.len() } else { chosen.len().div_ceil(100) };
        let slow: Vec<_> = chosen[..slow_count].iter().map(|(span, _)| **span).collect();
        let others = spans.iter().filter(|(span, id)| !is_given || !choice.spans.has(*id, span));
        let others = others.skip(if is_given { 0 } else { slow_count }).map(|(span, _)| **span);
        let others: Vec<_> = others.filter(|_| counted_in_all == 0).collect();
        let margin = (others.len() / 4).max(others.len().saturating_sub(MOST_TYPICAL) / 2);
        let typical = &others[margin..others.len() - margin];
        paths.report_losses(&Vec::from_iter(chosen.iter().map(|(span, _)| **span)));

        let listed = chosen.iter().take(most_listed).filter_map(|&&(span, id)| {
            paths.select(profile, View::CriticalPath, &[*span]);
            let mostly = profile.waits.threads.first().map(|it| (it.thread, it.total));
            let (thread, has_loss) = (thread_of(span)?, schedule.has_loss(span));
            Some(SlowSpan { id, span: *span, thread, has_loss, mostly })
        });
        let slowest = listed.collect();
        let excess = excess::find(paths, profile, [&slow, typical]);
        let (kept, compared) = (chosen.len(), [slow.len(), typical.len()]);
        Self { name, count, kept, lengths, slowest, compared, excess }
    }

    /// The length that `percent` of the spans do not exceed.
    pub fn percentile(&self, percent: f64) -> Option<u64> {
        // 99.9% of 1,000 must not round up to all of them.
        let mut left = (self.count as f64 * percent / 100.0 - 1e-6).ceil().max(1.0) as u64;
        let found = self.lengths.iter().find(|&&(_, count)| {
            left = left.saturating_sub(count);
            left == 0
        });
        found.or(self.lengths.last()).map(|&(length, _)| length)
    }

    pub fn mean(&self) -> Option<u64> {
        let sum: f64 =
            self.lengths.iter().map(|&(length, count)| length as f64 * count as f64).sum();
        (self.count > 0).then(|| (sum / self.count as f64).round() as u64)
    }

    /// From the shortest span to the longest, with the empty buckets between.
    pub fn histogram(&self) -> Vec<Bucket> {
        let mut buckets: Vec<Bucket> = Vec::new();
        for &(length, count) in &self.lengths {
            let from = 1 << length.max(1).ilog2();
            while buckets.last().is_none_or(|last| last.from < from) {
                buckets
                    .push(Bucket { from: buckets.last().map_or(from, |it| 2 * it.from), count: 0 });
            }
            buckets.last_mut().into_iter().for_each(|it| it.count = it.count.saturating_add(count));
        }
        buckets
    }
}

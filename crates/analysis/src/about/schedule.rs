//! What a timeline says: when each thread was off the CPU and who brought it back, and the spans.

use std::ops::Range;

use perfdata::extension::{CountedSpans, Pause, Span, TimelineRecord, TimelineStart, Waker};
use rustc_hash::FxHashMap;

/// A thread from its birth to its end. Another may get its tid afterwards.
pub struct Life {
    pub tid: u32,
    /// By time.
    pub pauses: Vec<Pause>,
}

impl Life {
    /// When it was made and by which thread, if that is in the recording.
    pub fn birth(&self) -> Option<(u64, u32)> {
        match *self.pauses.first()? {
            Pause { left, waker: Waker::Fork(parent), .. } => Some((left, parent)),
            _ => None,
        }
    }
}

/// It grows with the switches, so only its `start` is kept unless a view asks for the rest. That
/// is complete once the replay has ended.
#[derive(Default)]
pub struct Schedule {
    /// `None` without `--timeline`.
    pub start: Option<TimelineStart>,
    /// By tid, and then by time.
    pub lives: Vec<Life>,
    /// By their start. A span's id is one more than its index.
    pub spans: Vec<Span>,
    pub counted: Vec<CountedSpans>,
    pub(crate) is_kept: bool,
    /// By time, and apart from each other.
    lost: Vec<Range<u64>>,
    /// Likewise: when any span lasted.
    spanned: Vec<Range<u64>>,
    unsorted: FxHashMap<u32, Vec<Pause>>,
    lives_by_tid: FxHashMap<u32, Range<usize>>,
}

impl Schedule {
    pub(crate) fn add_record(&mut self, record: TimelineRecord) {
        match record {
            TimelineRecord::Start(start) => {
                self.is_kept |= start.min_span > 0;
                self.start = Some(start);
            }
            _ if !self.is_kept => {}
            TimelineRecord::Pauses(pauses) => {
                for pause in pauses.iter() {
                    self.unsorted.entry(pause.tid).or_default().push(pause);
                    // A waker may never have paused itself.
                    if let Some(tid) = pause.waker.thread() {
                        self.unsorted.entry(tid).or_default();
                    }
                }
            }
            TimelineRecord::Spans(spans) => self.spans.extend(spans),
            TimelineRecord::Counted(counted) => self.counted.extend(counted),
            TimelineRecord::Lost { start, end } => self.lose(start..end),
        }
    }

    pub(crate) fn lose(&mut self, stretch: Range<u64>) {
        if self.is_kept && self.start.is_some() {
            self.lost.push(stretch);
        }
    }

    pub(crate) fn finish(&mut self) {
        self.spans.sort_unstable_by_key(|span| (span.start, span.tid, span.name, span.length));
        self.spanned = self.spans.iter().map(|span| span.start..span.end()).collect();
        join(&mut self.spanned);
        join(&mut self.lost);
        let command = self.start.as_ref().map(|start| start.command);
        for tid in self.spans.iter().map(|span| span.tid).chain(command) {
            self.unsorted.entry(tid).or_default();
        }
        let mut threads: Vec<_> = self.unsorted.drain().filter(|&(tid, _)| tid != 0).collect();
        threads.sort_unstable_by_key(|&(tid, _)| tid);
        for (tid, mut pauses) in threads {
            let first = self.lives.len();
            pauses.sort_unstable_by_key(|pause| (pause.left, pause.resumed));
            let is_birth = |pause: &Pause| matches!(pause.waker, Waker::Fork(_));
            while let Some(birth @ 1..) = pauses.iter().rposition(is_birth) {
                self.lives.push(Life { tid, pauses: pauses.split_off(birth) });
            }
            pauses.shrink_to_fit();
            self.lives.push(Life { tid, pauses });
            self.lives[first..].reverse();
            self.lives_by_tid.insert(tid, first..self.lives.len());
        }
    }

    /// The index in `lives` of the thread that had this tid then.
    pub fn life_at(&self, tid: u32, time: u64) -> Option<usize> {
        let all = self.lives_by_tid.get(&tid)?.clone();
        let is_born = |life: &Life| life.birth().is_none_or(|(born, _)| born <= time);
        Some(all.start + self.lives[all].partition_point(is_born).saturating_sub(1))
    }

    /// Whether the recorder kept only what bears on slow spans. Every view is then of those.
    pub fn is_partial(&self) -> bool {
        self.start.as_ref().is_some_and(|start| start.min_span > 0)
    }

    pub fn span_names(&self) -> &[String] {
        self.start.as_ref().map_or(&[], |start| &start.span_names)
    }

    /// `None` for what stands for a whole command.
    pub fn name_of(&self, span: &Span) -> Option<&str> {
        self.span_names().get(usize::from(span.name)).map(String::as_str)
    }

    pub(crate) fn is_goroutine(&self, span: &Span) -> bool {
        self.start.as_ref().is_some_and(|start| start.go_functions.contains(&span.name))
    }

    /// The parts of a stretch of time during which some span lasted.
    pub(crate) fn in_spans(&self, time: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let later = &self.spanned[self.spanned.partition_point(|it| it.end <= time.start)..];
        let touched = later.iter().take_while(move |it| it.start < time.end);
        touched.map(move |it| it.start.max(time.start)..it.end.min(time.end))
    }

    /// Whether records were lost while it lasted.
    pub fn has_loss(&self, span: &Span) -> bool {
        let next = self.lost.partition_point(|lost| lost.end < span.start);
        self.lost.get(next).is_some_and(|lost| lost.start <= span.end())
    }
}

/// Sorts stretches of time, and makes one of those that overlap.
pub(crate) fn join(stretches: &mut Vec<Range<u64>>) {
    stretches.sort_unstable_by_key(|stretch| stretch.start);
    stretches.dedup_by(|next, last| {
        let overlaps = next.start <= last.end;
        if overlaps {
            last.end = last.end.max(next.end);
        }
        overlaps
    });
}

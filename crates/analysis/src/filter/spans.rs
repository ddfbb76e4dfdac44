//! Choosing spans, and the samples that their threads had during them.

use std::ops::Range;

use perfdata::extension::Span;
use rustc_hash::FxHashMap;

use crate::Error;
use crate::about::{Schedule, join};

/// `--min-span` and `--span-id`.
#[derive(Debug, Clone, Default)]
pub struct SpanChoice {
    pub min_length: Option<u64>,
    /// Sorted.
    ids: Vec<usize>,
    /// By tid.
    stretches: Option<FxHashMap<u32, Vec<Range<u64>>>>,
}

impl SpanChoice {
    pub fn new(min_length: Option<u64>, mut ids: Vec<usize>) -> Self {
        ids.sort_unstable();
        Self { min_length, ids, stretches: None }
    }

    pub fn is_given(&self) -> bool {
        self.min_length.is_some() || !self.ids.is_empty()
    }

    /// Whether it leaves out all that a recorder would with this `--min-span`.
    pub fn has_only_from(&self, length: u64) -> bool {
        self.min_length.unwrap_or(0) >= length || !self.ids.is_empty()
    }

    pub fn has(&self, id: usize, span: &Span) -> bool {
        self.min_length.is_none_or(|least| span.length >= least)
            && (self.ids.is_empty() || self.ids.binary_search(&id).is_ok())
    }

    /// Fails if an id is none of the recording's.
    pub fn check_ids(&self, schedule: &Schedule) -> Result<(), Error> {
        let count = schedule.spans.len();
        match self.ids.iter().find(|id| !(1..=count).contains(id)) {
            Some(id) => Err(Error::Options(format!(
                "there is no span {id}: the recording has {count}; `perfbee latency` lists the slowest"
            ))),
            None => Ok(()),
        }
    }

    /// The chosen spans. Fails if there is none.
    pub fn spans(&self, schedule: &Schedule) -> Result<Vec<Span>, Error> {
        let refuse = |text: String| Err(Error::Options(text));
        let Some(longest) = schedule.spans.iter().map(|span| span.length).max() else {
            let least = schedule.start.as_ref().map_or(0, |start| start.min_span);
            return refuse(match schedule.span_names() {
                [] => "this recording has no spans; record with --span".into(),
                _ if least > 0 => "no span was as long as the --min-span of its recording; \
                    record for longer, or with a shorter one"
                    .into(),
                names => format!("no span of {} ended during the recording", names.join(" or ")),
            });
        };
        self.check_ids(schedule)?;
        let all = schedule.spans.iter().zip(1..);
        let chosen: Vec<_> = all.filter(|(span, id)| self.has(*id, span)).map(|it| *it.0).collect();
        if chosen.is_empty() {
            let longest = longest as f64 / 1e6;
            return refuse(format!(
                "no chosen span is as long as --min-span; the longest of all took {longest:.3} ms"
            ));
        }
        Ok(chosen)
    }

    /// A span is written after its samples, so `schedule` is that of an earlier replay.
    pub fn locate(&mut self, schedule: &Schedule) -> Result<(), Error> {
        self.stretches = Some(stretches(&self.spans(schedule)?));
        Ok(())
    }

    /// Whether the thread was in a chosen span then. True unless they have been located.
    #[inline]
    pub(super) fn covers(&self, tid: impl FnOnce() -> u32, time: u64) -> bool {
        let Some(by_tid) = &self.stretches else { return true };
        by_tid.get(&tid()).is_some_and(|all| {
            all.get(all.partition_point(|it| it.end < time)).is_some_and(|it| it.start <= time)
        })
    }
}

/// By tid: when the thread was in at least one of the spans.
pub(crate) fn stretches(spans: &[Span]) -> FxHashMap<u32, Vec<Range<u64>>> {
    let mut by_tid = FxHashMap::<_, Vec<_>>::default();
    spans.iter().for_each(|span| by_tid.entry(span.tid).or_default().push(span.start..span.end()));
    by_tid.values_mut().for_each(join);
    by_tid
}

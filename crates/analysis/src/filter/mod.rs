//! Choosing samples, as perf's `--comms`, `--dsos`, `--symbols` and `--time` do.

mod names;
mod parent;
mod spans;

use std::ops::RangeInclusive;

pub use names::NameList;
pub use parent::Parent;
pub use spans::SpanChoice;
pub(crate) use spans::stretches;

use crate::about::StackGaps;
use crate::location::slot;
use crate::{CodeKind, Error, LocationId, Notice, NoticeCode, Recording, Sample, Thread, ThreadId};

/// An empty list lets everything pass. Binaries and symbols are those of the sampled address.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub comms: NameList,
    pub pids: NameList,
    pub tids: NameList,
    pub cpus: Vec<u32>,
    pub dsos: NameList,
    pub symbols: NameList,
    pub times: TimeRanges,
    pub spans: SpanChoice,
    pub parent: Option<Parent>,
    /// The verdict on each location so far.
    pub verdicts: Vec<Option<bool>>,
    pub thread_verdicts: Vec<Option<bool>>,
    /// Among the samples that matched.
    pub gaps: StackGaps,
}

impl Filter {
    /// Whether it lets everything pass.
    pub fn is_empty(&self) -> bool {
        self.by_flag().iter().all(|(_, names)| names.is_empty())
            && self.cpus.is_empty()
            && self.times.0.is_empty()
            && !self.spans.is_given()
            && self.parent.as_ref().is_none_or(|parent| !parent.excludes_others)
    }

    /// Moves what can choose a span to a filter of its own.
    pub(crate) fn take_threads_and_times(&mut self) -> Self {
        use std::mem::take;
        let (comms, pids, tids) =
            (take(&mut self.comms), take(&mut self.pids), take(&mut self.tids));
        self.thread_verdicts.clear();
        let (times, spans) = (take(&mut self.times), take(&mut self.spans));
        Self { comms, pids, tids, times, spans, ..Self::default() }
    }

    pub(crate) fn chooses_only_spans(&self) -> bool {
        Self { spans: SpanChoice::default(), ..self.clone() }.is_empty()
    }

    /// Whether its thread was in a chosen span. Shares are of all such samples.
    #[inline]
    pub fn is_in_spans(&self, recording: &Recording, sample: &Sample<'_>) -> bool {
        self.spans.covers(|| recording.thread(sample.thread).tid, sample.time)
    }

    fn by_flag(&self) -> [(&'static str, &NameList); 5] {
        let Self { comms, pids, tids, dsos, symbols, .. } = self;
        [("comms", comms), ("pid", pids), ("tid", tids), ("dsos", dsos), ("symbols", symbols)]
    }

    /// Whether it is in the chosen time and on a chosen CPU. Shares are of all such samples.
    #[inline]
    pub fn covers(&self, sample: &Sample<'_>) -> bool {
        self.times.contains(sample.time)
            && (self.cpus.is_empty() || self.cpus.contains(&sample.cpu))
    }

    pub fn has_thread(&self, thread: &Thread) -> bool {
        self.comms.lets_pass(&thread.comm)
            && self.pids.lets_pass(&thread.pid.to_string())
            && self.tids.lets_pass(&thread.tid.to_string())
    }

    fn meet_thread(&mut self, thread: &Thread) -> bool {
        self.comms.meet(&[&thread.comm])
            & self.pids.meet(&[&thread.pid.to_string()])
            & self.tids.meet(&[&thread.tid.to_string()])
    }

    fn thread_verdict(&mut self, recording: &Recording, id: ThreadId) -> bool {
        let known = *slot(&mut self.thread_verdicts, id.index());
        let verdict = known.unwrap_or_else(|| self.meet_thread(recording.thread(id)));
        *self.thread_verdicts[id.index()].insert(verdict)
    }

    /// Whether its thread, binary, symbol and parent are among those chosen. If so, it counts as
    /// shown.
    #[inline]
    pub fn matches<Stack: Iterator<Item = LocationId>>(
        &mut self,
        recording: &Recording,
        sample: &Sample<'_>,
        stack: impl FnOnce() -> Stack,
    ) -> bool {
        let matches = self.has_names_of(recording, sample)
            & self.parent.as_mut().is_none_or(|parent| parent.meet(recording, stack()));
        if matches {
            self.gaps.add(sample, recording.ids);
        }
        matches
    }

    #[inline]
    fn has_names_of(&mut self, recording: &Recording, sample: &Sample<'_>) -> bool {
        let has_thread = self.comms.is_empty() && self.pids.is_empty() && self.tids.is_empty()
            || self.thread_verdict(recording, sample.thread);
        // A name that only other threads have is no mistake.
        let is_sought = has_thread || self.dsos.has_unmet() || self.symbols.has_unmet();
        if !is_sought || self.dsos.is_empty() && self.symbols.is_empty() {
            return has_thread;
        }
        let has_place = *slot(&mut self.verdicts, sample.leaf.index()).get_or_insert_with(|| {
            let frame = recording.function(sample.leaf);
            // Views charge a sample in BPF code to the innermost function.
            let is_bpf = frame.module.kind == CodeKind::Bpf;
            let innermost = if is_bpf { &recording.frames(sample.leaf)[0] } else { &frame };
            self.dsos.meet(&[&frame.module.name, &frame.module.path])
                & self.symbols.meet(&[frame.name(), frame.plain_name(), innermost.name()])
        });
        has_thread && has_place
    }

    /// Takes over what another thread's copy of this filter has seen.
    pub fn add_met(&mut self, copy: &Self) {
        self.gaps.merge(&copy.gaps);
        self.parent.iter_mut().zip(&copy.parent).for_each(|(own, copy)| own.is_met |= copy.is_met);
        let Self { comms, pids, tids, dsos, symbols, .. } = self;
        let own = [comms, pids, tids, dsos, symbols];
        own.into_iter().zip(copy.by_flag()).for_each(|(own, (_, copy))| own.add_met(copy));
    }

    /// Whether no sample had any of the names of some flag.
    pub fn matched_nothing(&self) -> bool {
        self.by_flag().iter().any(|(_, names)| names.let_nothing_pass())
            || self.parent.as_ref().is_some_and(|parent| parent.excludes_others && !parent.is_met)
    }

    /// For each flag, a sentence with its names that no sample had.
    pub fn unmatched(&self) -> impl Iterator<Item = String> {
        let parent = self.parent.as_ref().filter(|parent| !parent.is_met);
        let parent = parent.map(|it| {
            format!("no stack has a function that matches `{}` of --parent", it.pattern())
        });
        let unmet = self.by_flag().into_iter().filter(|(_, names)| names.has_unmet());
        let lists = unmet.map(|(flag, names)| {
            let names: Vec<_> = names.unmet().map(|name| format!("`{name}`")).collect();
            let hint =
                if flag == "symbols" { ", which takes the sampled function itself" } else { "" };
            format!("no sample matches {} of --{flag}{hint}", names.join(" or "))
        });
        lists.chain(parent)
    }

    /// Makes the notices about stacks count only the samples that matched.
    pub fn report_gaps(&self, recording: &Recording) {
        *recording.about.losses.shown_gaps.lock() = Some(self.gaps.clone());
    }

    /// Call this after the last sample.
    pub fn report_unmatched(&mut self, recording: &Recording) {
        self.report_gaps(recording);
        // The wall view has a thread's time even if it has no sample.
        for thread in recording.ids.threads().filter(|_| recording.has_waits()) {
            self.meet_thread(thread);
        }
        let known = recording.about.header.features.cpus.map_or(u32::MAX, |cpus| cpus.available);
        let absent = self.cpus.iter().find(|&&cpu| cpu >= known);
        let absent =
            absent.map(|cpu| format!("the recorded machine had no CPU {cpu} or higher, for --cpu"));
        for text in self.unmatched().chain(absent) {
            let text = format!("{text}; `perfbee report` shows what there is");
            recording.about.add_notice(Notice::warning(NoticeCode::FilterUnmatched, text));
        }
    }
}

/// Spans of the recording's clock, in nanoseconds. With none, all time is chosen.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TimeRanges(pub Vec<RangeInclusive<u64>>);

impl TimeRanges {
    /// Takes `START,STOP` in seconds, with either left out and several apart by spaces; or shares
    /// of the sampled `span` apart by commas: `10%-25%`, or `10%/2` for the second tenth.
    pub fn parse(text: &str, span: Option<(u64, u64)>) -> Result<Self, Error> {
        let ranges: Option<Vec<_>> = if text.contains('%') {
            let advice = "--time with % needs the times of the first and last sample, which this recording lacks; give seconds";
            let span = span.ok_or_else(|| Error::Options(advice.into()))?;
            let text = close_up(text, &['-', '/']).replace(" %", "%");
            let parts = text.split([',', ' ']).filter(|part| !part.is_empty());
            parts.map(|part| share_range(part, span)).collect()
        } else {
            second_ranges(text)
        };
        ranges
            .filter(|ranges| !ranges.is_empty() && ranges.iter().all(|range| !range.is_empty()))
            .map(Self)
            .ok_or_else(|| {
                Error::Options(format!(
                    "--time {text} is not a span of time; write START,STOP in seconds, or 10%-25%"
                ))
            })
    }

    #[inline]
    pub fn contains(&self, time: u64) -> bool {
        self.0.is_empty() || self.0.iter().any(|range| range.contains(&time))
    }

    /// How much of `span` is in the chosen time.
    pub(crate) fn overlap(&self, span: std::ops::Range<u64>) -> u64 {
        let whole = span.end.saturating_sub(span.start);
        let parts = self.0.iter().map(|range| {
            span.end
                .min(range.end().saturating_add(1))
                .saturating_sub(span.start.max(*range.start()))
        });
        if self.0.is_empty() { whole } else { parts.fold(0, u64::saturating_add).min(whole) }
    }
}

/// Leaves one space between words, and none around `marks`.
fn close_up(text: &str, marks: &[char]) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    text.split_inclusive(marks).map(str::trim_start).fold(String::new(), |all, part| {
        let word = part.trim_end_matches(marks);
        all + word.trim_end() + &part[word.len()..]
    })
}

/// A space parts two spans only if each has its comma: `1, 2` is one span, and `1, 2,3` two.
fn second_ranges(text: &str) -> Option<Vec<RangeInclusive<u64>>> {
    let are_spans = |text: &str| {
        let spans = || text.split_whitespace();
        spans().count() == 1 || spans().all(|span| span.matches(',').count() == 1)
    };
    let closed = close_up(text, &[',']);
    let text = [text, &closed].into_iter().find(|text| are_spans(text))?;
    text.split_whitespace().map(second_range).collect()
}

fn second_range(text: &str) -> Option<RangeInclusive<u64>> {
    let nanoseconds = |text: &str, default| {
        let digits = text.strip_suffix('s').filter(|digits| !digits.is_empty()).unwrap_or(text);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        match text {
            "" => Some(default),
            _ if fraction.len() > 9 => None,
            _ => format!("{whole}{fraction:0<9}").parse().ok(),
        }
    };
    let (start, stop) = text.split_once(',').unwrap_or((text, ""));
    Some(nanoseconds(start, 0)?..=nanoseconds(stop, u64::MAX)?)
}

fn share_range(text: &str, (first, last): (u64, u64)) -> Option<RangeInclusive<u64>> {
    let percent = |text: &str| text.strip_suffix('%')?.parse::<f64>().ok();
    let (from, to) = if let Some((from, to)) = text.split_once('-') {
        (percent(from)?, percent(to)?)
    } else {
        let (size, slice) = text.split_once('/').unwrap_or((text, "1"));
        let (size, slice) = (percent(size)?, f64::from(slice.parse::<u32>().ok()?));
        (size * (slice - 1.0), size * slice)
    };
    let at = |percent: f64| {
        first.saturating_add((last.saturating_sub(first) as f64 * percent / 100.0) as u64)
    };
    // Slices that touch share no sample.
    let stop = if to == 100.0 { last } else { at(to).saturating_sub(1) };
    (from >= 0.0 && to <= 100.0).then(|| at(from)..=stop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_seconds_and_shares() {
        let parse = |text| TimeRanges::parse(text, Some((1000, 2000))).map(|ranges| ranges.0).ok();
        assert_eq!(
            parse("1.5,2 3,"),
            Some(vec![1_500_000_000..=2_000_000_000, 3_000_000_000..=u64::MAX])
        );
        assert_eq!(parse("10%/2,90%-100%"), Some(vec![1100..=1199, 1900..=2000]));
        for (typed, clean) in [
            ("1, 2", "1,2"),
            (" 1s ,\r\n2s", "1,2"),
            ("1, 2\n3, 4", "1,2 3,4"),
            ("10 % - 20%, 10% / 4\n90%-100%", "10%-20%,10%/4,90%-100%"),
        ] {
            assert_eq!(parse(typed).unwrap(), parse(clean).unwrap(), "{typed:?}");
        }
        for bad in ["", "1 2", "1,2 3", "2,1", "soon", "10%/11", "10%/0", "1.0000000001,"] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}

//! Counts what a recording lacks, and puts it into words.

use parking_lot::Mutex;
use perfdata::extension::{Notice, NoticeCode};
use perfdata::record::kind;
use perfdata::{Header, ReadSummary};

use super::stack_gaps::StackGaps;
use crate::sample::MADE_UP_TIME;
use crate::{Ids, Sample};

#[derive(Debug, Default)]
pub(crate) struct Losses {
    pub samples: SampleCounts,
    /// Those among the samples that a view shows, once it has said which.
    pub shown_gaps: Mutex<Option<StackGaps>>,
    pub lost_records: u64,
    pub lost_samples: u64,
    pub throttled: u64,
    pub mappings_timed_out: bool,
}

/// Each thread counts the samples that it resolves.
#[derive(Debug, Default)]
pub(crate) struct SampleCounts {
    pub count: u64,
    /// The times of the first and the last.
    pub span: Option<(u64, u64)>,
    /// The sum of all periods, which no total can exceed. It stays at the largest number.
    periods: u64,
    pub gaps: StackGaps,
    malformed: u64,
    first_malformed: Option<u64>,
}

impl SampleCounts {
    #[inline]
    pub fn add(&mut self, sample: &Sample<'_>, ids: &Ids) {
        self.count += 1;
        self.periods = self.periods.saturating_add(sample.period);
        if (1..MADE_UP_TIME).contains(&sample.time) {
            self.widen((sample.time, sample.time));
        }
        self.gaps.add(sample, ids);
    }

    pub fn add_malformed(&mut self, offset: u64) {
        self.merge(Self { malformed: 1, first_malformed: Some(offset), ..Self::default() });
    }

    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.periods = self.periods.saturating_add(other.periods);
        other.span.into_iter().for_each(|span| self.widen(span));
        self.gaps.merge(&other.gaps);
        self.malformed += other.malformed;
        self.first_malformed = self.first_malformed.into_iter().chain(other.first_malformed).min();
    }

    #[inline]
    fn widen(&mut self, span: (u64, u64)) {
        let (first, last) = self.span.unwrap_or(span);
        self.span = Some((first.min(span.0), last.max(span.1)));
    }
}

impl Losses {
    /// perf counts the same loss in both ways.
    pub fn lost(&self) -> u64 {
        self.lost_records.max(self.lost_samples)
    }

    pub fn notices(&self, summary: &ReadSummary, header: &Header) -> Vec<Notice> {
        let mut notices = self.of_the_file(summary);
        notices.extend(self.of_the_samples());
        notices.extend(of_what_was_skipped(summary, header));
        notices
    }

    fn of_the_file(&self, summary: &ReadSummary) -> Vec<Notice> {
        let mut notices = Vec::new();
        let mut warn = |code, text| notices.push(Notice::warning(code, text));
        if let Some(damage) = &summary.damage {
            let (offset, what) = (damage.offset, &damage.what);
            warn(
                NoticeCode::Damaged,
                format!(
                    "the recording is damaged at offset {offset} ({what}); only what comes before is shown"
                ),
            );
        } else if summary.unclosed {
            warn(NoticeCode::Unclosed, "the recording was never closed (its recorder was killed or ran out of space, or the file was cut); its end is missing".into());
        } else if let Some(offset) = summary.cut_at {
            warn(
                NoticeCode::Truncated,
                format!(
                    "the recording is cut short at offset {offset}; only what comes before is shown"
                ),
            );
        }
        if !summary.damaged_features.is_empty() {
            let count = summary.damaged_features.len();
            warn(
                NoticeCode::DamagedHeader,
                format!(
                    "{count} header sections are cut or damaged; event names, build ids or BPF source may be missing"
                ),
            );
        }
        if let Some(offset) =
            summary.first_skipped.into_iter().chain(self.samples.first_malformed).min()
        {
            let count = summary.skipped + self.samples.malformed;
            warn(
                NoticeCode::DamagedRecords,
                format!(
                    "{count} records are damaged or belong to no known event and were skipped, the first at offset {offset}"
                ),
            );
        }
        if summary.unreadable_extensions > 0 {
            let count = summary.unreadable_extensions;
            warn(
                NoticeCode::UnreadableExtensions,
                format!(
                    "{count} of perfbee's own records are damaged or from a later release and were skipped; try a newer perfbee"
                ),
            );
        }
        notices
    }

    fn of_the_samples(&self) -> Vec<Notice> {
        let share = |count: u64, of: u64| 100.0 * count.min(of) as f64 / of.max(1) as f64;
        let mut notices = Vec::new();
        if self.lost() > 0 {
            let (lost, percent) =
                (self.lost(), share(self.lost(), self.samples.count.saturating_add(self.lost())));
            let text = format!(
                "{lost} records ({percent:.1}%) were lost while recording, so shares may be skewed and names missing; record with a larger -m or a lower -F"
            );
            notices.push(Notice::warning(NoticeCode::LostRecords, text));
        }
        if self.throttled > 0 {
            let text = format!(
                "the kernel throttled sampling {} times, so busy moments are under-counted; record with a lower -F or a larger -c",
                self.throttled
            );
            notices.push(Notice::warning(NoticeCode::Throttled, text));
        }
        if self.mappings_timed_out {
            let text = "perf gave up reading a process's mappings, so some of its code is [unknown]; record with a larger --proc-map-timeout";
            notices.push(Notice::warning(NoticeCode::MappingsIncomplete, text));
        }
        if self.samples.periods == u64::MAX {
            let text = "the periods of the samples are too large to add up, so shares and totals are wrong; the recording is probably damaged";
            notices.push(Notice::warning(NoticeCode::PeriodsOverflow, text));
        }
        notices.extend(self.shown_gaps.lock().as_ref().unwrap_or(&self.samples.gaps).notices());
        notices
    }
}

fn of_what_was_skipped(summary: &ReadSummary, header: &Header) -> Vec<Notice> {
    let mut notices = Vec::new();
    let mut note = |code, text| notices.push(Notice::note(code, text));
    if let Some(offset) = summary.first_unknown {
        let unknown = summary.records.iter().filter(|(number, _)| kind::name(**number).is_none());
        let count: u64 = unknown.map(|(_, count)| count).sum();
        note(
            NoticeCode::UnknownRecords,
            format!(
                "{count} records of unknown kinds were skipped, the first at offset {offset}; `report --stats` lists them"
            ),
        );
    }
    if !summary.unknown_features.is_empty() {
        note(
            NoticeCode::UnknownFeatures,
            format!(
                "{} header sections of unknown kinds were skipped",
                summary.unknown_features.len()
            ),
        );
    }
    if summary.aux_bytes > 0 {
        note(
            NoticeCode::AuxSkipped,
            format!(
                "{} bytes of hardware trace (AUX data) were skipped; perf can decode them",
                summary.aux_bytes
            ),
        );
    }
    if summary.out_of_order > 0 {
        note(
            NoticeCode::OutOfOrder,
            format!("{} records came too late to be put in time order", summary.out_of_order),
        );
    }
    if header.features.counts_only {
        note(
            NoticeCode::CountsOnly,
            "this file holds counts and no samples; `perf stat report` reads it".into(),
        );
    }
    notices
}

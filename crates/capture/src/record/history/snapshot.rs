//! Makes a complete recording of what the history held at one moment.

use std::fs::File;
use std::io;

use perfdata::extension::{
    BLOCKED_EVENT, BpfRecord, BpfStats, Item, MachineRecord, Notice, NoticeCode, TimelineRecord,
    items,
};
use perfdata::record::kind;
use perfdata::{Event, Extension, Features, RecordBuf, Writer};
use rustc_hash::FxHashMap;

use super::Round;
use super::part::{Seen, leave_out_earlier};
use super::sampled::{Contents, Unsampled};
use crate::record::inspect::{kernel_frames, parse_sample};
use crate::record::summary::Summary;

/// It shares the history's memory, and can be written on any thread.
pub struct Snapshot {
    /// The recording has ended.
    pub is_last: bool,
    pub(super) events: Vec<Event>,
    pub(super) features: Features,
    pub(super) past: RecordBuf,
    pub(super) earlier_runs: FxHashMap<u32, BpfStats>,
    pub(super) rounds: Vec<Round>,
    /// `None` if nothing has been dropped.
    pub(super) from: Option<u64>,
    pub(super) until: u64,
}

impl Snapshot {
    /// `file` must be new and empty.
    pub fn write(mut self, file: File) -> io::Result<Summary> {
        let mut writer = Writer::file(file, self.events.clone(), &self.features)?;
        let (mut seen, mut out) = (Seen::default(), RecordBuf::default());
        let notices = self.notices();
        notices.iter().for_each(|notice| out.extension(&Extension::Notice(notice.clone())));
        if let Some(time) = self.from {
            out.extension(&Extension::Machine(MachineRecord::Started { time }));
        }
        let unsampled = self.unsampled();
        self.copy(self.past.as_bytes(), unsampled.as_ref(), &mut seen, &mut out);
        for round in std::mem::take(&mut self.rounds) {
            for part in round.parts {
                self.copy(&part, unsampled.as_ref(), &mut seen, &mut out);
                writer.write(out.as_bytes())?;
                out.clear();
            }
            writer.finish_round()?;
        }
        out.extension(&Extension::Machine(MachineRecord::Stopped { time: self.until }));
        writer.write(out.as_bytes())?;

        Ok(Summary { notices, ..seen.close(writer, self.features)? })
    }

    /// `None` if no program's source depends on its samples.
    fn unsampled(&self) -> Option<Unsampled> {
        let from = self.from?;
        let all = || {
            let parts = self.rounds.iter().flat_map(|round| &round.parts).map(|part| &**part);
            std::iter::once(self.past.as_bytes()).chain(parts).flat_map(items)
        };
        let mut contents = Contents::default();
        for item in all() {
            if let Item::Extension(extension) = item
                && let Extension::Bpf(BpfRecord::Program(program)) = *extension
            {
                contents.add(*program);
            }
        }
        if !contents.depends_on_samples() {
            return None;
        }
        for item in all() {
            if let Item::Record(raw) = item
                && raw.kind == kind::SAMPLE
                && let Some((sample, _)) = parse_sample(raw, &self.events)
                && sample.time > from
            {
                contents.kernel_frames.extend(kernel_frames(&sample, raw.misc));
            }
        }
        Some(contents.finish())
    }

    fn copy(
        &self,
        records: &[u8],
        unsampled: Option<&Unsampled>,
        seen: &mut Seen,
        out: &mut RecordBuf,
    ) {
        for item in items(records) {
            match item {
                Item::Record(raw) if raw.kind == kind::SAMPLE => {
                    let Some((sample, _)) = parse_sample(raw, &self.events) else { continue };
                    // Only some CPUs' samples are left of the time before, which would skew shares.
                    if self.from.is_none_or(|from| sample.time > from) {
                        seen.stats.count_sample(sample.time);
                        out.raw(raw);
                    }
                }
                Item::Record(raw) => out.raw(raw),
                Item::Extension(mut extension) => {
                    if let Extension::Bpf(record) = &mut *extension
                        && unsampled.is_some_and(|unsampled| !unsampled.take_out_of(record))
                    {
                        continue;
                    }
                    leave_out_earlier(&mut extension, &self.earlier_runs);
                    out.extension(&extension);
                    if let Extension::Timeline(TimelineRecord::Start(_)) = *extension
                        && let Some(end) = self.from
                    {
                        out.extension(&Extension::Timeline(TimelineRecord::Lost { start: 0, end }));
                    }
                    seen.add(*extension);
                }
            }
        }
    }

    fn notices(&self) -> Vec<Notice> {
        let mut notices = Vec::new();
        if let Some(from) = self.from {
            let seconds = self.until.saturating_sub(from) as f64 / 1e9;
            let text = format!(
                "only the last {seconds:.3} s are kept; to keep more, raise --overwrite=SIZE"
            );
            notices.push(Notice::note(NoticeCode::Overwritten, text));
        }
        let has_waits = self.events.iter().any(|event| event.name == BLOCKED_EVENT);
        let edges = [
            (self.from.is_some(), "waits that began before it count in full"),
            (!self.is_last, "waits that had not ended yet are missing"),
        ];
        for (_, text) in edges.into_iter().filter(|&(applies, _)| applies && has_waits) {
            let text = format!("this is a window of a longer recording: {text}");
            notices.push(Notice::warning(NoticeCode::OffCpuWindow, text));
        }
        notices
    }
}

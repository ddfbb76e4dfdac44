//! Decides what becomes of each record: it waits in the queue, changes the header, or is counted.

use std::sync::Arc;

use super::chunk::Chunk;
use super::queue::{Placed, Queue};
use super::{Damage, Header, ReadSummary, simpleperf};
use crate::bytes::{Cursor, until_nul};
use crate::extension::{Assembler, Carried, MachineRecord};
use crate::features::{BuildId, id};
use crate::record::{HEADER_SIZE, RawRecord, kind};
use crate::{Attr, Extension, Malformed, Words, attr, limits, text};

#[derive(Default)]
pub(super) struct Intake {
    pub header: Arc<Header>,
    pub queue: Queue,
    pub extensions: Vec<Extension>,
    pub summary: ReadSummary,
    /// A record has come that no writer puts before the description of its events.
    pub past_header: bool,
    /// The features were read from the end of the file, so those in the stream are out of date.
    pub has_final_features: bool,
    /// perfbee closed the recording here.
    pub closed: bool,
    /// The pieces so far of a record that simpleperf split.
    pub split: Vec<u8>,
    assembler: Assembler,
    /// Counted apart from the rest, since they are nearly all records.
    samples: u64,
}

impl Intake {
    pub fn header_mut(&mut self) -> &mut Header {
        Arc::make_mut(&mut self.header)
    }

    pub fn summary(&self) -> ReadSummary {
        let mut summary = self.summary.clone();
        if self.samples > 0 {
            summary.records.insert(kind::SAMPLE, self.samples);
        }
        summary.out_of_order = self.queue.out_of_order();
        if self.header.ours {
            summary.unclosed = !self.closed && summary.damage.is_none();
        }
        summary
    }

    pub fn damage(&mut self, offset: u64, what: impl Into<String>) {
        self.summary.damage.get_or_insert(Damage { offset, what: what.into() });
    }

    pub fn count(&mut self, kind: u32) {
        *self.summary.records.entry(kind).or_default() += 1;
    }

    /// Takes the record at `start` in `chunk`. Returns its time, or 0.
    #[inline]
    pub fn add(&mut self, chunk: &Arc<Chunk>, start: usize, record: RawRecord<'_>) -> u64 {
        let placed =
            if record.kind == kind::SAMPLE {
                self.samples += 1;
                self.past_header = true;
                self.header.place_sample(record.body)
            } else {
                match self.add_untimed(record, chunk.offset_of(start)) {
                    Ok(true) => return 0,
                    Ok(false) => (self.header.place_other(record.body))
                        .map(|(event, time)| Placed { event, time, task: u64::MAX }),
                    Err(Malformed) => None,
                }
            };
        let Some(placed) = placed else {
            self.summary.skipped += 1;
            self.summary.first_skipped.get_or_insert(chunk.offset_of(start));
            return 0;
        };
        let time = if placed.time == u64::MAX { 0 } else { placed.time };
        self.queue.push(chunk, start, record, Placed { time, ..placed });
        time
    }

    /// Takes a record that has no place in the order of time. Returns false for one that has.
    fn add_untimed(&mut self, record: RawRecord<'_>, offset: u64) -> Result<bool, Malformed> {
        if record.kind == kind::BPF_EVENT && self.add_carried(record.body)? {
            return Ok(true);
        }
        self.count(record.kind);
        let mut input = Cursor(record.body);
        match record.kind {
            kind::FINISHED_ROUND => {
                self.past_header = true;
                self.queue.finish_round();
            }
            kind::ATTR => {
                let size = Cursor(record.body.get(4..).ok_or(Malformed)?).u32()?;
                let attr = Attr::parse(input.take(size.max(64).into())?);
                self.header_mut().add_event(attr, Words::new(input.0))?;
            }
            kind::EVENT_TYPE => {
                let (config, name) = (input.u64()?, text::from_bytes(until_nul(input.0)));
                let named =
                    |attr: &Attr| attr.kind == attr::kind::TRACEPOINT && attr.config == config;
                if let Some(event) =
                    self.header_mut().events.iter_mut().find(|event| named(&event.attr))
                {
                    event.name = name.into_owned();
                }
            }
            kind::EVENT_UPDATE => {
                const NAME: u64 = 2;
                if let (NAME, Some(event)) = (input.u64()?, self.header.event_with_id(input.u64()?))
                {
                    self.header_mut().events[event].name =
                        text::from_bytes(until_nul(input.0)).into_owned();
                }
            }
            kind::FEATURE => {
                let feature = u32::try_from(input.u64()?).map_err(|_| Malformed)?;
                // An empty one with the next free number ends the features of a pipe.
                if !input.0.is_empty() || feature == id::STAT {
                    self.add_feature(feature, input.0);
                }
            }
            kind::BUILD_ID => {
                let entry = BuildId::parse(record.misc, record.body)?;
                self.extensions.push(Extension::Machine(MachineRecord::BuildId(entry)));
            }
            kind::TRACING_DATA | kind::SIMPLEPERF_KERNEL_SYMBOL..=kind::SIMPLEPERF_DEBUG => {
                self.add_simpleperfs(record)?;
            }
            other if kind::name(other).is_none() => {
                self.summary.first_unknown.get_or_insert(offset);
            }
            ..kind::ATTR => return Ok(false),
            _ => {}
        }
        Ok(true)
    }

    fn add_simpleperfs(&mut self, record: RawRecord<'_>) -> Result<(), Malformed> {
        let mut input = Cursor(record.body);
        match record.kind {
            kind::TRACING_DATA | kind::SIMPLEPERF_TRACING_DATA => {
                let size = input.u32()?;
                self.add_feature(id::TRACING_DATA, input.take(size.into())?);
            }
            kind::SIMPLEPERF_EVENT_ID => {
                for _ in 0..input.u64()? {
                    let (event, id) = (input.u64()?, input.u64()?);
                    self.header_mut().add_ids(event as usize, std::iter::once(id))?;
                }
            }
            kind::SIMPLEPERF_SPLIT if self.split.len() > limits::SECTION_BYTES => {
                return Err(Malformed);
            }
            kind::SIMPLEPERF_SPLIT => self.split.extend_from_slice(record.body),
            kind::SIMPLEPERF_SPLIT_END => {
                let whole = std::mem::take(&mut self.split);
                let (kind, body) =
                    (Cursor(&whole).u32()?, whole.get(HEADER_SIZE..).ok_or(Malformed)?);
                self.add_simpleperfs(RawRecord { kind, misc: 0, body })?;
            }
            _ => {}
        }
        Ok(())
    }

    fn add_carried(&mut self, body: &[u8]) -> Result<bool, Malformed> {
        match self.assembler.add(body) {
            Carried::Foreign => return Ok(false),
            Carried::Piece => {}
            Carried::Unreadable => self.summary.unreadable_extensions += 1,
            Carried::Whole(extension) => match *extension {
                Extension::Features(sections) => {
                    self.header_mut().ours = true;
                    for (feature, bytes) in
                        sections.iter().take(if self.has_final_features { 0 } else { 256 })
                    {
                        self.add_feature(*feature, bytes);
                    }
                }
                Extension::Ids { event, ids } => {
                    self.header_mut().add_ids(event as usize, ids.into_iter())?
                }
                Extension::End => self.closed = true,
                other => self.extensions.push(other),
            },
        }
        Ok(true)
    }

    pub fn add_feature(&mut self, feature: u32, bytes: &[u8]) {
        let added = match feature {
            ..=id::NEWEST => Some(self.header_mut().add_feature(feature, bytes)),
            _ => simpleperf::add_feature(self.header_mut(), feature, bytes),
        };
        let list = match added {
            None => &mut self.summary.unknown_features,
            // perf leaves a section empty when it could not find out what belongs there.
            Some(Err(Malformed)) if !bytes.is_empty() => &mut self.summary.damaged_features,
            Some(_) => return,
        };
        if list.len() < 256 {
            list.push(feature);
        }
    }
}

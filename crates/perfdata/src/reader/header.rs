//! The events and features of a recording, and how a seekable file stores them.

use std::io::{Read, Seek, SeekFrom};

use rustc_hash::FxHashMap;

use super::intake::Intake;
use super::queue::Placed;
use crate::attr::{field, flag, kind};
use crate::bytes::Cursor;
use crate::features::{self, id};
use crate::{Attr, Error, Event, FILE_HEADER_SIZE, Features, Malformed, Words, limits};

#[derive(Debug, Clone, Default)]
pub struct Header {
    pub events: Vec<Event>,
    pub features: Features,
    /// perfbee made it.
    pub ours: bool,
    by_id: FxHashMap<u64, u16>,
    id_count: usize,
}

impl Header {
    /// The index of the event that has this sample id.
    #[inline]
    pub fn event_with_id(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).map(|&index| index.into())
    }

    pub(super) fn add_event(&mut self, attr: Attr, ids: Words<'_>) -> Result<(), Malformed> {
        if self.events.len() >= limits::EVENTS {
            return Err(Malformed);
        }
        self.events.push(Event { name: attr.default_name(), attr, ids: Vec::new() });
        self.add_ids(self.events.len() - 1, ids.iter())
    }

    pub(super) fn add_ids(
        &mut self,
        event: usize,
        ids: impl ExactSizeIterator<Item = u64>,
    ) -> Result<(), Malformed> {
        self.id_count += ids.len();
        let known = self.events.get_mut(event).filter(|_| self.id_count <= limits::SAMPLE_IDS);
        let known = known.ok_or(Malformed)?;
        for id in ids {
            if self.by_id.insert(id, event as u16).is_none() {
                known.ids.push(id);
            }
        }
        Ok(())
    }

    pub(super) fn add_feature(&mut self, feature: u32, bytes: &[u8]) -> Result<(), Malformed> {
        if feature == id::EVENTS {
            for (index, described) in features::parse_events(bytes)?.into_iter().enumerate() {
                let index =
                    described.ids.first().and_then(|&id| self.event_with_id(id)).unwrap_or(index);
                if let Some(event) = self.events.get_mut(index) {
                    event.name = described.name;
                }
            }
            return Ok(());
        }
        self.features.add(feature, bytes)?;
        if let (id::TRACING_DATA, Some(tracing)) = (feature, &self.features.tracing) {
            let names: FxHashMap<u64, String> = (tracing.tracepoints.iter())
                .filter_map(|point| {
                    Some((point.id()?, format!("{}:{:.256}", point.system, point.name()?)))
                })
                .collect();
            for event in self.events.iter_mut().filter(|event| event.attr.kind == kind::TRACEPOINT)
            {
                if let Some(name) = names
                    .get(&event.attr.config)
                    .filter(|_| event.name == event.attr.default_name())
                {
                    event.name.clone_from(name);
                }
            }
        }
        Ok(())
    }

    /// The event and the time of a sample. Every event has its id in the same place as the first.
    #[inline]
    pub(super) fn place_sample(&self, body: &[u8]) -> Option<Placed> {
        let (words, first) = (Words::new(body), &self.events.first()?.attr);
        let before = |attr: &Attr, fields: u64| (attr.sample_type & fields).count_ones() as usize;
        let event = if self.events.len() == 1 {
            0
        } else if first.samples(field::IDENTIFIER) {
            self.event_or_first(words.get(0)?)?
        } else if first.samples(field::ID) {
            self.event_or_first(
                words.get(before(first, field::IP | field::TID | field::TIME | field::ADDR))?,
            )?
        } else {
            0
        };
        let attr = &self.events[event].attr;
        let word = |wanted, after, absent| match attr.samples(wanted) {
            true => words.get(before(attr, field::IDENTIFIER | field::IP | after)),
            false => Some(absent),
        };
        let (task, time) = (word(field::TID, 0, u64::MAX)?, word(field::TIME, field::TID, 0)?);
        Some(Placed { event, time, task })
    }

    /// The event and the time of any other record from the kernel.
    pub(super) fn place_other(&self, body: &[u8]) -> Option<(usize, u64)> {
        let first = &self.events.first()?.attr;
        let from_end = |words: u32| {
            Words::new(body.get(body.len().checked_sub(8 * words as usize)?..)?).get(0)
        };
        let id = if self.events.len() == 1 || !first.has(flag::SAMPLE_ID_ALL) {
            0
        } else if first.samples(field::IDENTIFIER) {
            from_end(1)?
        } else if first.samples(field::ID) {
            from_end(1 + (first.sample_type & (field::CPU | field::STREAM_ID)).count_ones())?
        } else {
            0
        };
        let event = self.event_or_first(id)?;
        Some((event, crate::SampleId::parse(body, &self.events[event].attr).ok()?.time))
    }

    /// Tools give id 0 to the records that they make up.
    #[inline]
    fn event_or_first(&self, id: u64) -> Option<usize> {
        if id == 0 { Some(0) } else { self.event_with_id(id) }
    }
}

pub(super) struct Layout {
    pub data_offset: u64,
    /// `None` for a file that was never closed, whose records run to its end.
    pub data_end: Option<u64>,
}

/// Reads the events and the features of a seekable file.
pub(super) fn read_file_header(
    file: &mut (impl Read + Seek),
    intake: &mut Intake,
) -> Result<Layout, Error> {
    let file_len = file.seek(SeekFrom::End(0))?;
    let mut section = |offset: u64, size: u64| -> Result<Option<Vec<u8>>, Error> {
        if offset.checked_add(size).is_none_or(|end| end > file_len)
            || size > limits::SECTION_BYTES as u64
        {
            return Ok(None);
        }
        let mut bytes = vec![0; size as usize];
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut bytes)?;
        Ok(Some(bytes))
    };
    let damaged = |offset, what| Error::Damaged { offset, what };

    let fixed =
        section(0, FILE_HEADER_SIZE)?.ok_or(damaged(file_len, "it ends inside its header"))?;
    let word = |index| Words::new(&fixed).get(index).unwrap_or(0);
    let (entry_size, table_offset, table_size) = (word(2), word(3), word(4));
    let (data_offset, data_size) = (word(5), word(6));
    if !(80..4096).contains(&entry_size) {
        return Err(damaged(16, "its events have an impossible size"));
    }
    let mut table = section(table_offset, table_size)?;
    if table.is_none() && table_offset > data_offset {
        // The writer's second table is cut off. Its first is still in front of the records.
        table = section(data_offset.saturating_sub(table_size), table_size)?;
        intake.summary.cut_at = Some(file_len);
    }
    let table = table.ok_or(damaged(24, "its table of events lies past its end"))?;
    for entry in table.chunks_exact(entry_size as usize) {
        let (attr, place) = entry.split_at(entry.len() - 16);
        let place = Words::new(place);
        let ids = section(place.get(0).unwrap_or(0), place.get(1).unwrap_or(0))?;
        let ids = ids.ok_or(damaged(table_offset, "the ids of an event lie past its end"))?;
        let added = intake.header_mut().add_event(Attr::parse(attr), Words::new(&ids));
        added.map_err(|_| {
            damaged(table_offset, "it has more events or ids than any real recording")
        })?;
    }
    if data_offset > file_len || data_offset < FILE_HEADER_SIZE {
        return Err(damaged(40, "its records begin outside the file"));
    }

    let present: Vec<u32> =
        (0..256).filter(|&bit| fixed[72 + bit as usize / 8] >> (bit % 8) & 1 != 0).collect();
    let data_end = data_offset.saturating_add(data_size);
    // perf sets the bits when it starts, and the size when it closes.
    let directory = present.contains(&id::DIRECTORY);
    if present.is_empty() || (data_size == 0 && !directory) {
        intake.summary.unclosed = data_size == 0 || data_end < file_len;
        return Ok(Layout { data_offset, data_end: (data_end > file_len).then_some(data_end) });
    }
    for (index, feature) in present.into_iter().enumerate() {
        let place = section(data_end.saturating_add(16 * index as u64), 16)?;
        let mut place = Cursor(place.as_deref().unwrap_or_default());
        let bytes = match (place.u64(), place.u64()) {
            (Ok(offset), Ok(size)) => section(offset, size)?,
            _ => None,
        };
        match bytes {
            Some(bytes) => intake.add_feature(feature, &bytes),
            None => intake.summary.damaged_features.push(feature),
        }
    }
    intake.has_final_features = intake.summary.damaged_features.is_empty();
    Ok(Layout { data_offset, data_end: Some(data_end) })
}

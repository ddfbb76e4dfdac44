//! The events and features of a recording.

use rustc_hash::FxHashMap;

use super::queue::Placed;
use crate::attr::{field, flag, kind};
use crate::features::{self, id};
use crate::{Attr, Event, Features, Malformed, Words, limits};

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

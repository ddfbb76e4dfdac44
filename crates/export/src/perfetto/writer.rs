//! Writes a Perfetto trace, a packet at a time.

use std::io::{self, Write};
use std::ops::Range;

use analysis::Numbering;
use analysis::text::printable;
use prost::Message;

use super::message::{self, Annotation, Event, Interned, Packet, Text, Trace, Track};

pub struct Writer<Out> {
    out: Out,
    buffer: Vec<u8>,
    texts: Numbering<String>,
    /// So many of `texts` have been written.
    written_texts: usize,
    tracks: u64,
}

pub fn event(track: u64, category: &str, name: &str) -> Event {
    let (category, name) = (Some(category.into()), Some(printable(name).into()));
    Event { track, category, name, ..Event::default() }
}

pub fn number(name: &str, number: u64) -> Annotation {
    Annotation { name: name.into(), number: Some(number), text: None }
}

impl<Out: Write> Writer<Out> {
    pub fn new(out: Out) -> Self {
        Self { out, buffer: Vec::new(), texts: Numbering::default(), written_texts: 0, tracks: 0 }
    }

    pub fn text(&mut self, name: &str, text: &str) -> Annotation {
        let id = u64::from(self.texts.index_of(&*printable(text))) + 1;
        Annotation { name: name.into(), number: None, text: Some(id) }
    }

    /// Returns its id.
    pub fn track(&mut self, track: Track) -> io::Result<u64> {
        let track = Some(Track { uuid: self.tracks + 1, ..track });
        self.write(Packet { track, ..Packet::default() })?;
        self.tracks += 1;
        Ok(self.tracks)
    }

    pub fn instant(&mut self, time: u64, event: Event) -> io::Result<()> {
        self.event(time, Event { kind: message::INSTANT, ..event })
    }

    pub fn slice(&mut self, time: Range<u64>, event: Event) -> io::Result<()> {
        let end = Event { kind: message::END, track: event.track, ..Event::default() };
        self.event(time.start, Event { kind: message::BEGIN, ..event })?;
        self.event(time.end, end)
    }

    fn event(&mut self, time: u64, event: Event) -> io::Result<()> {
        let new =
            self.texts.values[self.written_texts..].iter().zip(self.written_texts as u64 + 1..);
        let annotation_texts: Vec<_> =
            new.map(|(text, id)| Text { id, text: text.clone() }).collect();
        self.written_texts = self.texts.values.len();
        let interned = (!annotation_texts.is_empty()).then_some(Interned { annotation_texts });
        self.write(Packet {
            timestamp: Some(time),
            event: Some(event),
            interned,
            ..Packet::default()
        })
    }

    fn write(&mut self, packet: Packet) -> io::Result<()> {
        let is_first = self.buffer.is_empty();
        let sequence_flags = if is_first { message::FIRST_PACKET } else { message::LATER_PACKET };
        self.buffer.clear();
        Trace { packet: Some(Packet { sequence: 1, sequence_flags, ..packet }) }
            .encode(&mut self.buffer)?;
        self.out.write_all(&self.buffer)
    }
}

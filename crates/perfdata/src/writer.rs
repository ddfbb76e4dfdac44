//! Writing a recording, so that it can be read whenever the writing stops.

use std::io::{self, Seek, SeekFrom, Write};

use crate::bytes::Put;
use crate::features::{DECOMPRESSION_ROOM, attr_size, id};
use crate::record::{MAX_SIZE, RawRecord, kind, put_record};
use crate::{Event, Extension, FILE_HEADER_SIZE, Features, MAGIC, PIPE_HEADER_SIZE};

const DATA_SIZE_OFFSET: u64 = 48;
const FEATURE_BITS_OFFSET: u64 = 72;
/// Input compressed at a time. perf must have room for all that one record grows to.
const COMPRESSION_STEP: usize = DECOMPRESSION_ROOM as usize / 2;

/// A file, or a buffer in memory.
pub trait Seekable: Write + Seek + Send {}
impl<T: Write + Seek + Send> Seekable for T {}

enum Output {
    File(Box<dyn Seekable>),
    Pipe(Box<dyn Write + Send>),
}

pub struct Writer {
    output: Output,
    events: Vec<Event>,
    compressor: Option<zstd::stream::write::Encoder<'static, Vec<u8>>>,
    compression: Option<u32>,
    data_offset: u64,
    /// Where the last whole record ends.
    position: u64,
}

impl Writer {
    /// Starts a seekable file. `features` is what is known so far; if it names a level of
    /// compression, records are compressed. Every event must sample `IDENTIFIER`.
    pub fn file(
        file: impl Seekable + 'static,
        events: Vec<Event>,
        features: &Features,
    ) -> io::Result<Self> {
        let mut writer = Self::new(Output::File(Box::new(file)), events, features)?;
        writer.put(&file_header(&writer.events))?;
        writer.data_offset = writer.position;

        let mut start = Vec::new();
        let sections = features.sections(&[]);
        // perf needs this one before the first compressed record, even if the file is never closed.
        sections
            .iter()
            .filter(|section| section.0 == id::COMPRESSED)
            .for_each(|s| put_feature(&mut start, s));
        Extension::Features(sections.into_iter().map(|(id, bytes)| (id, bytes.into())).collect())
            .encode(&mut start);
        put_event_names(&mut start, &writer.events);
        writer.put(&start)?;
        writer.checkpoint()?;
        Ok(writer)
    }

    /// Starts perf's pipe format, which has every feature at its start.
    pub fn pipe(
        pipe: impl Write + Send + 'static,
        events: Vec<Event>,
        features: &Features,
    ) -> io::Result<Self> {
        let mut writer = Self::new(Output::Pipe(Box::new(pipe)), events, features)?;
        let mut start = MAGIC.to_vec();
        start.put_u64(PIPE_HEADER_SIZE);
        put_attr_records(&mut start, &writer.events);
        for section in features.sections(&[]) {
            match section.0 {
                id::TRACING_DATA => put_tracing_data(&mut start, section.1),
                id::BUILD_ID => {
                    features.build_ids.iter().for_each(|b| b.encode(kind::BUILD_ID, &mut start))
                }
                _ => put_feature(&mut start, &section),
            }
        }
        put_event_names(&mut start, &writer.events);
        // Tells a reader to expect `Extension::End`.
        Extension::Features(Vec::new()).encode(&mut start);
        writer.put(&start)?;
        writer.checkpoint()?;
        Ok(writer)
    }

    fn new(output: Output, events: Vec<Event>, features: &Features) -> io::Result<Self> {
        let compression = features.compression;
        let compressor =
            compression.map(|level| zstd::stream::write::Encoder::new(Vec::new(), level as i32));
        Ok(Self {
            output,
            events,
            compressor: compressor.transpose()?,
            compression,
            data_offset: 0,
            position: 0,
        })
    }

    /// Bytes written so far.
    pub fn size(&self) -> u64 {
        self.position
    }

    /// Writes whole records, with no buffering. After an error, a file still opens up to here once
    /// [`Writer::checkpoint`] is called.
    pub fn write(&mut self, mut records: &[u8]) -> io::Result<()> {
        if self.compressor.is_none() {
            return self.put(records);
        }
        let mut framed = Vec::new();
        while let (Some(compressor), false) = (&mut self.compressor, records.is_empty()) {
            let mut step = 0;
            for record in RawRecord::all(records) {
                if step + record.size() > COMPRESSION_STEP {
                    break;
                }
                step += record.size();
            }
            if step == 0 {
                return Err(io::Error::new(io::ErrorKind::InvalidInput, "a record is incomplete"));
            }
            compressor.write_all(&records[..step])?;
            compressor.flush()?;
            for piece in compressor.get_ref().chunks(MAX_SIZE - 8) {
                put_record(&mut framed, kind::COMPRESSED, 0, |out| out.extend_from_slice(piece));
            }
            compressor.get_mut().clear();
            records = &records[step..];
        }
        self.put(&framed)
    }

    /// Promises that nothing written from now on is older than what came before the previous
    /// round ended.
    pub fn finish_round(&mut self) -> io::Result<()> {
        let mut record = Vec::new();
        put_record(&mut record, kind::FINISHED_ROUND, 0, |_| {});
        self.put(&record)
    }

    /// Adds the ids of descriptors that were opened later, as for a CPU that came online.
    pub fn add_ids(&mut self, event: usize, ids: &[u64]) -> io::Result<()> {
        let Some(known) = self.events.get_mut(event) else { return Ok(()) };
        let mut records = Vec::new();
        put_more_ids(&mut records, event, ids);
        known.ids.extend_from_slice(ids);
        self.put(&records)
    }

    /// Makes everything written so far readable by perf too, should the recorder be killed.
    pub fn checkpoint(&mut self) -> io::Result<()> {
        match &mut self.output {
            Output::Pipe(pipe) => pipe.flush(),
            Output::File(file) => {
                let size = self.position - self.data_offset;
                patch(file, DATA_SIZE_OFFSET, &size.to_le_bytes())?;
                file.seek(SeekFrom::Start(self.position)).map(drop)
            }
        }
    }

    /// Closes the recording, and returns its size. A pipe has no place for late `features`.
    pub fn finish(mut self, features: &Features) -> io::Result<u64> {
        let mut end = Vec::new();
        Extension::End.encode(&mut end);
        self.put(&end)?;
        self.checkpoint()?;
        let Output::File(file) = &mut self.output else { return Ok(self.position) };

        let mut sections = features.sections(&self.events);
        sections.retain(|section| section.0 != id::COMPRESSED);
        sections.extend(
            Features { compression: self.compression, ..Features::default() }.sections(&[]),
        );
        sections.sort_by_key(|section| section.0);
        let (mut table, mut bits) = (Vec::new(), [0_u8; 32]);
        let mut offset = self.position + 16 * sections.len() as u64;
        for (feature, bytes) in &sections {
            bits[*feature as usize / 8] |= 1 << (feature % 8);
            table.put_u64(offset);
            table.put_u64(bytes.len() as u64);
            offset += bytes.len() as u64;
        }
        file.write_all(&table)?;
        sections.iter().try_for_each(|section| file.write_all(&section.1))?;

        // perf finds ids only in the table of events, so that is written again if any were added.
        let events = event_table(&self.events, offset);
        if FILE_HEADER_SIZE + events.bytes.len() as u64 != self.data_offset {
            file.write_all(&events.bytes)?;
            patch(file, 24, &events.table_offset.to_le_bytes())?;
            offset += events.bytes.len() as u64;
        }
        // The bits come last: until they are set, nobody looks for the sections.
        patch(file, FEATURE_BITS_OFFSET, &bits)?;
        Ok(offset)
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.output {
            Output::File(file) => file.write_all(bytes)?,
            Output::Pipe(pipe) => pipe.write_all(bytes)?,
        }
        self.position += bytes.len() as u64;
        Ok(())
    }
}

fn patch(file: &mut dyn Seekable, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)?;
    file.flush()
}

struct EventTable {
    /// The ids of every event, then an entry for each.
    bytes: Vec<u8>,
    table_offset: u64,
}

fn event_table(events: &[Event], offset: u64) -> EventTable {
    let (mut bytes, mut entries, size) = (Vec::new(), Vec::new(), attr_size(events));
    for event in events {
        entries.extend(event.attr.encode_sized(size));
        entries.put_u64(offset + bytes.len() as u64);
        entries.put_u64(8 * event.ids.len() as u64);
        event.ids.iter().for_each(|&id| bytes.put_u64(id));
    }
    let table_offset = offset + bytes.len() as u64;
    bytes.extend(entries);
    EventTable { bytes, table_offset }
}

fn file_header(events: &[Event]) -> Vec<u8> {
    let table = event_table(events, FILE_HEADER_SIZE);
    let entry_size = attr_size(events) as u64 + 16;
    let data_offset = FILE_HEADER_SIZE + table.bytes.len() as u64;
    let mut header = MAGIC.to_vec();
    for field in [
        FILE_HEADER_SIZE,
        entry_size,
        table.table_offset,
        data_offset - table.table_offset,
        data_offset,
    ] {
        header.put_u64(field);
    }
    header.resize(FILE_HEADER_SIZE as usize, 0);
    header.extend(table.bytes);
    header
}

fn put_attr_records(out: &mut Vec<u8>, events: &[Event]) {
    const IDS_IN_A_RECORD: usize = 8000;
    for event in events {
        put_record(out, kind::ATTR, 0, |out| {
            out.extend(event.attr.encode_for_pipe());
            event.ids.iter().take(IDS_IN_A_RECORD).for_each(|&id| out.put_u64(id));
        });
    }
    for (index, event) in events.iter().enumerate() {
        put_more_ids(out, index, event.ids.get(IDS_IN_A_RECORD..).unwrap_or_default());
    }
}

/// perf has no record that adds ids to an event; simpleperf has, but perf stops at it.
fn put_more_ids(out: &mut Vec<u8>, event: usize, ids: &[u64]) {
    if !ids.is_empty() {
        Extension::Ids { event: event as u32, ids: ids.to_vec() }.encode(out);
    }
}

fn put_feature(out: &mut Vec<u8>, (feature, bytes): &(u32, Vec<u8>)) {
    put_record(out, kind::FEATURE, 0, |out| {
        out.put_u64((*feature).into());
        out.extend_from_slice(bytes);
        out.resize(out.len() + bytes.len().next_multiple_of(8) - bytes.len(), 0);
    });
}

fn put_tracing_data(out: &mut Vec<u8>, mut bytes: Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    put_record(out, kind::TRACING_DATA, 0, |out| out.put_u64(bytes.len() as u64));
    out.extend(bytes);
}

fn put_event_names(out: &mut Vec<u8>, events: &[Event]) {
    const UPDATE_NAME: u64 = 2;
    for (event, &id) in events.iter().filter_map(|event| Some((event, event.ids.first()?))) {
        put_record(out, kind::EVENT_UPDATE, 0, |out| {
            out.put_u64(UPDATE_NAME);
            out.put_u64(id);
            out.put_padded(event.name.as_bytes(), 8);
        });
    }
}

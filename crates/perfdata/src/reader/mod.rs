//! Reading a recording as batches of records in time order, in bounded memory.

mod chunk;
mod packed;

mod queue;

mod header;

mod simpleperf;

mod intake;

mod file_header;
mod stream;

use std::collections::BTreeMap;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;

use chunk::Chunk;
pub use header::Header;
use intake::Intake;
use queue::Entry;
use stream::Stream;

use crate::record::{HEADER_SIZE, RawRecord};
use crate::{Error, Extension, FILE_HEADER_SIZE, MAGIC, PIPE_HEADER_SIZE};

/// What was met on the way, other than records to analyse.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ReadSummary {
    /// How many records there were of each kind.
    pub records: BTreeMap<u32, u64>,
    /// The offset of the first record of a kind that perfbee does not know.
    pub first_unknown: Option<u64>,
    pub unknown_features: Vec<u32>,
    pub damaged_features: Vec<u32>,
    /// Records that were skipped because they were too short, or named no known event.
    pub skipped: u64,
    pub first_skipped: Option<u64>,
    /// perfbee's own records that are damaged or come from a later release.
    pub unreadable_extensions: u64,
    /// Records that came after later ones had been handed over.
    pub out_of_order: u64,
    /// Bytes of hardware trace, which is not decoded.
    pub aux_bytes: u64,
    /// The offset at which the recording ends too early.
    pub cut_at: Option<u64>,
    /// The recorder never closed it.
    pub unclosed: bool,
    /// Why the rest could not be read.
    pub damage: Option<Damage>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Damage {
    pub offset: u64,
    pub what: String,
}

pub struct Reader {
    streams: Vec<Stream>,
    intake: Intake,
}

impl Reader {
    /// Opens a file in either of perf's formats.
    pub fn file(mut file: impl Read + Seek + Send + 'static) -> Result<Self, Error> {
        if read_start(&mut file)? == PIPE_HEADER_SIZE {
            return Self::piped(Box::new(file));
        }
        let mut intake = Intake::default();
        let layout = file_header::read(&mut file, &mut intake)?;
        file.seek(SeekFrom::Start(layout.data_offset))?;
        let stream = Stream::new(Box::new(file), layout.data_offset, layout.data_end);
        Self::started(stream, intake)
    }

    /// Opens a pipe. It blocks until the writer has described its events.
    pub fn pipe(mut pipe: impl Read + Send + 'static) -> Result<Self, Error> {
        match read_start(&mut pipe)? {
            PIPE_HEADER_SIZE => Self::piped(Box::new(pipe)),
            _ => Err(Error::FileThroughPipe),
        }
    }

    fn piped(input: Box<dyn Read + Send>) -> Result<Self, Error> {
        Self::started(Stream::new(input, PIPE_HEADER_SIZE, None), Intake::default())
    }

    /// Reads the records that complete the header: those before the first with a time.
    fn started(mut stream: Stream, mut intake: Intake) -> Result<Self, Error> {
        while !intake.past_header && !intake.queue.is_full() && stream.advance(&mut intake) {}
        if intake.header.events.is_empty() {
            let offset =
                intake.summary.damage.as_ref().map_or(stream.offset(), |damage| damage.offset);
            return Err(Error::Damaged { offset, what: "it describes no events" });
        }
        Ok(Self { streams: vec![stream], intake })
    }

    /// Adds one of the `data.N` files of a directory that `perf record --threads` made.
    pub fn add_part(&mut self, part: impl Read + Send + 'static) {
        self.streams.push(Stream::new(Box::new(part), 0, None));
        self.intake.queue.ignore_rounds();
    }

    /// What is known so far. Each batch has the header as it was when the batch was read.
    pub fn header(&self) -> &Arc<Header> {
        &self.intake.header
    }

    /// The next records in time order. Damage ends the batches, and [`Reader::summary`] names it.
    pub fn next_batch(&mut self) -> Option<Batch> {
        let intake = &mut self.intake;
        while !intake.queue.has_ready() {
            // Parts are read side by side, so that the window holds the same span of each.
            let behind =
                self.streams.iter_mut().filter(|s| !s.ended()).min_by_key(|s| s.latest_time());
            match behind {
                Some(stream) => drop(stream.advance(intake)),
                None if intake.queue.is_empty() && intake.extensions.is_empty() => return None,
                None => {
                    intake.queue.release_all();
                    break;
                }
            }
            if intake.extensions.len() >= 1024 {
                break;
            }
        }
        let (chunks, entries) = intake.queue.take_ready();
        let extensions = std::mem::take(&mut intake.extensions);
        Some(Batch { header: intake.header.clone(), extensions, chunks, entries })
    }

    /// Complete once [`Reader::next_batch`] has returned `None`.
    pub fn summary(&self) -> ReadSummary {
        self.intake.summary()
    }

    /// Bytes of input that have been read, for a progress bar.
    pub fn position(&self) -> u64 {
        self.streams.iter().map(Stream::offset).sum()
    }
}

/// Checks the magic number, and returns the size of the header, which tells the two formats apart.
fn read_start(input: &mut impl Read) -> Result<u64, Error> {
    let mut start = Vec::new();
    input.take(PIPE_HEADER_SIZE).read_to_end(&mut start)?;
    let (magic, size) = start.split_at(start.len().min(MAGIC.len()));
    match magic {
        [] => Err(Error::Empty),
        b"2ELIFREP" => Err(Error::BigEndian),
        b"PERFFILE" => Err(Error::FirstFormat),
        _ if !MAGIC.starts_with(magic) => {
            input.take(packed::TELLING_BYTES).read_to_end(&mut start)?;
            Err(packed::explain(&start))
        }
        _ => match size.try_into().map(u64::from_le_bytes) {
            Ok(size @ (PIPE_HEADER_SIZE | FILE_HEADER_SIZE..4096)) => Ok(size),
            Ok(_) => Err(Error::Damaged { offset: 8, what: "its header has an impossible size" }),
            Err(_) => Err(Error::Damaged {
                offset: start.len() as u64,
                what: "it ends inside its header",
            }),
        },
    }
}

/// Records in time order, which can be sent to another thread.
pub struct Batch {
    pub header: Arc<Header>,
    /// To be taken in before the records.
    pub extensions: Vec<Extension>,
    chunks: Vec<Arc<Chunk>>,
    entries: Vec<Entry>,
}

#[derive(Debug, Clone, Copy)]
pub struct TimedRecord<'a> {
    /// 0 if it has none.
    pub time: u64,
    /// An index into [`Header::events`].
    pub event: usize,
    /// The pid and the tid of a sample, which are [`crate::sample::ABSENT`] for other records.
    pub task: (u32, u32),
    /// Where it is in the file, or where the compressed record that held it is.
    pub offset: u64,
    pub raw: RawRecord<'a>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Of its records.
    pub fn bytes(&self) -> usize {
        self.entries.iter().map(|entry| usize::from(entry.size)).sum()
    }

    pub fn has_kind(&self, kind: u32) -> bool {
        self.entries.iter().any(|entry| u32::from(entry.kind) == kind)
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<TimedRecord<'_>> {
        let entry = self.entries.get(index)?;
        let chunk = self.chunks.get(entry.chunk as usize)?;
        let start = entry.start as usize;
        let body = chunk.bytes.get(start + HEADER_SIZE..start + usize::from(entry.size))?;
        let raw = RawRecord { kind: entry.kind.into(), misc: entry.misc, body };
        Some(TimedRecord {
            time: entry.time,
            event: entry.event.into(),
            task: (entry.task as u32, (entry.task >> 32) as u32),
            offset: chunk.offset_of(start),
            raw,
        })
    }

    #[inline]
    pub fn records(&self) -> impl Iterator<Item = TimedRecord<'_>> {
        (0..self.len()).filter_map(|index| self.get(index))
    }
}

//! Cuts the bytes of one file or pipe into records, and opens those that are compressed.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::Arc;

use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::chunk::Chunk;
use super::intake::Intake;
use super::simpleperf;
use crate::bytes::Cursor;
use crate::features::id;
use crate::limits;
use crate::record::{RawRecord, kind};

/// Small enough to stay in the processor's cache from the read until the analysis.
const CHUNK_BYTES: usize = 256 << 10;
const SPARE_CHUNKS: usize = 64;

pub(super) struct Stream {
    input: Box<dyn Read + Send>,
    /// Where the records must end, if the header says.
    end: Option<u64>,
    chunk: Arc<Chunk>,
    /// The part of `chunk` that is read but not yet taken.
    unread: std::ops::Range<usize>,
    /// Earlier chunks, the oldest first, to be filled again once nobody refers to them.
    spare: VecDeque<Arc<Chunk>>,
    inflater: Option<Inflater>,
    latest_time: u64,
    ended: bool,
}

impl Stream {
    pub fn new(input: Box<dyn Read + Send>, offset: u64, end: Option<u64>) -> Self {
        let input = match end {
            Some(end) => Box::new(input.take(end - offset)),
            None => input,
        };
        let chunk = Arc::new(Chunk { offset, ..Chunk::default() });
        Self {
            input,
            end,
            chunk,
            unread: 0..0,
            spare: VecDeque::new(),
            inflater: None,
            latest_time: 0,
            ended: false,
        }
    }

    /// The offset of the next record.
    pub fn offset(&self) -> u64 {
        self.chunk.offset_of(self.unread.start)
    }

    pub fn latest_time(&self) -> u64 {
        self.latest_time
    }

    pub fn ended(&self) -> bool {
        self.ended
    }

    /// Passes some more records to `intake`. Returns false once there are none.
    pub fn advance(&mut self, intake: &mut Intake) -> bool {
        if !self.ended {
            let more = self.step(intake).unwrap_or_else(|error| {
                intake.damage(self.offset(), error.to_string());
                false
            });
            self.ended = !more || intake.closed;
        }
        !self.ended
    }

    fn step(&mut self, intake: &mut Intake) -> io::Result<bool> {
        let chunk = self.chunk.clone();
        let first = self.unread.start;
        while let Some(record) =
            RawRecord::first(&chunk.bytes[self.unread.clone()]).map_err(no_record)?
        {
            let start = self.unread.start;
            match record.kind {
                kind::COMPRESSED | kind::COMPRESSED2 => {
                    intake.count(record.kind);
                    self.inflate(record, intake)?;
                    self.unread.start += record.size();
                    // One of these may hold megabytes, so let the reader hand some over.
                    return Ok(true);
                }
                kind::AUXTRACE | kind::TRACING_DATA if !simpleperf::holds_tracing_data(record) => {
                    intake.count(record.kind);
                    self.unread.start += record.size();
                    return self.take_payload(record, intake);
                }
                _ => self.latest_time = self.latest_time.max(intake.add(&chunk, start, record)),
            }
            self.unread.start += record.size();
            if intake.closed {
                return Ok(false);
            }
        }
        if self.unread.start > first || self.refill()? {
            return Ok(true);
        }
        let inside_record =
            self.inflater.as_ref().is_some_and(|inflater| !inflater.rest.is_empty());
        if !self.unread.is_empty()
            || inside_record
            || self.end.is_some_and(|end| self.offset() < end)
        {
            intake.summary.cut_at = Some(self.offset());
        }
        Ok(false)
    }

    /// Starts a new chunk with the part of a record that the last one ended in, and reads more.
    fn refill(&mut self) -> io::Result<bool> {
        let free = self.spare.front().is_some_and(|oldest| Arc::strong_count(oldest) == 1);
        let reused = if free { self.spare.pop_front().and_then(Arc::into_inner) } else { None };
        let mut bytes = reused.map_or_else(|| vec![0; CHUNK_BYTES], |chunk| chunk.bytes);
        let carried = self.unread.len();
        bytes[..carried].copy_from_slice(&self.chunk.bytes[self.unread.clone()]);
        let read = loop {
            match self.input.read(&mut bytes[carried..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => break outcome?,
            }
        };
        let (offset, filled) = (self.offset(), carried + read);
        if filled < CHUNK_BYTES / 4 {
            // A live pipe gives little at a time, and the queue would hold a whole chunk for each.
            let small = bytes[..filled].to_vec();
            self.spare.push_front(Arc::new(Chunk { bytes, ..Chunk::default() }));
            bytes = small;
        }
        let old = std::mem::replace(
            &mut self.chunk,
            Arc::new(Chunk { bytes, offset, decompressed: false }),
        );
        self.unread = 0..filled;
        if old.bytes.len() == CHUNK_BYTES {
            self.spare.push_back(old);
        }
        if self.spare.len() > SPARE_CHUNKS {
            self.spare.pop_front();
        }
        Ok(read > 0)
    }

    /// Takes the bytes that follow a record and are not counted in its size.
    fn take_payload(&mut self, record: RawRecord<'_>, intake: &mut Intake) -> io::Result<bool> {
        let mut input = Cursor(record.body);
        let wanted = record.kind == kind::TRACING_DATA;
        let size =
            if wanted { input.u32().map(u64::from) } else { input.u64() }.map_err(no_record)?;
        if wanted && size > limits::SECTION_BYTES as u64 {
            return Err(io::Error::other("its tracepoint formats are larger than any real ones"));
        }
        let (mut payload, mut left) = (Vec::new(), size);
        while left > 0 {
            if self.unread.is_empty() && !self.refill()? {
                intake.summary.cut_at = Some(self.offset());
                return Ok(false);
            }
            let len = left.min(self.unread.len() as u64) as usize;
            if wanted {
                payload.extend_from_slice(&self.chunk.bytes[self.unread.start..][..len]);
            }
            self.unread.start += len;
            left -= len as u64;
        }
        if wanted {
            intake.add_feature(id::TRACING_DATA, &payload);
        } else {
            intake.summary.aux_bytes += size;
        }
        Ok(true)
    }

    fn inflate(&mut self, record: RawRecord<'_>, intake: &mut Intake) -> io::Result<()> {
        let mut input = Cursor(record.body);
        let packed = match record.kind {
            kind::COMPRESSED => record.body,
            _ => input.u64().and_then(|size| input.take(size)).map_err(no_record)?,
        };
        let offset = self.offset();
        let inflater = match &mut self.inflater {
            Some(inflater) => inflater,
            none => none.insert(Inflater { decoder: Decoder::new()?, rest: Vec::new() }),
        };
        let chunk =
            Arc::new(Chunk { bytes: inflater.inflate(packed)?, offset, decompressed: true });
        let mut start = 0;
        while let Some(record) = RawRecord::first(&chunk.bytes[start..]).map_err(no_record)? {
            self.latest_time = self.latest_time.max(intake.add(&chunk, start, record));
            start += record.size();
        }
        inflater.rest = chunk.bytes[start..].to_vec();
        Ok(())
    }
}

/// All the compressed records of a file are pieces of one zstd stream.
struct Inflater {
    decoder: Decoder<'static>,
    /// The start of a record that the next piece completes.
    rest: Vec<u8>,
}

impl Inflater {
    fn inflate(&mut self, packed: &[u8]) -> io::Result<Vec<u8>> {
        let mut bytes = std::mem::take(&mut self.rest);
        let mut input = InBuffer::around(packed);
        loop {
            bytes.reserve((4 * packed.len()).max(4096));
            let filled = bytes.len();
            let decoded =
                self.decoder.run(&mut input, &mut OutBuffer::around_pos(&mut bytes, filled));
            decoded.map_err(|error| {
                io::Error::other(format!("its compressed data is broken ({error})"))
            })?;
            if bytes.len() > limits::DECOMPRESSED_BYTES {
                let limit = limits::DECOMPRESSED_BYTES >> 20;
                return Err(io::Error::other(format!(
                    "a compressed record grows past the limit of {limit} MB"
                )));
            }
            if input.pos() == packed.len() && bytes.len() < bytes.capacity() {
                bytes.shrink_to_fit();
                return Ok(bytes);
            }
        }
    }
}

fn no_record(_: crate::Malformed) -> io::Error {
    io::Error::other("the bytes there are not a record")
}

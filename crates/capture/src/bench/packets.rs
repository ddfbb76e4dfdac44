//! The packets of a capture that can be run, as frames, a batch at a time.

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use pcap_parser::Linktype;
use perfdata::extension::{Notice, NoticeCode};

use super::hook::Hook;
use super::link_layer::{ETHERNET_HEADER, Unusable, as_ethernet};
use super::pcap::{CaptureFile, Captured};
use crate::sys::Cause;

/// The runs that one program gets before the next has its turn.
pub const TURN: usize = 128;
/// Each takes some 30 bytes of memory for each program.
const MOST_PACKETS: u64 = 10_000_000;
/// A larger capture is read again for each pass.
const KEPT_BYTES: usize = 32 << 20;
const SAMPLED: usize = 64;

/// What became of a capture's packets.
#[derive(Debug, Clone, Copy, Default, serde::Serialize)]
pub struct Census {
    pub read: u64,
    pub run: u64,
    /// Run, with zeros for what was not captured.
    pub cut_short: u64,
    pub too_short: u64,
    pub too_large: u64,
    pub other_link: u64,
}

#[derive(Default)]
struct Frames {
    /// The index of the first among all that are run.
    first: usize,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

pub struct Batch<'a> {
    all: &'a Frames,
    part: Range<usize>,
}

impl Frames {
    fn whole(&self) -> Batch<'_> {
        Batch { all: self, part: 0..self.ends.len() }
    }
}

impl Batch<'_> {
    /// Each with its index.
    pub fn frames(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let Frames { first, bytes, ends } = self.all;
        let start = |at: usize| at.checked_sub(1).map_or(0, |before| ends[before]);
        self.part.clone().map(move |at| (first + at, &bytes[start(at)..ends[at]]))
    }
}

pub struct Packets {
    file: CaptureFile,
    hook: Hook,
    /// The longest frame that the kernel takes.
    limit: usize,
    pub census: Census,
    pub notices: Vec<Notice>,
    /// For each frame, its packet's number in the file, from 1, and its length.
    pub numbers: Vec<(u32, u32)>,
    kept: Option<Frames>,
    passes: Cell<usize>,
    sample: Vec<Vec<u8>>,
}

/// What a reading of the file found.
#[derive(Default)]
struct Reading {
    census: Census,
    numbers: Vec<(u32, u32)>,
    other_link: Option<Linktype>,
    is_torn: bool,
}

impl Packets {
    pub fn new(file: CaptureFile, hook: Hook, limit: usize) -> Result<Self, Cause> {
        let (census, notices, numbers, kept, passes, sample) = Default::default();
        let mut packets =
            Self { file, hook, limit, census, notices, numbers, kept, passes, sample };
        let (mut kept, mut sample) = (Some(Frames::default()), Vec::new());
        let reading = packets.read(None, 0, |batch| {
            kept.take_if(|kept| kept.bytes.len() > KEPT_BYTES);
            for (index, frame) in batch.frames() {
                if let Some(kept) = &mut kept {
                    kept.bytes.extend_from_slice(frame);
                    kept.ends.push(kept.bytes.len());
                }
                // Each frame has the same chance to stay.
                match scramble(index) % (index + 1) {
                    _ if index < SAMPLED => sample.push(frame.to_vec()),
                    place if place < SAMPLED => sample[place] = frame.to_vec(),
                    _ => {}
                }
            }
            Ok(())
        })?;
        let (name, Census { read, run, cut_short, .. }) = (&packets.file.name, reading.census);
        let why = reasons(&reading, limit);
        if run == 0 {
            return Err(Cause::without_fix(match read {
                0 => format!("{name} has no packets"),
                _ => format!("none of the {read} packets of {name} can be run: {why}"),
            }));
        }
        let mut warn = |code, text: String| packets.notices.push(Notice::warning(code, text));
        if run < read {
            let text = format!("{} of {read} packets were not run: {why}", read - run);
            warn(NoticeCode::BenchPacketsSkipped, text);
        }
        if reading.is_torn {
            let text = format!("{name} is cut off after packet {read}, so the next was not run");
            warn(NoticeCode::BenchPacketsSkipped, text);
        }
        if cut_short > 0 {
            let text = format!(
                "{cut_short} of {read} packets were cut short by the capture, and ran with zeros \
                 for the rest; `tcpdump -s 0` keeps whole ones"
            );
            warn(NoticeCode::BenchPacketsCut, text);
        }
        Ok(Self { census: reading.census, numbers: reading.numbers, kept, sample, ..packets })
    }

    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    /// Some frames from all over the capture.
    pub fn sample(&self) -> &[Vec<u8>] {
        &self.sample
    }

    pub fn each_batch(
        &self,
        mut visit: impl FnMut(&Batch<'_>) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        // A batch's first frame finds the caches colder, so that is another in each pass.
        let shift = if self.count() > TURN { scramble(self.passes.get()) % TURN } else { 0 };
        self.passes.update(|passes| passes + 1);
        if let Some(all) = &self.kept {
            let starts = (0..self.count() + shift).step_by(TURN);
            let part =
                |start: usize| start.saturating_sub(shift)..self.count().min(start + TURN - shift);
            return starts.map(part).try_for_each(|part| visit(&Batch { all, part }));
        }
        match self.read(Some(self.census.run), shift, &mut visit)?.census.run == self.census.run {
            true => Ok(()),
            false => Err(Cause::without_fix(format!("{} changed meanwhile", self.file.name))),
        }
    }

    /// A capture may still be growing, so a second reading stops after `again` frames.
    fn read(
        &self,
        again: Option<u64>,
        shift: usize,
        mut visit: impl FnMut(&Batch<'_>) -> Result<(), Cause>,
    ) -> Result<Reading, Cause> {
        let (mut reading, mut batch) = (Reading::default(), Frames::default());
        reading.is_torn = self.file.read(|packet| {
            reading.census.read += 1;
            if reading.census.read > MOST_PACKETS {
                return Err(Cause::new(
                    format!("{} has more than {MOST_PACKETS} packets", self.file.name),
                    "`editcap -c 1000000` splits it",
                ));
            }
            let length = self.add(&packet, &mut reading, &mut batch);
            if let (Some(length), None) = (length, again) {
                reading.numbers.push((reading.census.read as u32, length as u32));
            }
            if length.is_some() && (batch.first + batch.ends.len() + shift).is_multiple_of(TURN) {
                visit(&batch.whole())?;
                batch.first += batch.ends.len();
                batch.bytes.clear();
                batch.ends.clear();
            }
            Ok(again != Some(reading.census.run))
        })?;
        if !batch.ends.is_empty() {
            visit(&batch.whole())?;
        }
        Ok(reading)
    }

    /// Returns the frame's length, if the packet can be run.
    fn add(
        &self,
        packet: &Captured<'_>,
        reading: &mut Reading,
        batch: &mut Frames,
    ) -> Option<usize> {
        let census = &mut reading.census;
        let (header, payload) = match as_ethernet(packet.link, packet.data) {
            Ok((header, payload)) if header.is_some() || payload.len() >= ETHERNET_HEADER => {
                (header, payload)
            }
            Ok(_) | Err(Unusable::TooShort) => {
                census.too_short += 1;
                return None;
            }
            Err(Unusable::OtherLink) => {
                census.other_link += 1;
                reading.other_link = Some(packet.link);
                return None;
            }
        };
        let header = header.as_ref().map_or(&[][..], |header| header);
        let missing = packet.length.saturating_sub(packet.data.len());
        let length = header.len() + payload.len() + missing;
        if length > self.limit {
            census.too_large += 1;
            return None;
        }
        census.run += 1;
        census.cut_short += u64::from(missing > 0);
        let (start, lead) = (batch.bytes.len(), self.hook.lead());
        batch.bytes.resize(start + lead, 0);
        batch.bytes.extend_from_slice(header);
        batch.bytes.extend_from_slice(payload);
        batch.bytes.resize(start + lead + length, 0);
        batch.bytes.copy_within(start + lead..start + 2 * lead, start);
        // Only the loopback device's address, which is zeros, makes it a packet for this host.
        if lead > 0 && batch.bytes[start] & 1 == 0 {
            batch.bytes[start..start + 6].fill(0);
        }
        batch.ends.push(batch.bytes.len());
        Some(length)
    }
}

fn scramble(number: usize) -> usize {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(number) as usize
}

fn reasons(Reading { census, other_link, .. }: &Reading, limit: usize) -> String {
    let link = other_link.unwrap_or(Linktype::ETHERNET);
    let reasons = [
        (census.too_short, "too short for a link header".to_owned()),
        (census.too_large, format!("too large for a test run, which takes {limit} bytes")),
        (census.other_link, format!("neither Ethernet nor IP (link type {link})")),
    ];
    let reasons = reasons.iter().filter(|it| it.0 > 0).map(|(count, why)| format!("{count} {why}"));
    reasons.collect::<Vec<_>>().join(", ")
}

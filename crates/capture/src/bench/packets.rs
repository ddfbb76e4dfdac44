//! The packets of a capture that can be run, as frames, a batch at a time.

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use pcap_parser::Linktype;
use perfdata::extension::{Notice, NoticeCode};

use super::hook::Hook;
use super::link_layer::{ETHERNET_HEADER, IPV4, IPV6, Unusable, as_ethernet, type_of, untag};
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

/// The lengths of the frames that the kernel takes.
#[derive(Clone, Copy)]
pub struct Limits {
    pub shortest_ipv4: usize,
    pub shortest_ipv6: usize,
    pub longest: usize,
}

pub struct Packets {
    file: CaptureFile,
    hook: Hook,
    limits: Limits,
    /// How many frames lost a VLAN tag.
    pub untagged: u64,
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
    untagged: u64,
}

impl Packets {
    pub fn new(file: CaptureFile, hook: Hook, limits: Limits) -> Result<Self, Cause> {
        let (census, notices, numbers, kept, passes, sample) = Default::default();
        let mut packets = Self {
            file,
            hook,
            limits,
            untagged: 0,
            census,
            notices,
            numbers,
            kept,
            passes,
            sample,
        };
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
        let why = reasons(&reading, limits.longest);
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
        let Reading { census, numbers, untagged, .. } = reading;
        Ok(Self { census, numbers, untagged, kept, sample, ..packets })
    }

    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    /// Says which packet the frame at `index` is.
    pub fn blame(&self, index: usize, cause: Cause) -> Cause {
        let (number, length) = self.numbers[index];
        cause.context(&format!("packet {number} of {} ({length} bytes)", self.file.name))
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
        if length > self.limits.longest {
            census.too_large += 1;
            return None;
        }
        let start = batch.bytes.len();
        batch.bytes.extend_from_slice(header);
        batch.bytes.extend_from_slice(payload);
        batch.bytes.resize(start + length, 0);
        // The kernel moves the tag out of the packet after XDP, and before tc and sockets.
        let was_tagged = self.hook != Hook::Xdp && untag(&mut batch.bytes, start);
        let shortest = match type_of(&batch.bytes[start..]) {
            IPV4 => self.limits.shortest_ipv4,
            IPV6 => self.limits.shortest_ipv6,
            _ => ETHERNET_HEADER,
        };
        if batch.bytes.len() - start < shortest {
            batch.bytes.truncate(start);
            census.too_short += 1;
            return None;
        }
        census.run += 1;
        census.cut_short += u64::from(missing > 0);
        reading.untagged += u64::from(was_tagged);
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
        (census.too_short, "too short for a link or IP header".to_owned()),
        (census.too_large, format!("too large for a test run, which takes {limit} bytes")),
        (census.other_link, format!("neither Ethernet nor IP (link type {link})")),
    ];
    let reasons = reasons.iter().filter(|it| it.0 > 0).map(|(count, why)| format!("{count} {why}"));
    reasons.collect::<Vec<_>>().join(", ")
}

//! The pieces of stacks that one CPU has copied, and which of them belong to a sample.

use std::ops::Range;

use perfdata::record::{HEADER_SIZE, kind};
use perfdata::{Attr, RawRecord, Sample};
use rustc_hash::FxHashMap;

use crate::source::user_stack::{LAST, PieceHeader, StackCopy, parse_piece};

/// Only an interrupt's copy can come between a sample and its own, with at most this many pieces.
const NEIGHBOURS: usize = 128;
/// A copy that follows its sample does so within the same interrupt.
pub const LONGEST_LAG_NS: u64 = 1_000_000;

/// The numbers that perf gives the registers of a claim.
pub const IP_AND_SP: [u32; 2] = if cfg!(target_arch = "aarch64") { [32, 31] } else { [8, 7] };

/// When a copy is stamped, seen from its sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Before,
    /// By a hook that may pass over some samples unseen.
    SoonAfter,
    /// By a hook that counts every sample.
    After,
}

/// What tells a sample's copy from others.
#[derive(Debug, Clone, Copy)]
pub struct Claim {
    pub event: usize,
    pub side: Side,
    pub time: u64,
    pub tid: u32,
    pub ip: u64,
    pub sp: u64,
}

struct Entry {
    time: u64,
    tid: u32,
    header: PieceHeader,
    bytes: Range<usize>,
    /// The copy before it from the same hook found no room.
    follows_loss: bool,
    /// The event of the last sample that took it.
    claimed_by: Option<usize>,
}

#[derive(Default)]
pub struct Pieces {
    records: Vec<u8>,
    /// In the order of the ring.
    entries: Vec<Entry>,
    /// By the slot of its hook.
    last_serials: FxHashMap<u8, u64>,
}

impl Pieces {
    /// Takes the samples of a bpf-output event that `drain` appends.
    pub fn add(&mut self, attr: &Attr, drain: impl FnOnce(&mut Vec<u8>)) {
        let mut end = self.records.len();
        drain(&mut self.records);
        for raw in RawRecord::all(&self.records[end..]) {
            end += HEADER_SIZE + raw.body.len();
            let sample = Sample::parse(raw.body, attr).ok().filter(|_| raw.kind == kind::SAMPLE);
            let Some(Sample { time, tid, raw: piece, .. }) = sample else { continue };
            let Some((header, bytes)) = parse_piece(piece) else { continue };
            // The piece is the last field of its record.
            let start = end - piece.len() + size_of::<PieceHeader>();
            let bytes = start..start + bytes.len();
            let last = self.last_serials.insert(header.serial as u8, header.serial).unwrap_or(0);
            let follows_loss = (header.serial >> 8).wrapping_sub(last >> 8) > 1;
            self.entries.push(Entry { time, tid, header, bytes, follows_loss, claimed_by: None });
        }
    }

    /// `None` if the copy was not made, or found no room.
    pub fn claim(&mut self, claim: Claim) -> Option<StackCopy<'_>> {
        let Claim { event, side, time, tid, ip, sp } = claim;
        let at = self.entries.partition_point(|entry| entry.time <= time);
        let fits = |&index: &usize| {
            let Entry { header, tid: own, .. } = &self.entries[index];
            (*own, header.ip, header.sp) == (tid, ip, sp)
        };
        // One that an earlier sample took is of an earlier moment, with the same registers.
        let before = (at.saturating_sub(NEIGHBOURS)..at).rev().find(fits);
        let before = before.filter(|&index| self.entries[index].claimed_by != Some(event));
        let after = || (at..self.entries.len()).take(NEIGHBOURS).find(fits);
        let found = match side {
            Side::Before => before,
            Side::SoonAfter => {
                after().filter(|&index| self.entries[index].time.abs_diff(time) <= LONGEST_LAG_NS)
            }
            Side::After => after().filter(|&index| !self.entries[index].follows_loss),
        }?;
        let (serial, mut copy) = (self.entries[found].header.serial, StackCopy::default());
        let first = self.first_of(found);
        for entry in self.entries[first..].iter_mut().take(2 * NEIGHBOURS) {
            if entry.header.serial == serial {
                entry.claimed_by = Some(event);
                copy.add(&entry.header, &self.records[entry.bytes.clone()]);
            }
            if copy.is_complete {
                break;
            }
        }
        Some(copy)
    }

    /// The index of the first piece of the copy that has the piece at `index`.
    fn first_of(&self, index: usize) -> usize {
        let (serial, mut first) = (self.entries[index].header.serial, index);
        for earlier in (index.saturating_sub(2 * NEIGHBOURS)..index).rev() {
            let header = &self.entries[earlier].header;
            if header.serial == serial {
                first = earlier;
            } else if is_same_hook(header.serial, serial) {
                break;
            }
        }
        first
    }

    /// Drops what no sample after `time` can claim.
    pub fn forget_until(&mut self, time: u64) {
        let at = self.entries.partition_point(|entry| entry.time <= time);
        let is_awaited =
            |entry: &Entry| entry.claimed_by.is_none() || entry.header.kind & LAST == 0;
        let last = at.checked_sub(1).filter(|&last| is_awaited(&self.entries[last]));
        self.entries.drain(..last.map_or(at, |last| self.first_of(last)));
        let Some(first) = self.entries.first() else { return self.records.clear() };
        let unused = first.bytes.start;
        self.records.drain(..unused);
        for entry in &mut self.entries {
            entry.bytes = entry.bytes.start - unused..entry.bytes.end - unused;
        }
    }
}

/// The low bits of a serial are the slot of its hook, which never interrupts itself.
fn is_same_hook(one: u64, other: u64) -> bool {
    (one ^ other) as u8 == 0
}

#[cfg(test)]
mod tests {
    use perfdata::RecordBuf;
    use perfdata::attr::field;

    use super::*;

    /// Each piece is a time, a serial, a stack pointer, and its text. A full stop ends a copy.
    fn pieces(all: &[(u64, u64, u64, &str)]) -> Pieces {
        let attr = Attr { sample_type: field::TID | field::TIME | field::RAW, ..Attr::default() };
        let (mut records, mut pieces) = (RecordBuf::default(), Pieces::default());
        for &(time, serial, sp, text) in all {
            let kind = if text.ends_with('.') { LAST } else { 0 };
            let header = [serial, 0, sp, sp, u64::from(kind) | (text.len() as u64) << 32];
            let raw = [header.map(u64::to_le_bytes).as_flattened(), text.as_bytes()].concat();
            records.sample(&attr, 0, &Sample { time, raw: &raw, ..Sample::default() });
        }
        pieces.add(&attr, |out| out.extend(records.as_bytes()));
        pieces
    }

    fn claim(pieces: &mut Pieces, side: Side, time: u64, sp: u64) -> Option<String> {
        let copy = pieces.claim(Claim { event: 0, side, time, tid: 0, ip: 0, sp })?;
        let text: String = copy.memory.iter().map(|it| str::from_utf8(it.bytes).unwrap()).collect();
        assert_eq!(copy.is_complete, text.ends_with('.'));
        Some(text)
    }

    #[test]
    fn a_sample_whose_copy_was_lost_does_not_get_its_neighbours() {
        let mut pieces =
            pieces(&[(10, 0x100, 8, "one."), (30, 0x300, 8, "thr"), (31, 0x300, 8, "ee")]);
        assert_eq!(claim(&mut pieces, Side::Before, 11, 8).unwrap(), "one.");
        assert_eq!(claim(&mut pieces, Side::Before, 29, 8), None);
        assert_eq!(claim(&mut pieces, Side::Before, 32, 16), None);
        assert_eq!(claim(&mut pieces, Side::Before, 32, 8).unwrap(), "three");
    }

    #[test]
    fn a_copy_may_be_interrupted_by_another() {
        let mut pieces =
            pieces(&[(10, 0x102, 8, "out"), (11, 0x100, 8, "in."), (13, 0x102, 8, "er.")]);
        assert_eq!(claim(&mut pieces, Side::Before, 12, 8).unwrap(), "in.");
        assert_eq!(claim(&mut pieces, Side::Before, 14, 8).unwrap(), "outer.");
    }

    #[test]
    fn a_copy_that_follows_its_sample_does_so_at_once() {
        let late = 100 + 2 * LONGEST_LAG_NS;
        let mut pieces =
            pieces(&[(10, 0x101, 8, "a."), (20, 0x201, 8, "b."), (late, 0x301, 8, "c.")]);
        assert_eq!(claim(&mut pieces, Side::SoonAfter, 11, 8).unwrap(), "b.");
        assert_eq!(claim(&mut pieces, Side::SoonAfter, 100, 8), None);
    }

    #[test]
    fn a_counted_copy_may_come_late_but_not_in_place_of_a_lost_one() {
        let late = 2 * LONGEST_LAG_NS;
        let mut pieces = pieces(&[(late, 0x103, 8, "a."), (late + 20, 0x303, 8, "c.")]);
        assert_eq!(claim(&mut pieces, Side::After, 1, 8).unwrap(), "a.");
        assert_eq!(claim(&mut pieces, Side::After, late + 10, 8), None);
    }

    #[test]
    fn a_copy_outlasts_the_round_that_ends_before_its_sample() {
        let mut pieces =
            pieces(&[(5, 0x100, 8, "old."), (10, 0x200, 8, "ke"), (11, 0x200, 8, "pt.")]);
        pieces.forget_until(12);
        assert_eq!(pieces.entries.len(), 2);
        assert_eq!(claim(&mut pieces, Side::Before, 13, 8).unwrap(), "kept.");
        pieces.forget_until(14);
        assert!(pieces.records.is_empty());
    }
}

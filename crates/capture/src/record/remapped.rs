//! Finds a binary's text where a process has copied it to other memory at the same address, as
//! loaders of huge pages do. A JIT may put other code at such an address, so the bytes must prove it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use binary::address_space::{AddressSpace, Mapping};
use object::elf::{FileHeader64, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache};
use perfdata::SampleId;
use perfdata::record::{FileId, Mmap, PROT_EXEC, PROT_READ, PROT_WRITE};
use rustc_hash::FxHashMap;

use super::binaries::candidates;
use crate::sys::{clock, procfs};
use binary::readable;

/// The unit that is the same as the file or not.
const PAGE: u64 = 4096;
const BLOCK: u64 = 64 * PAGE;
/// The mappings of files on either side that may tell whose text a gap had.
const NEIGHBOURS: usize = 3;
/// Each holds two descriptors.
const MOST_WATCHED: usize = 64;
/// For how long after it is mapped a copy may still be filled.
const FILLING_NS: u64 = 2_000_000_000;
/// Comparing again waits this many times as long as comparing took.
const REST: u64 = 20;

/// A mapping record that owns its path, and has no build id.
#[derive(Clone)]
pub struct OwnedMmap {
    mmap: Mmap<'static>,
    path: Vec<u8>,
    pub at: SampleId,
}

impl OwnedMmap {
    fn new(mmap: &Mmap<'_>, at: SampleId) -> Self {
        let file = match mmap.file {
            FileId::Inode { major, minor, inode, generation } => {
                FileId::Inode { major, minor, inode, generation }
            }
            FileId::Unknown | FileId::BuildId(_) => FileId::Unknown,
        };
        Self { mmap: Mmap { file, path: &[], ..*mmap }, path: mmap.path.to_vec(), at }
    }

    pub fn mmap(&self) -> Mmap<'_> {
        Mmap { path: &self.path, ..self.mmap }
    }

    fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.mmap.start).wrapping_add(self.mmap.offset)
    }

    fn part(&self, range: Range<u64>, at: SampleId) -> Self {
        let (start, len) = (range.start, range.end - range.start);
        Self::new(&Mmap { start, len, offset: self.offset_of(start), ..self.mmap() }, at)
    }
}

/// Memory at the place of a binary's text.
struct TextCopy {
    /// The record of the memory, and the one that it has where it is the same as the binary.
    memory: OwnedMmap,
    text: OwnedMmap,
    memory_file: File,
    text_file: File,
    /// By page, as last told.
    same: Vec<bool>,
    next_look: u64,
}

pub struct Remapped {
    clockid: i32,
    /// Executable mappings since the last round, and whether each is of something else than a binary.
    new: Vec<(OwnedMmap, bool)>,
    watched: Vec<TextCopy>,
    last_round: u64,
}

impl Remapped {
    pub fn new(clockid: i32) -> Self {
        Self { clockid, new: Vec::new(), watched: Vec::new(), last_round: 0 }
    }

    pub fn mapped(&mut self, mmap: &Mmap<'_>, at: SampleId, may_be_copy: bool) {
        self.new.push((OwnedMmap::new(mmap, at), may_be_copy));
    }

    /// The records that correct those of the kernel.
    pub fn corrections(&mut self) -> Vec<OwnedMmap> {
        let (now, mut out) = (clock::now(self.clockid), Vec::new());
        let mut new = std::mem::take(&mut self.new);
        new.sort_by_key(|(record, _)| record.at.time);
        let mut spaces: FxHashMap<u32, AddressSpace<&OwnedMmap>> = FxHashMap::default();
        for (record, may_be_copy) in &new {
            let Mmap { pid, start, len, offset, .. } = record.mmap;
            let end = start.saturating_add(len);
            self.watched.retain(|it| {
                it.text.mmap.pid != pid || common(&it.text.mmap, start..end).is_empty()
            });
            // What is in memory now says nothing of a mapping that a later one has covered.
            match (may_be_copy, spaces.get_mut(&pid)) {
                (true, _) => spaces.entry(pid).or_default().insert(Mapping {
                    start,
                    end,
                    offset,
                    target: record,
                }),
                (false, space) => space.into_iter().for_each(|space| space.unmap(start, end)),
            }
        }
        // A reader still holds the records since the last round, so a change can count from then.
        let last_round = std::mem::replace(&mut self.last_round, now);
        self.watched.retain_mut(|copy| {
            now < copy.next_look
                || copy.compare([now, last_round], self.clockid, &mut out).is_some()
                    && copy.may_change(now)
        });
        for space in spaces.values() {
            visit_copies(space, |mut copy| {
                let time = if copy.memory.at.time == 0 { 0 } else { copy.memory.at.time + 1 };
                if copy.compare([time; 2], self.clockid, &mut out).is_some()
                    && copy.may_change(now)
                    && self.watched.len() < MOST_WATCHED
                {
                    self.watched.push(copy);
                }
            });
        }
        out
    }
}

impl TextCopy {
    fn may_change(&self, now: u64) -> bool {
        let is_writable = self.memory.mmap.protection & PROT_WRITE != 0;
        is_writable || self.same.contains(&false) && now < self.memory.at.time + FILLING_NS
    }

    /// Tells of the pages that have become the same as the file, or different, from these times on.
    /// `None` if the memory is gone.
    fn compare(
        &mut self,
        [same_at, different_at]: [u64; 2],
        clockid: i32,
        out: &mut Vec<OwnedMmap>,
    ) -> Option<()> {
        let (began, start) = (clock::now(clockid), self.text.mmap.start);
        let end = start + self.text.mmap.len;
        let mut changes: Vec<(bool, Range<u64>)> = Vec::new();
        for block in pieces(start..end, BLOCK) {
            let mut bytes = [(); 2].map(|()| vec![0; (block.end - block.start) as usize]);
            self.memory_file.read_exact_at(&mut bytes[0], block.start).ok()?;
            self.text_file.read_exact_at(&mut bytes[1], self.text.offset_of(block.start)).ok()?;
            for page in pieces(block.clone(), PAGE) {
                let within = (page.start - block.start) as usize..(page.end - block.start) as usize;
                let same = bytes[0][within.clone()] == bytes[1][within];
                let index = (page.start / PAGE - start / PAGE) as usize;
                if std::mem::replace(&mut self.same[index], same) != same {
                    match changes.last_mut() {
                        Some((was, run)) if *was == same && run.end == page.start => {
                            run.end = page.end
                        }
                        _ => changes.push((same, page)),
                    }
                }
            }
        }
        out.extend(changes.into_iter().map(|(same, run)| match same {
            true => self.text.part(run, SampleId { time: same_at, ..self.memory.at }),
            false => self.memory.part(run, SampleId { time: different_at, ..self.memory.at }),
        }));
        self.next_look = began + REST * clock::now(clockid).saturating_sub(began);
        Some(())
    }
}

/// The range, cut at each multiple of `unit`.
fn pieces(range: Range<u64>, unit: u64) -> impl Iterator<Item = Range<u64>> {
    let starts = (range.start / unit * unit..range.end).step_by(unit as usize);
    starts.map(move |start| start.max(range.start)..(start + unit).min(range.end))
}

fn common(mmap: &Mmap<'_>, range: Range<u64>) -> Range<u64> {
    mmap.start.max(range.start)..mmap.start.saturating_add(mmap.len).min(range.end)
}

fn inode(mmap: &Mmap<'_>) -> Option<u64> {
    let FileId::Inode { inode, .. } = mmap.file else { return None };
    Some(inode)
}

/// Visits the parts of one process's `new` mappings that lie where a binary has its text.
fn visit_copies(new: &AddressSpace<&OwnedMmap>, mut visit: impl FnMut(TextCopy)) -> Option<()> {
    let Mmap { pid, tid, .. } = new.iter_from(0).next()?.target.mmap;
    let read = |task| fs::read(format!("/proc/{task}/maps")).ok().filter(|maps| !maps.is_empty());
    let (tid, maps) = [pid, tid].into_iter().find_map(|task| Some((task, read(task)?)))?;
    let all = procfs::mappings(&maps);
    let all: Vec<_> = all.map(|mmap| Mmap { pid, tid, ..mmap }).collect();
    let files: Vec<_> = all.iter().filter(|it| inode(it).is_some() && !it.is_anonymous()).collect();
    let around = |mapping: &Mapping<_>| {
        let next = files.partition_point(|file| file.start < mapping.start);
        next.saturating_sub(NEIGHBOURS)..(next + NEIGHBOURS).min(files.len())
    };
    let neighbours = BTreeSet::from_iter(new.iter_from(0).flat_map(around));

    let mut tried = Vec::new();
    for (file, texts) in neighbours.into_iter().filter_map(|index| texts_of(files[index])) {
        for text in texts {
            if tried.contains(&(text.file, text.start)) {
                continue;
            }
            tried.push((text.file, text.start));
            let end = text.start.saturating_add(text.len);
            for mapping in new.iter_from(text.start).take_while(|it| it.start < end) {
                let range = common(&text, mapping.start..mapping.end);
                // The binary itself may be back, after other code was there.
                let now_there = &all[all.partition_point(|it| it.start + it.len <= range.start)..];
                if now_there.first().is_none_or(|it| it.file == text.file) {
                    continue;
                }
                visit(TextCopy {
                    memory: mapping.target.clone(),
                    same: vec![false; pieces(range.clone(), PAGE).count()],
                    text: OwnedMmap::new(&text, SampleId::default())
                        .part(range, SampleId::default()),
                    memory_file: File::open(format!("/proc/{tid}/mem")).ok()?,
                    text_file: file.try_clone().ok()?,
                    next_look: 0,
                });
            }
        }
    }
    Some(())
}

/// Where a binary's text would be, going by one of its mappings. Segments may share a page of the
/// file, so there may be several answers.
fn texts_of<'a>(mapped: &Mmap<'a>) -> Option<(File, Vec<Mmap<'a>>)> {
    let (handle, _) = candidates(mapped).find(|(_, meta)| Some(meta.ino()) == inode(mapped))?;
    let file = ReadCache::new(readable(&handle)?);
    let (header, order) = (FileHeader64::parse(&file).ok()?, LittleEndian);
    let loads = header.program_headers(order, &file).ok()?.iter();
    let loads: Vec<_> = loads.filter(|it| it.p_type(order) == PT_LOAD).take(16).collect();
    let page = rustix::param::page_size() as u64;
    let mut texts = Vec::new();
    for load in &loads {
        let (offset, len) = load.file_range(order);
        if !(offset / page * page..offset.saturating_add(len)).contains(&mapped.offset) {
            continue;
        }
        let address = load.p_vaddr(order).wrapping_add(mapped.offset).wrapping_sub(offset);
        for text in loads.iter().filter(|it| it.p_flags(order) & PF_X != 0) {
            let start = mapped.start.wrapping_sub(address).wrapping_add(text.p_vaddr(order));
            let (offset, len) = text.file_range(order);
            texts.push(Mmap { start, len, offset, protection: PROT_READ | PROT_EXEC, ..*mapped });
        }
    }
    Some((file.into_inner(), texts))
}

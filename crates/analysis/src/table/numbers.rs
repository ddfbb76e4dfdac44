//! Numbers for the two halves of an entry: its group, which the keys of a whole row decide, and
//! its place, which those of a frame do.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::cell::{Cell, CellLists};
use super::keys::{FrameAt, Key, Source};
use super::program_cells::Owner;
use super::query::Query;
use crate::{Frame, LocationId, Profile, Recording, Row, ThreadId, slot};

/// The cells that the numbers stand for. All threads share them.
#[derive(Default)]
pub(super) struct Cells {
    pub groups: Mutex<CellLists>,
    pub places: Mutex<CellLists>,
}

#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub query: &'a Query,
    pub cells: &'a Cells,
    pub recording: &'a Recording<'a>,
}

/// The numbers that one thread has looked up.
#[derive(Default)]
pub(super) struct CellNumbers {
    of_task: FxHashMap<(u16, ThreadId, u32, u64, Option<NonZeroU64>), u32>,
    /// By a function's start, and the addresses in memory of its module and its name.
    of_function: FxHashMap<(u64, usize, usize), u32>,
    module_cells: FxHashMap<usize, Cell>,
    /// By location: its place as a leaf, and where `of_frames` has one for each of its frames.
    of_leaves: Vec<Option<u32>>,
    frames_at: Vec<Range<u32>>,
    of_frames: Vec<u32>,
    scratch: Vec<Cell>,
}

impl CellNumbers {
    /// Only keys that read a stack need the row to be one of the profile's.
    #[inline]
    pub fn group(&mut self, job: &Job<'_>, profile: &Profile, row: &Row) -> u32 {
        let task = (row.event, row.thread, row.cpu, row.cgroup, row.time);
        self.of_task.get(&task).copied().unwrap_or_else(|| {
            let group = self.find_group(job, profile, row);
            self.of_task.extend((!job.query.keys_read_stack()).then_some((task, group)));
            group
        })
    }

    #[cold]
    fn find_group(&mut self, job: &Job<'_>, profile: &Profile, row: &Row) -> u32 {
        let recording = job.recording;
        self.scratch.extend(job.query.keys.iter().filter_map(|key| match key.source() {
            Source::Task(cell) => Some(cell(recording, row)),
            Source::Stack(cell) => Some(cell(recording, profile, row)),
            Source::Program(cell) => Some(cell(&Owner::of(recording, profile, row), recording)),
            Source::Frame(_) => None,
        }));
        job.cells.groups.lock().number(&mut self.scratch)
    }

    /// The place that a sample at a location is charged to.
    #[inline]
    pub fn of_leaf(&mut self, job: &Job<'_>, at: LocationId) -> u32 {
        slot(&mut self.of_leaves, at.index()).unwrap_or_else(|| {
            let place = self.find_leaf(job, at);
            *self.of_leaves[at.index()].insert(place)
        })
    }

    /// Like [`CellNumbers::of_leaf`], for a location that is asked about once.
    #[cold]
    pub fn find_leaf(&mut self, job: &Job<'_>, at: LocationId) -> u32 {
        let Job { query, recording, .. } = *job;
        // Making a frame counts references that all threads share, which is slow.
        let symbol = recording.symbol(at).filter(|_| query.policy.charges_real(recording, at));
        let module = Arc::as_ptr(&recording.location(at).module).addr();
        let function = symbol.map(|it| (it.start, module, Arc::as_ptr(&it.name).addr()));
        function.and_then(|function| self.of_function.get(&function).copied()).unwrap_or_else(
            || self.of_frame(job, at, &query.policy.charged(recording, at, query.reads_lines())),
        )
    }

    /// The places of a location's frames, the innermost first.
    #[inline]
    pub fn of_frames(&mut self, job: &Job<'_>, at: LocationId) -> &[u32] {
        if slot(&mut self.frames_at, at.index()).end == 0 {
            self.frames_at[at.index()] = self.find_frames(job, at);
        }
        let Range { start, end } = self.frames_at[at.index()];
        &self.of_frames[start as usize..end as usize]
    }

    #[cold]
    fn find_frames(&mut self, job: &Job<'_>, at: LocationId) -> Range<u32> {
        let start = self.of_frames.len() as u32;
        for frame in job.query.policy.frames(job.recording, at, job.query.reads_lines()).iter() {
            let place = self.of_frame(job, at, frame);
            self.of_frames.push(place);
        }
        start..self.of_frames.len() as u32
    }

    fn of_frame(&mut self, job: &Job<'_>, at: LocationId, frame: &Frame) -> u32 {
        let Job { query, cells, recording } = *job;
        let module = Arc::as_ptr(&frame.module).addr();
        let start = recording.location(at).offset.wrapping_sub(frame.symbol_offset);
        let name = frame.symbol.as_ref().filter(|_| !frame.inlined && !query.reads_lines());
        let function = name.map(|name| (start, module, Arc::as_ptr(name).addr()));
        if let Some(&place) = function.and_then(|function| self.of_function.get(&function)) {
            return place;
        }
        let frame = FrameAt { recording, at, frame, full_paths: query.full_paths };
        for &key in &query.keys {
            let Source::Frame(cell) = key.source() else { continue };
            self.scratch.push(match key {
                Key::Dso => self.module_cells.entry(module).or_insert_with(|| cell(&frame)).clone(),
                _ => cell(&frame),
            });
        }
        let place = cells.places.lock().number(&mut self.scratch);
        self.of_function.extend(function.map(|function| (function, place)));
        place
    }
}

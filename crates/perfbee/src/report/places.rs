//! Numbers the places of a report: what the keys of a frame make of each location.

use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;

use analysis::{CodeKind, Frame, LocationId, Module, Recording, slot};
use rustc_hash::FxHashMap;

use super::cell::Cell;
use super::keys::Key;
use super::layout::Layout;
use super::numbered::Numbered;

#[derive(Default)]
pub struct Places {
    pub cells: Numbered,
    place_of_function: FxHashMap<(*const Module, u64), u32>,
    module_cells: FxHashMap<*const Module, Cell>,
    /// The places' own numbers for locations, where they do not use the recording's.
    indexes: Option<FxHashMap<LocationId, usize>>,
    /// By [`Places::index`]: its place as a leaf, and where `of_frames` has one for each of its frames.
    leaf_places: Vec<Option<u32>>,
    frames_at: Vec<Range<u32>>,
    pub of_frames: Vec<u32>,
}

impl Places {
    /// Slower, but its memory follows only the locations that it is asked about.
    pub fn sparse() -> Self {
        Self { indexes: Some(FxHashMap::default()), ..Self::default() }
    }

    #[inline]
    pub fn index(&mut self, at: LocationId) -> usize {
        let Some(indexes) = &mut self.indexes else { return at.index() };
        let next = indexes.len();
        *indexes.entry(at).or_insert(next)
    }

    /// As in perf, the sample goes to the real function. A BPF program is often one function with
    /// all the others inlined, so there it goes to the innermost.
    pub fn of_leaf(&mut self, layout: &Layout, recording: &Recording, at: LocationId) -> u32 {
        let index = self.index(at);
        if let Some(place) = *slot(&mut self.leaf_places, index) {
            return place;
        }
        let frame = match recording.location(at).module.kind {
            CodeKind::Bpf if layout.inline => recording.frames(at)[0].clone(),
            _ => recording.real_frame(at, layout.reads_lines()),
        };
        let place = self.place(layout, recording, at, &frame);
        *self.leaf_places[index].insert(place)
    }

    /// The indexes in [`Places::of_frames`] of a location's frames.
    #[inline]
    pub fn frames_at(
        &mut self,
        layout: &Layout,
        recording: &Recording,
        at: LocationId,
    ) -> Range<u32> {
        let index = self.index(at);
        if slot(&mut self.frames_at, index).end == 0 {
            self.frames_at[index] = self.find_frames(layout, recording, at);
        }
        self.frames_at[index].clone()
    }

    /// Where [`Places::frames_at`] begins, or 0 if that is not known yet. It also brings the
    /// location's place as a leaf into the processor's cache.
    #[inline]
    pub fn expect(&self, at: LocationId) -> u32 {
        black_box(self.leaf_places.get(at.index()).copied());
        self.frames_at.get(at.index()).map_or(0, |frames| frames.start)
    }

    #[cold]
    fn find_frames(
        &mut self,
        layout: &Layout,
        recording: &Recording,
        at: LocationId,
    ) -> Range<u32> {
        let start = self.of_frames.len() as u32;
        if layout.inline {
            for frame in recording.frames(at).iter() {
                let place = self.place(layout, recording, at, frame);
                self.of_frames.push(place);
            }
        } else {
            let place = self.of_leaf(layout, recording, at);
            self.of_frames.push(place);
        }
        start..self.of_frames.len() as u32
    }

    fn place(
        &mut self,
        layout: &Layout,
        recording: &Recording,
        at: LocationId,
        frame: &Frame,
    ) -> u32 {
        let location = recording.location(at);
        let module = Arc::as_ptr(&frame.module);
        let is_function = frame.symbol.is_some() && !frame.inlined && !layout.reads_lines();
        let function =
            is_function.then(|| (module, location.offset.wrapping_sub(frame.symbol_offset)));
        if let Some(&place) = function.and_then(|function| self.place_of_function.get(&function)) {
            return place;
        }
        let cell = |key: &Key| {
            let make = || key.of_frame(frame, location, layout.full_paths);
            if *key == Key::Dso {
                self.module_cells.entry(module).or_insert_with(make).clone()
            } else {
                make()
            }
        };
        let place = self.cells.number(layout.keys.iter().filter(|key| key.is_of_frame()).map(cell));
        self.place_of_function.extend(function.map(|function| (function, place)));
        place
    }
}

//! A map as the recorder followed it, so that each function has a time.

use std::fs::File;

use perfdata::extension::{FilePosition, JitMapText};

use super::functions::JitFunctions;
use super::map::MapLines;

/// What a writer's buffer is a multiple of.
const BUFFER_UNIT: u64 = 512;

/// Text that is in the file only.
struct Gap {
    start: FilePosition,
    end: FilePosition,
    time: u64,
}

#[derive(Default)]
pub struct FollowedMap {
    pub functions: JitFunctions,
    pub lines: MapLines,
    /// The runtime writes when its buffer is full, which may be long after it compiled.
    pub is_buffered: bool,
    position: FilePosition,
    gaps: Vec<Gap>,
}

impl FollowedMap {
    pub fn starting_at(position: FilePosition) -> Self {
        Self { position, ..Self::default() }
    }

    pub fn add(&mut self, news: &JitMapText) {
        let start = std::mem::replace(&mut self.position, news.from.clone());
        if start != news.from {
            self.lines = MapLines::after(&news.from.tail);
            if news.from.offset < start.offset {
                self.gaps.clear();
            }
            self.gaps.push(Gap { start, end: news.from.clone(), time: news.from_time });
        }
        self.lines.add(&news.text, Some(news.time), &mut self.functions);
        self.position.advance(&news.text);
        self.is_buffered |= self.position.offset.is_multiple_of(BUFFER_UNIT)
            && news.text.len() as u64 >= BUFFER_UNIT
            && !news.text.ends_with(b"\n");
    }

    pub fn has_gaps(&self) -> bool {
        !self.gaps.is_empty()
    }

    pub fn fill_gaps(&mut self, file: &File) {
        for gap in self.gaps.drain(..).filter(|gap| gap.end.is_in(file)) {
            let goes_on = gap.start.offset <= gap.end.offset && gap.start.is_in(file);
            let mut start = if goes_on { gap.start } else { FilePosition::default() };
            let (mut lines, time) = (MapLines::after(&start.tail), Some(gap.time));
            lines.read(file, &mut start.offset, gap.end.offset, time, &mut self.functions);
        }
    }
}

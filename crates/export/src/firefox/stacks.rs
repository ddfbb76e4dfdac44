//! Puts a profile's stacks into one thread's tables, each once.

use analysis::text::printable;
use analysis::{Frame, LocationId, Profile, Recording, StackId};
use rustc_hash::FxHashMap;

use super::track::{FrameText, Track};
use crate::Options;
use crate::function::{self, Kind};

pub struct Stacks {
    options: Options,
    indexes: FxHashMap<StackId, Option<u32>>,
    frames_at: FxHashMap<LocationId, Vec<u32>>,
}

impl Stacks {
    pub fn new(options: Options) -> Self {
        Self { options, indexes: FxHashMap::default(), frames_at: FxHashMap::default() }
    }

    /// Returns the track's index of the stack.
    pub fn add(
        &mut self,
        track: &mut Track,
        recording: &Recording,
        profile: &Profile,
        id: StackId,
    ) -> Option<u32> {
        *self.indexes.entry(id).or_insert_with(|| {
            let mut stack = None;
            for &location in profile.stack(id).iter().rev() {
                let frames = self.frames_at.entry(location).or_insert_with(|| {
                    let frames = function::frames(recording, location, self.options);
                    frames.iter().rev().map(|frame| add_frame(track, frame)).collect()
                });
                frames.iter().for_each(|&frame| stack = Some(track.stack(stack, frame)));
            }
            stack
        })
    }
}

fn add_frame(track: &mut Track, frame: &Frame) -> u32 {
    track.frame(&FrameText {
        name: &printable(&function::name(frame)),
        module: &printable(&frame.module.name),
        file: frame.file.as_deref().map(printable).as_deref(),
        line: frame.line.filter(|&line| line != 0),
        category: Kind::of(frame) as u8,
    })
}

//! What every shape is made from.

use crate::function::{FramePolicy, Function};
use crate::{CodeKind, Frame, LocationId, Profile, Recording, Row, Selection};

/// The rows of one selection, with all that it takes to name their frames.
#[derive(Clone, Copy)]
pub struct Selected<'a> {
    pub recording: &'a Recording<'a>,
    pub profile: &'a Profile,
    pub selection: &'a Selection,
    pub policy: FramePolicy,
}

impl<'a> Selected<'a> {
    /// Each with its stack, the leaf first.
    pub fn rows(&self) -> impl Iterator<Item = (&'a Row, &'a [LocationId])> + use<'a> {
        let profile = self.profile;
        self.selection.rows(profile).map(|row| (row, profile.stack(row.stack)))
    }

    /// The frames at a location, the innermost first. They have the lines that cost nothing more
    /// to find.
    pub fn frames(&self, at: LocationId) -> Vec<(Function, Frame)> {
        let with_lines = self.recording.location(at).module.kind == CodeKind::Bpf;
        let frames = self.policy.frames(self.recording, at, with_lines).into_owned();
        frames.into_iter().map(|frame| (Function::of(self.recording, at, &frame), frame)).collect()
    }
}

//! What a frame is called, and which colour it gets.

use std::sync::Arc;

use analysis::{CodeKind, Frame, LocationId, Recording, programs, waits};
use serde::Serialize;

use crate::Options;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Process,
    User,
    Kernel,
    Bpf,
    Blocked,
    Runnable,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Process, Self::User, Self::Kernel, Self::Bpf, Self::Blocked, Self::Runnable];

    pub fn of(frame: &Frame) -> Self {
        match frame.module.kind {
            CodeKind::User => Self::User,
            CodeKind::Kernel => Self::Kernel,
            CodeKind::Bpf => Self::Bpf,
        }
    }

    /// `None` unless the event's samples are waits.
    pub fn of_wait(recording: &Recording, event: u16) -> Option<Self> {
        match waits::Kind::of(recording.events().get(usize::from(event))?)? {
            waits::Kind::Blocked => Some(Self::Blocked),
            waits::Kind::Runnable => Some(Self::Runnable),
            waits::Kind::Waker | waits::Kind::Preemptor => None,
        }
    }

    pub fn label(self) -> &'static str {
        ["Process", "User", "Kernel", "BPF", "Blocked", "Runnable"][self as usize]
    }

    /// The name of the frame that ends the stack of a wait.
    pub fn wait_frame(self) -> &'static str {
        if self == Self::Runnable { "[runnable]" } else { "[blocked]" }
    }
}

/// The frames at a location, inlined ones first. BPF lines cost nothing to find, so they are
/// always there.
pub fn frames(recording: &Recording, location: LocationId, options: Options) -> Arc<[Frame]> {
    if let Some(name) = programs::frame_name(recording, location) {
        [Frame { symbol: Some(name), ..recording.function(location) }].into()
    } else if options.inline || recording.location(location).module.kind == CodeKind::Bpf {
        recording.frames(location).into()
    } else {
        [recording.function(location)].into()
    }
}

/// Code without a symbol is named after its module, which keeps it apart from that of others.
pub fn name(frame: &Frame) -> String {
    match &frame.module.name {
        _ if frame.symbol.is_some() => frame.plain_name().to_owned(),
        module if module.starts_with('[') => module.to_string(),
        module => format!("[{module}]"),
    }
}

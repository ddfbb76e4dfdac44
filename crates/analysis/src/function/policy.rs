//! Which inlined functions are frames, and which frame a sample is charged to.

use std::borrow::Cow;

use crate::{CodeKind, Frame, LocationId, Recording};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum FramePolicy {
    /// `--no-inline`.
    Real,
    /// Inlined functions of BPF programs only, since a binary's DWARF can take seconds to read.
    /// The functions that it shows have the figures that they have under [`Self::InlineAll`].
    #[default]
    InlineBpf,
    /// `--inline`.
    InlineAll,
}

impl FramePolicy {
    /// `self` is the view's default.
    pub fn with_flags(self, inline: bool, no_inline: bool) -> Self {
        match (inline, no_inline) {
            (true, _) => Self::InlineAll,
            (_, true) => Self::Real,
            _ => self,
        }
    }

    /// The frames at a location, the innermost first. They may lack lines unless `with_lines`.
    pub fn frames<'a>(
        self,
        recording: &Recording<'a>,
        at: LocationId,
        with_lines: bool,
    ) -> Cow<'a, [Frame]> {
        let shows_inlined = match recording.location(at).module.kind {
            CodeKind::Bpf => self != Self::Real,
            CodeKind::User | CodeKind::Kernel | CodeKind::Interpreted | CodeKind::Incomplete => {
                self == Self::InlineAll
            }
        };
        match shows_inlined {
            true => recording.frames(at).into(),
            false => vec![recording.real_frame(at, with_lines)].into(),
        }
    }

    /// Whether all the locations of this one's real function are charged alike, lines aside.
    pub(crate) fn charges_real(self, recording: &Recording, at: LocationId) -> bool {
        match recording.location(at).module.kind {
            CodeKind::Bpf => self == Self::Real,
            CodeKind::User | CodeKind::Kernel | CodeKind::Interpreted | CodeKind::Incomplete => {
                self != Self::InlineAll
            }
        }
    }

    /// The frame whose own cost a sample at a location is. As in perf, that is the real function.
    /// A BPF program is often one function with all the others inlined, so there it is the
    /// innermost. Its line is always the innermost.
    pub fn charged(self, recording: &Recording, at: LocationId, with_line: bool) -> Frame {
        match recording.location(at).module.kind {
            CodeKind::Bpf if self != Self::Real => recording.frames(at)[0].clone(),
            CodeKind::Bpf
            | CodeKind::User
            | CodeKind::Kernel
            | CodeKind::Interpreted
            | CodeKind::Incomplete => {
                let real = recording.real_frame(at, with_line);
                if self != Self::InlineAll || real.own_symbol().is_some() {
                    return real;
                }
                // DWARF may know a function whose symbol was stripped.
                let Some(outermost) = recording.frames(at).last() else { return real };
                Frame { symbol: outermost.symbol.clone(), stripped: outermost.stripped, ..real }
            }
        }
    }
}

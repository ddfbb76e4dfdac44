//! Frames that stand for no code.

use std::borrow::Cow;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Marker<'a> {
    /// Running time that no CPU sample fell into.
    NotSampled,
    /// Waits whose stacks were not taken.
    ShortWaits,
    /// The root of a critical path. Without a name it is that of the command.
    Span {
        name: Option<&'a str>,
        has_loss: bool,
    },
    /// The frames that it calls are those of this thread, which its caller waited for.
    Thread(&'a str),
    MoreThreads,
    /// Time of a Go span in which its thread did something else.
    Parked,
    /// These three say what ended a wait on a critical path.
    Interrupt(&'a str),
    WokenBy(&'a str),
    StillWaiting,
}

pub(crate) const STILL_WAITING: &str = "[still waiting]";
const THREAD: &str = "[thread ";

impl Marker<'_> {
    pub fn name(self) -> Cow<'static, str> {
        match self {
            Self::NotSampled => "[not sampled]".into(),
            Self::ShortWaits => "[short waits]".into(),
            Self::Span { name, has_loss } => {
                let loss = if has_loss { ", records lost" } else { "" };
                name.map_or(format!("[command{loss}]"), |name| format!("[span {name}{loss}]"))
                    .into()
            }
            Self::Thread(name) => format!("{THREAD}{name}]").into(),
            Self::Parked => "[goroutine parked or elsewhere]".into(),
            Self::MoreThreads => "[more threads]".into(),
            Self::Interrupt(source) => format!("[{source}]").into(),
            Self::WokenBy(name) => format!("[woken by {name}]").into(),
            Self::StillWaiting => STILL_WAITING.into(),
        }
    }

    /// The name of the thread in the name of a [`Marker::Thread`].
    pub fn thread_in(name: &str) -> Option<&str> {
        name.strip_prefix(THREAD)?.strip_suffix(']')
    }
}

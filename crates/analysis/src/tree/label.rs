//! What a frame is called, and which colour it gets.

use std::sync::Arc;

use crate::function::Function;
use crate::{CodeKind, Recording, waits};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Category {
    Process,
    User,
    Kernel,
    Bpf,
    Blocked,
    Runnable,
    Interpreted,
}

impl From<CodeKind> for Category {
    fn from(kind: CodeKind) -> Self {
        match kind {
            CodeKind::User | CodeKind::Incomplete => Self::User,
            CodeKind::Kernel => Self::Kernel,
            CodeKind::Bpf => Self::Bpf,
            CodeKind::Interpreted => Self::Interpreted,
        }
    }
}

impl Category {
    pub const ALL: [Self; 7] = [
        Self::Process,
        Self::User,
        Self::Kernel,
        Self::Bpf,
        Self::Blocked,
        Self::Runnable,
        Self::Interpreted,
    ];

    /// `None` unless the event's samples are waits.
    pub fn of_wait(recording: &Recording, event: u16) -> Option<Self> {
        match waits::Kind::of(recording.events().get(usize::from(event))?)? {
            waits::Kind::Blocked => Some(Self::Blocked),
            waits::Kind::Runnable => Some(Self::Runnable),
            waits::Kind::Waker | waits::Kind::Preemptor => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Process => "Process",
            Self::User => "User",
            Self::Kernel => "Kernel",
            Self::Bpf => "BPF",
            Self::Blocked => "Blocked",
            Self::Runnable => "Runnable",
            Self::Interpreted => "Interpreted",
        }
    }

    /// The name of the frame that ends the stack of a wait.
    pub fn wait_frame(self) -> &'static str {
        if self == Self::Runnable { "[runnable]" } else { "[blocked]" }
    }
}

/// The children of a node differ in this.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Label {
    pub name: Arc<str>,
    pub category: Category,
    /// `None` for a frame that is no code, and in a tree that knows only names.
    pub function: Option<Function>,
}

impl Label {
    /// If not, a stack that ends in it is the own cost of the nearest caller that has one.
    pub fn has_own_cost(&self) -> bool {
        !matches!(self.category, Category::Blocked | Category::Runnable)
            && self.function.as_ref().is_none_or(Function::has_own_cost)
    }
}

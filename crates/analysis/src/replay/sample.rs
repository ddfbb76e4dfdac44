//! A sample with its thread and its addresses resolved.

use crate::{LocationId, Recording, ThreadId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StackEntry {
    /// As it was in memory.
    pub address: u64,
    pub location: LocationId,
    /// It was found by unwinding a copy of the stack.
    pub unwound: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Sample<'a> {
    /// An index into [`Recording::events`].
    pub event: usize,
    pub time: u64,
    pub thread: ThreadId,
    /// [`perfdata::sample::ABSENT`] if it was not recorded.
    pub cpu: u32,
    /// 0 if it was not recorded.
    pub cgroup: u64,
    pub period: u64,
    pub ip: u64,
    /// Where `ip` is.
    pub leaf: LocationId,
    /// The call chain, from the leaf on. Empty if none was recorded or asked for.
    pub stack: &'a [StackEntry],
    pub weight: u64,
    pub addr: u64,
    /// The payload of a tracepoint.
    pub raw: &'a [u8],
}

impl Sample<'_> {
    /// Adds the leaf to `out`, and then its callers.
    #[inline]
    pub(crate) fn push_locations(&self, recording: &mut Recording, out: &mut Vec<LocationId>) {
        out.push(self.leaf);
        let Some(first) = self.stack.first() else { return };
        // A precise event's address is a little earlier than its call chain, and may be in a
        // function that has returned since.
        let mut start =
            |location| recording.symbol(location).map(|symbol| (symbol.start, symbol.name));
        let same = first.location == self.leaf || start(first.location) == start(self.leaf);
        out.extend(self.stack[usize::from(same)..].iter().map(|entry| entry.location));
    }
}

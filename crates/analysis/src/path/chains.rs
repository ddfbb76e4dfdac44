//! Stacks that go through several threads. From the root: the span, each waiting thread with its
//! frames, and then the thread that the time is charged to.

use rustc_hash::FxHashMap;

use crate::{LocationId, Numbering, Profile, Recording, StackId};

/// Deeper than this, a wait that the chain has already is not shown again. Without that, a convoy
/// would make a new stack of nearly every piece.
const EXACT_DEPTH: u32 = 4;
/// Waiting threads past these become one frame.
const MOST_DEPTH: u32 = 24;

/// The chain of a view that follows no waker.
pub(super) const NO_CHAIN: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Link {
    before: u32,
    depth: u32,
    marker: LocationId,
    wait: Option<StackId>,
}

/// What the charged thread adds to its chain, the innermost first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct End {
    pub leaf: Option<LocationId>,
    pub stack: Option<StackId>,
    pub thread: LocationId,
}

#[derive(Default)]
pub(super) struct Chains {
    links: Numbering<Link>,
    stacks: FxHashMap<(u32, End), StackId>,
}

impl Chains {
    pub fn root(&mut self, marker: LocationId) -> u32 {
        self.links.index_of(&Link { before: NO_CHAIN, depth: 0, marker, wait: None })
    }

    /// `more` is the frame for threads that are left out.
    pub fn extend(
        &mut self,
        before: u32,
        (marker, wait): (LocationId, Option<StackId>),
        more: LocationId,
    ) -> u32 {
        let depth = self.links.values[before as usize].depth + 1;
        let is_same = |(_, link): &(u32, Link)| (link.marker, link.wait) == (marker, wait);
        if depth > EXACT_DEPTH
            && let Some((same, _)) = self.outwards(before).find(is_same)
        {
            return same;
        }
        match depth.saturating_sub(MOST_DEPTH) {
            0 => self.links.index_of(&Link { before, depth, marker, wait }),
            1 => self.links.index_of(&Link { before, depth, marker: more, wait: None }),
            _ => before,
        }
    }

    fn outwards(&self, chain: u32) -> impl Iterator<Item = (u32, Link)> {
        let link = |index: u32| Some((index, *self.links.values.get(index as usize)?));
        std::iter::successors(link(chain), move |(_, inner)| link(inner.before))
    }

    pub fn stack(
        &mut self,
        recording: &Recording,
        profile: &mut Profile,
        chain: u32,
        end: End,
    ) -> StackId {
        if let Some(&known) = self.stacks.get(&(chain, end)) {
            return known;
        }
        let frames = |stack: Option<StackId>| stack.map_or(&[][..], |stack| profile.stack(stack));
        let mut stack: Vec<_> = end.leaf.iter().chain(frames(end.stack)).copied().collect();
        stack.extend((chain != NO_CHAIN).then_some(end.thread));
        for (_, link) in self.outwards(chain) {
            // How the kernel put a waiter to sleep says nothing of why it slept so long.
            let is_user = |&at: &LocationId| recording.location(at).module.kind.is_user();
            let wait = frames(link.wait);
            stack.extend(&wait[wait.iter().position(is_user).unwrap_or(0)..]);
            stack.push(link.marker);
        }
        let id = profile.intern(&stack);
        self.stacks.insert((chain, end), id);
        id
    }
}

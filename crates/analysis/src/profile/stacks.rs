//! Distinct stacks, each stored once.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::LocationId;
use crate::ids::widened;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(u32);

impl StackId {
    /// For a row whose stack is not kept.
    pub const NONE: Self = Self(u32::MAX);

    /// Ids count up from 0, so a vector can hold something for each.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct StackHash(u32);

impl StackHash {
    #[inline]
    pub fn of(stack: &[LocationId]) -> Self {
        Self(FxBuildHasher.hash_one(stack) as u32)
    }
}

#[derive(Default, Clone)]
pub(super) struct Stacks {
    /// Those of every stack, one stack after another.
    locations: Vec<LocationId>,
    ends: Vec<usize>,
    /// With its hash beside each id, the table grows without reading a stack.
    ids: HashTable<(StackHash, StackId)>,
}

impl Stacks {
    #[inline]
    pub fn intern(&mut self, stack: &[LocationId], hash: StackHash) -> StackId {
        let is_same = |known: &(StackHash, StackId)| known.0 == hash && self.get(known.1) == stack;
        if let Some(&(_, id)) = self.ids.find(widened(hash.0), is_same) {
            return id;
        }
        let id = StackId(self.ends.len() as u32);
        self.locations.extend_from_slice(stack);
        self.ends.push(self.locations.len());
        self.ids.insert_unique(widened(hash.0), (hash, id), |known| widened(known.0.0));
        id
    }

    /// The ids of most of the stacks that are known. Each look-up misses the processor's cache three
    /// times; in short loops over many stacks, the misses overlap.
    pub fn find_all(&self, stacks: &[(&[LocationId], StackHash)]) -> Vec<Option<StackId>> {
        let guess = |&(_, hash): &(_, StackHash)| self.ids.find(widened(hash.0), |it| it.0 == hash);
        let guesses: Vec<_> = stacks.iter().map(|it| Some(guess(it)?.1)).collect();
        let known: Vec<_> = guesses.iter().map(|id| id.map(|id| (id, self.get(id)))).collect();
        let check = |(known, wanted): (Option<(StackId, &[_])>, &(&[_], _))| {
            known.filter(|known| known.1 == wanted.0).map(|known| known.0)
        };
        known.into_iter().zip(stacks).map(check).collect()
    }

    #[inline]
    pub fn get(&self, id: StackId) -> &[LocationId] {
        let start = id.index().checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.locations[start..self.ends[id.index()]]
    }
}

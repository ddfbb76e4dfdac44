//! A set of ids in bounded memory.

use rustc_hash::FxHashSet;

const GENERATION: usize = 1 << 17;

/// Remembers at least the last 131,072 ids.
#[derive(Default)]
pub struct Recent {
    new: FxHashSet<u32>,
    old: FxHashSet<u32>,
}

impl Recent {
    pub fn contains(&self, id: u32) -> bool {
        self.new.contains(&id) || self.old.contains(&id)
    }

    /// Returns whether the id is new.
    pub fn insert(&mut self, id: u32) -> bool {
        if self.new.len() == GENERATION {
            self.old = std::mem::take(&mut self.new);
        }
        self.new.insert(id) && !self.old.contains(&id)
    }

    pub fn remove(&mut self, id: u32) -> bool {
        self.new.remove(&id) | self.old.remove(&id)
    }
}

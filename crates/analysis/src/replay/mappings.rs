//! What is where in one address space, at the moment that the replay has reached.

use std::collections::BTreeMap;
use std::sync::Arc;

use symbols::ImageId;

use crate::location_table::LocationTable;
use crate::{LocationId, Module};

#[derive(Debug, Clone)]
pub(super) struct Mapping {
    pub start: u64,
    pub end: u64,
    /// The module's offset for `start`.
    pub offset: u64,
    pub module: Arc<Module>,
    /// Anonymous memory, where a runtime may put other code at any time.
    pub jit: bool,
}

impl Mapping {
    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.offset)
    }
}

#[derive(Default)]
pub(super) struct Mappings {
    /// Shared with the parent until either changes it.
    by_start: Arc<BTreeMap<u64, Mapping>>,
    /// Addresses resolved so far: exact ones, then return addresses.
    resolved: [LocationTable<u64>; 2],
}

impl Mappings {
    pub fn forked(&self) -> Self {
        Self { by_start: self.by_start.clone(), resolved: Default::default() }
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.by_start
            .range(..=address)
            .next_back()
            .map(|entry| entry.1)
            .filter(|mapping| address < mapping.end)
    }

    /// The file that is mapped at this address, and the offset in it.
    pub fn in_image(&self, address: u64) -> Option<(ImageId, u64)> {
        self.find(address).and_then(|found| Some((found.module.image?, found.offset_of(address))))
    }

    /// Where the first mapping that starts after this address does.
    pub fn next_after(&self, address: u64) -> Option<u64> {
        self.by_start.range(address.checked_add(1)?..).next().map(|entry| *entry.0)
    }

    /// What the new mapping covers of older ones is gone; the rest of them stays.
    pub fn insert(&mut self, new: Mapping) {
        for old in self.remove(new.start, new.end) {
            let all = Arc::make_mut(&mut self.by_start);
            if old.start < new.start {
                all.insert(old.start, Mapping { end: new.start, ..old.clone() });
            }
            if old.end > new.end {
                all.insert(
                    new.end,
                    Mapping { start: new.end, offset: old.offset_of(new.end), ..old },
                );
            }
        }
        if new.start < new.end {
            Arc::make_mut(&mut self.by_start).insert(new.start, new);
        }
    }

    /// Takes out each mapping that overlaps the range, whole.
    pub fn remove(&mut self, start: u64, end: u64) -> Vec<Mapping> {
        let below = self.by_start.range(..end).rev().map(|entry| entry.1);
        let old: Vec<_> = below.take_while(|old| old.end > start && start < end).cloned().collect();
        for mapping in &old {
            Arc::make_mut(&mut self.by_start).remove(&mapping.start);
        }
        if !old.is_empty() {
            self.forget_resolved();
        }
        old
    }

    #[inline]
    pub fn resolved(&self, address: u64, is_return: bool) -> Option<LocationId> {
        self.resolved[usize::from(is_return)].get(address)
    }

    #[inline]
    pub fn touch(&self, address: u64, is_return: bool) {
        self.resolved[usize::from(is_return)].touch(address);
    }

    pub fn remember(&mut self, address: u64, is_return: bool, location: LocationId) {
        self.resolved[usize::from(is_return)].insert(address, location);
    }

    pub fn forget_resolved(&mut self) {
        self.resolved = Default::default();
    }
}

//! What is where in one address space, at the moment that the replay has reached.

use std::sync::Arc;

use perfdata::address_space::{self, AddressSpace};
use symbols::ImageId;

use crate::location_table::LocationTable;
use crate::{LocationId, Module};

#[derive(Debug, Clone)]
pub(super) struct Code {
    pub module: Arc<Module>,
    pub jit: Option<Jit>,
}

/// Memory where a runtime may put other code at any time. It may be a file's, if that is no known
/// binary: what no JIT names there is then the file's code.
#[derive(Debug, Clone, Copy)]
pub(super) struct Jit {
    pub is_shared: bool,
}

pub(super) type Mapping = address_space::Mapping<Code>;

#[derive(Default)]
pub(super) struct Mappings {
    space: AddressSpace<Code>,
    /// Addresses resolved so far: exact ones, then return addresses.
    resolved: [LocationTable<u64>; 2],
}

impl Mappings {
    pub fn forked(&self) -> Self {
        Self { space: self.space.clone(), resolved: Default::default() }
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.space.find(address)
    }

    /// The file that is mapped at this address, and the offset in it.
    pub fn in_image(&self, address: u64) -> Option<(ImageId, u64)> {
        let found = self.find(address)?;
        Some((found.target.module.image?, found.offset_of(address)))
    }

    /// Where the first mapping that starts after this address does.
    pub fn next_after(&self, address: u64) -> Option<u64> {
        self.space.iter_from(address).map(|it| it.start).find(|&start| start > address)
    }

    /// What the new mapping covers of older ones is gone; the rest of them stays.
    pub fn insert(&mut self, new: Mapping) {
        if self.space.iter_from(new.start).next().is_some_and(|old| old.start < new.end) {
            self.forget_resolved();
        }
        self.space.insert(new);
    }

    /// Takes out each mapping that overlaps the range, whole.
    pub fn remove(&mut self, start: u64, end: u64) -> Vec<Mapping> {
        let overlapping = self.space.iter_from(start).take_while(|old| old.start.max(start) < end);
        let old: Vec<_> = overlapping.cloned().collect();
        if let (Some(first), Some(last)) = (old.first(), old.last()) {
            self.space.unmap(first.start, last.end);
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

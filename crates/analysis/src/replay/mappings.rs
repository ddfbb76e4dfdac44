//! What is where in one address space, at one moment.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use binary::address_space::{self, AddressSpace};

use crate::Module;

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

/// A copy is cheap, and stays as it was.
#[derive(Default, Clone)]
pub(super) struct Mappings {
    space: AddressSpace<Code>,
    version: u64,
    pub has_jvm: bool,
}

impl Mappings {
    /// Mappings with one version are the same.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }

    #[inline]
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.space.find(address)
    }

    /// Where the first mapping that starts after this address does.
    pub fn next_after(&self, address: u64) -> Option<u64> {
        self.space.iter_from(address).map(|it| it.start).find(|&start| start > address)
    }

    /// What the new mapping covers of older ones is gone; the rest of them stays.
    pub fn insert(&mut self, new: Mapping) {
        self.has_jvm |= &*new.target.module.name == "libjvm.so";
        self.change().insert(new);
    }

    /// Takes out each mapping that overlaps the range, whole.
    pub fn remove(&mut self, start: u64, end: u64) -> Vec<Mapping> {
        let overlapping = self.space.iter_from(start).take_while(|old| old.start.max(start) < end);
        let old: Vec<_> = overlapping.cloned().collect();
        if let (Some(first), Some(last)) = (old.first(), old.last()) {
            self.change().unmap(first.start, last.end);
        }
        old
    }

    fn change(&mut self) -> &mut AddressSpace<Code> {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        self.version = VERSIONS.fetch_add(1, Ordering::Relaxed);
        &mut self.space
    }
}

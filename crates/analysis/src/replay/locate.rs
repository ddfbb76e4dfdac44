//! From an address to its location, in the address spaces of a sample's moment.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;
use perfdata::extension::InterpretedFrame;
use perfdata::record::misc;
use rustc_hash::FxBuildHasher;
use symbols::JitAddress;

use super::kernel::KernelSpace;
use super::mappings::{Jit, Mappings};
use super::modules::Modules;
use crate::{LocationId, Recording, ThreadId};

/// A thread forgets the addresses of one kind when it has this many.
const MOST_CACHED: usize = 200_000;

/// The address spaces that one process saw between two changes to them.
#[derive(Clone)]
pub(super) struct Spaces {
    pub kernel: KernelSpace,
    pub user: Mappings,
    /// The mappings before `exec`, to which the user frames still point until the call returns.
    pub before_exec: Option<Mappings>,
}

impl Spaces {
    /// A number for the mappings that an address of this mode is in.
    #[inline(always)]
    fn version(&self, mode: u16) -> Option<u32> {
        match mode {
            misc::USER => u32::try_from(self.user.version() << 1).ok(),
            misc::KERNEL => u32::try_from(self.kernel.version() << 1 | 1).ok(),
            _ => None,
        }
    }
}

/// The locations that one thread has found. Return addresses are few and often met, so they have
/// a table of their own, which stays in the processor's cache.
#[derive(Default)]
pub(super) struct Cache {
    sampled: HashTable<Known>,
    returns: HashTable<Known>,
}

struct Known {
    address: u64,
    version: u32,
    location: LocationId,
}

#[inline(always)]
fn hash(version: u32, address: u64) -> u64 {
    FxBuildHasher.hash_one(address ^ u64::from(version) << 40)
}

impl Cache {
    #[inline(always)]
    pub fn get(&self, of: &Spaces, mode: u16, address: u64, is_return: bool) -> Option<LocationId> {
        let (table, version) =
            (if is_return { &self.returns } else { &self.sampled }, of.version(mode)?);
        let is_same = |it: &Known| (it.address, it.version) == (address, version);
        Some(table.find(hash(version, address), is_same)?.location)
    }

    fn add(&mut self, known: Known, is_return: bool) {
        let table = if is_return { &mut self.returns } else { &mut self.sampled };
        if table.len() == MOST_CACHED {
            table.clear();
        }
        let hash = |it: &Known| hash(it.version, it.address);
        table.insert_unique(hash(&known), known, hash);
    }
}

/// Locates the addresses of one sample.
pub(super) struct Locator<'a> {
    pub recording: &'a Recording<'a>,
    pub modules: &'a Modules,
    pub spaces: &'a Spaces,
    pub thread: ThreadId,
    pub time: u64,
    pub cache: &'a mut Cache,
}

impl Locator<'_> {
    #[inline(always)]
    pub fn locate(&mut self, mode: u16, address: u64, is_return: bool) -> LocationId {
        let known = self.cache.get(self.spaces, mode, address, is_return);
        known.unwrap_or_else(|| self.find(mode, address, is_return))
    }

    #[inline(never)]
    fn find(&mut self, mode: u16, address: u64, is_return: bool) -> LocationId {
        let (location, lasts) = match mode {
            misc::USER => self.in_process(address, is_return),
            misc::KERNEL => self.in_kernel(address, is_return),
            // Code of a hypervisor or a guest, of which the recording knows nothing.
            _ => (self.recording.ids.intern(&self.modules.unknown_kernel, address, false), false),
        };
        if let Some(version) = self.spaces.version(mode).filter(|_| lasts) {
            self.cache.add(Known { address, version, location }, is_return);
        }
        location
    }

    /// Also returns whether the answer holds for every sample in these mappings.
    fn in_process(&self, address: u64, is_return: bool) -> (LocationId, bool) {
        let intern = |module, offset| self.recording.ids.intern(module, offset, is_return);
        let Some(mapping) = self.spaces.user.find(address) else {
            let interpreted = &self.recording.names.interpreted;
            if let Some(frame) =
                InterpretedFrame::at(address).filter(|_| interpreted.has_interpreters())
            {
                let (module, offset) = interpreted.place(frame);
                return (self.recording.ids.intern(module, offset, false), true);
            }
            let old = self.spaces.before_exec.as_ref().and_then(|old| old.find(address));
            let offset = if self.modules.merges_unmapped { 0 } else { address };
            return match old {
                Some(old) => (intern(&old.target.module, old.offset_of(address)), false),
                None => (intern(&self.modules.unknown_user, offset), false),
            };
        };
        let module = &mapping.target.module;
        let Some(Jit { is_shared }) = mapping.target.jit else {
            return (intern(module, mapping.offset_of(address)), true);
        };
        let thread = self.recording.thread(self.thread);
        let place = JitAddress { pid: thread.pid, address, time: self.time, is_shared };
        let comm = module.image.is_none().then_some(&*thread.comm);
        match self.recording.names.symbolizer.jit_code(place, comm) {
            Some((image, owner, offset)) => {
                (intern(&self.modules.jit(owner, image), offset), false)
            }
            None => (intern(module, mapping.offset_of(address)), false),
        }
    }

    fn in_kernel(&self, address: u64, is_return: bool) -> (LocationId, bool) {
        let symbolizer = &self.recording.names.symbolizer;
        let mapped = self.spaces.kernel.find(address);
        let module = match mapped {
            Some(mapping) => &mapping.target.module,
            None if symbolizer.symbol(symbolizer.kernel_image(), address).is_some() => {
                &self.modules.unmapped_kernel
            }
            None => &self.modules.unknown_kernel,
        };
        let lasts = !Arc::ptr_eq(module, &self.modules.unknown_kernel);
        (self.recording.ids.intern(module, address, is_return), lasts)
    }
}

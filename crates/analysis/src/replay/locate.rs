//! From an address to its location, in the address spaces of a sample's moment.

use perfdata::record::misc;
use symbols::JitAddress;

use super::kernel::KernelSpace;
use super::mappings::{Jit, Mappings};
use super::modules::Modules;
use crate::{LocationId, Recording, ThreadId};

/// Slots of a thread's cache. More would not stay in the processor's.
const CACHE_BITS: u32 = 15;

/// The address spaces that one process saw between two changes to them.
#[derive(Clone)]
pub(super) struct Spaces {
    pub kernel: KernelSpace,
    pub user: Mappings,
    /// The mappings before `exec`, to which the user frames still point until the call returns.
    pub before_exec: Option<Mappings>,
}

/// The locations that one thread found last.
pub(super) struct Cache(Box<[Slot]>);

#[derive(Clone, Copy)]
struct Slot {
    address: u64,
    /// The version of the address space, and what kind of address it is. Never 0 in a full slot.
    context: u64,
    location: LocationId,
}

impl Default for Cache {
    fn default() -> Self {
        let empty = Slot { address: 0, context: 0, location: LocationId(0) };
        Self(vec![empty; 1 << CACHE_BITS].into())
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
        let context = match mode {
            misc::USER => self.spaces.user.version() << 3 | 2,
            misc::KERNEL => self.spaces.kernel.version() << 3 | 4,
            // Code of a hypervisor or a guest, of which the recording knows nothing.
            _ => return self.recording.ids.intern(&self.modules.unknown_kernel, address, false),
        } | u64::from(is_return);
        let hash = (address ^ context << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let index = (hash >> (64 - CACHE_BITS)) as usize;
        let slot = &self.cache.0[index];
        if (slot.address, slot.context) == (address, context) {
            return slot.location;
        }
        let (location, lasts) = match mode {
            misc::USER => self.in_process(address, is_return),
            _ => self.in_kernel(address, is_return),
        };
        if lasts {
            self.cache.0[index] = Slot { address, context, location };
        }
        location
    }

    /// Also returns whether the answer holds for every sample in these mappings.
    fn in_process(&self, address: u64, is_return: bool) -> (LocationId, bool) {
        let intern = |module, offset| self.recording.ids.intern(module, offset, is_return);
        let Some(mapping) = self.spaces.user.find(address) else {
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
        (self.recording.ids.intern(module, address, is_return), mapped.is_some())
    }
}

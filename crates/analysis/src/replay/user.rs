//! From an address in a process to a place in a binary.

use std::sync::Arc;

use perfdata::record::{Mmap, PROT_EXEC, PROT_WRITE};
use perfdata::text;
use rustc_hash::FxHashMap;
use symbols::{ImageId, JitAddress};

use super::mappings::{Code, Jit, Mapping};
use super::tasks::Process;
use crate::{CodeKind, LocationId, Module, Recording, ThreadId, UNKNOWN};

/// One module for each binary, whichever processes map it.
pub(super) struct Binaries {
    by_image: FxHashMap<ImageId, Arc<Module>>,
    unknown: Arc<Module>,
    pub merges_unmapped: bool,
}

impl Default for Binaries {
    fn default() -> Self {
        Self {
            by_image: FxHashMap::default(),
            unknown: Module::named(CodeKind::User, UNKNOWN, UNKNOWN, None),
            merges_unmapped: false,
        }
    }
}

impl Binaries {
    pub fn map(
        &mut self,
        mmap: &Mmap<'_>,
        time: u64,
        process: &mut Process,
        recording: &mut Recording,
    ) {
        let (start, end) = (mmap.start, mmap.start.saturating_add(mmap.len));
        let path = text::from_bytes(mmap.path);

        let jit = Some(Jit { is_shared: mmap.is_shared() });
        // A JIT that may not write and run one page maps a temporary file twice.
        let is_temporary = mmap.is_unidentified() && mmap.is_shared() && mmap.is_deleted();
        let (module, offset, jit) = if mmap.protection & PROT_EXEC == 0 {
            (self.unknown.clone(), start, None)
        } else if mmap.is_anonymous() || is_temporary {
            (jit_module(mmap.pid, None), start, jit)
        } else {
            // perfbee identifies every binary that it can open, while perf may identify none.
            let is_unusual =
                mmap.is_shared() || mmap.is_deleted() || mmap.protection & PROT_WRITE != 0;
            let may_be_jit = mmap.is_unidentified() && (is_unusual || recording.session.is_some());
            let image = recording.symbolizer.image(mmap);
            let name = path.rsplit('/').next().unwrap_or_default();
            let module = self
                .by_image
                .entry(image)
                .or_insert_with(|| Module::named(CodeKind::User, name, &path, Some(image)));
            (module.clone(), mmap.offset, jit.filter(|_| may_be_jit))
        };
        if jit.is_some() || mmap.is_jitdump() {
            recording.symbolizer.jits.mapped(mmap, time);
        }
        process.mappings.insert(Mapping { start, end, offset, target: Code { module, jit } });
    }

    /// Drops the binaries that no mapping and no location holds.
    pub fn forget_unused(&mut self, recording: &mut Recording) {
        self.by_image.retain(|&image, module| {
            Arc::strong_count(module) > 1 || !recording.symbolizer.release(image)
        });
    }

    #[inline]
    pub fn locate(
        &mut self,
        at: &mut At<'_>,
        address: u64,
        is_return: bool,
        recording: &mut Recording,
    ) -> LocationId {
        match at.process.mappings.resolved(address, is_return) {
            Some(location) => location,
            None => self.locate_new(at, address, is_return, recording),
        }
    }

    /// The offset of an address that is in no mapping.
    #[inline]
    fn unmapped(&self, address: u64) -> u64 {
        if self.merges_unmapped { 0 } else { address }
    }

    #[inline]
    pub fn touch_unmapped(&self, return_address: u64, recording: &Recording) {
        recording.locations.touch(&self.unknown, self.unmapped(return_address), true);
    }

    fn locate_new(
        &mut self,
        at: &mut At<'_>,
        address: u64,
        is_return: bool,
        recording: &mut Recording,
    ) -> LocationId {
        let Some(mapping) = at.process.mappings.find(address) else {
            return match at.process.before_exec.as_ref().and_then(|mappings| mappings.find(address))
            {
                Some(old) => recording.locations.intern(
                    &old.target.module,
                    old.offset_of(address),
                    is_return,
                ),
                None => {
                    recording.locations.intern(&self.unknown, self.unmapped(address), is_return)
                }
            };
        };
        if let Some(Jit { is_shared }) = mapping.target.jit {
            let (thread, module) = (&recording.threads[at.thread.index()], &mapping.target.module);
            let place = JitAddress { pid: thread.pid, address, time: at.time, is_shared };
            let comm = module.image.is_none().then_some(&*thread.comm);
            let Some((image, owner, offset)) = recording.symbolizer.jit_code(place, comm) else {
                return recording.locations.intern(module, mapping.offset_of(address), is_return);
            };
            let module =
                self.by_image.entry(image).or_insert_with(|| jit_module(owner, Some(image)));
            return recording.locations.intern(module, offset, is_return);
        }
        let location = recording.locations.intern(
            &mapping.target.module,
            mapping.offset_of(address),
            is_return,
        );
        at.process.mappings.remember(address, is_return, location);
        location
    }
}

/// Whose address it is, and when.
pub(super) struct At<'a> {
    pub process: &'a mut Process,
    pub thread: ThreadId,
    pub time: u64,
}

fn jit_module(pid: u32, image: Option<ImageId>) -> Arc<Module> {
    Module::named(
        CodeKind::User,
        &format!("[JIT] tid {pid}"),
        &format!("/tmp/perf-{pid}.map"),
        image,
    )
}

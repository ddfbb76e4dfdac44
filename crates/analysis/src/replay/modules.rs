//! One module for each binary, whichever processes map it.

use std::sync::Arc;

use parking_lot::Mutex;
use perfdata::record::{Mmap, PROT_EXEC, PROT_WRITE};
use perfdata::text;
use rustc_hash::FxHashMap;
use symbols::{ImageId, Symbolizer};

use super::kernel::KERNEL;
use super::mappings::{Code, Jit, Mapping};
use crate::{CodeKind, INCOMPLETE, Module, UNKNOWN};

pub(super) struct Modules {
    by_image: Mutex<FxHashMap<ImageId, Arc<Module>>>,
    pub unknown_user: Arc<Module>,
    pub unknown_kernel: Arc<Module>,
    pub incomplete: Arc<Module>,
    /// For the kernel's functions outside every mapping.
    pub unmapped_kernel: Arc<Module>,
    /// All user addresses that are in no mapping are one location.
    pub merges_unmapped: bool,
}

impl Modules {
    pub fn new(kernel: ImageId) -> Self {
        Self {
            by_image: Mutex::default(),
            unknown_user: Module::named(CodeKind::User, UNKNOWN, UNKNOWN, None),
            unknown_kernel: Module::named(CodeKind::Kernel, UNKNOWN, UNKNOWN, None),
            incomplete: Module::named(CodeKind::Incomplete, INCOMPLETE, INCOMPLETE, None),
            unmapped_kernel: Module::named(CodeKind::Kernel, KERNEL, KERNEL, Some(kernel)),
            merges_unmapped: false,
        }
    }

    /// What a process's record maps.
    pub fn mapping(
        &mut self,
        mmap: &Mmap<'_>,
        time: u64,
        by_perfbee: bool,
        symbolizer: &mut Symbolizer,
    ) -> Mapping {
        let (start, end) = (mmap.start, mmap.start.saturating_add(mmap.len));
        let path = text::from_bytes(mmap.path);

        let jit = Some(Jit { is_shared: mmap.is_shared() });
        // A JIT that may not write and run one page maps a temporary file twice.
        let is_temporary = mmap.is_unidentified() && mmap.is_shared() && mmap.is_deleted();
        let (module, offset, jit) = if mmap.protection & PROT_EXEC == 0 {
            (self.unknown_user.clone(), start, None)
        } else if mmap.is_anonymous() || is_temporary {
            (jit_module(mmap.pid, None), start, jit)
        } else {
            // perfbee identifies every binary that it can open, while perf may identify none.
            let is_unusual =
                mmap.is_shared() || mmap.is_deleted() || mmap.protection & PROT_WRITE != 0;
            let may_be_jit = mmap.is_unidentified() && (is_unusual || by_perfbee);
            let image = symbolizer.image(mmap);
            let name = path.rsplit('/').next().unwrap_or_default();
            let module = (self.by_image.get_mut().entry(image))
                .or_insert_with(|| Module::named(CodeKind::User, name, &path, Some(image)));
            (module.clone(), mmap.offset, jit.filter(|_| may_be_jit))
        };
        if jit.is_some() || mmap.is_jitdump() {
            symbolizer.jits.mapped(mmap, time);
        }
        Mapping { start, end, offset, target: Code { module, jit } }
    }

    /// The code that the process `pid` compiled.
    pub fn jit(&self, pid: u32, image: ImageId) -> Arc<Module> {
        self.by_image.lock().entry(image).or_insert_with(|| jit_module(pid, Some(image))).clone()
    }

    /// Drops the binaries that no mapping and no location holds.
    pub fn forget_unused(&mut self, symbolizer: &mut Symbolizer) {
        let by_image = self.by_image.get_mut();
        by_image.retain(|&image, it| Arc::strong_count(it) > 1 || !symbolizer.release(image));
    }
}

fn jit_module(pid: u32, image: Option<ImageId>) -> Arc<Module> {
    let (name, path) = (format!("[JIT] tid {pid}"), format!("/tmp/perf-{pid}.map"));
    Module::named(CodeKind::User, &name, &path, image)
}

//! The kernel's address space. Code that it makes at run time has a name only from the record
//! that announces it to the one that withdraws it, since its memory is reused at once.

use std::sync::{Arc, OnceLock};

use perfdata::extension::BpfProgram;
use perfdata::record::{BpfEvent, Ksymbol, Mmap};
use perfdata::text;
use rustc_hash::FxHashMap;
use symbols::ImageId;

use super::mappings::{Code, Mapping, Mappings};
use crate::{BpfFunction, CodeKind, Module};

pub(super) const KERNEL: &str = "[kernel.kallsyms]";

/// What is where in the kernel, at one moment.
#[derive(Default, Clone)]
pub(super) struct KernelSpace {
    /// The kernel itself and its modules.
    lasting: Mappings,
    /// BPF functions, trampolines and dispatchers.
    generated: Mappings,
}

impl KernelSpace {
    #[inline]
    pub fn version(&self) -> u64 {
        self.lasting.version().max(self.generated.version())
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.generated.find(address).or_else(|| self.lasting.find(address))
    }
}

#[derive(Default)]
pub(super) struct Kernel {
    pub space: KernelSpace,
    /// The BPF functions that each thread has announced. The record with their program's id follows.
    unclaimed: FxHashMap<u32, Vec<Arc<Module>>>,
}

impl Kernel {
    pub fn map(&mut self, mmap: &Mmap<'_>, image: ImageId) {
        let path = text::from_bytes(mmap.path);
        let image = Some(image);
        let module = match path.rsplit('/').next().and_then(|file| file.split_once(".ko")) {
            _ if path.starts_with(KERNEL) || path.starts_with("__entry_SYSCALL") => {
                Module::named(CodeKind::Kernel, KERNEL, KERNEL, image)
            }
            Some((name, _)) => Module::named(
                CodeKind::Kernel,
                &format!("[{}]", name.replace('-', "_")),
                &path,
                image,
            ),
            None => Module::named(CodeKind::Kernel, &path, &path, image),
        };
        let end = mmap.start.saturating_add(mmap.len);
        self.space.lasting.insert(Mapping {
            start: mmap.start,
            end,
            offset: mmap.start,
            target: Code { module, jit: None },
        });
    }

    pub fn add_symbol(&mut self, symbol: &Ksymbol<'_>, tid: u32) {
        let (start, end) = (symbol.address, symbol.address.saturating_add(symbol.len.into()));
        let name = text::from_bytes(symbol.name);
        if symbol.unregister {
            // A record that comes late must not withdraw the code that has taken the place.
            if self
                .space
                .generated
                .find(start)
                .is_some_and(|old| old.start == start && *old.target.module.name == *name)
            {
                self.space.generated.remove(start, start.saturating_add(1));
            }
            return;
        }
        // An address of 0 was hidden by kptr_restrict.
        if start == 0 {
            return;
        }
        let is_program = name.starts_with("bpf_prog_");
        let name: Arc<str> = name.into();
        let module = Arc::new(Module {
            kind: if is_program { CodeKind::Bpf } else { CodeKind::Kernel },
            path: name.clone(),
            name,
            image: None,
            source_functions: None,
            function: Some(BpfFunction {
                address: start,
                len: symbol.len,
                program: OnceLock::new(),
            }),
        });
        if is_program {
            self.unclaimed.entry(tid).or_default().push(module.clone());
        }
        // A trampoline's record always says a page, but since Linux 6.8 it is packed among programs.
        let neighbour = self.space.generated.next_after(start).filter(|_| !is_program);
        let end = neighbour.map_or(end, |next| end.min(next));
        // Whatever else it overlaps has been freed, even if the record that said so is missing.
        for old in self.space.generated.remove(start, end) {
            if old.target.module.kind != CodeKind::Bpf && old.start < start {
                self.space.generated.insert(Mapping { end: start, ..old });
            }
        }
        self.space.generated.insert(Mapping {
            start,
            end,
            offset: start,
            target: Code { module, jit: None },
        });
    }

    /// Gives a program the functions that its loader has just announced.
    pub fn claim(&mut self, event: &BpfEvent, tid: u32, saved: Option<&BpfProgram>) {
        let announced = self.unclaimed.remove(&tid).unwrap_or_default();
        let saved = saved.map(|program| &program.functions);
        let saved =
            saved.filter(|functions| functions.iter().any(|function| function.address != 0));
        for function in announced.iter().filter_map(|module| module.function.as_ref()) {
            if saved.is_none_or(|saved| saved.iter().any(|saved| saved.address == function.address))
            {
                let _ = function.program.set(event.id);
            }
        }
    }

    /// After a loss, the next program's record may not be the one that these were waiting for.
    pub fn records_lost(&mut self) {
        self.unclaimed.clear();
    }
}

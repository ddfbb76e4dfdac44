//! A kernel module at the address where it was loaded.

use std::sync::OnceLock;

use binary::{BuildId, MappedFile, cache};
use perfdata::record::Mmap;
use perfdata::text;

use super::image::{Kernel, shifted};
use crate::archive::Member;
use crate::debuginfod::Artifact;
use crate::dso::Dso;
use crate::elf::Elf;
use crate::files::path_of;
use crate::problems::Problem;
use crate::reopened::Reopened;
use crate::search::{Search, first};
use crate::{Symbol, running};

/// A module's first symbol is no further than this from its start.
const FIRST_SYMBOL_WITHIN: u64 = 4096;

pub struct Module {
    file: MappedFile,
    /// As the kernel spells it.
    name: String,
    start: u64,
    /// The kernel's list of symbols has this module, at this address.
    listed: OnceLock<bool>,
    binary: Reopened<Dso>,
}

impl Module {
    pub fn new(file: MappedFile, mmap: &Mmap<'_>) -> Self {
        let path = text::from_bytes(&file.path);
        let name = path.rsplit('/').next().unwrap_or_default().trim_matches(['[', ']']);
        let name = name.split(".ko").next().unwrap_or_default().replace('-', "_");
        Self { name, file, start: mmap.start, listed: OnceLock::new(), binary: Reopened::default() }
    }

    pub fn build_id(&self, search: &Search) -> Option<BuildId> {
        let recorded = |path: &[u8]| search.identities.build_id(path);
        self.file
            .build_id
            .clone()
            .or_else(|| recorded(&self.file.path))
            .or_else(|| recorded(format!("[{}]", self.name).as_bytes()))
    }

    pub fn symbol(&self, address: u64, kernel: &Kernel, search: &Search) -> Option<Symbol> {
        if let Some(symbol) = kernel.recorded(address) {
            return Some(symbol);
        }
        if let Some(list) = kernel.kallsyms(search)
            && let Some(table) = list.symbols.modules.get(self.name.as_bytes())
        {
            // Modules move from boot to boot, each by its own distance, and can be replaced.
            let listed = *self.listed.get_or_init(|| {
                let same_build = |id: BuildId| {
                    running::module_build_id(&self.name).is_some_and(|running| id.is(&running))
                };
                table
                    .lowest_address()
                    .is_some_and(|lowest| lowest.wrapping_sub(self.start) < FIRST_SYMBOL_WITHIN)
                    && (!list.is_running || self.build_id(search).is_none_or(same_build))
            });
            if listed {
                return table.find(address, search.options.no_demangle);
            }
        }
        let binary = self.binary.get(|| {
            let elf = self.find_file(search);
            if elf.is_none() && !kernel.has_recorded() {
                let subject = format!("the module {}", self.name);
                search
                    .problems
                    .add(Problem::MissingKernelSymbols.in_binary(&self.file.name(), &subject));
            }
            Some(Dso::new(elf?, path_of(&self.file.path).into()))
        });
        let symbol = binary?.symbol(address.checked_sub(self.start)?, search)?;
        Some(shifted(symbol, self.start))
    }

    /// What an archive needs of it, if its file gave names.
    pub fn member(&self, search: &Search) -> Option<Member> {
        let name = format!("{}/{}", self.build_id(search)?.link(), cache::DEBUG_FILE);
        Some(Member { names: vec![name], bytes: self.binary.last()??.elf.bytes.clone() })
    }

    fn find_file(&self, search: &Search) -> Option<Elf> {
        let path = path_of(&self.file.path);
        let places = [search.rooted(path)];
        let places = &places[..usize::from(path.is_absolute())];
        let Some(id) = self.build_id(search) else {
            return first(places, |_| search.options.symfs.is_some());
        };
        search
            .by_build_id(&id, places)
            .or_else(|| search.debug_file(Some(&id), path, None, Elf::has_symtab))
            .or_else(|| search.download(&id, Artifact::DebugInfo))
    }
}

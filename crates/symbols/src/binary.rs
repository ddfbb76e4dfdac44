//! One ELF binary with its debug files, in the addresses that its linker gave. Each part is read
//! when it is first needed.

use std::path::PathBuf;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use rustc_hash::FxHashMap;

use crate::debuginfod::Artifact;
use crate::dwarf::Dwarf;
use crate::elf::{Elf, StubTarget};
use crate::files::Watch;
use crate::go::GoTable;
use crate::identity::BuildId;
use crate::packing::{Packing, unpack};
use crate::search::Search;
use crate::table::{Table, shown_name};
use crate::{SourceFrame, Symbol};

pub struct Binary {
    /// It may be a file of debug information alone.
    pub elf: Elf,
    /// Where it was when it ran.
    path: PathBuf,
    names: Option<Names>,
    dwarf: Option<Option<Dwarf>>,
    stubs: FxHashMap<u64, Option<Symbol>>,
    asked_server: bool,
    watch: Watch,
}

struct Names {
    table: Table,
    go: Option<GoTable>,
    stripped: bool,
}

impl Binary {
    pub fn new(elf: Elf, path: PathBuf) -> Self {
        let mut watch = Watch::new();
        watch.add(&elf.path);
        Self {
            elf,
            path,
            names: None,
            dwarf: None,
            stubs: FxHashMap::default(),
            asked_server: false,
            watch,
        }
    }

    /// If so, nothing more may be read from it or from its debug files.
    pub fn was_overwritten(&mut self) -> bool {
        self.watch.is_any_overwritten()
    }

    /// This file or a debug file for it, whichever is `useful`.
    pub fn file_with(&mut self, useful: fn(&Elf) -> bool, search: &mut Search) -> Option<Elf> {
        if useful(&self.elf) {
            return Some(self.elf.clone());
        }
        let id = BuildId::of(&self.elf);
        let found =
            search.debug_file(id.as_ref(), &self.path, Some(&self.elf), useful).or_else(|| {
                let fetched =
                    search.download(&id.filter(|_| !self.asked_server)?, Artifact::DebugInfo);
                self.asked_server = fetched.is_none();
                fetched.filter(useful)
            })?;
        self.watch.add(&found.path);
        Some(found)
    }

    fn names(&mut self, search: &mut Search) -> &mut Names {
        let names = self.names.take().unwrap_or_else(|| self.read_names(search));
        self.names.insert(names)
    }

    fn read_names(&mut self, search: &mut Search) -> Names {
        let mini_debug_info =
            |elf: &Elf| Elf::parse(unpack(Packing::Xz, &elf.contents_of(".gnu_debugdata")?)?);
        let full = self.file_with(Elf::has_symtab, search).or_else(|| mini_debug_info(&self.elf));
        let mut table = Table::default();
        if let Some(full) = &full {
            full.add_symbols(SHT_SYMTAB, &mut table);
        }
        self.elf.add_symbols(SHT_DYNSYM, &mut table);
        table.finish(|address| self.elf.section_end(address));
        Names { table, go: GoTable::find(&self.elf), stripped: full.is_none() }
    }

    pub fn is_stripped(&self) -> bool {
        self.names.as_ref().is_some_and(|names| names.stripped)
    }

    pub fn address_of(&mut self, name: &[u8], search: &mut Search) -> Option<u64> {
        self.names(search).table.address_of(name)
    }

    pub fn symbol(&mut self, address: u64, search: &mut Search) -> Option<Symbol> {
        if !self.elf.in_plt(address) {
            return self.function(address, search);
        }
        if !self.stubs.contains_key(&address) {
            let stub = self.stub(address, search);
            self.stubs.insert(address, stub);
        }
        self.stubs[&address].clone()
    }

    fn function(&mut self, address: u64, search: &mut Search) -> Option<Symbol> {
        let no_demangle = search.options.no_demangle;
        let names = self.names(search);
        let in_go = |names: &Names| names.go.as_ref()?.symbol(address);
        let first = if names.stripped { in_go(names) } else { None };
        first.or_else(|| names.table.find(address, no_demangle)).or_else(|| in_go(names))
    }

    fn stub(&mut self, address: u64, search: &mut Search) -> Option<Symbol> {
        let stub = self.elf.stub(address)?;
        let name = match stub.target {
            StubTarget::Named(name) => {
                format!("{}@plt", shown_name(&name, search.options.no_demangle))
            }
            StubTarget::ChosenBy(chooser) => {
                match self.function(chooser, search).filter(|it| it.start == chooser) {
                    Some(chooser) => format!("{}@plt", chooser.name),
                    None => format!("offset_{:#x}@plt", stub.start),
                }
            }
            StubTarget::Linker => ".plt".into(),
        };
        Some(Symbol { name: name.into(), start: stub.start, len: stub.len })
    }

    pub fn source(&mut self, address: u64, search: &mut Search) -> Vec<SourceFrame> {
        if self.dwarf.is_none() {
            let file = self.file_with(Elf::has_dwarf, search);
            self.dwarf =
                Some(file.and_then(|file| Dwarf::load(&file, &self.path, &mut self.watch, search)));
        }
        let dwarf = self.dwarf.as_mut().and_then(Option::as_mut);
        let mut frames = dwarf.map(|dwarf| dwarf.frames(address, search)).unwrap_or_default();
        if frames.is_empty() {
            frames.extend(self.names(search).go.as_ref().and_then(|go| go.line(address)));
        }
        // Every view must call the function by one name, and DWARF may know it by another.
        if let Some(real) = frames.last_mut()
            && let Some(symbol) = self.symbol(address, search)
        {
            real.function = Some(symbol.name);
        }
        frames
    }

    pub fn code(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        let bytes = self.elf.loaded_at(address).filter(|_| self.elf.has_code())?;
        Some(bytes.part(0, len)?.to_vec())
    }
}

//! One ELF binary with its debug files, in the addresses that its linker gave. Each part is read
//! when it is first needed.

use std::cell::OnceCell;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use binary::BuildId;
use object::elf::{EM_AARCH64, EM_X86_64, SHT_DYNSYM, SHT_SYMTAB};
use perfdata::text;
use rustc_hash::FxHashMap;

use crate::debuginfod::Artifact;
use crate::disassemble::{Architecture, reachable_len};
use crate::dwarf::Dwarf;
use crate::elf::{Elf, FrameTable, StubTarget};
use crate::files::Watch;
use crate::go::GoTable;
use crate::packing::{Packing, unpack};
use crate::problems::Problem;
use crate::search::{Search, describes};
use crate::table::{Table, shown_name};
use crate::{SourceFrame, Symbol};

pub struct Binary {
    /// It may be a file of debug information alone.
    pub elf: Elf,
    /// Where it was when it ran.
    path: PathBuf,
    names: Option<Names>,
    dwarf: Option<Option<Dwarf>>,
    frame_table: OnceCell<Option<FrameTable>>,
    /// By their start.
    stripped_functions: FxHashMap<u64, Symbol>,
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
            frame_table: OnceCell::new(),
            stripped_functions: FxHashMap::default(),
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
                fetched.filter(|fetched| useful(fetched) && describes(fetched, &self.elf))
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
        table.finish(|start| self.end_of_sizeless(start, full.is_none()));
        Names { table, go: GoTable::find(&self.elf), stripped: full.is_none() }
    }

    /// The unwind table of the file itself.
    pub fn frame_table(&self) -> Option<&FrameTable> {
        self.frame_table.get_or_init(|| FrameTable::eh_frame(&self.elf)).as_ref()
    }

    /// How far a symbol without a size may reach. In a stripped file the next symbol does not tell,
    /// since any number of functions may lie before it.
    fn end_of_sizeless(&self, start: u64, is_stripped: bool) -> u64 {
        let next = self.frame_table().and_then(|table| table.next_start(start));
        let end = self.elf.section_end(start).min(next.unwrap_or(u64::MAX));
        let by_table = || Some(self.frame_table()?.function(start)?.end);
        let by_code = || {
            let architecture = match self.elf.machine {
                EM_X86_64 => Architecture::X86_64,
                EM_AARCH64 => Architecture::Arm64,
                _ => return None,
            };
            start.checked_add(reachable_len(architecture, &self.elf.loaded_at(start)?))
        };
        is_stripped.then(|| by_table().or_else(by_code)).flatten().map_or(end, |own| own.min(end))
    }

    /// The function that the unwind table has at an address, named by its binary and its start.
    pub fn stripped_function(&mut self, address: u64) -> Option<Symbol> {
        let std::ops::Range { start, end } = self.frame_table()?.function(address)?;
        let binary = text::from_bytes(self.path.file_name()?.as_bytes());
        let new =
            || Symbol { name: format!("{binary}+{start:#x}").into(), start, len: end - start };
        Some(self.stripped_functions.entry(start).or_insert_with(new).clone())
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
        let mut names = self.names.take().unwrap_or_else(|| self.read_names(search));
        let Names { table, go, stripped } = &mut names;
        let in_go = || go.as_ref()?.symbol(address);
        // rustc merges functions with the same code, and describes only one of them.
        let is_described = |start, name: &[u8]| {
            is_rust(name) && self.dwarf(search).is_some_and(|dwarf| dwarf.describes(start, name))
        };
        let first = if *stripped { in_go() } else { None };
        let found = first
            .or_else(|| table.find_preferring(address, no_demangle, is_described))
            .or_else(in_go);
        self.names = Some(names);
        found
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

    fn dwarf(&mut self, search: &mut Search) -> Option<&mut Dwarf> {
        if self.dwarf.is_none() {
            let paths = [search.rooted(&self.path), self.elf.path.clone()];
            let file = self.file_with(Elf::has_dwarf, search);
            self.dwarf = Some(file.map(|file| Dwarf::load(file, &paths, &mut self.watch, search)));
        }
        self.dwarf.as_mut()?.as_mut()
    }

    pub fn source(&mut self, address: u64, search: &mut Search) -> Vec<SourceFrame> {
        let symbol = self.symbol(address, search);
        let mut frames = Vec::new();
        self.dwarf(search);
        if let Some(Some(dwarf)) = &mut self.dwarf {
            let raw = self.names.as_ref().and_then(|names| names.table.found_at(address));
            frames = dwarf.frames(address, raw);
            if let Some((raw, symbol)) = raw.zip(symbol.as_ref())
                && dwarf.is_folded(raw)
            {
                search.problems.add(Problem::FoldedFunction, symbol.name.to_string());
            }
            if dwarf.lacks_split_unit() {
                let name = text::from_bytes(self.path.as_os_str().as_bytes());
                search.problems.add(Problem::MissingSplitDwarf, name.into());
            }
        }
        if frames.is_empty() {
            frames.extend(self.names(search).go.as_ref().and_then(|go| go.line(address)));
        }
        // Every view must call the function by one name, and DWARF may know it by another.
        if let Some((real, symbol)) = frames.last_mut().zip(symbol) {
            real.function = Some(symbol.name);
        }
        frames
    }

    pub fn code(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        let bytes = self.elf.loaded_at(address).filter(|_| self.elf.has_code())?;
        Some(bytes.part(0, len)?.to_vec())
    }
}

/// Rust's older mangling is that of C++, with a hash at the end.
fn is_rust(symbol: &[u8]) -> bool {
    let has_hash = |end: &[u8]| end.starts_with(b"17h") && end.ends_with(b"E");
    symbol.starts_with(b"_R") || symbol.starts_with(b"_ZN") && symbol.windows(20).any(has_hash)
}

//! One ELF binary with its debug files, in the addresses that its linker gave. Each part is read
//! when it is first needed, by the one thread that comes first.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use binary::{BuildId, cache};
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use perfdata::text;
use unwind::{Code, FrameTable, GoFunction, Tables};

use crate::archive::Member;
use crate::compression::{Compression, decompress};
use crate::debuginfod::Artifact;
use crate::disassemble::reachable_len;
use crate::dwarf::Dwarf;
use crate::elf::{Elf, StubTarget};
use crate::files::Watch;
use crate::once_map::OnceMap;
use crate::problems::Problem;
use crate::search::{Search, describes};
use crate::symbol_table::{RawSymbol, SymbolTable, shown_name};
use crate::{SourceFrame, Symbol};

/// A guess, by which caches are sized.
const BYTES_PER_FUNCTION: usize = 2048;

pub struct Dso {
    /// It may be a file of debug information alone.
    pub elf: Elf,
    /// Where it was when it ran.
    path: PathBuf,
    symbols: OnceLock<Symbols>,
    dwarf: OnceLock<Option<Dwarf>>,
    tables: OnceLock<Option<Tables>>,
    downloaded: OnceLock<Option<Elf>>,
    /// By their start.
    stripped_functions: OnceMap<Option<Symbol>>,
    stubs: OnceMap<Option<Symbol>>,
    watch: Watch,
}

struct Symbols {
    table: SymbolTable,
    stripped: bool,
}

impl Dso {
    pub fn new(elf: Elf, path: PathBuf) -> Self {
        let watch = Watch::new();
        watch.add(&elf.path);
        Self {
            path,
            symbols: OnceLock::new(),
            dwarf: OnceLock::new(),
            tables: OnceLock::new(),
            downloaded: OnceLock::new(),
            stripped_functions: OnceMap::with_capacity(elf.bytes.len() / BYTES_PER_FUNCTION / 4),
            stubs: OnceMap::default(),
            watch,
            elf,
        }
    }

    fn name(&self) -> Cow<'_, str> {
        text::from_bytes(self.path.as_os_str().as_bytes())
    }

    /// If so, nothing more may be read from it or from its debug files.
    pub fn was_overwritten(&self) -> bool {
        self.watch.is_any_overwritten()
    }

    /// This file or a debug file for it, whichever is `useful`.
    fn file_with(&self, useful: fn(&Elf) -> bool, search: &Search) -> Option<Elf> {
        if useful(&self.elf) {
            return Some(self.elf.clone());
        }
        let id = BuildId::of(&self.elf);
        let download = || {
            search.download(id.as_ref()?, Artifact::DebugInfo).filter(|it| describes(it, &self.elf))
        };
        let found = search
            .debug_file(id.as_ref(), &self.path, Some(&self.elf), useful)
            .or_else(|| self.downloaded.get_or_init(download).clone().filter(useful))?;
        self.watch.add(&found.path);
        Some(found)
    }

    fn symbols(&self, search: &Search) -> &Symbols {
        self.symbols.get_or_init(|| {
            let mini_debug_info = || {
                Elf::parse(decompress(Compression::Xz, &self.elf.contents_of(".gnu_debugdata")?)?)
            };
            let full = self.file_with(Elf::has_symtab, search).or_else(mini_debug_info);
            let mut table = SymbolTable::default();
            if let Some(full) = &full {
                full.add_symbols(SHT_SYMTAB, &mut table);
            }
            self.elf.add_symbols(SHT_DYNSYM, &mut table);
            table.finish(|start| self.end_of_sizeless(start, full.is_none()));
            Symbols { table, stripped: full.is_none() }
        })
    }

    #[inline]
    pub fn tables(&self) -> Option<&Tables> {
        let parse = || self.elf.has_code().then(|| Tables::parse(self.elf.bytes.clone()))?;
        self.tables.get_or_init(parse).as_ref()
    }

    fn eh_frame(&self) -> Option<&FrameTable> {
        self.tables()?.eh_frame()
    }

    fn go_function(&self, address: u64) -> Option<GoFunction<'_>> {
        self.tables()?.go()?.function(address)
    }

    /// How far a symbol without a size may reach. In a stripped file the next symbol does not tell,
    /// since any number of functions may lie before it.
    fn end_of_sizeless(&self, start: u64, is_stripped: bool) -> u64 {
        let next = self.eh_frame().and_then(|table| table.next_start(start));
        let end = self.elf.section_end(start).min(next.unwrap_or(u64::MAX));
        let by_table = || Some(self.eh_frame()?.function(start)?.end);
        let by_code = || {
            start.checked_add(reachable_len(self.elf.architecture()?, &self.elf.loaded_at(start)?))
        };
        is_stripped.then(|| by_table().or_else(by_code)).flatten().map_or(end, |own| own.min(end))
    }

    /// The function that the unwind table has at an address, named by its binary and its start.
    pub fn stripped_function(&self, address: u64) -> Option<Symbol> {
        let table = self.eh_frame()?;
        let listed = table.last_start(address)?;
        let found = self.stripped_functions.get_or_init(listed, || {
            let std::ops::Range { start, end } = table.function(listed)?;
            let binary = text::from_bytes(self.path.file_name()?.as_bytes());
            Some(Symbol { name: format!("{binary}+{start:#x}").into(), start, len: end - start })
        });
        found.as_ref().filter(|it| address - it.start < it.len).cloned()
    }

    pub fn table(&self, search: &Search) -> &SymbolTable {
        &self.symbols(search).table
    }

    pub fn is_stripped(&self) -> bool {
        self.symbols.get().is_some_and(|symbols| symbols.stripped)
    }

    pub fn address_of(&self, name: &[u8], search: &Search) -> Option<u64> {
        self.symbols(search).table.address_of(name)
    }

    pub fn symbol(&self, address: u64, search: &Search) -> Option<Symbol> {
        Some(self.symbol_and_raw(address, search)?.0)
    }

    fn symbol_and_raw(
        &self,
        address: u64,
        search: &Search,
    ) -> Option<(Symbol, Option<RawSymbol<'_>>)> {
        if self.elf.in_plt(address) {
            let stub = self.stubs.get_or_init(address, || self.stub(address, search));
            return Some((stub.clone()?, None));
        }
        self.function(address, search)
    }

    fn function(&self, address: u64, search: &Search) -> Option<(Symbol, Option<RawSymbol<'_>>)> {
        let Symbols { table, stripped } = self.symbols(search);
        let in_go = || {
            let GoFunction { code, name, .. } =
                self.go_function(address).filter(|it| !it.name.is_empty())?;
            let (name, len) = (text::from_bytes(name).into(), code.end - code.start);
            Some((Symbol { name, start: code.start, len }, None))
        };
        // rustc merges functions with the same code, and describes only one of them.
        let is_described = |start, name: &[u8]| {
            is_rust(name) && self.dwarf(search).is_some_and(|dwarf| dwarf.describes(start, name))
        };
        let in_table = || {
            let found = table.find_preferring(address, search.options.no_demangle, is_described);
            found.map(|(symbol, raw)| (symbol, Some(raw)))
        };
        if *stripped { in_go().or_else(in_table) } else { in_table().or_else(in_go) }
    }

    fn stub(&self, address: u64, search: &Search) -> Option<Symbol> {
        let stub = self.elf.stub(address)?;
        let name = match stub.target {
            StubTarget::Named(name) => {
                format!("{}@plt", shown_name(&name, search.options.no_demangle))
            }
            StubTarget::Ifunc(resolver) => {
                match self.function(resolver, search).filter(|it| it.0.start == resolver) {
                    Some((resolver, _)) => format!("{}@plt", resolver.name),
                    None => format!("offset_{:#x}@plt", stub.start),
                }
            }
            StubTarget::Linker => ".plt".into(),
        };
        Some(Symbol { name: name.into(), start: stub.start, len: stub.len })
    }

    fn dwarf(&self, search: &Search) -> Option<&Dwarf> {
        let load = || {
            let paths = [search.rooted(&self.path), self.elf.path.clone()];
            Some(Dwarf::load(self.file_with(Elf::has_dwarf, search)?, &paths, &self.watch, search))
        };
        self.dwarf.get_or_init(load).as_ref()
    }

    pub fn source(&self, address: u64, search: &Search) -> Vec<SourceFrame> {
        let (symbol, raw) = self.symbol_and_raw(address, search).unzip();
        let (mut frames, raw) = (Vec::new(), raw.flatten());
        if let Some(dwarf) = self.dwarf(search) {
            frames = dwarf.frames(address, raw);
            if let Some((raw, symbol)) = raw.zip(symbol.as_ref())
                && dwarf.is_folded(address, raw)
            {
                search.problems.add(Problem::FoldedFunction.in_binary(&self.name(), &symbol.name));
            }
            if dwarf.lacks_split_unit(address) {
                search.problems.add(Problem::MissingSplitDwarf.of_binary(&self.name()));
            }
        }
        if frames.is_empty() {
            frames.extend(self.go_function(address).and_then(|function| {
                let file = Some(text::from_bytes(function.file(address)?).into());
                Some(SourceFrame { file, line: function.line(address), ..SourceFrame::default() })
            }));
        }
        // Every view must call the function by one name, and DWARF may know it by another.
        if let Some((real, symbol)) = frames.last_mut().zip(symbol) {
            real.function = Some(symbol.name);
        }
        frames
    }

    /// Its debug files for an archive, where `beside` gives the name of each beside the binary.
    pub fn debug_members(&self, beside: impl Fn(&str) -> String, search: &Search) -> Vec<Member> {
        let wanted: [fn(&Elf) -> bool; 3] = [Elf::has_dwarf, Elf::has_symtab, Elf::has_debug_frame];
        let is_own = |elf: &Elf| elf.path == self.elf.path;
        let mut found = wanted.into_iter().filter_map(|useful| self.file_with(useful, search));
        let debug = found.find(|elf| !is_own(elf));
        let holder = debug.as_ref().unwrap_or(&self.elf);
        let paths = [&search.rooted(&self.path), &self.elf.path, &holder.path];
        let package = paths.iter().find_map(|path| search.open(&path.with_added_extension("dwp")));
        let member = |elf: Elf, own_name: Option<&str>, is_linked: bool| {
            let id = BuildId::of(&elf).filter(|_| is_linked);
            let by_id = id.map(|id| format!("{}/{}", id.link(), cache::DEBUG_FILE));
            Member {
                names: own_name.map(&beside).into_iter().chain(by_id).collect(),
                bytes: elf.bytes,
            }
        };
        let dwz = search.supplement(holder).map(|elf| member(elf, None, true));
        let package = package.map(|elf| member(elf, Some(cache::PACKAGE), false));
        let debug = debug.map(|elf| member(elf, Some(cache::DEBUG_FILE), true));
        [debug, dwz, package].into_iter().flatten().collect()
    }

    pub fn code(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        let bytes = self.elf.loaded_at(address).filter(|_| self.elf.has_code())?;
        Some(bytes.part(0, len)?.to_vec())
    }

    /// How to find the caller of the code at this offset in the file.
    #[inline]
    pub fn unwind_info(&self, offset: u64, is_return: bool, search: &Search) -> Code<'_> {
        let known = self.tables.get().and_then(|it| it.as_ref()?.cached(offset, is_return));
        // Only a new rule needs a look at the file, which takes as long as the rest of a step.
        let find = || {
            let debug_file = || Some(self.file_with(Elf::has_debug_frame, search)?.bytes);
            (!self.was_overwritten()).then_some(())?;
            Some(self.tables()?.find(offset, is_return, debug_file))
        };
        known.or_else(find).unwrap_or(Code::Missing)
    }
}

/// Rust's older mangling is that of C++, with a hash at the end.
fn is_rust(symbol: &[u8]) -> bool {
    let has_hash = |end: &[u8]| end.starts_with(b"17h") && end.ends_with(b"E");
    symbol.starts_with(b"_R") || symbol.starts_with(b"_ZN") && symbol.windows(20).any(has_hash)
}

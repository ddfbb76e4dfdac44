//! Where in a binary to put uprobes: at a function, by its name, or at a USDT marker.
//!
//! Whatever is returned is an offset in the file, as the kernel takes it.

mod code;
mod entries;
mod escapes;
mod exits;
mod markers;
mod names;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

pub use entries::Entries;
pub use exits::Calls;
pub use markers::Marker;
pub use names::suggest;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};
use perfdata::Features;

use self::code::Code;
use crate::SearchOptions;
use crate::dso::Dso;
use crate::elf::Elf;
use crate::search::Search;
use crate::symbol_table::SymbolTable;

const MOST_FUNCTIONS: usize = 500;

/// The cause and the way out, in words that follow the binary's name.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

pub struct ProbedBinary {
    dso: Dso,
    /// Those of the file itself. A debug file is looked for only when they fall short.
    own_symbols: SymbolTable,
    search: Search,
}

impl ProbedBinary {
    /// Reads `file`. Its processes know it as `path` within `root`, where its debug file may be too.
    pub fn open(file: &File, root: &Path, path: &Path) -> io::Result<Self> {
        let mut elf = Elf::open(binary::path_of_descriptor(file).as_ref())?;
        let machine = if cfg!(target_arch = "aarch64") {
            object::elf::EM_AARCH64
        } else {
            object::elf::EM_X86_64
        };
        if elf.machine != machine || !elf.is_64 || !elf.has_code() || elf.loads().next().is_none() {
            return Err(io::Error::other("it is no 64-bit program or library for this machine"));
        }
        elf.path = root.join(path.strip_prefix("/").unwrap_or(path));
        let mut own_symbols = SymbolTable::default();
        [SHT_SYMTAB, SHT_DYNSYM].into_iter().for_each(|it| elf.add_symbols(it, &mut own_symbols));
        own_symbols.finish(|start| elf.section_end(start));
        let search = Search::new(SearchOptions::default(), &Features::default());
        Ok(Self { dso: Dso::new(elf, path.into()), own_symbols, search })
    }

    fn code(&self) -> Code<'_> {
        Code { dso: &self.dso, symbols: &self.own_symbols }
    }

    /// The names of the functions as the file has them, with their code.
    fn functions(&self, with_debug_file: bool) -> impl Iterator<Item = (&[u8], Range<u64>)> {
        let table = if with_debug_file { self.dso.table(&self.search) } else { &self.own_symbols };
        let go = self.dso.tables().and_then(|tables| tables.go()).into_iter();
        table.functions().chain(go.flat_map(|go| go.functions()).map(|it| (it.name, it.code)))
    }

    /// Every function that `name` stands for: overloads, instances and the compiler's clones too.
    fn named(&self, name: &str) -> Result<Vec<Range<u64>>, Refusal> {
        let mut found = names::find(name, self.functions(false));
        if found.is_empty() {
            found = names::find(name, self.functions(true));
        }
        if found.iter().any(|code| self.dso.elf.is_ifunc(code.start)) {
            let text = format!("chooses its `{name}` when it is loaded; name the one for this CPU");
            return Err(Refusal(text + &self.similar(&format!("__{name}_"))));
        }
        if found.is_empty() {
            let stripped = match self.dso.is_stripped() && !self.code().has_go() {
                true => ", and is stripped: install its debug symbols",
                false => "",
            };
            return Err(Refusal(format!(
                "has no function `{name}`{stripped}{}",
                self.similar(name)
            )));
        }
        Ok(found)
    }

    fn similar(&self, name: &str) -> String {
        names::suggest(name, self.functions(true).map(|(raw, _)| names::plain(raw)))
    }

    /// The probes that see each call of a function begin and end.
    pub fn calls(&self, name: &str) -> Result<Calls, Refusal> {
        let found = exits::find(&self.code(), &self.named(name)?);
        found.map_err(|cause| Refusal(format!("has a `{name}` that cannot be probed: {cause}")))
    }

    /// The probes that see each call of a function once.
    pub fn entries(&self, name: &str) -> Result<Entries, Refusal> {
        let functions = self.named(name)?;
        if functions.len() > MOST_FUNCTIONS {
            let count = functions.len();
            return Err(Refusal(format!("has {count} functions `{name}`; give a fuller name")));
        }
        let is_own = !names::find(name, self.functions(false)).is_empty();
        let is_part = |raw: &[u8]| raw.windows(6).any(|it| it == b".part.");
        let parts = names::find(name, self.functions(!is_own).filter(|(raw, _)| is_part(raw)));
        Ok(entries::find(&self.code(), &functions, &parts))
    }

    pub fn markers(&self) -> Vec<Marker> {
        markers::all(&self.dso.elf)
    }

    /// Every place of the marker `NAME` or `PROVIDER.NAME`.
    pub fn marker(&self, name: &str) -> Result<Vec<Marker>, Refusal> {
        let (found, others): (Vec<_>, Vec<_>) =
            self.markers().into_iter().partition(|marker| marker.answers_to(name));
        match (found.is_empty(), others.is_empty()) {
            (false, _) => Ok(found),
            (true, true) => Err(Refusal("has no USDT markers".into())),
            (true, false) => {
                let similar = names::suggest(name, others.into_iter().map(|it| it.name));
                Err(Refusal(format!("has no USDT marker `{name}`{similar}")))
            }
        }
    }

    /// Where this binary's exceptions, panics and longjmps land, with the stack cut back.
    pub fn landings(&self) -> Vec<u64> {
        escapes::find(&self.code(), |name| names::find(name, self.functions(false)))
    }
}

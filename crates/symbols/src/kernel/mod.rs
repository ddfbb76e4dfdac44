//! The kernel and its modules, in run-time addresses.
//!
//! perfbee's recordings carry their kernel symbols. perf's name only a build id, and the address
//! that one symbol had, by which a list from another boot is moved into place.

mod kallsyms;
mod module;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use binary::BuildId;
use kallsyms::Kallsyms;
pub use module::Module;
use perfdata::extension::KernelSymbol;
use perfdata::record::Mmap;
use perfdata::{Features, text};

use crate::binary::Binary;
use crate::debuginfod::Artifact;
use crate::elf::Elf;
use crate::files::open_regular;
use crate::problems::Problem;
use crate::search::{Search, first};
use crate::table::shown_name;
use crate::{Error, SearchOptions, SourceFrame, Symbol};

pub const NAME: &[u8] = b"[kernel.kallsyms]";
const RUNNING_KALLSYMS: &str = "/proc/kallsyms";

#[derive(Default)]
pub struct Kernel {
    recorded: BTreeMap<u64, Symbol>,
    release: String,
    /// A symbol's name and its address during the recording.
    anchor: Option<(Vec<u8>, u64)>,
    named_kallsyms: Option<Kallsyms>,
    named_vmlinux: Option<Elf>,
    list: Option<Option<List>>,
    vmlinux: Option<Option<Vmlinux>>,
    asked_server: bool,
    said_missing: bool,
}

struct List {
    symbols: Kallsyms,
    /// What to add to its addresses.
    shift: u64,
    is_running: bool,
}

struct Vmlinux {
    binary: Binary,
    shift: u64,
}

fn shifted(symbol: Symbol, shift: u64) -> Symbol {
    Symbol { start: symbol.start.wrapping_add(shift), ..symbol }
}

impl Kernel {
    pub fn new(options: &SearchOptions, features: &Features) -> Result<Self, Error> {
        fn named<T>(
            flag: &'static str,
            path: &Option<PathBuf>,
            read: fn(&Path) -> io::Result<T>,
        ) -> Result<Option<T>, Error> {
            let read = |path: &PathBuf| {
                read(path).map_err(|error| Error {
                    flag,
                    path: path.clone(),
                    cause: error.to_string(),
                })
            };
            path.as_ref().map(read).transpose()
        }
        let vmlinux = |path: &Path| {
            let unusable = || {
                io::Error::other("it has no symbols; use the vmlinux of the kernel's debug package")
            };
            Some(Elf::open(path)?).filter(Elf::has_symtab).ok_or_else(unusable)
        };
        Ok(Self {
            release: features.os_release.clone().unwrap_or_default(),
            named_kallsyms: named("--kallsyms", &options.kallsyms, |path| {
                Kallsyms::read(File::open(path)?)
            })?,
            named_vmlinux: named("--vmlinux", &options.vmlinux, vmlinux)?,
            ..Self::default()
        })
    }

    pub fn add_recorded(&mut self, symbols: &[KernelSymbol], search: &Search) {
        self.recorded.extend(symbols.iter().map(|it| {
            let name = shown_name(it.name.as_bytes(), search.options.no_demangle);
            (it.address, Symbol { name, start: it.address, len: it.len.into() })
        }));
    }

    /// Takes in the kernel's own mapping, whose name ends in a symbol and whose offset is that
    /// symbol's address.
    pub fn add_mapping(&mut self, mmap: &Mmap<'_>, search: &mut Search) {
        let symbol = mmap.path.strip_prefix(NAME).unwrap_or_default();
        if !symbol.is_empty() && mmap.offset != 0 {
            self.anchor = Some((symbol.to_vec(), mmap.offset));
        }
        if let perfdata::record::FileId::BuildId(id) = mmap.file {
            let entry = perfdata::features::BuildId {
                path: NAME.to_vec(),
                id: id.to_vec(),
                in_kernel: true,
            };
            search.identities.add_build_id(&entry);
        }
    }

    fn recorded(&self, address: u64) -> Option<Symbol> {
        let (_, symbol) = self.recorded.range(..=address).next_back()?;
        (address - symbol.start < symbol.len).then(|| symbol.clone())
    }

    /// How far symbols must move, given where they have the anchor.
    fn shift(&self, address_of: impl FnOnce(&[u8]) -> Option<u64>) -> Option<u64> {
        let (name, recorded) = self.anchor.as_ref()?;
        Some(recorded.wrapping_sub(address_of(name)?))
    }

    fn list(&mut self, search: &Search) -> Option<&mut List> {
        if self.list.is_none() {
            self.list = Some(self.find_list(search));
        }
        self.list.as_mut()?.as_mut()
    }

    fn find_list(&mut self, search: &Search) -> Option<List> {
        if let Some(symbols) = self.named_kallsyms.take() {
            let shift = self.shift(|name| symbols.core.address_of(name)).unwrap_or(0);
            return Some(List { symbols, shift, is_running: false });
        }
        // Its recordings carry their symbols, so the running kernel has nothing to add.
        if search.identities.by_perfbee {
            return None;
        }
        let placed = |file: io::Result<File>, is_running| {
            let symbols = file.and_then(Kallsyms::read).ok()?;
            Some(List {
                shift: self.shift(|name| symbols.core.address_of(name))?,
                symbols,
                is_running,
            })
        };
        let cached = search.identities.build_id(NAME).and_then(|id| {
            let copies =
                ["/kallsyms", ""].map(|name| search.cached(&format!("{}{name}", id.link())));
            copies.iter().flatten().find_map(|path| placed(open_regular(path), false))
        });
        if cached.as_ref().is_some_and(|list| list.shift == 0) {
            return cached;
        }
        let running = search
            .is_running_kernel()
            .then(|| placed(File::open(RUNNING_KALLSYMS), true))
            .flatten();
        running.filter(|list| list.shift == 0).or(cached)
    }

    /// It may take a gigabyte, so a server is asked only if nothing else will do.
    fn vmlinux(&mut self, ask_server: bool, search: &mut Search) -> Option<&mut Vmlinux> {
        if self.vmlinux.is_none() {
            self.vmlinux = Some(self.find_vmlinux(search).and_then(|elf| self.place(elf, search)));
        }
        if ask_server
            && matches!(self.vmlinux, Some(None))
            && !std::mem::replace(&mut self.asked_server, true)
        {
            let fetched =
                search.download(&search.identities.build_id(NAME)?, Artifact::DebugInfo)?;
            self.vmlinux = Some(self.place(fetched, search));
        }
        let found = self.vmlinux.as_mut()?;
        if let Some(stale) = found.take_if(|vmlinux| vmlinux.binary.was_overwritten()) {
            let subject =
                format!("{} (overwritten while it was open)", stale.binary.elf.path.display());
            search.problems.add(Problem::WrongBinary, subject);
        }
        found.as_mut()
    }

    fn find_vmlinux(&mut self, search: &mut Search) -> Option<Elf> {
        let id = search.identities.build_id(NAME);
        match (self.named_vmlinux.take(), &id) {
            (Some(named), Some(id)) if !id.is_of(&named) => {
                let subject = format!(
                    "{} (the kernel was recorded with build id {})",
                    named.path.display(),
                    id.hex()
                );
                search.problems.add(Problem::WrongBinary, subject);
            }
            (Some(named), _) => return Some(named),
            (None, _) => {}
        }
        let (id, release) = (id?, &self.release);
        let places = [
            format!("/usr/lib/debug/boot/vmlinux-{release}"),
            format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
            format!("/lib/modules/{release}/build/vmlinux"),
            format!("/boot/vmlinux-{release}"),
            "/boot/vmlinux".into(),
            "vmlinux".into(),
        ];
        first(&places.map(|path| search.rooted(path)), |elf| id.is_of(elf) && elf.has_symtab())
            .or_else(|| {
                search.debug_file(Some(&id), "/boot/vmlinux".as_ref(), None, Elf::has_symtab)
            })
    }

    fn place(&self, elf: Elf, search: &mut Search) -> Option<Vmlinux> {
        let path = elf.path.clone();
        let mut binary = Binary::new(elf, path);
        Some(Vmlinux { shift: self.shift(|name| binary.address_of(name, search))?, binary })
    }

    pub fn symbol(&mut self, address: u64, search: &mut Search) -> Option<Symbol> {
        let named = search
            .options
            .vmlinux
            .is_some()
            .then(|| self.in_vmlinux(address, false, search))
            .flatten();
        let stored = || search.stored.symbol(NAME, address, search.options.no_demangle);
        if let Some(symbol) = named.or_else(|| self.recorded(address)).or_else(stored) {
            return Some(symbol);
        }
        if let Some(list) = self.list(search) {
            let symbol = list
                .symbols
                .core
                .find(address.wrapping_sub(list.shift), search.options.no_demangle)?;
            return Some(shifted(symbol, list.shift));
        }
        if !self.recorded.is_empty() || search.stored.has(NAME) {
            return None;
        }
        let symbol = self.in_vmlinux(address, true, search);
        if !matches!(self.vmlinux, Some(Some(_)))
            && !std::mem::replace(&mut self.said_missing, true)
        {
            let cause = match search.identities.build_id(NAME) {
                _ if self.anchor.is_none() => "its addresses were hidden from the recorder".into(),
                Some(id) => format!("build id {}", id.hex()),
                None => "recorded without a build id".into(),
            };
            let release = text::printable(&self.release);
            search
                .problems
                .add(Problem::MissingKernelSymbols, format!("the kernel {release} ({cause})"));
        }
        symbol
    }

    fn in_vmlinux(
        &mut self,
        address: u64,
        ask_server: bool,
        search: &mut Search,
    ) -> Option<Symbol> {
        let Vmlinux { binary, shift } = self.vmlinux(ask_server, search)?;
        Some(shifted(binary.symbol(address.wrapping_sub(*shift), search)?, *shift))
    }

    pub fn source(&mut self, address: u64, search: &mut Search) -> Option<Vec<SourceFrame>> {
        let Vmlinux { binary, shift } = self.vmlinux(false, search)?;
        let mut frames = binary.source(address.wrapping_sub(*shift), search);
        if let Some(symbol) = self.symbol(address, search) {
            frames.last_mut()?.function = Some(symbol.name);
        }
        Some(frames)
    }

    pub fn code(&mut self, address: u64, len: u64, search: &mut Search) -> Option<(u64, Vec<u8>)> {
        let Vmlinux { binary, shift } = self.vmlinux(true, search)?;
        let address = address.wrapping_sub(*shift);
        Some((address, binary.code(address, len)?))
    }

    pub fn build_id(search: &Search) -> Option<BuildId> {
        search.identities.build_id(NAME)
    }
}

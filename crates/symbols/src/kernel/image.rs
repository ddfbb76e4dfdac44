//! The kernel itself, by its recorded symbols, a kallsyms or a vmlinux.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use binary::BuildId;
use perfdata::extension::KernelSymbol;
use perfdata::record::Mmap;
use perfdata::{Features, text};

use super::kallsyms::Kallsyms;
use crate::archive::{self, Member};
use crate::debuginfod::Artifact;
use crate::dso::Dso;
use crate::elf::Elf;
use crate::files::open_regular;
use crate::flag::Flag;
use crate::problems::Problem;
use crate::search::{KERNEL, Search, first};
use crate::symbol_table::shown_name;
use crate::{Error, SearchOptions, SourceFrame, Symbol};

const RUNNING_KALLSYMS: &str = "/proc/kallsyms";

#[derive(Default)]
pub struct Kernel {
    recorded: BTreeMap<u64, Symbol>,
    release: String,
    /// A symbol's name and its address during the recording.
    anchor: Option<(Vec<u8>, u64)>,
    named_kallsyms: Option<Arc<Kallsyms>>,
    named_vmlinux: Option<Elf>,
    kallsyms: OnceLock<Option<PlacedKallsyms>>,
    local_vmlinux: OnceLock<Option<Vmlinux>>,
    downloaded_vmlinux: OnceLock<Option<Vmlinux>>,
    said_missing: Flag,
}

pub struct PlacedKallsyms {
    pub symbols: Arc<Kallsyms>,
    /// What to add to its addresses.
    shift: u64,
    pub is_running: bool,
    path: PathBuf,
}

struct Vmlinux {
    binary: Dso,
    shift: u64,
}

pub fn shifted(symbol: Symbol, shift: u64) -> Symbol {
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
                Kallsyms::read(File::open(path)?).map(Arc::new)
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
        let symbol = mmap.path.strip_prefix(KERNEL).unwrap_or_default();
        if !symbol.is_empty() && mmap.offset != 0 {
            self.anchor = Some((symbol.to_vec(), mmap.offset));
        }
        if let perfdata::record::FileId::BuildId(id) = mmap.file {
            let entry = perfdata::features::BuildId {
                path: KERNEL.to_vec(),
                id: id.to_vec(),
                in_kernel: true,
            };
            search.identities.add_build_id(&entry);
        }
    }

    pub fn has_recorded(&self) -> bool {
        !self.recorded.is_empty()
    }

    pub fn recorded(&self, address: u64) -> Option<Symbol> {
        let (_, symbol) = self.recorded.range(..=address).next_back()?;
        (address - symbol.start < symbol.len).then(|| symbol.clone())
    }

    /// How far symbols must move, given where they have the anchor.
    fn shift(&self, address_of: impl FnOnce(&[u8]) -> Option<u64>) -> Option<u64> {
        let (name, recorded) = self.anchor.as_ref()?;
        Some(recorded.wrapping_sub(address_of(name)?))
    }

    pub fn kallsyms(&self, search: &Search) -> Option<&PlacedKallsyms> {
        self.kallsyms.get_or_init(|| self.find_kallsyms(search)).as_ref()
    }

    fn find_kallsyms(&self, search: &Search) -> Option<PlacedKallsyms> {
        let archived = || {
            let path = search.archive.as_ref()?.path_of(archive::KALLSYMS)?;
            Some((Arc::new(Kallsyms::read(open_regular(&path).ok()?).ok()?), path))
        };
        let named = self.named_kallsyms.clone().zip(search.options.kallsyms.clone());
        if let Some((symbols, path)) = named.or_else(archived) {
            let shift = self.shift(|name| symbols.core.address_of(name)).unwrap_or(0);
            return Some(PlacedKallsyms { symbols, shift, is_running: false, path });
        }
        // Its recordings carry their symbols, so the running kernel has nothing to add.
        if search.identities.by_perfbee {
            return None;
        }
        let placed = |path: &Path, is_running| {
            let file = if is_running { File::open(path) } else { open_regular(path) };
            let symbols = file.and_then(Kallsyms::read).ok()?;
            Some(PlacedKallsyms {
                shift: self.shift(|name| symbols.core.address_of(name))?,
                symbols: symbols.into(),
                is_running,
                path: path.into(),
            })
        };
        let cached = search.identities.build_id(KERNEL).and_then(|id| {
            let copies =
                ["/kallsyms", ""].map(|name| search.cached(&format!("{}{name}", id.link())));
            copies.iter().flatten().find_map(|path| placed(path, false))
        });
        if cached.as_ref().is_some_and(|list| list.shift == 0) {
            return cached;
        }
        let running =
            search.is_running_kernel().then(|| placed(RUNNING_KALLSYMS.as_ref(), true)).flatten();
        running.filter(|list| list.shift == 0).or(cached)
    }

    /// It may take a gigabyte, so a server is asked only if nothing else will do.
    fn vmlinux(&self, ask_server: bool, search: &Search) -> Option<&Vmlinux> {
        let local = || self.place(self.find_vmlinux(search)?, search);
        let download =
            || self.place(search.download(&Self::build_id(search)?, Artifact::DebugInfo)?, search);
        let found = match self.local_vmlinux.get_or_init(local) {
            Some(local) => local,
            None if ask_server => self.downloaded_vmlinux.get_or_init(download).as_ref()?,
            None => self.downloaded_vmlinux.get()?.as_ref()?,
        };
        if found.binary.was_overwritten() {
            let path = found.binary.elf.path.display();
            search.problems.add(Problem::WrongBinary.in_binary(
                &text::from_bytes(KERNEL),
                &format!("{path} (overwritten while it was open)"),
            ));
            return None;
        }
        Some(found)
    }

    fn find_vmlinux(&self, search: &Search) -> Option<Elf> {
        let id = search.identities.build_id(KERNEL);
        match (self.named_vmlinux.clone().or_else(|| search.archived(archive::VMLINUX)), &id) {
            (Some(named), Some(id)) if !id.is_of(&named) => {
                let subject = format!(
                    "{} (the kernel was recorded with build id {})",
                    named.path.display(),
                    id.hex()
                );
                search
                    .problems
                    .add(Problem::WrongBinary.in_binary(&text::from_bytes(KERNEL), &subject));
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

    fn place(&self, elf: Elf, search: &Search) -> Option<Vmlinux> {
        let path = elf.path.clone();
        let binary = Dso::new(elf, path);
        Some(Vmlinux { shift: self.shift(|name| binary.address_of(name, search))?, binary })
    }

    pub fn symbol(&self, address: u64, search: &Search) -> Option<Symbol> {
        let named = search
            .options
            .vmlinux
            .is_some()
            .then(|| self.in_vmlinux(address, false, search))
            .flatten();
        let stored = || search.stored.symbol(KERNEL, address, search.options.no_demangle);
        if let Some(symbol) = named.or_else(|| self.recorded(address)).or_else(stored) {
            return Some(symbol);
        }
        if let Some(list) = self.kallsyms(search) {
            let symbol = list
                .symbols
                .core
                .find(address.wrapping_sub(list.shift), search.options.no_demangle)?;
            return Some(shifted(symbol, list.shift));
        }
        if self.has_recorded() || search.stored.has(KERNEL) {
            return None;
        }
        if !self.said_missing.is_raised() && self.vmlinux(true, search).is_none() {
            self.said_missing.raise();
            let cause = match search.identities.build_id(KERNEL) {
                _ if self.anchor.is_none() => "its addresses were hidden from the recorder".into(),
                Some(id) => format!("build id {}", id.hex()),
                None => "recorded without a build id".into(),
            };
            let release = text::printable(&self.release);
            search.problems.add(
                Problem::MissingKernelSymbols.in_binary(
                    &text::from_bytes(KERNEL),
                    &format!("the kernel {release} ({cause})"),
                ),
            );
        }
        self.in_vmlinux(address, true, search)
    }

    fn in_vmlinux(&self, address: u64, ask_server: bool, search: &Search) -> Option<Symbol> {
        let Vmlinux { binary, shift } = self.vmlinux(ask_server, search)?;
        Some(shifted(binary.symbol(address.wrapping_sub(*shift), search)?, *shift))
    }

    pub fn source(&self, address: u64, search: &Search) -> Option<Vec<SourceFrame>> {
        // This comes first, since it may download the vmlinux.
        let symbol = self.symbol(address, search);
        let Vmlinux { binary, shift } = self.vmlinux(false, search)?;
        let mut frames = binary.source(address.wrapping_sub(*shift), search);
        if let Some(symbol) = symbol {
            frames.last_mut()?.function = Some(symbol.name);
        }
        Some(frames)
    }

    pub fn code(&self, address: u64, len: u64, search: &Search) -> Option<(u64, Vec<u8>)> {
        let Vmlinux { binary, shift } = self.vmlinux(true, search)?;
        let address = address.wrapping_sub(*shift);
        Some((address, binary.code(address, len)?))
    }

    /// What an archive needs of it. A vmlinux is large, so it goes only if it was named or gave names.
    pub fn members(&self, search: &Search) -> impl Iterator<Item = Member> {
        let list = self.kallsyms.get().and_then(Option::as_ref);
        let kallsyms = list.and_then(|list| {
            let for_perf = Self::build_id(search).map(|id| format!("{}/kallsyms", id.link()));
            let names = [archive::KALLSYMS.into()].into_iter().chain(for_perf).collect();
            Some(Member { names, bytes: std::fs::read(&list.path).ok()?.into() })
        });
        let gave_names = self.kallsyms.get().is_some() && list.is_none() && !self.has_recorded();
        let is_wanted = gave_names || self.named_vmlinux.is_some();
        let vmlinux = is_wanted.then(|| self.vmlinux(false, search)).flatten().map(|it| Member {
            names: vec![archive::VMLINUX.into()],
            bytes: it.binary.elf.bytes.clone(),
        });
        kallsyms.into_iter().chain(vmlinux)
    }

    pub fn build_id(search: &Search) -> Option<BuildId> {
        search.identities.build_id(KERNEL)
    }
}

//! A file that a process mapped, in offsets within that file.

use perfdata::record::Mmap;
use rustc_hash::FxHashMap;

use crate::binary::Binary;
use crate::debuginfod::Artifact;
use crate::elf::Elf;
use crate::files::{Watch, path_of};
use crate::identity::{BuildId, MappedFile, Proof, VDSO};
use crate::problems::Problem;
use crate::search::{NotFound, Search};
use crate::unwind::{Rule, Tables};
use crate::{SourceFrame, Symbol};

const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

pub struct UserImage {
    file: MappedFile,
    /// The newest process that mapped it, through whose root it may still be reached.
    pub pid: u32,
    /// The offset and length of its first mapping.
    mapping: (u64, u64),
    loaded: Option<Option<Box<Loaded>>>,
    rules: FxHashMap<u64, Option<Rule>>,
}

struct Loaded {
    binary: Binary,
    /// What to add to an offset, for a debug file, whose segments have lost theirs.
    bias: Option<u64>,
    tables: Tables,
    watch: Watch,
    said_stripped: bool,
}

impl Loaded {
    fn address_of(&self, offset: u64) -> Option<u64> {
        self.bias
            .map(|bias| offset.wrapping_add(bias))
            .or_else(|| self.binary.elf.address_of(offset))
    }
}

impl UserImage {
    pub fn new(file: MappedFile, mmap: &Mmap<'_>) -> Self {
        Self {
            file,
            pid: mmap.pid,
            mapping: (mmap.offset, mmap.len),
            loaded: None,
            rules: FxHashMap::default(),
        }
    }

    fn recorded_id(&self, search: &Search) -> Option<BuildId> {
        match search.identities.proof(&self.file) {
            Proof::BuildId(id) => Some(id),
            _ => None,
        }
    }

    fn loaded(&mut self, search: &mut Search) -> Option<&mut Loaded> {
        let is_stale = |loaded: &mut Loaded| loaded.watch.was_overwritten(&loaded.binary.elf.path);
        if self.loaded.as_mut().is_none_or(|loaded| loaded.as_deref_mut().is_some_and(is_stale)) {
            self.loaded = Some(self.load(search).map(Box::new));
        }
        self.loaded.as_mut()?.as_deref_mut()
    }

    fn load(&self, search: &mut Search) -> Option<Loaded> {
        let (elf, bias) = match search.binary(&self.file, self.pid) {
            Ok(elf) => (elf, None),
            Err(NotFound(problem, cause)) => self.substitute(search).or_else(|| {
                search.problems.add(problem, format!("{} ({cause})", self.file.name()));
                None
            })?,
        };
        let watch = Watch::new(&elf.path);
        let binary = Binary::new(elf, path_of(&self.file.path).into());
        Some(Loaded {
            binary,
            bias,
            tables: Tables::default(),
            watch,
            said_stripped: self.file.path == VDSO,
        })
    }

    /// The binary from a server, or else its debug file alone.
    fn substitute(&self, search: &mut Search) -> Option<(Elf, Option<u64>)> {
        let id = self.recorded_id(search)?;
        let elf = search
            .download(&id, Artifact::Executable)
            .or_else(|| {
                search.debug_file(Some(&id), path_of(&self.file.path), None, Elf::has_symtab)
            })
            .or_else(|| search.download(&id, Artifact::DebugInfo))?;
        if elf.has_code() {
            return Some((elf, None));
        }
        // A mapping as long as the only segment of code must begin where that does.
        let [code] = elf.loads().filter(|it| it.executable).copied().collect::<Vec<_>>()[..] else {
            return None;
        };
        let (offset, len) = self.mapping;
        let start = PAGE_SIZES.into_iter().find_map(|page| {
            let end = code.address.checked_add(code.memory_len)?.checked_next_multiple_of(page)?;
            Some(code.address / page * page).filter(|start| end - start == len)
        })?;
        Some((elf, Some(start.wrapping_sub(offset))))
    }

    pub fn name(&self) -> String {
        self.file.name()
    }

    pub fn symbol(&mut self, offset: u64, search: &mut Search) -> Option<Symbol> {
        let loaded = self.loaded(search)?;
        let address = loaded.address_of(offset)?;
        let Some(symbol) = loaded.binary.symbol(address, search) else {
            if loaded.binary.is_stripped() && !std::mem::replace(&mut loaded.said_stripped, true) {
                search.problems.add(Problem::StrippedBinary, self.file.name());
            }
            return None;
        };
        Some(Symbol { start: offset.checked_sub(address.wrapping_sub(symbol.start))?, ..symbol })
    }

    pub fn source(&mut self, offset: u64, search: &mut Search) -> Option<Vec<SourceFrame>> {
        let loaded = self.loaded(search)?;
        Some(loaded.binary.source(loaded.address_of(offset)?, search))
    }

    pub fn code(&mut self, offset: u64, len: u64, search: &mut Search) -> Option<(u64, Vec<u8>)> {
        let loaded = self.loaded(search)?;
        let address = loaded.address_of(offset)?;
        Some((address, loaded.binary.code(address, len)?))
    }

    pub fn build_id(&mut self, search: &mut Search) -> Option<BuildId> {
        self.recorded_id(search).or_else(|| BuildId::of(&self.loaded(search)?.binary.elf))
    }

    /// How to find the caller of the code at this offset. `None` if the file is missing.
    pub fn rule(&mut self, offset: u64, search: &mut Search) -> Option<&Rule> {
        if !self.rules.contains_key(&offset) {
            let rule = self.loaded(search).and_then(|loaded| {
                let address = loaded.address_of(offset)?;
                Some(loaded.tables.rule(address, &mut loaded.binary, search))
            });
            self.rules.insert(offset, rule);
        }
        self.rules[&offset].as_ref()
    }
}

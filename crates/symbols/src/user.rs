//! A file that a process mapped, in offsets within that file.

use binary::{BuildId, MappedFile, VDSO};
use perfdata::record::Mmap;

use crate::binary::Binary;
use crate::debuginfod::Artifact;
use crate::elf::Elf;
use crate::files::path_of;
use crate::problems::Problem;
use crate::search::{Mapper, NotFound, Search};
use crate::unwind::{KnownRules, Rule, Tables};
use crate::{SourceFrame, Symbol};

const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];
const MOST_MAPPERS: usize = 6;

pub struct UserImage {
    file: MappedFile,
    /// The oldest and the newest of its mappings, through which it may still be reached.
    mappers: Vec<Mapper>,
    is_used: bool,
    /// The offset and length of its first mapping.
    mapping: (u64, u64),
    loaded: Option<Option<Box<Loaded>>>,
}

struct Loaded {
    binary: Binary,
    /// What to add to an offset, for a debug file, whose segments have lost theirs.
    bias: Option<u64>,
    tables: Tables,
    rules: KnownRules,
    had_id: bool,
    said_stripped: bool,
}

fn address_of(binary: &Binary, bias: Option<u64>, offset: u64) -> Option<u64> {
    bias.map(|bias| offset.wrapping_add(bias)).or_else(|| binary.elf.address_of(offset))
}

/// `address` is in the symbol, and at `offset` in the file.
fn in_offsets(symbol: Symbol, address: u64, offset: u64) -> Option<Symbol> {
    Some(Symbol { start: offset.checked_sub(address.wrapping_sub(symbol.start))?, ..symbol })
}

impl UserImage {
    pub fn new(file: MappedFile, mmap: &Mmap<'_>) -> Self {
        Self {
            file,
            mappers: Vec::new(),
            is_used: false,
            mapping: (mmap.offset, mmap.len),
            loaded: None,
        }
    }

    pub fn add_mapping(&mut self, mmap: &Mmap<'_>) {
        if self.mappers.len() == MOST_MAPPERS {
            self.mappers.remove(MOST_MAPPERS / 2);
        }
        self.mappers.push(Mapper {
            pid: mmap.pid,
            start: mmap.start,
            end: mmap.start.wrapping_add(mmap.len),
        });
    }

    pub fn newest_pid(&self) -> u32 {
        self.mappers.last().map_or(0, |mapper| mapper.pid)
    }

    /// Closes the file unless it was asked about since the last sweep. One that was missing is
    /// looked for again.
    pub fn sweep(&mut self) {
        match (std::mem::take(&mut self.is_used), &mut self.loaded) {
            (true, Some(Some(loaded))) => loaded.said_stripped = self.file.path == VDSO,
            _ => self.loaded = None,
        }
    }

    /// Its file, unless that is open.
    pub fn closed_file(&self) -> Option<&MappedFile> {
        self.loaded.is_none().then_some(&self.file)
    }

    fn recorded_id(&self, search: &Search) -> Option<BuildId> {
        search.identities.proof(&self.file).build_id()
    }

    /// A stream may give a build id after the file was used.
    pub fn check_late_id(&self, search: &mut Search) {
        if let Some(Some(loaded)) = &self.loaded
            && !loaded.had_id
            && self.recorded_id(search).is_some_and(|id| !id.is_of(&loaded.binary.elf))
        {
            search.problems.add(Problem::WrongBinaryUsed, self.name());
        }
    }

    fn loaded(&mut self, search: &mut Search) -> Option<&mut Loaded> {
        self.is_used = true;
        let is_stale = |loaded: &mut Loaded| loaded.binary.was_overwritten();
        if self.loaded.as_mut().is_none_or(|loaded| loaded.as_deref_mut().is_some_and(is_stale)) {
            self.loaded = Some(self.load(search).map(Box::new));
        }
        self.loaded.as_mut()?.as_deref_mut()
    }

    fn load(&self, search: &mut Search) -> Option<Loaded> {
        let (elf, bias) = match search.binary(&self.file, &self.mappers) {
            Ok(elf) => (elf, None),
            Err(NotFound(problem, cause)) => self.substitute(search).or_else(|| {
                if !search.stored.has(&self.file.path) {
                    search.problems.add(problem, format!("{} ({cause})", self.file.name()));
                }
                None
            })?,
        };
        let binary = Binary::new(elf, path_of(&self.file.path).into());
        Some(Loaded {
            binary,
            bias,
            tables: Tables::default(),
            rules: KnownRules::default(),
            had_id: self.recorded_id(search).is_some(),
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
            .or_else(|| search.download(&id, Artifact::DebugInfo))
            .filter(|elf| search.may_stand_for(elf, &self.file))?;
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
        if let Some(symbol) =
            search.stored.symbol(&self.file.path, offset, search.options.no_demangle)
        {
            return Some(symbol);
        }
        let loaded = self.loaded(search)?;
        let address = address_of(&loaded.binary, loaded.bias, offset)?;
        let Some(symbol) = loaded.binary.symbol(address, search) else {
            if loaded.binary.is_stripped() && !std::mem::replace(&mut loaded.said_stripped, true) {
                search.problems.add(Problem::StrippedBinary, self.file.name());
            }
            return None;
        };
        in_offsets(symbol, address, offset)
    }

    pub fn stripped_function(&mut self, offset: u64, search: &mut Search) -> Option<Symbol> {
        let loaded = self.loaded(search)?;
        let address = address_of(&loaded.binary, loaded.bias, offset)?;
        in_offsets(loaded.binary.stripped_function(address)?, address, offset)
    }

    pub fn source(&mut self, offset: u64, search: &mut Search) -> Option<Vec<SourceFrame>> {
        let loaded = self.loaded(search)?;
        Some(loaded.binary.source(address_of(&loaded.binary, loaded.bias, offset)?, search))
    }

    pub fn code(&mut self, offset: u64, len: u64, search: &mut Search) -> Option<(u64, Vec<u8>)> {
        let loaded = self.loaded(search)?;
        let address = address_of(&loaded.binary, loaded.bias, offset)?;
        Some((address, loaded.binary.code(address, len)?))
    }

    pub fn build_id(&mut self, search: &mut Search) -> Option<BuildId> {
        self.recorded_id(search).or_else(|| BuildId::of(&self.loaded(search)?.binary.elf))
    }

    /// How to find the caller of the code at this offset. `None` if the file is missing.
    pub fn rule(&mut self, offset: u64, search: &mut Search) -> Option<&Rule> {
        // A known rule needs no look at the file, which would take as long as the rest of a step.
        if self.loaded.is_none() {
            self.loaded(search);
        }
        self.is_used = true;
        let loaded = self.loaded.as_mut()?.as_deref_mut()?;
        let Loaded { binary, bias, tables, rules, .. } = loaded;
        rules.get_or_find(offset, || {
            let address =
                address_of(binary, *bias, offset).filter(|_| !binary.was_overwritten())?;
            Some(tables.rule(address, binary, search))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;
    use std::time::Duration;

    use perfdata::record::{FileId, Mmap};

    use crate::{ImageId, Symbolizer, running};

    /// Writes a small library to `path`, and returns its image and an offset that has a name.
    fn opened(path: &Path) -> (Symbolizer, ImageId, u64) {
        let vdso = running::vdso().unwrap();
        let id = binary::BuildId::of(&vdso).unwrap().to_vec();
        // An id of its own, so that no cache has another copy.
        let at = vdso.bytes.windows(id.len()).position(|bytes| bytes == id).unwrap();
        let (mut bytes, id) = (vdso.bytes.to_vec(), vec![7; id.len()]);
        bytes[at..at + id.len()].copy_from_slice(&id);
        fs::write(path, &bytes).unwrap();

        let mut symbolizer = Symbolizer::new(Default::default(), &Default::default()).unwrap();
        let (file, path) = (FileId::BuildId(&id), path.as_os_str().as_bytes());
        let image = symbolizer.image(&Mmap { path, file, ..Mmap::default() });
        let named =
            (0..bytes.len() as u64).find(|offset| symbolizer.symbol(image, *offset).is_some());
        (symbolizer, image, named.unwrap())
    }

    #[test]
    fn a_file_that_is_overwritten_while_it_is_open_is_read_no_further() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (mut symbolizer, image, named) = opened(file.path());
        fs::write(&file, "").unwrap();
        std::thread::sleep(Duration::from_millis(5));
        assert!(
            symbolizer.symbol(image, named).is_none() && symbolizer.code(image, named, 1).is_none()
        );
        assert_eq!(symbolizer.notices()[0].code.to_string(), "missing-binary");
    }

    #[test]
    fn a_live_view_keeps_open_only_the_files_in_use() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (mut symbolizer, image, named) = opened(file.path());
        let is_open = || {
            fs::read_to_string("/proc/self/maps").unwrap().contains(file.path().to_str().unwrap())
        };
        for _ in 0..100 {
            symbolizer.symbol(image, named).unwrap();
            symbolizer.forget_history();
            assert!(is_open());
        }
        (0..100).for_each(|_| symbolizer.forget_history());
        assert!(!is_open());
        assert!(symbolizer.symbol(image, named).is_some());
    }

    #[test]
    fn a_closed_binary_gives_its_id_and_none_of_its_names_to_the_next() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (mut symbolizer, image, named) = opened(file.path());
        assert!(!symbolizer.release(image));
        (0..100).for_each(|_| symbolizer.forget_history());
        assert!(symbolizer.release(image));
        assert_eq!(symbolizer.image(&Mmap { path: b"/missing", ..Mmap::default() }), image);
        assert!(symbolizer.symbol(image, named).is_none());
    }
}

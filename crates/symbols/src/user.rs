//! A file that a process mapped, in offsets within that file.

use binary::{BuildId, MappedFile, VDSO, cache};
use perfdata::record::Mmap;
use unwind::Code;

use crate::archive::{Member, name_for};
use crate::debuginfod::Artifact;
use crate::dso::Dso;
use crate::elf::Elf;
use crate::files::path_of;
use crate::flag::Flag;
use crate::problems::{Finding, Problem};
use crate::reopened::Reopened;
use crate::search::{Mapper, NotFound, Search};
use crate::{SourceFrame, Symbol};

const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];
const MOST_MAPPERS: usize = 6;
const PYTHON_LOOP: &str = "_PyEval_EvalFrameDefault";

pub struct UserImage {
    file: MappedFile,
    /// The oldest and the newest of its mappings, through which it may still be reached.
    mappers: Vec<Mapper>,
    is_used: Flag,
    /// An address in it was found to have no symbol.
    lacks_symbols: Flag,
    runs_python: Flag,
    /// The offset and length of its first mapping.
    mapping: (u64, u64),
    loaded: Reopened<Loaded>,
}

struct Loaded {
    binary: Dso,
    /// What to add to an offset, for a debug file, whose segments have lost theirs.
    bias: Option<u64>,
    had_id: bool,
}

impl Loaded {
    fn address_of(&self, offset: u64) -> Option<u64> {
        self.bias
            .map(|bias| offset.wrapping_add(bias))
            .or_else(|| self.binary.elf.address_of(offset))
    }
}

impl AsRef<Dso> for Loaded {
    fn as_ref(&self) -> &Dso {
        &self.binary
    }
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
            is_used: Flag::default(),
            lacks_symbols: Flag::default(),
            runs_python: Flag::default(),
            mapping: (mmap.offset, mmap.len),
            loaded: Reopened::default(),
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

    /// Its name and its newest process, if it is a Python interpreter that was sampled.
    pub fn python(&self) -> Option<(String, u32)> {
        self.runs_python.is_raised().then_some(())?;
        Some((self.file.name(), self.mappers.last()?.pid))
    }

    /// Closes the file unless it was asked about since the last sweep. One that was missing is
    /// looked for again.
    pub fn sweep(&mut self) {
        (self.lacks_symbols, self.runs_python) = Default::default();
        match (self.is_used.take(), self.loaded.last()) {
            (true, Some(Some(_))) => self.loaded.close_stale(),
            _ => self.loaded = Reopened::default(),
        }
    }

    /// Its file, unless that is open.
    pub fn closed_file(&self) -> Option<&MappedFile> {
        self.loaded.last().is_none().then_some(&self.file)
    }

    fn recorded_id(&self, search: &Search) -> Option<BuildId> {
        search.identities.proof(&self.file).build_id()
    }

    pub fn problems(&self, search: &Search) -> impl Iterator<Item = Finding> {
        // A stream may give a build id after the file was used.
        let is_wrong = self.loaded.last().flatten().is_some_and(|loaded| {
            !loaded.had_id
                && self.recorded_id(search).is_some_and(|id| !id.is_of(&loaded.binary.elf))
        });
        let is_stripped = self.lacks_symbols.is_raised() && self.file.path != VDSO;
        let problems = [
            is_wrong.then_some(Problem::WrongBinaryUsed),
            is_stripped.then_some(Problem::StrippedBinary),
        ];
        problems.into_iter().flatten().map(|problem| problem.of_binary(&self.file.name()))
    }

    fn loaded(&self, search: &Search) -> Option<&Loaded> {
        self.is_used.raise();
        self.loaded.get(|| self.load(search))
    }

    /// The binary, and the address that its linker gave to this offset.
    fn at(&self, offset: u64, search: &Search) -> Option<(&Dso, u64)> {
        let loaded = self.loaded(search)?;
        Some((&loaded.binary, loaded.address_of(offset)?))
    }

    fn load(&self, search: &Search) -> Option<Loaded> {
        let (elf, bias) = match search.binary(&self.file, &self.mappers) {
            Ok(elf) => (elf, None),
            Err(NotFound(problem, cause)) => self.substitute(search).or_else(|| {
                // The kernel runs each probed instruction in a page that no file stands for.
                let is_of_probes = self.file.path.starts_with(b"[uprobes");
                if !is_of_probes && !search.stored.has(&self.file.path) {
                    let name = self.file.name();
                    search.problems.add(problem.in_binary(&name, &format!("{name} ({cause})")));
                }
                None
            })?,
        };
        let binary = Dso::new(elf, path_of(&self.file.path).into());
        let had_id = self.recorded_id(search).is_some();
        Some(Loaded { binary, bias, had_id })
    }

    /// The binary from a server, or else its debug file alone.
    fn substitute(&self, search: &Search) -> Option<(Elf, Option<u64>)> {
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

    pub fn symbol(&self, offset: u64, search: &Search) -> Option<Symbol> {
        if let Some(symbol) =
            search.stored.symbol(&self.file.path, offset, search.options.no_demangle)
        {
            return Some(symbol);
        }
        let (binary, address) = self.at(offset, search)?;
        let Some(symbol) = binary.symbol(address, search) else {
            if binary.is_stripped() {
                self.lacks_symbols.raise();
            }
            return None;
        };
        if *symbol.name == *PYTHON_LOOP {
            self.runs_python.raise();
        }
        in_offsets(symbol, address, offset)
    }

    pub fn stripped_function(&self, offset: u64, search: &Search) -> Option<Symbol> {
        let (binary, address) = self.at(offset, search)?;
        in_offsets(binary.stripped_function(address)?, address, offset)
    }

    pub fn source(&self, offset: u64, search: &Search) -> Option<Vec<SourceFrame>> {
        let (binary, address) = self.at(offset, search)?;
        Some(binary.source(address, search))
    }

    pub fn code(&self, offset: u64, len: u64, search: &Search) -> Option<(u64, Vec<u8>)> {
        let (binary, address) = self.at(offset, search)?;
        Some((address, binary.code(address, len)?))
    }

    /// What an archive needs of it, if anything was asked about it.
    pub fn members(&self, search: &Search) -> Vec<Member> {
        let Some(Loaded { binary, .. }) = self.loaded.last().flatten() else { return Vec::new() };
        let has_code = binary.elf.has_code();
        let for_perf = match self.file.path == VDSO {
            _ if !has_code => cache::DEBUG_FILE,
            true => cache::VDSO,
            false => cache::BINARY,
        };
        let by_id = self.build_id(search).map(|id| format!("{}/{for_perf}", id.link()));
        let own = has_code.then(|| name_for(&self.file, cache::BINARY));
        let mut members = binary.debug_members(|name| name_for(&self.file, name), search);
        members.push(Member {
            names: own.into_iter().chain(by_id).collect(),
            bytes: binary.elf.bytes.clone(),
        });
        members
    }

    pub fn build_id(&self, search: &Search) -> Option<BuildId> {
        self.recorded_id(search).or_else(|| BuildId::of(&self.loaded(search)?.binary.elf))
    }

    #[inline]
    pub fn unwind_info(&self, offset: u64, is_return: bool, search: &Search) -> Code<'_> {
        self.is_used.raise();
        let loaded = self.loaded.last().unwrap_or_else(|| self.loaded(search));
        loaded.map_or(Code::Missing, |it| it.binary.unwind_info(offset, is_return, search))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;
    use std::time::Duration;

    use perfdata::extension::NoticeSubject;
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
        let (symbolizer, image, named) = opened(file.path());
        fs::write(&file, "").unwrap();
        std::thread::sleep(Duration::from_millis(5));
        assert!(
            symbolizer.symbol(image, named).is_none() && symbolizer.code(image, named, 1).is_none()
        );
        assert_eq!(symbolizer.notices()[0].code.to_string(), "missing-binary");
        let subject = NoticeSubject::Binaries(vec![file.path().display().to_string()]);
        assert_eq!(symbolizer.notices()[0].subject, subject);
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

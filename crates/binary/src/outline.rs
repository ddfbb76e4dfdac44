//! What the headers of an ELF file say of which build it is.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian, ReadCache, elf};
use perfdata::extension::CodeRange;

use crate::build_id::BuildId;
use crate::source::{Cursor, Source};

const MOST_SEGMENTS: usize = 256;
const MOST_SECTIONS: usize = 1 << 18;
const MOST_CODE_SECTIONS: usize = 64;
const LONGEST_NOTES: u64 = 1 << 16;
const LONGEST_SECTION_NAMES: u64 = 16 << 20;

#[derive(Debug, Default)]
pub struct Outline {
    pub build_id: Option<BuildId>,
    /// The name and checksum of its debug file.
    pub debug_link: Option<(PathBuf, u32)>,
    /// The name and build id of the file into which dwz moved what debug files share.
    pub dwz_link: Option<(PathBuf, BuildId)>,
    pub has_dwarf: bool,
    /// It is a `.dwp` file.
    pub is_package: bool,
    /// Its code is in the file, as that of a debug file is not.
    pub has_code: bool,
    pub(crate) is_64: bool,
    /// The offset and length of `.symtab` and of its names.
    pub(crate) symtab: Option<[(u64, u64); 2]>,
    /// Its code sections, or without them its code segments. Sections leave out the padding and the
    /// headers, which `strip` rewrites.
    pub(crate) code: Vec<CodeRange>,
    pub(crate) code_segments: Vec<CodeRange>,
}

impl BuildId {
    /// Of an ELF file in memory.
    pub fn of(image: &impl AsRef<[u8]>) -> Option<Self> {
        Outline::read(Source::Memory(image.as_ref()))?.build_id
    }

    pub fn is_of(&self, image: &impl AsRef<[u8]>) -> bool {
        Self::of(image).is_some_and(|own| self.is(own.as_bytes()))
    }
}

impl Outline {
    /// `None` unless it is a little-endian ELF file.
    pub fn read(source: Source<'_>) -> Option<Self> {
        Self::read_as::<elf::FileHeader64<LittleEndian>>(source)
            .or_else(|| Self::read_as::<elf::FileHeader32<LittleEndian>>(source))
    }

    fn read_as<H: FileHeader<Endian = LittleEndian>>(source: Source<'_>) -> Option<Self> {
        let (data, e) = (&ReadCache::new(Cursor(source, 0)), LittleEndian);
        let header = H::parse(data).ok().filter(|header| header.is_little_endian())?;
        let segment_count = header.phnum(e, data).ok().filter(|count| *count <= MOST_SEGMENTS)?;
        let segments = header.program_headers(e, data).ok()?;
        let sections = match header.shnum(e, data) {
            Ok(..=MOST_SECTIONS) => header.section_headers(e, data).unwrap_or_default(),
            _ => &[],
        };
        let place = |it: &H::SectionHeader| it.file_range(e).unwrap_or_default();
        let names = header.shstrndx(e, data).ok().and_then(|index| sections.get(index as usize));
        let names = names.and_then(|it| source.part(place(it), LONGEST_SECTION_NAMES));
        let names = names.unwrap_or_default();
        let named = |name: &CStr| {
            let has_name = |rest: &[u8]| rest.starts_with(name.to_bytes_with_nul());
            let mut stored = sections.iter().filter(|it| it.file_range(e).is_some());
            stored.find(|it| names.get(it.sh_name(e) as usize..).is_some_and(has_name))
        };
        let link = |name| {
            let bytes = source.part(place(named(name)?), LONGEST_NOTES)?;
            let path = CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes();
            let rest = bytes[path.len() + 1..].to_vec();
            (!path.is_empty()).then(|| (PathBuf::from(OsStr::from_bytes(path)), rest))
        };

        let notes = segments.iter().filter(|it| it.p_type(e) == elf::PT_NOTE);
        let note_sections = sections.iter().filter(|it| it.sh_type(e) == elf::SHT_NOTE);
        let mut notes =
            note_sections.take(MOST_SEGMENTS).map(place).chain(notes.map(|it| it.file_range(e)));

        let headers_end = (header.e_phoff(e).into() == size_of::<H>() as u64)
            .then_some(segment_count * size_of::<H::ProgramHeader>());
        let headers_end = (size_of::<H>() + headers_end.unwrap_or(0)) as u64;
        let code_segments: Vec<_> = segments
            .iter()
            .filter(|it| it.p_type(e) == elf::PT_LOAD && it.p_flags(e) & elf::PF_X != 0)
            .map(|it| {
                let (offset, len) = it.file_range(e);
                let skipped = headers_end.saturating_sub(offset).min(len);
                let address = it.p_vaddr(e).into().wrapping_add(skipped);
                CodeRange { address, offset: offset + skipped, len: len - skipped }
            })
            .collect();
        let is_code = |it: &&H::SectionHeader| {
            it.sh_flags(e).into() & u64::from(elf::SHF_EXECINSTR) != 0 && it.sh_size(e).into() > 0
        };
        let code: Vec<_> = (sections.iter().filter(is_code))
            .map(|it| CodeRange {
                address: it.sh_addr(e).into(),
                offset: it.sh_offset(e).into(),
                len: it.sh_size(e).into(),
            })
            .collect();
        let symtab = sections.iter().find(|it| it.sh_type(e) == elf::SHT_SYMTAB);

        Some(Self {
            build_id: notes.find_map(|at| BuildId::in_notes(&source.part(at, LONGEST_NOTES)?)),
            debug_link: link(c".gnu_debuglink")
                .and_then(|(path, rest)| Some((path, u32::from_le_bytes(*rest.last_chunk()?)))),
            dwz_link: link(c".gnu_debugaltlink")
                .and_then(|(path, rest)| Some((path, BuildId::recorded(&rest)?))),
            has_dwarf: named(c".debug_info").or_else(|| named(c".zdebug_info")).is_some(),
            is_package: named(c".debug_cu_index").is_some(),
            has_code: sections.iter().filter(is_code).all(|it| it.file_range(e).is_some()),
            is_64: header.is_type_64(),
            symtab: symtab
                .and_then(|it| Some([place(it), place(sections.get(it.sh_link(e) as usize)?)])),
            code: match code.len() {
                1..=MOST_CODE_SECTIONS => code,
                _ => code_segments.clone(),
            },
            code_segments,
        })
    }

    pub fn has_symtab(&self) -> bool {
        self.symtab.is_some()
    }

    pub fn has_id(&self, id: &BuildId) -> bool {
        self.build_id.as_ref().is_some_and(|own| id.is(own.as_bytes()))
    }

    pub fn code_len(&self) -> u64 {
        self.code.iter().fold(0, |len, range| len.saturating_add(range.len))
    }

    /// Whether this file has the build id of `binary`, and its code sections.
    pub fn may_describe(&self, binary: &Self) -> bool {
        let has_sections = |it: &Self| it.code != it.code_segments;
        self.build_id == binary.build_id
            && (!has_sections(self) || !has_sections(binary) || self.has_layout(&binary.code))
    }

    /// Offsets do not count, since a debug file has lost them.
    pub(crate) fn has_layout(&self, code: &[CodeRange]) -> bool {
        let span = |range: &CodeRange| (range.address, range.len);
        self.code.iter().map(span).eq(code.iter().map(span))
    }
}

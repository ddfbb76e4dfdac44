//! A little-endian ELF file of either width: its segments, sections and build id.

mod dynamic;
mod plt;
mod symbols;

use std::io;
use std::path::{Path, PathBuf};

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, elf};
pub use plt::StubTarget;
use unwind::Architecture;

use crate::compression::{Compression, decompress};
use crate::files::{Bytes, c_string, open_regular, u32_at};

#[derive(Debug, Clone, Copy)]
pub struct Segment {
    pub kind: u32,
    pub executable: bool,
    pub address: u64,
    pub offset: u64,
    pub file_len: u64,
    pub memory_len: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Section {
    name: u32,
    pub kind: u32,
    flags: u64,
    pub address: u64,
    offset: u64,
    pub len: u64,
    link: u32,
    alignment: u64,
    entry_len: u64,
    is_plt: bool,
}

impl Section {
    fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }

    fn holds(&self, address: u64) -> bool {
        self.has(elf::SHF_EXECINSTR) && address.wrapping_sub(self.address) < self.len
    }
}

#[derive(Clone)]
pub struct Elf {
    pub path: PathBuf,
    pub bytes: Bytes,
    pub machine: u16,
    pub is_64: bool,
    /// A kernel module, whose symbols count from their sections.
    relocatable: bool,
    pub segments: Vec<Segment>,
    sections: Vec<Section>,
    /// False if the sections were made from the segments.
    has_headers: bool,
    /// The sections that hold code, of which there are few.
    code: Vec<Section>,
    section_names: Bytes,
}

const MOST_SECTIONS: usize = 1 << 16;
const MOST_SEGMENTS: usize = 256;

impl Elf {
    /// Opens a file, which may be compressed as kernel modules are.
    pub fn open(path: &Path) -> io::Result<Self> {
        let bytes = Bytes::map(&open_regular(path)?)?;
        let plain = match *bytes {
            [0x1f, 0x8b, ..] => decompress(Compression::Gzip, &bytes),
            [0xfd, b'7', b'z', ..] => decompress(Compression::Xz, &bytes),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => decompress(Compression::Zstd, &bytes),
            _ => Some(bytes),
        };
        let elf =
            plain.and_then(Self::parse).ok_or_else(|| io::Error::other("it is not an ELF file"))?;
        Ok(Self { path: path.into(), ..elf })
    }

    pub fn parse(bytes: Bytes) -> Option<Self> {
        let mut elf = match *bytes.get(4)? {
            elf::ELFCLASS64 => Self::parse_as::<elf::FileHeader64<Endianness>>(bytes),
            _ => Self::parse_as::<elf::FileHeader32<Endianness>>(bytes),
        }?;
        if elf.relocatable {
            elf.lay_out_module();
        } else if !elf.sections.iter().any(|section| section.has(elf::SHF_ALLOC)) {
            elf.make_sections();
        }
        let code = elf.sections.iter().filter(|it| it.holds(it.address));
        let is_plt = |section| plt::SECTIONS.contains(&elf.name_of(section));
        elf.code = code.map(|it| Section { is_plt: is_plt(it), ..*it }).collect();
        elf.code.sort_by_key(|section| section.address);
        Some(elf)
    }

    fn parse_as<H: FileHeader<Endian = Endianness>>(bytes: Bytes) -> Option<Self> {
        let (data, e) = (&*bytes, Endianness::Little);
        let header = H::parse(data).ok().filter(|header| header.is_little_endian())?;
        let segments =
            header.program_headers(e, data).ok()?.iter().take(MOST_SEGMENTS).map(|it| Segment {
                kind: it.p_type(e),
                executable: it.p_flags(e) & elf::PF_X != 0,
                address: it.p_vaddr(e).into(),
                offset: it.p_offset(e).into(),
                file_len: it.p_filesz(e).into(),
                memory_len: it.p_memsz(e).into(),
            });
        let sections =
            header.section_headers(e, data).unwrap_or_default().iter().take(MOST_SECTIONS);
        let sections: Vec<_> = sections
            .map(|it| Section {
                name: it.sh_name(e),
                kind: it.sh_type(e),
                flags: it.sh_flags(e).into(),
                address: it.sh_addr(e).into(),
                offset: it.sh_offset(e).into(),
                len: it.sh_size(e).into(),
                link: it.sh_link(e),
                alignment: it.sh_addralign(e).into(),
                entry_len: it.sh_entsize(e).into(),
                is_plt: false,
            })
            .collect();
        let names = header.shstrndx(e, data).ok().and_then(|index| sections.get(index as usize));
        Some(Self {
            path: PathBuf::new(),
            machine: header.e_machine(e),
            is_64: header.is_type_64(),
            relocatable: header.e_type(e) == elf::ET_REL,
            segments: segments.collect(),
            section_names: names.and_then(|it| bytes.part(it.offset, it.len)).unwrap_or_default(),
            code: Vec::new(),
            has_headers: true,
            sections,
            bytes,
        })
    }

    /// Gives each code section its distance from the module's start. The kernel puts them one after
    /// another, without those for start-up. It resizes `.plt`, so what follows that is unknown.
    fn lay_out_module(&mut self) {
        let mut next = Some(0_u64);
        for section in self.sections.iter_mut().filter(|it| it.has(elf::SHF_EXECINSTR)) {
            let name = c_string(&self.section_names, section.name as usize);
            next = next.filter(|_| name != b".plt");
            let start =
                next.and_then(|next| next.checked_next_multiple_of(section.alignment.max(1)));
            match start.filter(|_| !name.starts_with(b".init")) {
                Some(start) => (section.address, next) = (start, start.checked_add(section.len)),
                None => section.flags = 0,
            }
        }
    }

    fn name_of(&self, section: &Section) -> &[u8] {
        c_string(&self.section_names, section.name as usize)
    }

    /// The section of this name, if the file has its contents.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections
            .iter()
            .find(|it| it.kind != elf::SHT_NOBITS && self.name_of(it) == name.as_bytes())
    }

    pub fn contents(&self, section: &Section) -> Option<Bytes> {
        let stored = self
            .bytes
            .part(section.offset, section.len)
            .filter(|_| section.kind != elf::SHT_NOBITS)?;
        if !section.has(elf::SHF_COMPRESSED) {
            return Some(stored);
        }
        let compression = if u32_at(&stored, 0)? == elf::ELFCOMPRESS_ZSTD {
            Compression::Zstd
        } else {
            Compression::Zlib
        };
        decompress(compression, stored.get(if self.is_64 { 24 } else { 12 }..)?)
    }

    pub fn contents_of(&self, name: &str) -> Option<Bytes> {
        if let Some(section) = self.section(name) {
            return self.contents(section);
        }
        // The older way to compress, which Go used until 1.19.
        let compressed =
            self.contents(self.section(&format!(".zdebug{}", name.strip_prefix(".debug")?))?)?;
        decompress(Compression::Zlib, compressed.get(12..)?)
    }

    /// A file that was never linked may have several sections of one name.
    pub fn joined_contents_of(&self, name: &str) -> Vec<u8> {
        let mut joined = Vec::new();
        let mut end = 0;
        for section in self.sections.iter().filter(|it| self.name_of(it) == name.as_bytes()) {
            // Each byte of the file is taken once.
            if section.offset >= end {
                joined.extend_from_slice(&self.contents(section).unwrap_or_default());
                end = section.offset.saturating_add(section.len);
            }
        }
        joined
    }

    pub fn has_symtab(&self) -> bool {
        self.sections.iter().any(|section| section.kind == elf::SHT_SYMTAB)
    }

    pub fn has_dwarf(&self) -> bool {
        self.section(".debug_info").or_else(|| self.section(".zdebug_info")).is_some()
    }

    pub fn has_debug_frame(&self) -> bool {
        self.section(".debug_frame").or_else(|| self.section(".zdebug_frame")).is_some()
    }

    pub fn architecture(&self) -> Option<Architecture> {
        match self.machine {
            elf::EM_X86_64 => Some(Architecture::X86_64),
            elf::EM_AARCH64 => Some(Architecture::Arm64),
            _ => None,
        }
    }

    /// False for a file of debug information alone.
    pub fn has_code(&self) -> bool {
        self.code.is_empty() || self.code.iter().any(|section| section.kind != elf::SHT_NOBITS)
    }

    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// The address that the linker gave to the byte at this offset in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self.loads().find(|it| offset.wrapping_sub(it.offset) < it.file_len)?;
        Some(segment.address.wrapping_add(offset.wrapping_sub(segment.offset)))
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let segment = self.loads().find(|it| address.wrapping_sub(it.address) < it.file_len)?;
        segment.offset.checked_add(address.wrapping_sub(segment.address))
    }

    /// The bytes from this address to the end of its segment.
    pub fn loaded_at(&self, address: u64) -> Option<Bytes> {
        let segment = self.loads().find(|it| address.wrapping_sub(it.address) < it.file_len)?;
        let skipped = address.wrapping_sub(segment.address);
        self.bytes.part(segment.offset.checked_add(skipped)?, segment.file_len - skipped)
    }

    fn code_section(&self, address: u64) -> Option<&Section> {
        let after = self.code.partition_point(|section| section.address <= address);
        self.code[..after].last().filter(|section| section.holds(address))
    }

    /// A linker gives address 0 to what it discards, and no code is there.
    pub fn is_code(&self, address: u64) -> bool {
        address != 0 && self.code_section(address).is_some()
    }

    /// Where the code section that holds this address ends.
    pub fn section_end(&self, address: u64) -> u64 {
        self.code_section(address).map_or(address, |it| it.address.saturating_add(it.len))
    }
}

impl AsRef<[u8]> for Elf {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

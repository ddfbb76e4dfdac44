//! An ELF file of either width: its segments, sections and build id.

mod symbols;

use std::io;
use std::path::Path;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, elf};

use crate::files::{Bytes, open_regular};

#[derive(Debug, Clone, Copy)]
pub struct Segment {
    pub address: u64,
    pub offset: u64,
    pub len: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Section {
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub len: u64,
    pub link: u32,
}

#[derive(Clone)]
pub struct Elf {
    pub bytes: Bytes,
    pub is_64: bool,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
}

impl Elf {
    pub fn open(path: &Path) -> io::Result<Self> {
        let bytes = Bytes::map(&open_regular(path)?)?;
        Self::parse(bytes).ok_or_else(|| io::Error::other("it is not an ELF file"))
    }

    pub fn parse(bytes: Bytes) -> Option<Self> {
        match *bytes.get(4)? {
            elf::ELFCLASS64 => Self::parse_as::<elf::FileHeader64<Endianness>>(bytes),
            _ => Self::parse_as::<elf::FileHeader32<Endianness>>(bytes),
        }
    }

    fn parse_as<H: FileHeader<Endian = Endianness>>(bytes: Bytes) -> Option<Self> {
        let (data, e) = (&*bytes, Endianness::Little);
        let header = H::parse(data).ok().filter(|header| header.is_little_endian())?;
        let loads =
            header.program_headers(e, data).ok()?.iter().filter(|it| it.p_type(e) == elf::PT_LOAD);
        let segments = loads
            .map(|it| Segment {
                address: it.p_vaddr(e).into(),
                offset: it.p_offset(e).into(),
                len: it.p_filesz(e).into(),
            })
            .collect();
        let sections = header
            .section_headers(e, data)
            .unwrap_or_default()
            .iter()
            .map(|it| Section {
                kind: it.sh_type(e),
                flags: it.sh_flags(e).into(),
                address: it.sh_addr(e).into(),
                offset: it.sh_offset(e).into(),
                len: it.sh_size(e).into(),
                link: it.sh_link(e),
            })
            .collect();
        Some(Self { is_64: header.is_type_64(), segments, sections, bytes })
    }

    /// The address that the linker gave to the byte at this offset in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self.segments.iter().find(|it| offset.wrapping_sub(it.offset) < it.len)?;
        Some(segment.address.wrapping_add(offset.wrapping_sub(segment.offset)))
    }

    pub fn section_end(&self, address: u64) -> u64 {
        let loaded = self.sections.iter().filter(|it| it.flags & u64::from(elf::SHF_ALLOC) != 0);
        let holding = loaded.filter(|it| address.wrapping_sub(it.address) < it.len);
        holding.map(|it| it.address.saturating_add(it.len)).max().unwrap_or(address)
    }
}

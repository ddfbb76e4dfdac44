//! The parts of an ELF file that unwinding reads, in the addresses that the linker gave.

use std::ops::Range;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{CompressedData, CompressionFormat, LittleEndian, elf};

use crate::architecture::Architecture;
use crate::bytes::{Bytes, c_string, u32_at, u64_at};

const MOST_SEGMENTS: usize = 256;
const MOST_SECTIONS: usize = 1 << 12;
/// Far better compression than this is damage.
const BEST_COMPRESSION: u64 = 200;
const PLT_SECTIONS: [&[u8]; 4] = [b".plt", b".plt.sec", b".plt.got", b".iplt"];

pub(crate) struct Segment {
    pub kind: u32,
    executable: bool,
    pub address: u64,
    offset: u64,
    pub len: u64,
}

pub(crate) struct Section {
    name: u32,
    is_compressed: bool,
    pub address: u64,
    offset: u64,
    len: u64,
}

pub(crate) struct Elf {
    bytes: Bytes,
    /// `None` for one that cannot be unwound, as any of 32 bits.
    pub arch: Option<Architecture>,
    pub address_len: u8,
    pub entry: u64,
    pub segments: Vec<Segment>,
    /// Those whose contents are in the file.
    pub sections: Vec<Section>,
    section_names: Option<Bytes>,
    plt: Vec<Range<u64>>,
}

impl Elf {
    pub fn parse(bytes: Bytes) -> Option<Self> {
        let mut file = match *bytes.get(4)? {
            elf::ELFCLASS64 => Self::parse_as::<elf::FileHeader64<LittleEndian>>(bytes),
            _ => Self::parse_as::<elf::FileHeader32<LittleEndian>>(bytes),
        }?;
        let plt = PLT_SECTIONS.iter().filter_map(|name| file.section(name));
        file.plt = plt.map(|it| it.address..it.address.saturating_add(it.len)).collect();
        Some(file)
    }

    fn parse_as<H: FileHeader<Endian = LittleEndian>>(bytes: Bytes) -> Option<Self> {
        let (data, e) = (&*bytes, LittleEndian);
        let header = H::parse(data).ok().filter(|header| header.is_little_endian())?;
        let segments = header.program_headers(e, data).ok()?.iter().take(MOST_SEGMENTS);
        let segments = segments.map(|it| Segment {
            kind: it.p_type(e),
            executable: it.p_flags(e) & elf::PF_X != 0,
            address: it.p_vaddr(e).into(),
            offset: it.p_offset(e).into(),
            len: it.p_filesz(e).into(),
        });
        let headers = header.section_headers(e, data).unwrap_or_default();
        let names = header.shstrndx(e, data).ok().and_then(|index| headers.get(index as usize));
        let stored = headers.iter().take(MOST_SECTIONS).filter(|it| it.file_range(e).is_some());
        let sections = stored.map(|it| Section {
            name: it.sh_name(e),
            is_compressed: it.sh_flags(e).into() & u64::from(elf::SHF_COMPRESSED) != 0,
            address: it.sh_addr(e).into(),
            offset: it.sh_offset(e).into(),
            len: it.sh_size(e).into(),
        });
        Some(Self {
            arch: match (header.e_machine(e), header.is_type_64()) {
                (elf::EM_X86_64, true) => Some(Architecture::X86_64),
                (elf::EM_AARCH64, true) => Some(Architecture::Arm64),
                _ => None,
            },
            address_len: if header.is_type_64() { 8 } else { 4 },
            entry: header.e_entry(e).into(),
            segments: segments.collect(),
            sections: sections.collect(),
            section_names: names
                .and_then(|it| it.file_range(e))
                .and_then(|it| bytes.part(it.0, it.1)),
            plt: Vec::new(),
            bytes,
        })
    }

    pub fn section(&self, name: &[u8]) -> Option<&Section> {
        let names = self.section_names.as_deref()?;
        self.sections.iter().find(|it| c_string(names, it.name as usize) == name)
    }

    pub fn contents(&self, section: &Section) -> Option<Bytes> {
        let stored = self.bytes.part(section.offset, section.len)?;
        if !section.is_compressed {
            return Some(stored);
        }
        let format = match u32_at(&stored, 0)? {
            elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
            _ => CompressionFormat::Zlib,
        };
        decompress(format, stored.get(24..)?, u64_at(&stored, 8)?)
    }

    pub fn debug_frame(&self) -> Option<Bytes> {
        if let Some(section) = self.section(b".debug_frame") {
            return self.contents(section);
        }
        // The older way to compress, which Go used until 1.19.
        let stored = self.contents(self.section(b".zdebug_frame")?)?;
        decompress(CompressionFormat::Zlib, stored.get(12..)?, u64_at(&stored, 4)?.swap_bytes())
    }

    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    fn load_at(&self, address: u64) -> Option<&Segment> {
        self.loads().find(|it| address.wrapping_sub(it.address) < it.len)
    }

    /// The address of the byte at this offset in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self.loads().find(|it| offset.wrapping_sub(it.offset) < it.len)?;
        Some(segment.address.wrapping_add(offset.wrapping_sub(segment.offset)))
    }

    /// The bytes from this address to the end of its segment.
    pub fn loaded_at(&self, address: u64) -> Option<Bytes> {
        let segment = self.load_at(address)?;
        let skipped = address.wrapping_sub(segment.address);
        self.bytes.part(segment.offset.checked_add(skipped)?, segment.len - skipped)
    }

    /// The whole segment that holds this address, and the address's index in it.
    pub fn around(&self, address: u64) -> Option<(&[u8], usize)> {
        let segment = self.load_at(address)?;
        let bytes = self.bytes.get(segment.offset as usize..)?.get(..segment.len as usize)?;
        Some((bytes, address.wrapping_sub(segment.address) as usize))
    }

    /// The pointer at this address. Some linkers leave it to a relocation.
    pub fn pointer_at(&self, address: u64) -> Option<u64> {
        let stored = u64_at(&self.loaded_at(address)?, 0).filter(|pointer| *pointer != 0);
        stored.or_else(|| {
            let table = self.loaded_at(self.dynamic(elf::DT_RELA)?)?;
            let table = table.part(0, self.dynamic(elf::DT_RELASZ)?)?;
            u64_at(table.chunks(24).find(|entry| u64_at(entry, 0) == Some(address))?, 16)
        })
    }

    fn dynamic(&self, tag: u32) -> Option<u64> {
        let segment = self.segments.iter().find(|it| it.kind == elf::PT_DYNAMIC)?;
        let entries = self.bytes.part(segment.offset, segment.len)?;
        u64_at(entries.chunks(16).find(|entry| u64_at(entry, 0) == Some(tag.into()))?, 8)
    }

    /// A linker gives address 0 to what it discards, and no code is there.
    pub fn is_code(&self, address: u64) -> bool {
        address != 0 && self.load_at(address).is_some_and(|segment| segment.executable)
    }

    pub fn code_len(&self) -> u64 {
        self.loads().filter(|it| it.executable).fold(0, |sum, it| sum.saturating_add(it.len))
    }

    pub fn in_plt(&self, address: u64) -> bool {
        self.plt.iter().any(|section| section.contains(&address))
    }
}

fn decompress(format: CompressionFormat, data: &[u8], uncompressed_size: u64) -> Option<Bytes> {
    (uncompressed_size / BEST_COMPRESSION <= data.len() as u64).then_some(())?;
    let plain = CompressedData { format, data, uncompressed_size }.decompress().ok()?;
    Some(Bytes::new(plain.into_owned()))
}

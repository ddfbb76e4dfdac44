//! What finding an interpreter needs of a 64-bit ELF file. Every length is bounded.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::{LittleEndian as Le, Pod};

const LONGEST_PART: u64 = 64 << 20;

pub struct Elf<'a> {
    file: &'a File,
    segments: Vec<ProgramHeader64<Le>>,
    sections: Vec<SectionHeader64<Le>>,
    section_names: u16,
    symbols: Vec<Sym64<Le>>,
    names: Vec<u8>,
}

fn part<T: Pod>(file: &File, offset: u64, len: u64) -> Option<Vec<T>> {
    let mut bytes = vec![0; (len <= LONGEST_PART).then_some(len as usize)?];
    file.read_exact_at(&mut bytes, offset).ok()?;
    Some(object::slice_from_bytes(&bytes, bytes.len() / size_of::<T>()).ok()?.0.to_vec())
}

fn table<T: Pod>(file: &File, offset: u64, count: u16) -> Option<Vec<T>> {
    part(file, offset, u64::from(count) * size_of::<T>() as u64)
}

fn has_name(names: &[u8], at: u32, name: &str) -> bool {
    let rest = names.get(at as usize..).and_then(|rest| rest.strip_prefix(name.as_bytes()));
    rest.is_some_and(|rest| rest.first() == Some(&0))
}

impl<'a> Elf<'a> {
    pub fn open(file: &'a File) -> Option<Self> {
        let header: FileHeader64<Le> = table(file, 0, 1)?.pop()?;
        let ident = header.e_ident;
        if (ident.magic, ident.class, ident.data)
            != (elf::ELFMAG, elf::ELFCLASS64, elf::ELFDATA2LSB)
        {
            return None;
        }
        let mut elf = Self {
            file,
            segments: table(file, header.e_phoff.get(Le), header.e_phnum.get(Le))?,
            sections: table(file, header.e_shoff.get(Le), header.e_shnum.get(Le))?,
            section_names: header.e_shstrndx.get(Le),
            symbols: Vec::new(),
            names: Vec::new(),
        };
        (elf.symbols, elf.names) = elf.symbol_table(elf::SHT_DYNSYM).unwrap_or_default();
        Some(elf)
    }

    fn section<T: Pod>(&self, section: &SectionHeader64<Le>) -> Option<Vec<T>> {
        part(self.file, section.sh_offset.get(Le), section.sh_size.get(Le))
    }

    fn symbol_table(&self, kind: u32) -> Option<(Vec<Sym64<Le>>, Vec<u8>)> {
        let symbols = self.sections.iter().find(|it| it.sh_type.get(Le) == kind)?;
        let names = self.sections.get(symbols.sh_link.get(Le) as usize)?;
        Some((self.section(symbols)?, self.section(names)?))
    }

    /// Looks up names in the full table from now on, if there is one. At first, only those that
    /// are exported are known.
    pub fn use_all_symbols(&mut self) {
        if let Some(table) = self.symbol_table(elf::SHT_SYMTAB) {
            (self.symbols, self.names) = table;
        }
    }

    pub fn has_section(&self, name: &str) -> bool {
        let names = self.sections.get(usize::from(self.section_names));
        let names = names.and_then(|it| self.section(it)).unwrap_or_default();
        self.sections.iter().any(|it| has_name(&names, it.sh_name.get(Le), name))
    }

    /// The addresses of a symbol that the file defines.
    pub fn symbol(&self, name: &str) -> Option<Range<u64>> {
        let mut defined = self.symbols.iter().filter(|it| it.st_shndx.get(Le) != elf::SHN_UNDEF);
        let found = defined.find(|it| has_name(&self.names, it.st_name.get(Le), name))?;
        let start = found.st_value.get(Le);
        Some(start..start.checked_add(found.st_size.get(Le))?)
    }

    fn loaded(&self) -> impl Iterator<Item = &ProgramHeader64<Le>> {
        self.segments.iter().filter(|it| it.p_type.get(Le) == elf::PT_LOAD)
    }

    /// What the file has for these addresses.
    pub fn bytes(&self, at: Range<u64>) -> Option<Vec<u8>> {
        self.loaded().find_map(|segment| {
            let skipped = at.start.checked_sub(segment.p_vaddr.get(Le))?;
            let len = at.end.checked_sub(at.start)?;
            (skipped.checked_add(len)? <= segment.p_filesz.get(Le)).then_some(())?;
            part(self.file, segment.p_offset.get(Le).checked_add(skipped)?, len)
        })
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes(address..address.checked_add(8)?)?.first_chunk()?))
    }

    /// Each segment of code: its addresses, and its offset in the file.
    pub fn code(&self) -> Vec<(Range<u64>, u64)> {
        let code = self.loaded().filter(|it| it.p_flags.get(Le) & elf::PF_X != 0);
        let place = |it: &ProgramHeader64<Le>| {
            let start = it.p_vaddr.get(Le);
            (start..start.saturating_add(it.p_filesz.get(Le)), it.p_offset.get(Le))
        };
        code.map(place).collect()
    }

    /// Where each function starts, in ascending order, by the index of the unwind table.
    pub fn function_starts(&self) -> Option<Vec<u64>> {
        /// Version 1, with the encodings that linkers use.
        const USUAL: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        let index = self.segments.iter().find(|it| it.p_type.get(Le) == elf::PT_GNU_EH_FRAME)?;
        let bytes: Vec<u8> = part(self.file, index.p_offset.get(Le), index.p_filesz.get(Le))?;
        let entries = bytes.strip_prefix(&USUAL)?.get(8..)?.as_chunks().0.iter().step_by(2);
        let base = index.p_vaddr.get(Le);
        Some(entries.map(|&it| base.wrapping_add_signed(i32::from_le_bytes(it).into())).collect())
    }
}

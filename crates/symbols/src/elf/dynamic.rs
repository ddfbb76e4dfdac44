//! Sections for a file that has lost their headers, made from what the dynamic linker reads.

use object::elf;

use super::{Elf, Section};
use crate::files::{u32_at, u64_at};

/// Indexes among the made sections, of which the first is empty, as in a file.
const NAMES: u32 = 1;
const SYMBOLS: u32 = 2;
/// The dynamic linker keeps the first words of the table of slots for itself.
const RESERVED_SLOTS: u64 = 3;

impl Elf {
    pub(super) fn make_sections(&mut self) {
        let tables = self.dynamic_tables().into_iter().flatten();
        let code = self.loads().filter(|it| it.executable).map(|it| Section {
            kind: elf::SHT_PROGBITS,
            flags: (elf::SHF_ALLOC | elf::SHF_EXECINSTR).into(),
            address: it.address,
            offset: it.offset,
            len: it.file_len,
            ..Section::default()
        });
        self.sections = [Section::default()].into_iter().chain(tables).chain(code).collect();
        self.has_headers = false;
    }

    fn dynamic_tables(&self) -> Option<Vec<Section>> {
        let table = |kind, tag, len, link| {
            let address = self.dynamic(tag)?;
            let segment = self.loads().find(|it| address.wrapping_sub(it.address) < it.file_len)?;
            let offset = segment.offset.checked_add(address - segment.address)?;
            let flags = elf::SHF_ALLOC.into();
            Some(Section { kind, flags, address, offset, len, link, ..Section::default() })
        };
        let symbols_len = self.symbol_count()? * if self.is_64 { 24 } else { 16 };
        let mut tables = vec![
            table(elf::SHT_STRTAB, elf::DT_STRTAB, self.dynamic(elf::DT_STRSZ)?, 0)?,
            table(elf::SHT_DYNSYM, elf::DT_SYMTAB, symbols_len, NAMES)?,
        ];
        for (tag, len) in [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_JMPREL, elf::DT_PLTRELSZ)] {
            tables
                .extend(self.dynamic(len).and_then(|len| table(elf::SHT_RELA, tag, len, SYMBOLS)));
        }
        Some(tables)
    }

    /// The value of a tag of `PT_DYNAMIC`.
    fn dynamic(&self, tag: u32) -> Option<u64> {
        let segment = self.segments.iter().find(|it| it.kind == elf::PT_DYNAMIC)?;
        let bytes = self.bytes.part(segment.offset, segment.file_len)?;
        let entries = bytes.chunks(if self.is_64 { 16 } else { 8 }).map_while(|entry| {
            let value = if self.is_64 { u64_at(entry, 8)? } else { u32_at(entry, 4)?.into() };
            Some((u32_at(entry, 0).filter(|tag| *tag != elf::DT_NULL)?, value))
        });
        entries.filter(|entry| entry.0 == tag).map(|entry| entry.1).next()
    }

    /// Only the hash tables tell. GNU's leaves out the undefined symbols, which come first.
    fn symbol_count(&self) -> Option<u64> {
        if let Some(table) = self.dynamic(elf::DT_HASH) {
            return u32_at(&self.loaded_at(table)?, 4).map(u64::from);
        }
        let table = self.loaded_at(self.dynamic(elf::DT_GNU_HASH)?)?;
        let word = |index: usize| u32_at(&table, index * 4).map(|word| word as usize);
        let (bucket_count, first_hashed) = (word(0)?, word(1)?);
        let buckets = 4 + word(2)? * if self.is_64 { 2 } else { 1 };
        let chains = buckets + bucket_count;
        let mut last = (buckets..chains).map_while(word).max()?;
        if last < first_hashed {
            // Nothing is exported, and the names follow the symbols.
            let len = self.dynamic(elf::DT_STRTAB)?.checked_sub(self.dynamic(elf::DT_SYMTAB)?)?;
            return Some(len / if self.is_64 { 24 } else { 16 });
        }
        // The lowest bit ends a chain.
        while word(chains + last - first_hashed)? & 1 == 0 {
            last += 1;
        }
        Some(last as u64 + 1)
    }

    /// Whether only a stub of the PLT jumps through the slot at this address.
    pub(super) fn is_slot_of_stub(&self, slot: u64) -> bool {
        let table = self.dynamic(elf::DT_PLTGOT).zip(self.dynamic(elf::DT_PLTRELSZ));
        table.is_some_and(|(start, relocations_len)| {
            slot.wrapping_sub(start) / 8 < RESERVED_SLOTS + relocations_len / 24
        })
    }
}

//! Reads `.symtab` and `.dynsym`.

use object::read::elf::Sym;
use object::{Endianness, elf};

use super::Elf;
use crate::table::{Binding, Entry, Kind, Table};

impl Elf {
    pub fn add_symbols(&self, kind: u32, table: &mut Table) -> Option<()> {
        match self.is_64 {
            true => self.add_symbols_as::<elf::Sym64<Endianness>>(kind, table),
            false => self.add_symbols_as::<elf::Sym32<Endianness>>(kind, table),
        }
    }

    fn add_symbols_as<S: Sym<Endian = Endianness>>(
        &self,
        kind: u32,
        table: &mut Table,
    ) -> Option<()> {
        let e = Endianness::Little;
        let section = self.sections.iter().find(|it| it.kind == kind)?;
        let names = self.sections.get(section.link as usize)?;
        let strings = table.add_strings(self.bytes.part(names.offset, names.len)?);
        let bytes = self.bytes.part(section.offset, section.len)?;
        for symbol in object::pod::slice_from_all_bytes::<S>(&bytes).ok()? {
            let kind = match symbol.st_type() {
                elf::STT_FUNC | elf::STT_GNU_IFUNC => Kind::Typed,
                _ => continue,
            };
            let binding = match symbol.st_bind() {
                elf::STB_GLOBAL => Binding::Global,
                elf::STB_WEAK => Binding::Weak,
                _ => Binding::Local,
            };
            if !symbol.is_undefined(e) {
                let (start, len) = (symbol.st_value(e).into(), symbol.st_size(e).into() as u32);
                table.push(Entry { start, len, name: symbol.st_name(e), strings, binding, kind });
            }
        }
        Some(())
    }
}

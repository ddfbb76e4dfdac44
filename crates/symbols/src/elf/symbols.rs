//! Reads `.symtab` and `.dynsym`.

use object::read::elf::Sym;
use object::{Endianness, elf};

use super::Elf;
use crate::symbol_table::{Binding, Entry, SymbolTable};

impl Elf {
    /// Adds the symbols of code from the table of this kind, if there is one.
    pub fn add_symbols(&self, kind: u32, table: &mut SymbolTable) {
        match self.is_64 {
            true => self.add_symbols_as::<elf::Sym64<Endianness>>(kind, table),
            false => self.add_symbols_as::<elf::Sym32<Endianness>>(kind, table),
        };
    }

    /// Whether the code at this address only chooses a function, in a 64-bit file.
    pub fn is_ifunc(&self, address: u64) -> bool {
        let tables =
            self.sections.iter().filter(|it| matches!(it.kind, elf::SHT_SYMTAB | elf::SHT_DYNSYM));
        tables.filter_map(|table| self.contents(table)).any(|bytes| {
            let symbols = object::pod::slice_from_all_bytes::<elf::Sym64<Endianness>>(&bytes);
            let mut ifuncs =
                symbols.into_iter().flatten().filter(|it| it.st_type() == elf::STT_GNU_IFUNC);
            ifuncs.any(|symbol| symbol.st_value(Endianness::Little) == address)
        })
    }

    fn add_symbols_as<S: Sym<Endian = Endianness>>(
        &self,
        kind: u32,
        table: &mut SymbolTable,
    ) -> Option<()> {
        let e = Endianness::Little;
        let section = self.sections.iter().find(|it| it.kind == kind)?;
        let names = self.contents(self.sections.get(section.link as usize)?)?;
        let (strings, symbols) = (table.add_strings(names.clone()), self.contents(section)?);
        for symbol in object::pod::slice_from_all_bytes::<S>(&symbols).ok()? {
            let home = match self.has_headers {
                true => self.sections.get(usize::from(symbol.st_shndx(e))),
                // A segment of code may hold constants too.
                false if symbol.is_undefined(e) || symbol.st_type() == elf::STT_OBJECT => None,
                false => self.code_section(symbol.st_value(e).into()),
            };
            let Some(home) = home.filter(|it| it.has(elf::SHF_EXECINSTR)) else { continue };
            let name = symbol.st_name(e);
            let hidden = matches!(symbol.st_visibility(), elf::STV_HIDDEN | elf::STV_INTERNAL);
            let typed = match symbol.st_type() {
                _ if name == 0 => continue,
                elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_OBJECT => true,
                // On Arm, `$x` and its like only mark where code and data begin.
                elf::STT_NOTYPE if !hidden && names.get(name as usize) != Some(&b'$') => false,
                _ => continue,
            };
            let binding = match symbol.st_bind() {
                elf::STB_GLOBAL => Binding::Global,
                elf::STB_WEAK => Binding::Weak,
                _ => Binding::Local,
            };
            let mut start: u64 = symbol.st_value(e).into();
            if self.relocatable {
                start = start.wrapping_add(home.address);
            }
            if self.machine == elf::EM_ARM {
                // The lowest bit says that the function is Thumb code.
                start &= !1;
            }
            let len = u32::try_from(symbol.st_size(e).into()).unwrap_or(u32::MAX);
            table.push(Entry { start, len, name, strings, binding, typed });
        }
        Some(())
    }
}

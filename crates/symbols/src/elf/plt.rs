//! Names the stubs through which calls leave a binary, by decoding the slot that each jumps through.

use object::elf;

use super::{Elf, Section};
use crate::files::{c_string, u32_at, u64_at};

pub struct Stub {
    pub start: u64,
    pub len: u64,
    pub target: StubTarget,
}

pub enum StubTarget {
    Named(Vec<u8>),
    /// Whatever the function at this address chose when the program started.
    Ifunc(u64),
    /// The code that calls the dynamic linker.
    Linker,
}

pub const SECTIONS: [&[u8]; 4] = [b".plt", b".plt.sec", b".plt.got", b".iplt"];
const RELOCATION_LEN: usize = 24;
const SYMBOL_LEN: usize = 24;

impl Elf {
    fn plt_section(&self, address: u64) -> Option<&Section> {
        self.code_section(address).filter(|section| match self.has_headers {
            true => section.is_plt,
            false => self
                .decode(section, address)
                .is_some_and(|(_, _, slot)| slot.is_some_and(|slot| self.is_slot_of_stub(slot))),
        })
    }

    pub fn in_plt(&self, address: u64) -> bool {
        self.plt_section(address).is_some()
    }

    fn decode(&self, section: &Section, address: u64) -> Decoded {
        let (code, at) = (self.contents(section)?, address.wrapping_sub(section.address) as usize);
        match self.machine {
            elf::EM_X86_64 if self.is_64 => x86_stub(section, &code, at),
            elf::EM_AARCH64 if self.is_64 => arm_stub(section, &code, at),
            _ => None,
        }
    }

    pub fn stub(&self, address: u64) -> Option<Stub> {
        let section = self.plt_section(address)?;
        let (start, len, slot) = self.decode(section, address)?;
        let target = slot.and_then(|slot| self.slot_target(slot)).unwrap_or(StubTarget::Linker);
        Some(Stub { start: section.address.wrapping_add(start as u64), len: len as u64, target })
    }

    /// What the dynamic linker's relocations put at `address`: the table, symbol and addend.
    fn relocation(&self, address: u64) -> Option<(&Section, usize, u64)> {
        // Those for calls come last, after what may be megabytes of others.
        let tables = self
            .sections
            .iter()
            .rev()
            .filter(|it| it.kind == elf::SHT_RELA && it.has(elf::SHF_ALLOC));
        tables.take(4).find_map(|table| {
            let bytes = self.contents(table)?;
            let entry = bytes
                .as_chunks::<RELOCATION_LEN>()
                .0
                .iter()
                .rfind(|it| u64_at(*it, 0) == Some(address))?;
            Some((table, u32_at(entry, 12)? as usize, u64_at(entry, 16)?))
        })
    }

    fn slot_target(&self, slot: u64) -> Option<StubTarget> {
        let (table, symbol, addend) = self.relocation(slot)?;
        if symbol == 0 {
            return Some(StubTarget::Ifunc(addend));
        }
        let symbols = self.sections.get(table.link as usize)?;
        let name = u32_at(&self.contents(symbols)?, symbol * SYMBOL_LEN)?;
        let names = self.contents(self.sections.get(symbols.link as usize)?)?;
        Some(StubTarget::Named(c_string(&names, name as usize).to_vec()))
    }
}

/// The start and length of the stub that holds `at`, and the address of its slot.
type Decoded = Option<(usize, usize, Option<u64>)>;

fn x86_stub(section: &Section, code: &[u8], at: usize) -> Decoded {
    const JUMP: [u8; 2] = [0xff, 0x25];
    let short = code.starts_with(&JUMP) && code.get(6..8) == Some(&[0x66, 0x90]);
    let len = if short || section.entry_len == 8 { 8 } else { 16 };
    let start = at - at % len;
    let stub = code.get(start..start + len)?;
    let slot = stub.windows(2).position(|it| it == JUMP).and_then(|jump| {
        let next = section.address.wrapping_add((start + jump + 6) as u64);
        Some(next.wrapping_add_signed((u32_at(stub, jump + 2)? as i32).into()))
    });
    Some((start, len, slot))
}

fn arm_stub(section: &Section, code: &[u8], at: usize) -> Decoded {
    const BTI: u32 = 0xd503_245f;
    const LONGEST: usize = 32;
    let is_adrp =
        |at: usize| u32_at(code, at).is_some_and(|word| word & 0x9f00_001f == 0x9000_0010);
    let is_bti = |at: usize| u32_at(code, at) == Some(BTI);
    let begins = |at: &usize| is_bti(*at) || is_adrp(*at) && !(*at >= 4 && is_bti(at - 4));
    let start =
        (0..=at / 4).rev().take(LONGEST / 4).map(|word| word * 4).find(begins).unwrap_or(at & !3);
    let end = (start + 4..code.len()).step_by(4).take(LONGEST / 4).find(begins);
    let adrp = start + if is_bti(start) { 4 } else { 0 };
    let slot = u32_at(code, adrp).zip(u32_at(code, adrp + 4)).filter(|_| is_adrp(adrp)).map(
        |(page, load)| {
            let pages = ((page >> 5 & 0x7ffff) << 2 | page >> 29 & 3) << 11;
            let base = section.address.wrapping_add(adrp as u64) & !0xfff;
            base.wrapping_add_signed(
                (i64::from(pages as i32) << 1) + i64::from(load >> 10 & 0xfff) * 8,
            )
        },
    );
    Some((start, end.unwrap_or(code.len().min(start + LONGEST)).checked_sub(start)?, slot))
}

//! USDT markers, from the notes that `sys/sdt.h` leaves in a binary.

use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;
use perfdata::text;

use crate::elf::Elf;
use crate::files::u64_at;

const NT_STAPSDT: u32 = 3;

/// One place of a marker, which may have several.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Marker {
    pub provider: String,
    pub name: String,
    /// As the assembler spells them, such as `8@%rdi -4@%esi`.
    pub arguments: String,
    pub offset: u64,
    /// The counter that must be above 0 for the program to reach the marker, or 0.
    pub semaphore: u64,
}

impl Marker {
    /// DTrace spells `__` as `-`.
    pub(super) fn answers_to(&self, name: &str) -> bool {
        let (provider, name) = name.split_once('.').unwrap_or((&self.provider, name));
        provider == self.provider && name.replace('-', "__") == self.name.replace('-', "__")
    }
}

pub fn all(elf: &Elf) -> Vec<Marker> {
    let notes = elf.contents_of(".note.stapsdt").unwrap_or_default();
    let notes = NoteIterator::<FileHeader64<LittleEndian>>::new(LittleEndian, 4, &notes);
    let notes = notes.into_iter().flatten().map_while(Result::ok);
    let own = notes.filter(|it| it.name() == b"stapsdt" && it.n_type(LittleEndian) == NT_STAPSDT);
    own.filter_map(|note| parse(elf, note.desc())).collect()
}

fn parse(elf: &Elf, note: &[u8]) -> Option<Marker> {
    let (address, base, semaphore) = (u64_at(note, 0)?, u64_at(note, 8)?, u64_at(note, 16)?);
    // A tool that moves sections after linking leaves the notes as they were.
    let moved = elf.section(".stapsdt.base").map_or(0, |it| it.address.wrapping_sub(base));
    let address = Some(address.wrapping_add(moved)).filter(|it| elf.is_code(*it))?;
    let mut texts = note.get(24..)?.split(|&byte| byte == 0).map(text::from_bytes);
    Some(Marker {
        provider: texts.next()?.into_owned(),
        name: texts.next()?.into_owned(),
        arguments: texts.next().unwrap_or_default().into_owned(),
        offset: elf.offset_of(address)?,
        semaphore: if semaphore == 0 { 0 } else { elf.offset_of(semaphore.wrapping_add(moved))? },
    })
}

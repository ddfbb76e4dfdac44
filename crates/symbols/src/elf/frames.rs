//! The entries of `.eh_frame` and `.debug_frame`. Stripping leaves the first, and with it the bounds
//! of each function.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, UnwindSection,
};
use object::elf::PT_GNU_EH_FRAME;

use super::Elf;
use crate::files::Bytes;

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;

pub struct FrameTable {
    pub bytes: Bytes,
    pub bases: BaseAddresses,
    pub is_eh_frame: bool,
    address_len: u8,
    /// The start of each function and the offset of its entry, sorted.
    index: Vec<(u64, usize)>,
}

impl FrameTable {
    pub fn eh_frame(elf: &Elf) -> Option<Self> {
        Self::by_linkers_index(elf).filter(|_| elf.has_code()).or_else(|| {
            let section = elf.section(".eh_frame")?;
            let bases = BaseAddresses::default().set_eh_frame(section.address);
            Some(Self::new(elf, elf.contents(section)?, bases, true).indexed(elf))
        })
    }

    pub fn debug_frame(elf: &Elf) -> Option<Self> {
        let bytes = elf.contents_of(".debug_frame")?;
        Some(Self::new(elf, bytes, BaseAddresses::default(), false).indexed(elf))
    }

    fn new(elf: &Elf, bytes: Bytes, bases: BaseAddresses, is_eh_frame: bool) -> Self {
        let address_len = if elf.is_64 { 8 } else { 4 };
        Self { bytes, bases, is_eh_frame, address_len, index: Vec::new() }
    }

    fn by_linkers_index(elf: &Elf) -> Option<Self> {
        let address = elf.segments.iter().find(|it| it.kind == PT_GNU_EH_FRAME)?.address;
        let (header, bases) =
            (elf.loaded_at(address)?, BaseAddresses::default().set_eh_frame_hdr(address));
        let header = EhFrameHdr::new(&header, LittleEndian).parse(&bases, 8).ok()?;
        let (start, listed) = (header.eh_frame_ptr().direct().ok()?, header.table()?);
        let mut table =
            Self::new(elf, elf.loaded_at(start)?, bases.clone().set_eh_frame(start), true);
        let mut entries = listed.iter(&bases);
        while let Ok(Some((function, entry))) = entries.next() {
            let offset = entry.direct().ok()?.checked_sub(start)?;
            table.index.push((function.direct().ok()?, offset as usize));
        }
        Some(table)
    }

    fn indexed(mut self, elf: &Elf) -> Self {
        self.index = match self.is_eh_frame {
            true => starts(&self.as_eh_frame(), &self.bases),
            false => starts(&self.as_debug_frame(), &self.bases),
        };
        // Functions that the linker discarded keep their entries, at address 0.
        self.index.retain(|(start, _)| elf.is_code(*start));
        self.index.sort_unstable();
        self
    }

    pub fn as_eh_frame(&self) -> EhFrame<Slice<'_>> {
        let mut section = EhFrame::new(&self.bytes, LittleEndian);
        section.set_address_size(self.address_len);
        section
    }

    pub fn as_debug_frame(&self) -> DebugFrame<Slice<'_>> {
        let mut section = DebugFrame::new(&self.bytes, LittleEndian);
        section.set_address_size(self.address_len);
        section
    }

    fn first_after(&self, address: u64) -> usize {
        self.index.partition_point(|(start, _)| *start <= address)
    }

    /// The entry that holds `address`. `section` is this table's own.
    pub fn entry<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        address: u64,
    ) -> Option<FrameDescriptionEntry<Slice<'a>>> {
        let offset = self.index[..self.first_after(address)].last()?.1;
        let entry = section.fde_from_offset(&self.bases, offset.into(), S::cie_from_offset);
        entry.ok().filter(|entry| entry.contains(address))
    }

    /// The bounds of the function that holds `address`.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        let entry = match self.is_eh_frame {
            true => self.entry(&self.as_eh_frame(), address),
            false => self.entry(&self.as_debug_frame(), address),
        }?;
        Some(entry.initial_address()..entry.end_address())
    }

    /// Where the first function after `address` starts.
    pub fn next_start(&self, address: u64) -> Option<u64> {
        Some(self.index.get(self.first_after(address))?.0)
    }
}

fn starts<'a, S: UnwindSection<Slice<'a>>>(
    section: &S,
    bases: &BaseAddresses,
) -> Vec<(u64, usize)> {
    let (mut entries, mut starts) = (section.entries(bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(entry) = entry
            && let Ok(entry) = entry.parse(S::cie_from_offset)
        {
            starts.push((entry.initial_address(), entry.offset()));
        }
    }
    starts
}

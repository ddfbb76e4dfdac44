//! The entries of `.eh_frame` and `.debug_frame`. Stripping leaves the first, and with it the bounds
//! of each function.

use std::ops::Range;

use gimli::{
    BaseAddresses, CallFrameInstruction, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice,
    FrameDescriptionEntry, LittleEndian, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection, Vendor,
};
use object::elf::PT_GNU_EH_FRAME;

use crate::architecture::{Architecture, REGISTERS};
use crate::bytes::{Bytes, u32_at};
use crate::elf::Elf;
use crate::rule::{Cfa, Row, RowKind, Saved, Step};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// The version and the encodings of `.eh_frame_hdr` that every linker writes: offsets of 32 bits.
const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

/// In the addresses that the linker gave.
pub struct FrameTable {
    bytes: Bytes,
    /// `None` for `.debug_frame`.
    address: Option<u64>,
    address_len: u8,
    index: Index,
}

/// The start of each function and where its entry is, sorted.
enum Index {
    /// The linker's, which is searched where it lies. Its offsets count from `base`.
    Header {
        pairs: Bytes,
        base: u64,
    },
    Read(Vec<(u64, usize)>),
}

/// Evaluates `$body` with the table as gimli's type for its section.
macro_rules! with_section {
    ($table:expr, |$section:ident| $body:expr) => {
        match $table.address {
            Some(_) => with_section!($table, EhFrame, $section, $body),
            None => with_section!($table, DebugFrame, $section, $body),
        }
    };
    ($table:expr, $kind:ident, $section:ident, $body:expr) => {{
        let mut $section = $kind::new(&$table.bytes, LittleEndian);
        $section.set_address_size($table.address_len);
        // This allows the instruction that says a return address is signed.
        $section.set_vendor(Vendor::AArch64);
        $body
    }};
}

fn relative(base: u64, offset: u32) -> u64 {
    base.wrapping_add_signed((offset as i32).into())
}

impl FrameTable {
    pub(crate) fn eh_frame(elf: &Elf) -> Option<Self> {
        Self::by_header(elf).or_else(|| {
            let section = elf.section(b".eh_frame")?;
            Some(Self::read(elf.contents(section)?, Some(section.address), elf))
        })
    }

    fn by_header(elf: &Elf) -> Option<Self> {
        let base = elf.segments.iter().find(|it| it.kind == PT_GNU_EH_FRAME)?.address;
        let header = elf.loaded_at(base).filter(|it| it.starts_with(&USUAL_HEADER))?;
        let address = relative(base.wrapping_add(4), u32_at(&header, 4)?);
        let pairs = header.part(12, u64::from(u32_at(&header, 8)?) * 8)?;
        Some(Self {
            bytes: elf.loaded_at(address)?,
            address: Some(address),
            address_len: elf.address_len,
            index: Index::Header { pairs, base },
        })
    }

    /// Reads every entry, but for those of functions that the linker discarded from `elf`.
    pub(crate) fn read(bytes: Bytes, address: Option<u64>, elf: &Elf) -> Self {
        let (address_len, index) = (elf.address_len, Index::Read(Vec::new()));
        let table = Self { bytes, address, address_len, index };
        let mut index = with_section!(table, |section| starts(&section, &table.bases()));
        index.retain(|(start, _)| elf.is_code(*start));
        index.sort_unstable();
        Self { index: Index::Read(index), ..table }
    }

    fn bases(&self) -> BaseAddresses {
        BaseAddresses::default().set_eh_frame(self.address.unwrap_or(0))
    }

    /// The last function that starts at or before `address`, and the first after it.
    fn neighbours(&self, address: u64) -> [Option<(u64, usize)>; 2] {
        match &self.index {
            Index::Header { pairs, base } => {
                let pairs = pairs.as_chunks::<8>().0;
                let word = |pair: &[u8; 8], at| relative(*base, u32_at(pair, at).unwrap_or(0));
                let after = pairs.partition_point(|pair| word(pair, 0) <= address);
                [after.wrapping_sub(1), after].map(|index| {
                    let pair = pairs.get(index)?;
                    Some((word(pair, 0), word(pair, 4).checked_sub(self.address?)? as usize))
                })
            }
            Index::Read(all) => {
                let after = all.partition_point(|(start, _)| *start <= address);
                [after.wrapping_sub(1), after].map(|index| all.get(index).copied())
            }
        }
    }

    /// Where the last function at or before `address` starts.
    pub fn last_start(&self, address: u64) -> Option<u64> {
        Some(self.neighbours(address)[0]?.0).filter(|start| *start <= address)
    }

    /// Where the first function after `address` starts.
    pub fn next_start(&self, address: u64) -> Option<u64> {
        Some(self.neighbours(address)[1]?.0).filter(|start| *start > address)
    }

    /// The bounds of the function that holds `address`.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        let entry = with_section!(self, |section| self.entry(&section, address))?;
        Some(entry.initial_address()..entry.end_address())
    }

    pub(crate) fn step(&self, arch: Architecture, address: u64) -> Option<Step> {
        with_section!(self, |section| self.step_in(&section, arch, address))
    }

    fn entry<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        address: u64,
    ) -> Option<FrameDescriptionEntry<Slice<'a>>> {
        let offset = self.neighbours(address)[0]?.1;
        let entry = section.fde_from_offset(&self.bases(), offset.into(), S::cie_from_offset);
        entry.ok().filter(|entry| entry.contains(address))
    }

    fn step_in<'a>(
        &self,
        section: &impl UnwindSection<Slice<'a>>,
        arch: Architecture,
        address: u64,
    ) -> Option<Step> {
        let (entry, bases) = (self.entry(section, address)?, self.bases());
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(section, &bases, &mut context, address).ok()?;
        let code = |it: &UnwindExpression<usize>| Some(it.get(section).ok()?.0.slice().into());
        let saved = |rule: &RegisterRule<usize>| match rule {
            RegisterRule::Offset(offset) => Some(Saved::At(*offset)),
            RegisterRule::ValOffset(offset) => Some(Saved::Is(*offset)),
            RegisterRule::Register(other) => Some(Saved::InRegister(other.0.into())),
            RegisterRule::Expression(expression) => code(expression).map(Saved::AtExpression),
            RegisterRule::ValExpression(expression) => code(expression).map(Saved::IsExpression),
            _ => None,
        };

        // gimli's row does not tell a register that is undefined from one that was never named.
        let (column, ra) = (entry.cie().return_address_register(), arch.return_address());
        let is_undefined = || {
            let both =
                [entry.cie().instructions(section, &bases), entry.instructions(section, &bases)];
            let mut all =
                both.into_iter().flat_map(|mut it| std::iter::from_fn(move || it.next().ok()?));
            all.any(|it| it == CallFrameInstruction::Undefined { register: column })
        };
        let return_address = match saved(&row.register(column)) {
            None if is_undefined() => return Some(Step::Entry),
            None if usize::from(column.0) != ra => Some(Saved::InRegister(column.0.into())),
            found => found,
        };

        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::Register(register.0.into(), *offset)
            }
            CfaRule::Expression(expression) => Cfa::Expression(code(expression)?),
        };
        let others = row.registers().filter_map(|(register, rule)| {
            let number = Some(usize::from(register.0)).filter(|it| *it < REGISTERS && *it != ra);
            number.zip(saved(rule))
        });
        let kind = if entry.is_signal_trampoline() { RowKind::Signal } else { RowKind::Call };
        Some(Step::Row(Row::new(arch, kind, cfa, others.chain(return_address.map(|it| (ra, it))))))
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

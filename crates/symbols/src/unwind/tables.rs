//! Reads unwind rules from `.eh_frame` and `.debug_frame`.

use gimli::{CfaRule, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Vendor};
use object::elf::EM_AARCH64;

use super::Arch;
use super::rules::{Base, REGISTERS, Row, Rule, Saved};
use crate::binary::Binary;
use crate::elf::{Elf, FrameTable, Slice};
use crate::files::u64_at;
use crate::search::Search;

/// `mov x8, #139; svc #0`
const ARM_SIGNAL_RETURN: u64 = 0xd400_0001_d280_1168;
/// Where arm64's signal frame has the registers: after a `siginfo` and the start of a `ucontext`.
const ARM_SIGNAL_REGISTERS: i64 = 128 + 176 + 8;
const LONGEST_LEAF: u64 = 16 << 10;

#[derive(Default)]
pub struct Tables {
    debug_frame: Option<Option<FrameTable>>,
}

impl Tables {
    pub fn rule(&mut self, address: u64, binary: &mut Binary, search: &mut Search) -> Rule {
        let arch = if binary.elf.machine == EM_AARCH64 { Arch::Arm64 } else { Arch::X86_64 };
        let row = arm_signal_return(&binary.elf, address)
            .or_else(|| row_in(binary.frame_table()?, address, arch))
            .or_else(|| binary.elf.in_plt(address).then(|| at_entry(arch)))
            .or_else(|| {
                let table = self.debug_frame.get_or_insert_with(|| debug_frame(binary, search));
                row_in(table.as_ref()?, address, arch)
            });
        let row = row.or_else(|| arm_leaf(binary, address, search).map(|()| at_entry(arch)));
        row.map_or(Rule::FramePointer, Rule::Table)
    }
}

/// The rule for code that has not touched the stack since it was called.
fn at_entry(arch: Arch) -> Row {
    match arch {
        Arch::X86_64 => x86_frame(8),
        Arch::Arm64 => Row {
            base: Base::Register(arch.stack_pointer(), 0),
            saved: Box::default(),
            signal: false,
        },
    }
}

/// The rule for a frame of this size that holds nothing but its return address.
pub fn x86_frame(len: i64) -> Row {
    let saved = [(Arch::X86_64.return_address() as u8, Saved::At(-8))].into();
    Row { base: Base::Register(Arch::X86_64.stack_pointer(), len), saved, signal: false }
}

/// Whether this is an arm64 function that makes no call and no frame, as those of the vDSO are,
/// which has no table.
fn arm_leaf(binary: &mut Binary, address: u64, search: &mut Search) -> Option<()> {
    /// The masks and values of `bl`, `blr`, `blraa`, two forms of `sub sp`, and two of a push.
    const MAKES_FRAME: [(u32, u32); 7] = [
        (0xfc00_0000, 0x9400_0000),
        (0xffff_fc1f, 0xd63f_0000),
        (0xfeff_f800, 0xd63f_0800),
        (0xff80_001f, 0xd100_001f),
        (0xffe0_001f, 0xcb20_001f),
        (0x3bc0_03e0, 0x2980_03e0),
        (0x3b60_0fe0, 0x3800_0fe0),
    ];
    (binary.elf.machine == EM_AARCH64).then_some(())?;
    let symbol = binary.symbol(address, search).filter(|symbol| symbol.len <= LONGEST_LEAF)?;
    let code = binary.code(symbol.start, symbol.len)?;
    let mut words = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    words.all(|word| MAKES_FRAME.iter().all(|(mask, value)| word & mask != *value)).then_some(())
}

/// arm64's vDSO has no table for this, so it is known by its code. `address` is in one of its two
/// instructions, or just before them.
fn arm_signal_return(elf: &Elf, address: u64) -> Option<Row> {
    let is_at = |start: u64| {
        elf.loaded_at(start).is_some_and(|code| u64_at(&code, 0) == Some(ARM_SIGNAL_RETURN))
    };
    let start = address.wrapping_add(1) & !3;
    (elf.machine == EM_AARCH64 && (is_at(start) || is_at(start.wrapping_sub(4)))).then(|| Row {
        base: Base::Register(Arch::Arm64.stack_pointer(), ARM_SIGNAL_REGISTERS),
        saved: (0..REGISTERS as u8)
            .map(|register| (register, Saved::At(i64::from(register) * 8)))
            .collect(),
        signal: true,
    })
}

fn debug_frame(binary: &mut Binary, search: &mut Search) -> Option<FrameTable> {
    let has_table =
        |elf: &Elf| elf.section(".debug_frame").or_else(|| elf.section(".zdebug_frame")).is_some();
    FrameTable::debug_frame(&binary.file_with(has_table, search)?)
}

fn row_in(table: &FrameTable, address: u64, arch: Arch) -> Option<Row> {
    // This allows the instruction that says a return address is signed.
    let vendor = if arch == Arch::Arm64 { Vendor::AArch64 } else { Vendor::Default };
    if table.is_eh_frame {
        let mut section = table.as_eh_frame();
        section.set_vendor(vendor);
        row(table, &section, address)
    } else {
        let mut section = table.as_debug_frame();
        section.set_vendor(vendor);
        row(table, &section, address)
    }
}

fn row<'a, S: UnwindSection<Slice<'a>>>(
    table: &FrameTable,
    section: &S,
    address: u64,
) -> Option<Row> {
    let entry = table.entry(section, address)?;
    let mut context = UnwindContext::new();
    let found = entry.unwind_info_for_address(section, &table.bases, &mut context, address).ok()?;
    let code =
        |expression: &UnwindExpression<usize>| Some(expression.get(section).ok()?.0.slice().into());
    let base = match found.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            Base::Register(register.0.into(), *offset)
        }
        CfaRule::Expression(expression) => Base::Expression(code(expression)?),
    };
    let saved = found
        .registers()
        .filter(|(register, _)| usize::from(register.0) < REGISTERS)
        .filter_map(|(register, rule)| {
            let saved = match rule {
                RegisterRule::Offset(offset) => Saved::At(*offset),
                RegisterRule::ValOffset(offset) => Saved::Is(*offset),
                RegisterRule::Register(other) => Saved::InRegister(other.0.into()),
                RegisterRule::Expression(expression) => Saved::AtExpression(code(expression)?),
                RegisterRule::ValExpression(expression) => Saved::IsExpression(code(expression)?),
                _ => return None,
            };
            Some((register.0 as u8, saved))
        });
    Some(Row { base, saved: saved.collect(), signal: entry.is_signal_trampoline() })
}

//! What arm64 instructions do to `sp`, `x29` and `x30`.

use super::instruction::Effect::{self, Clobber, Load, Set, Store};
use super::instruction::{Flow, Instruction, Register};
use crate::bytes::u32_at;
use crate::stubs::is_arm64_call;

/// The signed number in `len` bits of `word`, from bit `first` on.
fn signed(word: u32, first: u32, len: u32) -> i64 {
    ((word << (32 - first - len)) as i32 >> (32 - len)).into()
}

/// The register that the five bits from `first` on name, where 31 is the stack pointer.
fn register(word: u32, first: u32) -> Option<Register> {
    match word >> first & 31 {
        29 => Some(Register::Frame),
        30 => Some(Register::Link),
        31 => Some(Register::Stack),
        _ => None,
    }
}

/// The same where 31 is zero.
fn general(word: u32, first: u32) -> Option<Register> {
    register(word, first).filter(|it| *it != Register::Stack)
}

pub(super) fn decode(code: &[u8], at: usize) -> Option<Instruction> {
    let word = u32_at(code, at)?;
    let is = |mask: u32, bits: u32| word & mask == bits;
    let target = |first, len| at.wrapping_add_signed(signed(word, first, len) as isize * 4);
    let flow = match () {
        () if is_arm64_call(word) => Flow::Call(is(1 << 30, 0).then(|| target(0, 26))),
        () if is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
        // `b.cond`, `cbz` and `tbz`.
        () if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Flow::Branch(target(5, 19))
        }
        () if is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
        // `ret`, `retaa` and `retab`.
        () if word == 0xd65f_03c0 || is(0xffff_fbff, 0xd65f_0bff) => Flow::Return,
        // `br` and its like, `brk` and `udf`.
        () if is(0xfe00_0000, 0xd600_0000) || is(0xffe0_0000, 0xd420_0000) || word >> 16 == 0 => {
            Flow::Stop
        }
        () => Flow::Next,
    };
    let effects = match flow {
        Flow::Next if is(0x0a00_0000, 0x0800_0000) => load_or_store(word),
        Flow::Next => computation(word).into_iter().collect(),
        _ => Vec::new(),
    };
    Some(Instruction { effects, flow, next: at + 4 })
}

fn computation(word: u32) -> Option<Effect> {
    let is = |mask: u32, bits: u32| word & mask == bits;
    // `add` or `sub` of a constant, which is also how `sp` is moved.
    if is(0xbf80_0000, 0x9100_0000) {
        let constant = i64::from(word >> 10 & 0xfff) << if is(1 << 22, 0) { 0 } else { 12 };
        let (to, constant) =
            (register(word, 0)?, if is(1 << 30, 0) { constant } else { -constant });
        return Some(register(word, 5).map_or(Clobber(to), |from| Set(to, from, constant)));
    }
    // `add` or `sub` of an extended register, `and` with a constant, and SVE's `addvl`.
    if is(0x3fe0_0000, 0x0b20_0000) || is(0x7f80_0000, 0x1200_0000) || is(0xffa0_f800, 0x0420_5000)
    {
        return register(word, 0).map(Clobber);
    }
    // Any other with a constant or registers.
    (is(0x1c00_0000, 0x1000_0000) || is(0x0e00_0000, 0x0a00_0000)).then_some(())?;
    general(word, 0).map(Clobber)
}

fn load_or_store(word: u32) -> Vec<Effect> {
    let is = |mask: u32, bits: u32| word & mask == bits;
    let (is_vector, is_pair) = (!is(1 << 26, 0), is(0x3800_0000, 0x2800_0000));
    let is_load = !is(if is_pair { 1 << 22 } else { 3 << 22 }, 0);
    let is_64 = !is_vector && word >> 30 == if is_pair { 2 } else { 3 };
    // The offset, and two bits that say whether it is added to the base after (1) or before (3).
    let (offset, indexing) = match () {
        () if is_pair => {
            let scale = if is_vector { 4 << (word >> 30) } else { 4 << (word >> 31) };
            (Some(signed(word, 15, 7) * scale), word >> 23 & 3)
        }
        () if is(0x3b00_0000, 0x3900_0000) => (Some(i64::from(word >> 10 & 0xfff) * 8), 0),
        () if is(0x3b20_0000, 0x3800_0000) => (Some(signed(word, 12, 9)), word >> 10 & 3),
        () => (None, 0),
    };
    let address = register(word, 5).zip(offset);
    let mut effects = Vec::new();
    for (first, distance) in [(0, 0), (10, 8)].into_iter().take(1 + usize::from(is_pair)) {
        let Some(moved) = general(word, first).filter(|_| !is_vector) else { continue };
        let address = address.filter(|_| is_64);
        let slot =
            address.map(|(base, offset)| (base, distance + if indexing == 1 { 0 } else { offset }));
        effects.extend(match (slot, is_load) {
            (Some((base, offset)), true) => Some(Load(moved, base, offset)),
            (Some((base, offset)), false) => Some(Store(Some(moved), base, offset)),
            (None, _) => is_load.then_some(Clobber(moved)),
        });
    }
    // The base may be loaded too, and must still be whole for the other load.
    effects.sort_by_key(|effect| matches!(effect, Load(to, base, _) if to == base));
    effects.extend(
        address.filter(|_| indexing & 1 == 1).map(|(base, offset)| Set(base, base, offset)),
    );
    effects
}

//! Which fields of its context a program reads.

use std::collections::BTreeSet;

use perfdata::bpf_code::{CALL, Class, FRAME_POINTER, Instruction};

/// The registers and stack slots that may point to the context.
#[derive(Clone, Default)]
struct Holders {
    registers: u16,
    slots: BTreeSet<i16>,
}

const FIRST_ARGUMENT: u16 = 1 << 1;
/// Registers 0 to 5, which a call does not keep.
const SCRATCH: u16 = 0b11_1111;

impl Holders {
    fn has(&self, register: u8) -> bool {
        self.registers >> register & 1 != 0
    }

    fn set(&mut self, register: u8, holds: bool) {
        self.registers = self.registers & !(1 << register) | u16::from(holds) << register;
    }

    /// Returns whether any was new.
    fn add(&mut self, other: &Self) -> bool {
        let before = (self.registers, self.slots.len());
        self.registers |= other.registers;
        self.slots.extend(&other.slots);
        before != (self.registers, self.slots.len())
    }
}

/// Their offsets. It follows the pointer through moves, spills and calls.
pub fn fields_read(code: &[Instruction]) -> BTreeSet<usize> {
    let (mut fields, mut known) = (BTreeSet::new(), vec![None::<Holders>; code.len()]);
    let mut pending = vec![(0_usize, Holders { registers: FIRST_ARGUMENT, ..Holders::default() })];
    while let Some((at, mut holders)) = pending.pop() {
        let (Some(it), Some(known)) = (code.get(at), known.get_mut(at)) else { continue };
        if known.as_mut().is_some_and(|known| !known.add(&holders)) {
            continue;
        }
        known.get_or_insert_with(|| holders.clone());
        if let Some(target) = it.function_target(at).filter(|_| it.calls_own_function()) {
            let registers = holders.registers & SCRATCH;
            pending.push((target, Holders { registers, ..Holders::default() }));
        }
        match it.class() {
            Class::Load => {
                if holders.has(it.source) {
                    fields.insert(it.offset as usize & !3);
                }
                let is_spill = it.source == FRAME_POINTER && holders.slots.contains(&it.offset);
                holders.set(it.destination, is_spill);
            }
            Class::Store if it.destination == FRAME_POINTER && holders.has(it.source) => {
                holders.slots.insert(it.offset);
            }
            Class::Store | Class::StoreConstant if it.destination == FRAME_POINTER => {
                holders.slots.remove(&it.offset);
            }
            Class::Store | Class::StoreConstant => {}
            _ if it.code == CALL || it.is_classic_load() => {
                holders.registers &= !SCRATCH;
            }
            Class::Jump => {}
            Class::Arithmetic | Class::Special => {
                let is_copy = it.is_move() && it.has_register_operand() && holders.has(it.source);
                holders.set(it.destination, is_copy);
            }
        }
        pending.extend(it.jump_target(at).map(|target| (target, holders.clone())));
        if it.falls_through() {
            pending.push((at + it.slots(), holders));
        }
    }
    fields
}

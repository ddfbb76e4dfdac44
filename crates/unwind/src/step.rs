//! One step from a frame's registers to its caller's.

use gimli::{
    Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Location, Value,
};

use crate::architecture::{Architecture, REGISTERS};
use crate::end::End;
use crate::rule::{Cfa, Row, RowKind, Saved};
use crate::stack::Stack;

/// A frame pointer further than this above the stack pointer is taken for some other value.
const LARGEST_FRAME: u64 = 1 << 20;
const MOST_OPERATIONS: u32 = 256;

/// The registers of one function, as far as they are known.
#[derive(Clone, Copy)]
pub struct Registers {
    pub(crate) arch: Architecture,
    /// Where the stack pointer is not known, its value is the least that it can be.
    values: [u64; REGISTERS],
    known: u64,
    /// It was stopped by the sample or a signal, and is not waiting for a call to return.
    pub(crate) interrupted: bool,
}

impl Registers {
    /// From the registers as the kernel samples them: one value for each bit of `mask`.
    pub fn new(arch: Architecture, mask: u64, values: impl Iterator<Item = u64>) -> Self {
        let mut registers = Self { arch, values: [0; REGISTERS], known: 0, interrupted: true };
        for (number, value) in (0..64).filter(|number| mask >> number & 1 != 0).zip(values) {
            if let Some(register) = arch.dwarf_number(number) {
                registers.set(register, Some(value));
            }
        }
        registers
    }

    pub fn ip(&self) -> Option<u64> {
        self.get(self.arch.program_counter())
    }

    pub fn set_ip(&mut self, ip: u64) {
        self.set(self.arch.program_counter(), Some(ip));
    }

    pub fn stack_pointer(&self) -> Option<u64> {
        self.get(self.arch.stack_pointer())
    }

    pub(crate) fn frame_pointer(&self) -> Option<u64> {
        self.get(self.arch.frame_pointer())
    }

    /// On arm64, whether `clone` or `clone3` has just returned on a new thread's empty stack. The C
    /// library's table for those instructions is the parent's.
    pub(crate) fn is_new_thread(&self) -> bool {
        const CLONE: u64 = 220;
        const CLONE3: u64 = 435;
        let has_new_stack = match self.get(8) {
            Some(CLONE) => self.get(1) == self.stack_pointer(),
            number => number == Some(CLONE3),
        };
        self.arch == Architecture::Arm64 && self.get(0) == Some(0) && has_new_stack
    }

    /// No part of the frame is below this.
    pub(crate) fn floor(&self) -> u64 {
        self.values[self.arch.stack_pointer()]
    }

    fn get(&self, register: usize) -> Option<u64> {
        self.values.get(register).copied().filter(|_| self.known >> register & 1 != 0)
    }

    fn set(&mut self, register: usize, value: Option<u64>) {
        self.values[register] = value.unwrap_or(0);
        self.known = self.known & !(1 << register) | u64::from(value.is_some()) << register;
    }

    fn need(&self, register: usize) -> Result<u64, End> {
        self.get(register).ok_or(End::BadFrame)
    }

    /// Becomes the caller's, and returns the address at which that goes on.
    pub(crate) fn step_by_frame_pointer(
        &mut self,
        to_other_stack: bool,
        stack: Stack<'_>,
    ) -> Result<u64, End> {
        let (fp, sp) = (self.arch.frame_pointer(), self.arch.stack_pointer());
        let is_near = |record: u64| record.wrapping_sub(self.floor()) < LARGEST_FRAME;
        let is_record = |&it: &u64| it % 8 == 0 && it != 0 && (to_other_stack || is_near(it));
        let record = self.get(fp).filter(is_record).ok_or(End::NoTable)?;
        let (address, next) = (stack.read(record.wrapping_add(8))?, stack.read(record)?);
        self.values[sp] = record.wrapping_add(16);
        // On arm64 the record may be anywhere in its frame, so the stack pointer is lost.
        self.known = u64::from(self.arch == Architecture::X86_64) << sp;
        self.set(fp, Some(next));
        self.interrupted = false;
        Ok(address)
    }

    /// Finds a lost stack pointer again, from where the row has the frame pointer's record.
    pub(crate) fn recover_stack_pointer(&mut self, row: &Row) {
        let (fp, sp) = (self.arch.frame_pointer(), self.arch.stack_pointer());
        if self.get(sp).is_none()
            && let (&Cfa::Register(base, size), Some(&Saved::At(at))) = (&row.cfa, row.saved(fp))
            && let Some(record) = self.get(fp).filter(|it| *it >= self.floor())
            && base == sp
        {
            self.set(sp, Some(record.wrapping_sub(at.wrapping_add(size) as u64)));
        }
    }

    /// Becomes the caller's, and returns the address at which that goes on.
    #[inline]
    pub(crate) fn step_by_row(&mut self, row: &Row, stack: Stack<'_>) -> Result<u64, End> {
        let (arch, floor, interrupted) = (self.arch, self.floor(), self.interrupted);
        let is_resumed = row.resumes() && row.saved(arch.program_counter()).is_some();
        let target = if is_resumed { arch.program_counter() } else { arch.return_address() };
        let cfa = match &row.cfa {
            Cfa::Register(register, offset) => self.need(*register)?.wrapping_add_signed(*offset),
            Cfa::Expression(code) => self.evaluate(code, None, stack)?,
        };
        // Only a function that has made no call yet can have no frame, and keep its return address
        // in the link register.
        let is_leaf = interrupted && arch == Architecture::Arm64;
        if row.saved(target).is_none() && !is_leaf || cfa == floor && !interrupted {
            return Err(End::BadFrame);
        }
        // Few rows read one register for another, and a copy would take most of a step's time.
        let is_plain = row.saved.iter().all(|(_, saved)| matches!(saved, Saved::At(_)));
        let before = if is_plain { None } else { Some(Box::new(*self)) };
        self.set(arch.stack_pointer(), Some(cfa));
        for (register, saved) in &row.saved {
            let (register, callee) = (usize::from(*register), before.as_deref().unwrap_or(self));
            let at = |address: u64| match stack.read(address) {
                // The function is returning, and has restored the register already.
                Err(_) if interrupted && address < floor && register != arch.program_counter() => {
                    callee.need(register)
                }
                read => read,
            };
            let value = match saved {
                Saved::At(offset) => at(cfa.wrapping_add_signed(*offset)),
                Saved::Is(offset) => Ok(cfa.wrapping_add_signed(*offset)),
                Saved::InRegister(other) => callee.need(*other),
                Saved::AtExpression(code) => callee.evaluate(code, Some(cfa), stack).and_then(at),
                Saved::IsExpression(code) => callee.evaluate(code, Some(cfa), stack),
            };
            if register == target {
                value?;
            }
            self.set(register, value.ok());
        }
        let address = self.need(target);
        if row.kind == RowKind::Scanned {
            self.known &= 1 << arch.stack_pointer() | 1 << arch.frame_pointer();
        }
        self.interrupted = row.resumes();
        address
    }

    fn evaluate(&self, code: &[u8], cfa: Option<u64>, stack: Stack<'_>) -> Result<u64, End> {
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
        let mut machine = Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
        machine.set_max_iterations(MOST_OPERATIONS);
        if let Some(cfa) = cfa {
            machine.set_initial_value(cfa);
        }
        let mut state = machine.evaluate();
        loop {
            state = match state.map_err(|_| End::BadFrame)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    machine.resume_with_register(Value::Generic(self.need(register.0.into())?))
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => machine
                    .resume_with_memory(Value::Generic(
                        stack.read(address)? & u64::MAX >> (64 - size * 8),
                    )),
                _ => return Err(End::BadFrame),
            };
        }
        match machine.as_result().first().map(|piece| &piece.location) {
            Some(Location::Address { address }) => Ok(*address),
            _ => Err(End::BadFrame),
        }
    }
}

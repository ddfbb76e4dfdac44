//! One step from a frame to its caller's.

use gimli::{
    Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Location, Value,
};

use rustc_hash::FxHashMap;

use super::Arch;
use crate::files::u64_at;

pub const REGISTERS: usize = 33;
/// A frame pointer further than this above the copy is taken for some other value.
const LARGEST_FRAME: u64 = 1 << 20;
const MOST_OPERATIONS: u32 = 256;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Rule {
    Table(Row),
    FramePointer,
}

/// A row of a DWARF unwind table.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Row {
    /// The stack pointer before the call.
    pub base: Base,
    pub saved: Box<[(u8, Saved)]>,
    /// The frame is the kernel's way back from a signal handler.
    pub signal: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Base {
    Register(usize, i64),
    Expression(Box<[u8]>),
}

/// Where the caller's value of a register is. Offsets count from the row's base.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Saved {
    At(i64),
    Is(i64),
    InRegister(usize),
    AtExpression(Box<[u8]>),
    IsExpression(Box<[u8]>),
}

impl Rule {
    pub fn is_signal_return(&self) -> bool {
        matches!(self, Self::Table(Row { signal: true, .. }))
    }
}

/// The rule at each offset of one file. Thousands of calls share a few, which so stay in the
/// processor's cache.
#[derive(Default)]
pub struct KnownRules {
    at: FxHashMap<u64, usize>,
    distinct: Vec<Option<Rule>>,
    indices: FxHashMap<Option<Rule>, usize>,
}

impl KnownRules {
    #[inline]
    pub fn get_or_find(
        &mut self,
        offset: u64,
        find: impl FnOnce() -> Option<Rule>,
    ) -> Option<&Rule> {
        let index = *self.at.entry(offset).or_insert_with(|| {
            *self.indices.entry(find()).or_insert_with_key(|rule| {
                self.distinct.push(rule.clone());
                self.distinct.len() - 1
            })
        });
        self.distinct[index].as_ref()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    Outermost,
    BeyondCopy,
    Unknown,
}

pub struct Stack<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Stack<'_> {
    fn read(&self, address: u64) -> Result<u64, Failure> {
        let offset = address.checked_sub(self.start).ok_or(Failure::Unknown)?;
        u64_at(self.bytes, offset as usize).ok_or(Failure::BeyondCopy)
    }

    fn is_near(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.bytes.len() as u64 + LARGEST_FRAME
    }
}

#[derive(Clone, Copy)]
pub struct Frame {
    arch: Arch,
    values: [u64; REGISTERS],
    known: u64,
    /// It was stopped by the sample or a signal, and is not waiting for a call to return.
    pub interrupted: bool,
}

impl Frame {
    pub fn new(arch: Arch) -> Self {
        Self { arch, values: [0; REGISTERS], known: 0, interrupted: true }
    }

    pub fn get(&self, register: usize) -> Option<u64> {
        self.values.get(register).copied().filter(|_| self.known >> register & 1 != 0)
    }

    pub fn set(&mut self, register: usize, value: Option<u64>) {
        self.values[register] = value.unwrap_or(0);
        self.known = self.known & !(1 << register) | u64::from(value.is_some()) << register;
    }

    fn need(&self, register: usize) -> Result<u64, Failure> {
        self.get(register).ok_or(Failure::Unknown)
    }

    /// Whether code at `address`, which is in no file, looks like a JIT's and not like stray data.
    pub fn has_plausible_frame_pointer(&self, stack: &Stack<'_>, address: u64) -> bool {
        let pointer = self.get(self.arch.frame_pointer());
        !stack.is_near(address) && pointer.is_some_and(|pointer| stack.is_near(pointer))
    }

    /// Becomes the caller's frame, and returns the address at which that goes on.
    pub fn step(&mut self, rule: &Rule, stack: &Stack<'_>) -> Result<u64, Failure> {
        let address = match rule {
            Rule::Table(row) => self.step_by_row(row, stack),
            Rule::FramePointer => self.step_by_frame_pointer(stack),
        }?;
        self.set(self.arch.program_counter(), Some(address));
        self.interrupted = rule.is_signal_return();
        if address == 0 && !self.interrupted { Err(Failure::Outermost) } else { Ok(address) }
    }

    fn step_by_frame_pointer(&mut self, stack: &Stack<'_>) -> Result<u64, Failure> {
        let (fp, sp) = (self.arch.frame_pointer(), self.arch.stack_pointer());
        let record = self.need(fp)?;
        if record == 0 {
            return Err(Failure::Outermost);
        }
        if record % 8 != 0 || !stack.is_near(record) || self.get(sp).is_some_and(|sp| record < sp) {
            return Err(Failure::Unknown);
        }
        let (next, address) = (stack.read(record)?, stack.read(record.wrapping_add(8))?);
        self.known = 0;
        // On arm64 the record may be anywhere in its frame, so the stack pointer is lost.
        let top = (self.arch == Arch::X86_64).then(|| record.wrapping_add(16));
        self.set(sp, top);
        self.set(fp, Some(next).filter(|next| top.is_some() || *next == 0 || *next > record));
        Ok(address)
    }

    fn step_by_row(&mut self, row: &Row, stack: &Stack<'_>) -> Result<u64, Failure> {
        let arch = self.arch;
        let target = if row.signal { arch.program_counter() } else { arch.return_address() };
        let target = row
            .saved
            .iter()
            .map(|it| it.0.into())
            .find(|it| *it == target)
            .unwrap_or(arch.return_address());
        let is_saved = row.saved.iter().any(|(register, _)| usize::from(*register) == target);
        // Only a function that has made no call yet can have its return address in a register.
        if !is_saved && (arch == Arch::X86_64 || !self.interrupted) {
            return Err(Failure::Outermost);
        }
        let base = self.base(row, stack)?;
        let stuck = |sp: u64| base < sp || base == sp && !self.interrupted && arch == Arch::Arm64;
        if !row.signal && self.get(arch.stack_pointer()).is_some_and(stuck) {
            return Err(Failure::Unknown);
        }
        // Few rules read one register for another, and a copy would take most of a step's time.
        let is_plain = row.saved.iter().all(|(_, saved)| matches!(saved, Saved::At(_)));
        let before = if is_plain { None } else { Some(Box::new(*self)) };
        self.set(arch.stack_pointer(), Some(base));
        for (register, saved) in &row.saved {
            let (register, callee) = (usize::from(*register), before.as_deref().unwrap_or(self));
            let at =
                |address: u64| match address < stack.start && register != arch.program_counter() {
                    // The function is returning, and has restored the register already.
                    true => callee.need(register),
                    false => stack.read(address),
                };
            let value = match saved {
                Saved::At(offset) => at(base.wrapping_add_signed(*offset)),
                Saved::Is(offset) => Ok(base.wrapping_add_signed(*offset)),
                Saved::InRegister(other) => callee.need(*other),
                Saved::AtExpression(code) => callee.evaluate(code, Some(base), stack).and_then(at),
                Saved::IsExpression(code) => callee.evaluate(code, Some(base), stack),
            };
            if register == target {
                value?;
            }
            self.set(register, value.ok());
        }
        self.need(target)
    }

    fn base(&self, row: &Row, stack: &Stack<'_>) -> Result<u64, Failure> {
        let (register, offset) = match &row.base {
            Base::Register(register, offset) => (*register, *offset),
            Base::Expression(code) => return self.evaluate(code, None, stack),
        };
        if let Some(value) = self.get(register) {
            return Ok(value.wrapping_add_signed(offset));
        }
        // An arm64 frame pointer points at where the caller's is saved.
        let fp = self.arch.frame_pointer();
        match row.saved.iter().find(|(register, _)| usize::from(*register) == fp) {
            Some((_, Saved::At(offset))) if self.arch == Arch::Arm64 => {
                Ok(self.need(fp)?.wrapping_sub(*offset as u64))
            }
            _ => Err(Failure::Unknown),
        }
    }

    fn evaluate(&self, code: &[u8], base: Option<u64>, stack: &Stack<'_>) -> Result<u64, Failure> {
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
        let mut machine = Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
        machine.set_max_iterations(MOST_OPERATIONS);
        if let Some(base) = base {
            machine.set_initial_value(base);
        }
        let mut state = machine.evaluate();
        loop {
            state = match state.map_err(|_| Failure::Unknown)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    machine.resume_with_register(Value::Generic(self.need(register.0.into())?))
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => machine
                    .resume_with_memory(Value::Generic(
                        stack.read(address)? & u64::MAX >> (64 - size * 8),
                    )),
                _ => return Err(Failure::Unknown),
            };
        }
        match machine.as_result().first().map(|piece| &piece.location) {
            Some(Location::Address { address }) => Ok(*address),
            _ => Err(Failure::Unknown),
        }
    }
}

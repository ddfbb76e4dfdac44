//! The rule for code that has no table, from what its instructions do on the way to their return.

mod arm64;
mod instruction;
mod x86;

use std::collections::VecDeque;

use instruction::{Effect, Flow, Instruction, Register};
use rustc_hash::FxHashMap;

use crate::architecture::Architecture;
use crate::rule::{Cfa, Row, RowKind, Saved};

const MOST_INSTRUCTIONS: usize = 2000;
const MOST_RETURNS: usize = 8;
const LONGEST_ENTRY_CODE: usize = 128;

/// A segment of code. Places in it are indexes.
pub(crate) struct Scanner<'a> {
    pub arch: Architecture,
    pub code: &'a [u8],
    /// Whether a table has a function that starts there.
    pub starts_function: &'a dyn Fn(usize) -> bool,
}

/// In terms of the registers at the start of the scan.
#[derive(Clone, Copy, PartialEq)]
enum Value {
    Is(Register, i64),
    At(Register, i64),
    Unknown,
}

/// One way through the code.
#[derive(Clone)]
struct Path {
    registers: [Value; 3],
    /// Addresses, with what was put there.
    stored: Vec<(Value, Value)>,
    /// The stack pointer at each call, with the callee if that is known.
    calls: Vec<(Value, Option<usize>)>,
}

impl Scanner<'_> {
    fn decode(&self, at: usize) -> Option<Instruction> {
        match self.arch {
            Architecture::X86_64 => x86::decode(self.code, at),
            Architecture::Arm64 => arm64::decode(self.code, at),
        }
    }

    /// For the instruction at `at`, which with `is_return` follows a call that is under way.
    pub fn row(&self, at: usize, is_return: bool) -> Option<Row> {
        let mut path = Path::new();
        if is_return {
            let call =
                self.decode(at.wrapping_sub(if self.arch == Architecture::Arm64 { 4 } else { 5 }));
            path.call(match call {
                Some(Instruction { flow: Flow::Call(callee), next, .. }) if next == at => callee,
                _ => None,
            });
        }
        self.first_return(at, path, |path, _| {
            let row = path.row(self.arch)?;
            self.calls_return(&path).then_some(row)
        })
    }

    /// What follows a call that never returns is other code, which has another frame. That shows
    /// in a stack that was not aligned for the call, as only a callee without calls allows.
    fn calls_return(&self, path: &Path) -> bool {
        let is_aligned = |sp| match (sp, path.registers[Register::Stack as usize]) {
            (Value::Is(base, sp), Value::Is(same, cfa)) if base == same => {
                cfa.wrapping_sub(sp) % 16 == 0
            }
            _ => true,
        };
        let is_leaf = |callee| {
            let leaf = |path: Path, flow| {
                (path.calls.is_empty() && matches!(flow, Flow::Return)).then_some(())
            };
            self.first_return(callee, Path::new(), leaf).is_some()
        };
        let unaligned = path.calls.iter().filter(|call| !is_aligned(call.0));
        unaligned
            .enumerate()
            .all(|(index, call)| index < MOST_RETURNS && call.1.is_some_and(is_leaf))
    }

    /// What `accept` makes of the first path to a return that it takes. Those with fewer calls,
    /// which are surer, come first. One that passes a call counts only if all others agree with it.
    fn first_return<T>(
        &self,
        start: usize,
        path: Path,
        mut accept: impl FnMut(Path, Flow) -> Option<T>,
    ) -> Option<T> {
        let (mut paths, mut after_calls) = (VecDeque::from([(start, path)]), VecDeque::new());
        let (mut seen, mut returns, mut accepted) = (FxHashMap::default(), 0, None);
        let first_calls = paths[0].1.calls.len();
        while seen.len() < MOST_INSTRUCTIONS
            && let Some((at, mut path)) = paths.pop_front().or_else(|| after_calls.pop_front())
        {
            let sp = path.registers[Register::Stack as usize];
            match (seen.insert(at, sp), sp) {
                (Some(Value::Is(base, then)), Value::Is(same, now))
                    if base == same && then != now =>
                {
                    return None;
                }
                (Some(_), _) => continue,
                (None, _) => {}
            }
            let Some(Instruction { effects, flow, next }) = self.decode(at) else { continue };
            effects.into_iter().for_each(|effect| path.apply(effect));
            match flow {
                Flow::Next => paths.push_back((next, path)),
                Flow::Branch(target) => paths.extend([(target, path.clone()), (next, path)]),
                Flow::Jump(target) if !(self.starts_function)(target) => {
                    paths.push_back((target, path))
                }
                Flow::Call(callee) if !(self.starts_function)(next) => {
                    path.call(callee);
                    after_calls.push_back((next, path));
                }
                Flow::Call(_) | Flow::Stop => {}
                Flow::Return | Flow::TailCall | Flow::Jump(_) => {
                    if self.arch == Architecture::X86_64 {
                        x86::pop(Some(Register::Link)).into_iter().for_each(|it| path.apply(it));
                    }
                    returns += 1;
                    let is_sure = path.calls.len() == first_calls;
                    accepted = accepted
                        .or_else(|| (returns <= MOST_RETURNS).then(|| accept(path, flow))?);
                    if is_sure && accepted.is_some() {
                        break;
                    }
                }
            }
        }
        accepted
    }

    /// Whether `at` is in the code that runs straight on from the program's `entry`.
    pub fn is_entry_code(&self, entry: usize, at: usize) -> bool {
        let goes_on = |at: &usize| {
            let Instruction { flow, next, .. } = self.decode(*at)?;
            let is_straight = matches!(flow, Flow::Next | Flow::Call(_) | Flow::Branch(_));
            (is_straight && !(self.starts_function)(next)).then_some(next)
        };
        at.wrapping_sub(entry) < LONGEST_ENTRY_CODE
            && std::iter::successors(Some(entry), goes_on).find(|it| *it >= at) == Some(at)
    }
}

impl Path {
    fn new() -> Self {
        let registers =
            [Register::Stack, Register::Frame, Register::Link].map(|it| Value::Is(it, 0));
        Self { registers, stored: Vec::new(), calls: Vec::new() }
    }

    fn plus(&self, register: Register, more: i64) -> Value {
        match self.registers[register as usize] {
            Value::Is(base, offset) => Value::Is(base, offset.wrapping_add(more)),
            _ => Value::Unknown,
        }
    }

    fn call(&mut self, callee: Option<usize>) {
        self.calls.push((self.registers[Register::Stack as usize], callee));
        self.registers[Register::Link as usize] = Value::Unknown;
    }

    fn apply(&mut self, effect: Effect) {
        let (register, value) = match effect {
            Effect::Set(register, base, offset) => (register, self.plus(base, offset)),
            Effect::Clobber(register) => (register, Value::Unknown),
            Effect::Load(register, base, offset) => {
                let address = self.plus(base, offset);
                let stored = self.stored.iter().rfind(|it| it.0 == address);
                match address {
                    Value::Is(base, offset) => {
                        (register, stored.map_or(Value::At(base, offset), |it| it.1))
                    }
                    _ => (register, Value::Unknown),
                }
            }
            Effect::Store(register, base, offset) => {
                let value = register.map_or(Value::Unknown, |it| self.registers[it as usize]);
                return self.stored.push((self.plus(base, offset), value));
            }
        };
        self.registers[register as usize] = value;
    }

    /// Once it has returned.
    fn row(&self, arch: Architecture) -> Option<Row> {
        let number = |register| match register {
            Register::Stack => arch.stack_pointer(),
            Register::Frame => arch.frame_pointer(),
            Register::Link => arch.return_address(),
        };
        let [Value::Is(base, cfa @ 0..), frame, link] = self.registers else { return None };
        let saved = |register, value| match value {
            Value::Is(same, 0) if same == register => Some(None),
            Value::At(from, offset) if from == base && offset < cfa => {
                Some(Some((number(register), Saved::At(offset.checked_sub(cfa)?))))
            }
            _ => None,
        };
        let saved = [saved(Register::Frame, frame)?, saved(Register::Link, link)?];
        let cfa = Cfa::Register(number(base), cfa);
        Some(Row::new(arch, RowKind::Scanned, cfa, saved.into_iter().flatten()))
    }
}

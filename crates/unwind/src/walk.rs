//! The walk from a thread's registers to its first function.

use crate::architecture::Architecture;
use crate::end::End;
use crate::rule::{Arrival, Code, Row, RowKind, Rule, Step};
use crate::stack::{Piece, Stack};
use crate::step::Registers;

/// An address further than this above the stack pointer is on another stack.
const LARGEST_FRAME: u64 = 8 << 20;
/// The kernel's frame for a signal holds all vector registers.
const LARGEST_SIGNAL_FRAME: u64 = 128 << 10;
/// Only a move to another stack leads to a lower address. Many are a loop.
const MOST_DESCENTS: usize = 16;
/// A function that lands an exception has only its helpers and `memcpy` below it by then.
const LANDING_DEPTH: usize = 4;
/// The bits of an arm64 address, by how the kernel was built. A signature may be in those above.
const ADDRESS_BITS: [u32; 5] = [48, 52, 47, 42, 39];

/// A thread at the moment of a sample.
pub struct Thread<'a> {
    pub registers: Registers,
    pub stack: &'a [Piece<'a>],
    /// What the kernel found by frame pointers from these registers, with the ip first. May be empty.
    pub frame_pointer_chain: &'a [u64],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    /// The ip in the first frame. In the others, one less than this is within the calling
    /// instruction, or within the one that a signal interrupted.
    pub address: u64,
    /// The function's variables lie from here up to its caller's. It is not known beyond the copy,
    /// nor on arm64 between two functions without a table.
    pub stack_pointer: Option<u64>,
}

/// Appends the frames, at most `most_frames` of them and the leaf first. `code_at` takes an address,
/// and whether that is the last byte before a return address.
pub fn unwind<'a>(
    thread: &Thread<'_>,
    most_frames: usize,
    code_at: impl FnMut(u64, bool) -> Code<'a>,
    out: &mut Vec<Frame>,
) -> End {
    let Some(ip) = thread.registers.ip() else { return End::NoStack };
    let (first, limit) = (out.len(), out.len().saturating_add(most_frames));
    out.push(Frame { address: ip, stack_pointer: thread.registers.stack_pointer() });
    if thread.registers.stack_pointer().is_none() {
        return End::NoStack;
    }
    let is_empty = || thread.stack.iter().all(|piece| piece.bytes.is_empty());
    let mut walk = Walk { thread, code_at, out, first, limit };
    match walk.run(ip) {
        End::Whole => End::Whole,
        _ if thread.registers.is_new_thread() => {
            walk.out.truncate(first + 1);
            End::Whole
        }
        End::CopyTooShort { .. } | End::BadFrame | End::NoTable if is_empty() => End::NoStack,
        end @ (End::BadFrame | End::NoTable) => walk.drop_overwritten().unwrap_or(end),
        end => end,
    }
}

struct Walk<'w, F> {
    thread: &'w Thread<'w>,
    code_at: F,
    out: &'w mut Vec<Frame>,
    /// The index of the leaf in `out`, and the most that that may hold.
    first: usize,
    limit: usize,
}

impl<'a, F: FnMut(u64, bool) -> Code<'a>> Walk<'_, F> {
    fn run(&mut self, ip: u64) -> End {
        let (mut registers, stack) = (self.thread.registers, Stack(self.thread.stack));
        let (mut code, mut descents) = ((self.code_at)(ip, false), 0);
        // The stack pointer of what a handler on an alternate stack interrupted.
        let mut under_handler = None;
        loop {
            let stub;
            let step = match code {
                Code::InBinary(rule) => &rule.step,
                Code::Anonymous => &Step::FramePointer,
                Code::PythonStub(distance) => {
                    stub = python_stub(distance, &registers);
                    &stub
                }
                Code::Missing => return End::MissingBinary,
                Code::Unmapped => return End::BadFrame,
            };
            let floor = registers.floor();
            let (caller, failure) = match step {
                Step::Row(row) if row.kind == RowKind::Scanned => {
                    (registers.step_by_row(row, stack), End::NoTable)
                }
                Step::Row(row) => (registers.step_by_row(row, stack), End::BadFrame),
                Step::FramePointer => (registers.step_by_frame_pointer(false, stack), End::NoTable),
                Step::FramePointerToOtherStack => {
                    (registers.step_by_frame_pointer(true, stack), End::StackSwitch)
                }
                Step::Entry => return End::Whole,
                Step::StackSwitch => return End::StackSwitch,
            };
            let is_by_table = failure == End::BadFrame;
            let caller = match caller {
                // Those who start a thread or a fiber by hand mark its first frame so.
                Ok(0) if is_by_table && !registers.interrupted => return End::Whole,
                Ok(caller) => caller,
                Err(End::CopyTooShort { wanted }) => {
                    let is_far = wanted.wrapping_sub(floor) > LARGEST_FRAME;
                    return self.splice(wanted, step).unwrap_or(match under_handler {
                        Some(stack_pointer) => End::SignalStack { stack_pointer },
                        None if is_far || failure == End::StackSwitch => End::StackSwitch,
                        None => End::CopyTooShort { wanted },
                    });
                }
                Err(_) => return failure,
            };
            let top = registers.floor();
            descents += usize::from(top <= floor);
            if step.kind() == Some(RowKind::Signal) {
                let has_moved = top.wrapping_sub(floor) > LARGEST_SIGNAL_FRAME;
                under_handler = (has_moved && stack.read(top).is_err()).then_some(top);
            }
            let found = locate(registers.arch, caller, registers.interrupted, &mut self.code_at);
            // A stray frame pointer may well lead to a pointer to a function.
            let is_stray = step.kind().is_none() && is_fiber_entry(found.1);
            if descents > MOST_DESCENTS || is_stray || !is_caller(found.1, is_by_table) {
                return failure;
            }
            code = found.1;
            if let Code::InBinary(rule) = code
                && let Step::Row(row) = &rule.step
            {
                registers.recover_stack_pointer(row);
            }
            if self.out.len() >= self.limit {
                return End::TooDeep;
            }
            self.out.push(Frame { address: found.0, stack_pointer: registers.stack_pointer() });
        }
    }

    /// A function that lands an exception puts the catching frame's address in place of its own
    /// caller's, so what was found beyond it is false.
    fn drop_overwritten(&mut self) -> Option<End> {
        let lands = |(index, frame): (usize, &Frame)| {
            let code = (self.code_at)(frame.address.wrapping_sub((index > 0).into()), index > 0);
            matches!(code, Code::InBinary(Rule { step: Step::Row(row), .. }) if row.lands_exceptions())
        };
        let index =
            self.out[self.first..].iter().take(LANDING_DEPTH).enumerate().position(lands)?;
        self.out.truncate(self.first + index + 1);
        Some(End::InException)
    }

    /// Goes on beyond the copy, if the kernel has read the return address that `step` looks for at
    /// `wanted`. Its chain is right from there for as long as each function has a frame record.
    /// `None` if that ends no better than the copy.
    fn splice(&mut self, wanted: u64, step: &Step) -> Option<End> {
        let mut is_linked = step.has_frame_record();
        for &caller in self
            .chain_from(wanted)
            .filter(|_| step.kind().is_none_or(|it| it != RowKind::Injected))?
        {
            let (address, code) =
                locate(self.thread.registers.arch, caller, false, &mut self.code_at);
            is_caller(code, false).then_some(())?;
            if self.out.len() >= self.limit {
                return Some(End::TooDeep);
            }
            self.out.push(Frame { address, stack_pointer: None });
            is_linked &= match code {
                Code::InBinary(rule) if rule.step == Step::Entry => return Some(End::Whole),
                Code::InBinary(rule) if rule.step == Step::StackSwitch => {
                    return Some(End::StackSwitch);
                }
                Code::InBinary(rule) => rule.step.has_frame_record(),
                Code::Anonymous => true,
                Code::Missing => return Some(End::MissingBinary),
                Code::PythonStub(_) | Code::Unmapped => false,
            };
            is_linked.then_some(())?;
        }
        None
    }
}

impl<'w, F> Walk<'w, F> {
    /// Retraces the kernel's walk through the copy, up to the word that it read at `wanted`.
    fn chain_from(&self, wanted: u64) -> Option<&'w [u64]> {
        let Thread { registers, stack, frame_pointer_chain } = self.thread;
        let mut rest = frame_pointer_chain.strip_prefix(&[registers.ip()?])?;
        let mut record = registers.frame_pointer()?;
        // For a uprobe on a function's first instruction, the kernel adds the caller by itself.
        if record.wrapping_add(8) == wanted
            && self.out.get(self.first + 1).is_some_and(|it| Some(&it.address) == rest.first())
        {
            return None;
        }
        while record.wrapping_add(8) != wanted {
            let (copied, (read, later)) =
                (Stack(stack).read(record.wrapping_add(8)).ok()?, rest.split_first()?);
            ((copied ^ read) << (64 - ADDRESS_BITS[4]) == 0).then_some(())?;
            (record, rest) = (Stack(stack).read(record).ok()?, later);
        }
        Some(rest)
    }
}

/// What no table vouches for must at least be where a call returns to.
fn is_caller(code: Code<'_>, is_by_table: bool) -> bool {
    match code {
        Code::InBinary(rule) => is_by_table || rule.arrival != Arrival::Unexplained,
        Code::Missing | Code::Anonymous | Code::PythonStub(_) => true,
        Code::Unmapped => false,
    }
}

fn is_fiber_entry(code: Code<'_>) -> bool {
    matches!(code, Code::InBinary(Rule { step: Step::Entry, arrival: Arrival::Planted }))
}

/// The address for a caller's frame, and its code.
#[inline]
fn locate<'a>(
    arch: Architecture,
    address: u64,
    interrupted: bool,
    code_at: &mut impl FnMut(u64, bool) -> Code<'a>,
) -> (u64, Code<'a>) {
    // Code that has no call to step back to makes up for the step.
    if interrupted {
        return (address.wrapping_add(1), code_at(address, false));
    }
    let mut call = |address: u64| match code_at(address.wrapping_sub(1), true) {
        code @ Code::InBinary(rule) if rule.arrival == Arrival::Planted => {
            (address.wrapping_add(1), code)
        }
        code => (address, code),
    };
    if arch == Architecture::X86_64 {
        return call(address);
    }
    let mut calls = ADDRESS_BITS.into_iter().map(|bits| call(address & ((1 << bits) - 1)));
    calls.find(|(_, code)| !matches!(code, Code::Unmapped)).unwrap_or((address, Code::Unmapped))
}

/// Python's stub takes one word of stack, and makes a call. Before Python 3.14 it sets no frame
/// pointer, and since then that word is the caller's.
fn python_stub(distance: u32, registers: &Registers) -> Step {
    let has_frame_pointer = registers.frame_pointer() == registers.stack_pointer();
    match (registers.interrupted, distance) {
        (true, 0) => Step::Row(Row::frameless(Architecture::X86_64, 0)),
        (false, _) if !has_frame_pointer => Step::Row(Row::frameless(Architecture::X86_64, 8)),
        _ => Step::FramePointer,
    }
}

/// On arm64, where the code at `ip` returns to, if its function has not saved the link register's
/// `value` in a frame.
pub fn link_register<'a>(
    ip: u64,
    value: u64,
    mut code_at: impl FnMut(u64, bool) -> Code<'a>,
) -> Option<u64> {
    let Code::InBinary(rule) = code_at(ip, false) else { return None };
    let Step::Row(row) = &rule.step else { return None };
    if row.resumes() || row.saved(Architecture::Arm64.return_address()).is_some() {
        return None;
    }
    let (caller, found) = locate(Architecture::Arm64, value, false, &mut code_at);
    is_caller(found, true).then_some(caller)
}

//! Walks a copied user stack of either architecture, on either host.

mod rules;
mod tables;

use perfdata::{Attr, Sample, limits};
use rules::{Failure, Frame, Stack};
pub use rules::{KnownRules, Rule};
pub use tables::Tables;

use crate::disassemble::Architecture as Arch;
use crate::symbolizer::Symbolizer;
use crate::{ImageId, Unwound};

const ABI_64: u64 = 2;

impl Arch {
    // Registers have their DWARF numbers.
    fn frame_pointer(self) -> usize {
        if self == Self::X86_64 { 6 } else { 29 }
    }

    fn stack_pointer(self) -> usize {
        if self == Self::X86_64 { 7 } else { 31 }
    }

    fn return_address(self) -> usize {
        if self == Self::X86_64 { 16 } else { 30 }
    }

    fn program_counter(self) -> usize {
        if self == Self::X86_64 { 16 } else { 32 }
    }

    /// The DWARF number of the register that perf gives this number.
    fn dwarf_number(self, number: usize) -> Option<usize> {
        match (self, number) {
            (Self::X86_64, 0..=8) => Some([0, 3, 2, 1, 4, 5, 6, 7, 16][number]),
            (Self::X86_64, 16..=23) => Some(number - 8),
            (Self::Arm64, 0..=32) => Some(number),
            _ => None,
        }
    }
}

type Find<'a> = &'a dyn Fn(u64) -> Option<(ImageId, u64)>;

pub fn unwind(
    arch: Arch,
    sample: &Sample<'_>,
    attr: &Attr,
    find: Find<'_>,
    images: &mut Symbolizer,
    out: &mut Vec<u64>,
) -> Unwound {
    let mut frame = Frame::new(arch);
    let numbers = (0..64).filter(|number| attr.sample_regs_user >> number & 1 != 0);
    for (number, value) in numbers.zip(sample.user_regs.iter()) {
        if let Some(register) = arch.dwarf_number(number) {
            frame.set(register, Some(value));
        }
    }
    // A kernel thread has no user stack to miss.
    let Some(ip) = frame.get(arch.program_counter()) else { return Unwound::Whole };
    out.push(ip);
    let Some(start) = frame.get(arch.stack_pointer()).filter(|_| sample.regs_abi == ABI_64) else {
        return Unwound::Stopped;
    };
    let stack = Stack { start, bytes: sample.user_stack };
    let mut place = find(ip);
    for depth in 0..limits::STACK_DEPTH {
        let stub;
        let rule = match place {
            Some((image, offset)) => images.rule(image, offset),
            None if arch == Arch::X86_64 => {
                let distance = out
                    .last()
                    .and_then(|address| images.python_stub(sample.pid, *address, sample.time));
                stub = distance.and_then(|distance| python_rule(distance, &frame));
                stub.as_ref()
            }
            None => None,
        };
        let by_table = matches!(rule, Some(Rule::Table(_)));
        if depth > 0
            && rule.is_some_and(Rule::is_signal_return)
            && let Some(last) = out.last_mut()
        {
            *last = last.wrapping_add(1);
        }
        let caller = match frame.step(rule.unwrap_or(&Rule::FramePointer), &stack) {
            Ok(caller) => caller,
            // Without its file, code with an empty frame pointer may just be code without one.
            Err(Failure::Outermost) if rule.is_some() => return Unwound::Whole,
            Err(Failure::BeyondCopy) if !stack.bytes.is_empty() => {
                return Unwound::StackCopyTooShort;
            }
            Err(_) => return Unwound::Stopped,
        };
        // Interrupted code has no call to step back to, so make up for the step.
        let (caller, found) = locate(arch, caller.wrapping_add(frame.interrupted.into()), find);
        if found.is_none() && !by_table && !frame.has_plausible_frame_pointer(&stack, caller) {
            return Unwound::Stopped;
        }
        out.push(caller);
        place = found;
    }
    Unwound::Stopped
}

/// On arm64, where the code at `ip` returns to, if its function has not saved that in a frame.
pub fn link_register(
    sample: &Sample<'_>,
    attr: &Attr,
    ip: u64,
    find: Find<'_>,
    images: &mut Symbolizer,
) -> Option<u64> {
    let register = Arch::Arm64.return_address();
    let value =
        sample.user_register(attr, register as u32).filter(|_| sample.regs_abi == ABI_64)?;
    let (image, offset) = find(ip)?;
    let Rule::Table(row) = images.rule(image, offset)? else { return None };
    if row.signal || row.saved.iter().any(|saved| usize::from(saved.0) == register) {
        return None;
    }
    let (caller, found) = locate(Arch::Arm64, value, find);
    found.map(|_| caller)
}

/// The stub that gives a Python function its name takes one word of stack, and makes a call. Before
/// Python 3.14 it sets no frame pointer, and since then that word is the caller's.
fn python_rule(distance: u32, frame: &Frame) -> Option<Rule> {
    let has_frame_pointer =
        frame.get(Arch::X86_64.frame_pointer()) == frame.get(Arch::X86_64.stack_pointer());
    match (frame.interrupted, distance) {
        (true, 0) => Some(Rule::Table(tables::x86_frame(8))),
        (false, _) if !has_frame_pointer => Some(Rule::Table(tables::x86_frame(16))),
        _ => None,
    }
}

/// Finds the call that a return address follows. arm64 may sign the address in the bits above
/// those in use, whose number depends on how the kernel was built.
fn locate(arch: Arch, address: u64, find: Find<'_>) -> (u64, Option<(ImageId, u64)>) {
    let call = |address: u64| find(address.wrapping_sub(1));
    if arch == Arch::X86_64 {
        return (address, call(address));
    }
    let unsigned = |bits: u32| address & ((1 << bits) - 1);
    let found = [48, 52, 47, 42, 39]
        .into_iter()
        .find_map(|bits| Some((unsigned(bits), Some(call(unsigned(bits))?))));
    found.unwrap_or((unsigned(48), None))
}

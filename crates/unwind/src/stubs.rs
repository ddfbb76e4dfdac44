//! Code that is known by its bytes. Each function takes a segment of code and an index in it.

use crate::architecture::{Architecture, REGISTERS};
use crate::bytes::u32_at;
use crate::rule::{Cfa, Row, RowKind, Saved};

/// Whether the instruction that ends at `at` is a call.
pub(crate) fn follows_call(arch: Architecture, code: &[u8], at: usize) -> bool {
    let last = |len: usize| at.checked_sub(len).and_then(|start| code.get(start..at));
    match arch {
        Architecture::X86_64 => (2..=7).filter_map(last).any(|bytes| match *bytes {
            [0xe8, _, _, _, _] => true,
            [0xff, mode, ref rest @ ..] => {
                mode >> 3 & 7 == 2 && operand_len(mode, rest) == rest.len()
            }
            _ => false,
        }),
        Architecture::Arm64 => last(4).and_then(|it| u32_at(it, 0)).is_some_and(is_arm64_call),
    }
}

/// The bytes that follow an x86-64 ModRM byte.
fn operand_len(mode: u8, rest: &[u8]) -> usize {
    let has_index = mode & 7 == 4;
    let base = if has_index { rest.first().map_or(0, |index| index & 7) } else { mode & 7 };
    match mode >> 6 {
        0 => usize::from(has_index) + if base == 5 { 4 } else { 0 },
        1 => usize::from(has_index) + 1,
        2 => usize::from(has_index) + 4,
        _ => 0,
    }
}

/// `bl`, `blr`, or `blraa` and its like.
pub(crate) fn is_arm64_call(word: u32) -> bool {
    word & 0xfc00_0000 == 0x9400_0000 || word & 0xfeff_f000 == 0xd63f_0000
}

/// If `at` is in the call of `rt_sigreturn` that a signal handler returns to. musl, Go and arm64's
/// vDSO have no table for it.
pub(crate) fn signal_return(
    arch: Architecture,
    code: &[u8],
    at: usize,
    is_return: bool,
) -> Option<Row> {
    /// The registers in a `ucontext`, by their DWARF numbers.
    const X86_ORDER: [usize; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];
    let (pattern, instructions, saved_at): (&[u8], _, _) = match arch {
        // mov $15, %rax; syscall
        Architecture::X86_64 => (&[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05], [0, 7, 9], 40),
        // mov x8, #139; svc #0. The registers follow a `siginfo` and the start of a `ucontext`.
        Architecture::Arm64 => (&[0x68, 0x11, 0x80, 0xd2, 1, 0, 0, 0xd4], [0, 4, 8], 128 + 176 + 8),
    };
    // During the system call, the next instruction is whatever follows. That may be a function.
    let is_padding = match arch {
        Architecture::X86_64 => {
            matches!(code.get(at..)?, [0x66 | 0x90 | 0xcc | 0xcd, ..] | [0x0f, 0x1f, ..])
        }
        Architecture::Arm64 => matches!(u32_at(code, at), None | Some(0 | 0xd503_201f)),
    };
    let starts = instructions.iter().take(if is_return { 1 } else { 2 + usize::from(is_padding) });
    starts
        .filter_map(|skipped| code.get(at.checked_sub(*skipped)?..))
        .find(|it| it.starts_with(pattern))?;
    let order: Vec<_> = match arch {
        Architecture::X86_64 => X86_ORDER.into(),
        Architecture::Arm64 => (0..REGISTERS).collect(),
    };
    let saved = order.into_iter().zip((0..).step_by(8).map(Saved::At));
    Some(Row::new(arch, RowKind::Signal, Cfa::Register(arch.stack_pointer(), saved_at), saved))
}

/// For an instruction of the PLT, for which some linkers write no table. A stub pushes only on the
/// way to the dynamic linker, the first time.
pub(crate) fn in_plt(arch: Architecture, code: &[u8], at: usize) -> Row {
    let back = |len: usize| at.checked_sub(len).and_then(|at| code.get(at..)).unwrap_or_default();
    let pushed = match arch {
        Architecture::X86_64 => match (back(0), back(5), back(6)) {
            ([0xe9, ..] | [0xf2, 0xe9, ..], [0x68, ..], _) | ([0xff, 0x35, ..], ..) => 8,
            (.., [0xff, 0x35, ..]) => 16,
            _ => 0,
        },
        Architecture::Arm64 => {
            /// `stp x16, x30, [sp, #-16]!`, which four more instructions follow.
            const PUSH: u32 = 0xa9bf_7bf0;
            if (1..=4).any(|words| u32_at(back(words * 4), 0) == Some(PUSH)) { 16 } else { 0 }
        }
    };
    Row::frameless(arch, pushed)
}

//! What the size of a Go function's frame says about its caller, and the runtime's exceptions.

use super::table::GoFunction;
use crate::architecture::Architecture;
use crate::rule::{Cfa, Row, RowKind, Saved, Step};

// A function's flags.
const TOP_FRAME: u8 = 1;
const WRITES_STACK_POINTER: u8 = 2;
const ASSEMBLY: u8 = 4;

/// Marked as a top frame, though the kernel's signal frame is above it.
const SIGNAL_HANDLER: &[u8] = b"runtime.sigtramp";
/// A signal handler makes the interrupted code call these.
const INJECTED: [&[u8]; 3] =
    [b"runtime.asyncPreempt", b"runtime.sigpanic0", b"runtime.debugCallV2"];
/// On arm64 it is injected itself, while on x86-64 the stub above jumps to it.
const PANIC: &[u8] = b"runtime.sigpanic";
/// They run a function on the system stack, and their goroutine waits where it is.
const VISITS_SYSTEM_STACK: [&[u8]; 5] = [
    b"runtime.systemstack",
    b"runtime.asmcgocall",
    b"runtime.nanotime1",
    b"runtime.walltime",
    b"time.now",
];
/// They leave their goroutine for good, and start the scheduler on an empty system stack.
const SCHEDULER_ENTRIES: [&[u8]; 2] = [b"runtime.mcall", b"runtime.morestack"];
/// Assembly that keeps its frame pointer, and often leads to the system stack.
const WRITE_BARRIER: &[u8] = b"gcWriteBarrier";
/// It runs on a goroutine's stack, but was called on the system stack.
const CALLBACK: &[u8] = b"runtime.cgocallback";

impl GoFunction<'_> {
    /// `code` starts at `address`.
    pub(crate) fn step(
        &self,
        arch: Architecture,
        address: u64,
        is_return: bool,
        code: &[u8],
    ) -> Option<Step> {
        let (flags, size) = (self.flags()?, i64::from(self.frame_size(address)?));
        let is_x86 = arch == Architecture::X86_64;
        if flags & TOP_FRAME != 0 && self.name != SIGNAL_HANDLER
            || is_return && SCHEDULER_ENTRIES.contains(&self.name)
        {
            return Some(Step::Entry);
        }
        if flags & WRITES_STACK_POINTER != 0 || self.name == CALLBACK {
            // Most have a frame only since Go 1.21. On arm64, earlier ones have a misleading one.
            let leads_back =
                is_x86 && is_return && size > 0 && VISITS_SYSTEM_STACK.contains(&self.name);
            return Some(if leads_back {
                Step::FramePointerToOtherStack
            } else {
                Step::StackSwitch
            });
        }
        let is_injected = INJECTED.contains(&self.name) || self.name == PANIC;
        let kind = if is_injected { RowKind::Injected } else { RowKind::Call };
        let (fp, ra, pc) = (arch.frame_pointer(), arch.return_address(), arch.program_counter());
        let (cfa, saved) = match (is_x86, is_injected, size) {
            (true, ..) => {
                let is_saved = size > 0 && (is_return || !saves_frame_pointer(code));
                (size + 8, [Some((ra, Saved::At(-8))), is_saved.then_some((fp, Saved::At(-16)))])
            }
            (false, false, 0) => (0, [None, None]),
            (false, false, _) => {
                (size, [(ra, -size), (fp, -size - 8)].map(|(it, at)| Some((it, Saved::At(at)))))
            }
            // The handler has pushed the link register, and put the interrupted address there.
            (false, true, _) => {
                let resumed = if size == 0 { Saved::InRegister(ra) } else { Saved::At(-size - 16) };
                (size + 16, [Some((pc, resumed)), Some((ra, Saved::At(-16)))])
            }
        };
        let cfa = Cfa::Register(arch.stack_pointer(), cfa);
        Some(Step::Row(Row {
            // Assembly may keep anything in the frame pointer's register.
            has_frame_record: size > 0
                && (flags & ASSEMBLY == 0 || self.name == WRITE_BARRIER)
                && !is_injected,
            ..Row::new(arch, kind, cfa, saved.into_iter().flatten())
        }))
    }
}

/// `mov %rbp, N(%rsp)`, which before Go 1.21 comes after the frame is made.
fn saves_frame_pointer(code: &[u8]) -> bool {
    matches!(code, [0x48, 0x89, 0x2c | 0x6c | 0xac, 0x24, ..])
}

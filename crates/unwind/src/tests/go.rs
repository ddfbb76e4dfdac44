//! Go's frames. The x86-64 programs have the table of Go 1.20, and the others that of 1.18.

use super::program::Function::{Bare, Go};
use super::program::*;

const TOP_FRAME: u8 = 1;
const SWITCHES: u8 = 2 | ASSEMBLY;
const ASSEMBLY: u8 = 4;
const EXIT: Function = Go("runtime.goexit", TOP_FRAME, 0);

#[test]
fn frame_sizes_lead_to_a_goroutines_entry() {
    let functions = [Go("leaf", ASSEMBLY, 0), Go("caller", 0, 16), EXIT];
    let (entry, whole) = (3 * SIZE + 4, (vec![IP, CALLER, 3 * SIZE + 4], Whole));
    assert_eq!(Program::new(X86_64, &functions).walk(&[], &[CALLER, 7, 7, entry]), whole);
    assert_eq!(Program::new(Arm64, &functions).walk(&[(LR, CALLER)], &[entry, 7]), whole);
}

#[test]
fn a_preempted_function_is_at_the_very_instruction() {
    let functions = [Go("runtime.asyncPreempt", ASSEMBLY, 16), Go("leaf", 0, 0), EXIT];
    let whole = (vec![IP, 2 * SIZE + 1, OUTER], Whole);
    assert_eq!(Program::new(X86_64, &functions).walk(&[], &[7, 7, 2 * SIZE, OUTER]), whole);
    assert_eq!(Program::new(Arm64, &functions).walk(&[], &[2 * SIZE, 7, OUTER, 7]), whole);
}

#[test]
fn a_move_to_the_system_stack_ends_a_stack_unless_a_frame_pointer_leads_back() {
    let goroutine = STACK / 2;
    let walk = |name, size| {
        let program = Program::new(X86_64, &[Go("work", 0, 8), Go(name, SWITCHES, size), EXIT]);
        program.walk_with(
            &[],
            &[(STACK, &[goroutine, CALLER, OUTER, OUTER]), (goroutine, &[0, OUTER])],
            &[],
        )
    };
    assert_eq!(walk("runtime.systemstack", 8), (vec![IP, CALLER, OUTER], Whole));
    assert_eq!(walk("runtime.systemstack", 0), (vec![IP, CALLER], StackSwitch));
    assert_eq!(walk("runtime.morestack", 8), (vec![IP, CALLER], Whole));
    assert_eq!(walk("runtime.mcall", 8), (vec![IP, CALLER], Whole));
}

#[test]
fn a_signal_handler_is_no_entry() {
    let signal_return = Bare(&[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05]);
    let program = Program::new(X86_64, &[Go("runtime.sigtramp", TOP_FRAME, 0), signal_return]);
    assert_eq!(program.walk(&[], &[CALLER]).0, [IP, CALLER + 1]);
}

#[test]
fn the_kernels_chain_is_not_trusted_beyond_assembly() {
    for (name, flags, found) in [("f", 0, 3), ("f", ASSEMBLY, 2), ("gcWriteBarrier", ASSEMBLY, 3)] {
        let program = Program::new(X86_64, &[Go("big", 0, 56), Go(name, flags, 8), EXIT]);
        let (frames, _) =
            program.walk_with(&[(BP, STACK + 48)], &[(STACK, &[0])], &[IP, CALLER, OUTER]);
        assert_eq!(frames, [IP, CALLER, OUTER][..found]);
    }
}

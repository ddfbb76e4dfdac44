//! Code that only its instructions or its frame pointer describe.

use super::program::Function::{Bare, Described, Plt};
use super::program::*;

const RET: u8 = 0xc3;
const PUSH_BP: u8 = 0x55;
const POP_BP: u8 = 0x5d;
const POP_BX: u8 = 0x5b;
const LEAVE: u8 = 0xc9;
const CALL: [u8; 2] = [0xff, 0xd0];

/// The caller needs its frame pointer, whose record is the last of the `stack`.
#[track_caller]
fn assert_x86_unwinds(code: &[u8], bp: u64, frame: &[u64]) {
    let stack = [frame, &[CALLER, 0, OUTER]].concat();
    let found =
        Program::new(X86_64, &[Bare(code), FRAMED, FIRST]).walk(&[(BP, STACK + bp * 8)], &stack);
    assert_eq!(found, (vec![IP, CALLER, OUTER], Whole));
}

#[test]
fn x86_instructions_tell_where_the_return_address_is() {
    assert_x86_unwinds(&[RET], 1, &[]);
    // add $16, %rsp; pop %rbx; pop %rbp
    assert_x86_unwinds(
        &[0x48, 0x83, 0xc4, 16, POP_BX, POP_BP, RET],
        99,
        &[OUTER, 0, 0, STACK + 40],
    );
    // Before a prologue, within it, and after it.
    let framed = [PUSH_BP, 0x48, 0x89, 0xe5, CALL[0], CALL[1], LEAVE, RET];
    assert_x86_unwinds(&framed, 1, &[]);
    assert_x86_unwinds(&framed[1..], 2, &[STACK + 16]);
    assert_x86_unwinds(&framed[4..], 1, &[7, STACK + 24]);
    // A loop whose way out is a branch, and a call in place of a return: jmp *0(%rip)
    assert_x86_unwinds(&[0x74, 2, 0xeb, 0xfc, POP_BX, 0xff, 0x25, 0, 0, 0, 0], 2, &[7]);
}

#[test]
fn what_follows_a_call_that_may_never_return_is_not_trusted() {
    let walk = |code| Program::new(X86_64, &[Bare(code), FIRST]).walk(&[], &[CALLER]);
    assert_eq!(walk(&[CALL[0], CALL[1], RET]), (vec![IP], NoTable));
    assert_eq!(walk(&[0xe8, 1, 0, 0, 0, RET, 0xf4]), (vec![IP], NoTable));
    assert_eq!(walk(&[0xe8, 1, 0, 0, 0, RET, 0xff, 0x25, 0, 0, 0, 0]), (vec![IP], NoTable));
    // Two ways meet, and one has pushed two words more.
    let disagreeing =
        [PUSH_BP, CALL[0], CALL[1], 0x74, 4, PUSH_BP, PUSH_BP, CALL[0], CALL[1], POP_BP, RET];
    assert_eq!(walk(&disagreeing), (vec![IP], NoTable));
    assert_eq!(walk(&[0xe8, 1, 0, 0, 0, RET, RET]), (vec![IP, CALLER], Whole));
}

#[test]
fn arm64_instructions_tell_where_the_return_address_is() {
    const RET: u32 = 0xd65f_03c0;
    // stp x29, x30, [sp, #-32]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #32
    let framed = [0xa9be_7bfd, 0x9100_03fd, 0xd63f_0000, 0xa8c2_7bfd, RET];
    // cbz x0, 1f; udf; 1: ldr x30, [sp, #8]; add sp, sp, #16
    let frameless = [0xb400_0040, 0, 0xf940_07fe, 0x9100_43ff, RET];
    for (code, link, size) in
        [(&[RET][..], CALLER, 0), (&framed, CALLER, 0), (&framed[2..], 7, 32), (&frameless, 7, 16)]
    {
        let program = Program::new(Arm64, &[Bare(&words32(code)), ARM_FIRST]);
        let (frames, end) = program.frames(&[(LR, link)], &[(STACK, &[0, CALLER])], &[]);
        assert_eq!(
            (frames[1].address, frames[1].stack_pointer, end),
            (CALLER, Some(STACK + size), Whole)
        );
    }
}

#[test]
fn a_stub_of_the_plt_pushes_on_its_way_to_the_dynamic_linker() {
    let first = [0xff, 0x35, 0, 0, 0, 0, 0xff, 0x25, 0, 0, 0, 0, 0x0f, 0x1f, 0x40, 0];
    let code =
        [first, [0xff, 0x25, 0, 0, 0, 0, 0x68, 0, 0, 0, 0, 0xe9, 0xe0, 0xff, 0xff, 0xff]].concat();
    let program = Program::new(X86_64, &[Plt(&code), FIRST]);
    for (offset, pushed) in [(16, 0), (22, 0), (27, 1), (0, 1), (6, 2)] {
        let found = program.walk(&[(X86_IP, IP + offset)], &[7, 7, CALLER][2 - pushed..]);
        assert_eq!(found, (vec![IP + offset, CALLER], Whole));
    }
    let program = Program::new(Arm64, &[Plt(&words32(&[0xd61f_0220])), ARM_FIRST]);
    assert_eq!(program.walk(&[(LR, CALLER)], &[0]), (vec![IP, CALLER], Whole));
}

#[test]
fn frame_pointers_lead_through_a_jit_and_an_empty_one_is_no_entry() {
    for (last, end) in [(FIRST, Whole), (Bare(&[]), NoTable)] {
        let found = Program::new(X86_64, &[Bare(&[]), last])
            .walk(&[(BP, STACK)], &[STACK + 16, JIT, 0, CALLER]);
        assert_eq!(found, (vec![IP, JIT, CALLER], end));
    }
}

#[test]
fn stray_data_is_no_frame() {
    let program = Program::new(X86_64, &[Bare(&[]), FRAMED]);
    // Data, code that follows no call, and a pointer to a function.
    for word in [STACK, CALLER + 1, 2 * SIZE] {
        assert_eq!(program.walk(&[(BP, STACK)], &[0, word]), (vec![IP], NoTable));
    }
    for pointer in [STACK + 1, STACK - 16, STACK * 2] {
        assert_eq!(program.walk(&[(BP, pointer)], &[0, CALLER]), (vec![IP], NoTable));
    }
}

#[test]
fn a_python_stub_is_passed_with_or_without_a_frame_pointer() {
    let program = Program::new(X86_64, &[Described(ENTERED), FIRST]);
    for pointer in [0, STACK + 8] {
        let found = program.walk(&[(BP, pointer)], &[PYTHON + 6, 0, CALLER]);
        assert_eq!(found, (vec![IP, PYTHON + 6, CALLER], Whole));
    }
    assert_eq!(program.walk(&[(X86_IP, PYTHON)], &[CALLER]), (vec![PYTHON, CALLER], Whole));
}

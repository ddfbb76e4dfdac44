//! What DWARF's tables can say.

use proptest::collection::vec;
use proptest::prelude::*;

use super::program::Function::{Bare, Described, InDebugFrame, Signal};
use super::program::*;
use crate::{Code, Tables, link_register};

const CFA_EXPRESSION: u8 = 0x0f;
const REGISTER: u8 = 0x09;
const EXPRESSION: u8 = 0x10;
const VAL_OFFSET: u8 = 0x14;
const VAL_EXPRESSION: u8 = 0x16;
const ADVANCE: u8 = 0x40;
const SIGNED: u8 = 0x2d;
// Operations of an expression.
const BREG: u8 = 0x70;
const DEREF: u8 = 0x06;

/// The first function has these instructions, and the second has a CFA that needs its `rbx`.
#[track_caller]
fn assert_restores_rbx(instructions: &[u8], registers: &[(usize, u64)], stack: &[u64]) {
    let functions = [Described(instructions), Described(&[DEF_CFA, 3, 8, OFFSET | 16, 1]), FIRST];
    assert_eq!(
        Program::new(X86_64, &functions).walk(registers, stack),
        (vec![IP, CALLER, OUTER], Whole)
    );
}

#[test]
fn a_register_is_saved_at_an_offset() {
    let instructions = [DEF_CFA, 7, 16, OFFSET | 16, 1, OFFSET | 3, 2];
    assert_restores_rbx(&instructions, &[], &[STACK + 24, CALLER, 0, OUTER]);
}

#[test]
fn a_register_without_a_rule_keeps_its_value() {
    assert_restores_rbx(ENTERED, &[(BX, STACK + 16)], &[CALLER, 0, OUTER]);
}

#[test]
fn a_register_that_was_popped_already_keeps_its_value() {
    let instructions = [ENTERED, &[OFFSET | 3, 2]].concat();
    assert_restores_rbx(&instructions, &[(BX, STACK + 16)], &[CALLER, 0, OUTER]);
}

#[test]
fn a_register_is_an_offset_from_the_cfa() {
    assert_restores_rbx(&[ENTERED, &[VAL_OFFSET, 3, 0]].concat(), &[], &[CALLER, OUTER]);
}

#[test]
fn a_register_is_in_another_as_the_callee_had_it() {
    let swapped = [ENTERED, &[REGISTER, 6, 3, REGISTER, 3, 6]].concat();
    assert_restores_rbx(&swapped, &[(BP, STACK + 16)], &[CALLER, 0, OUTER]);
}

#[test]
fn a_register_is_saved_where_an_expression_says() {
    let instructions = [ENTERED, &[EXPRESSION, 3, 2, BREG + 7, 8]].concat();
    assert_restores_rbx(&instructions, &[], &[CALLER, STACK + 16, OUTER]);
}

#[test]
fn a_register_is_what_an_expression_says() {
    let instructions = [ENTERED, &[VAL_EXPRESSION, 3, 2, BREG + 7, 16]].concat();
    assert_restores_rbx(&instructions, &[], &[CALLER, 0, OUTER]);
}

#[test]
fn the_cfa_is_read_from_the_stack() {
    let instructions = [CFA_EXPRESSION, 3, BREG + 7, 0, DEREF, OFFSET | 16, 1];
    assert_restores_rbx(&instructions, &[(BX, STACK + 24)], &[STACK + 24, 0, CALLER, OUTER]);
}

#[test]
fn an_endless_expression_stops() {
    let looping = Described(&[CFA_EXPRESSION, 3, 0x2f, 0xfd, 0xff, OFFSET | 16, 1]);
    assert_eq!(Program::new(X86_64, &[looping]).walk(&[], &[CALLER]), (vec![IP], BadFrame));
}

#[test]
fn a_table_has_bounds_and_a_row_for_each_stretch() {
    let pushing = [ENTERED, &[ADVANCE | 1, DEF_CFA, 7, 16]].concat();
    let program = Program::new(X86_64, &[Described(&pushing), FIRST, FIRST]);
    let caller = |ip| program.walk(&[(X86_IP, ip)], &[CALLER, OUTER]).0[1];
    assert_eq!([SIZE, SIZE + 1].map(caller), [CALLER, OUTER]);
    let table = program.tables.eh_frame().unwrap();
    assert_eq!([IP, 4 * SIZE].map(|it| table.function(it)), [Some(SIZE..2 * SIZE), None]);
    assert_eq!((table.last_start(IP), table.next_start(IP)), (Some(SIZE), Some(2 * SIZE)));
}

#[test]
fn debug_frame_is_read_from_the_binary_or_its_debug_file() {
    let functions = [InDebugFrame(&[DEF_CFA, 7, 16, OFFSET | 16, 1]), FIRST];
    let stripped = Program::new(X86_64, &[Bare(&[]), FIRST]);
    stripped.tables.find(IP, false, || Some(elf(X86_64, &functions)));
    for program in [Program::new(X86_64, &functions), stripped] {
        assert_eq!(program.walk(&[], &[0, CALLER]), (vec![IP, CALLER], Whole));
    }
}

#[test]
fn each_frame_has_its_stack_pointer() {
    let program = Program::new(X86_64, &[Described(ENTERED), FRAMED, FIRST]);
    let (frames, _) = program.frames(&[(BP, STACK + 16)], &[(STACK, &[CALLER, 0, 0, OUTER])], &[]);
    let pointers: Vec<_> = frames.iter().map(|frame| frame.stack_pointer).collect();
    assert_eq!(pointers, [STACK, STACK + 8, STACK + 32].map(Some));
}

#[test]
fn a_signal_returns_to_the_instruction_that_it_interrupted() {
    let signal = Signal(&[DEF_CFA, 7, 16, OFFSET | 16, 2]);
    let found =
        Program::new(X86_64, &[Described(ENTERED), signal, FIRST]).walk(&[], &[CALLER, 3 * SIZE]);
    assert_eq!(found, (vec![IP, CALLER + 1, 3 * SIZE + 1], Whole));
}

#[test]
fn only_an_interrupted_arm64_function_returns_by_its_link_register() {
    let walk = |functions: &[Function]| Program::new(Arm64, functions).walk(&[(LR, CALLER)], &[0]);
    assert_eq!(walk(&[ARM_LEAF, ARM_FIRST]), (vec![IP, CALLER], Whole));
    assert_eq!(walk(&[ARM_LEAF, ARM_LEAF]), (vec![IP, CALLER], BadFrame));
    assert_eq!(walk(&[ARM_FIRST, ARM_FIRST]), (vec![IP], Whole));
    for (leaf, caller) in
        [(ARM_LEAF, Some(CALLER)), (Described(&[DEF_CFA, 31, 16, OFFSET | 30, 1]), None)]
    {
        let program = Program::new(Arm64, &[leaf, ARM_FIRST]);
        assert_eq!(
            link_register(IP, CALLER, |at, is_return| program.code_at(at, is_return)),
            caller
        );
    }
}

#[test]
fn arm64_goes_on_by_table_after_a_frame_pointer_and_drops_signatures() {
    let framed = Described(&[SIGNED, DEF_CFA, 31, 32, OFFSET | 29, 4, OFFSET | 30, 3]);
    let program = Program::new(Arm64, &[Bare(&[]), framed, ARM_FIRST]);
    let stack = [STACK + 24, CALLER | 0x7f << 48, 0, 0, OUTER | 0x55 << 39];
    assert_eq!(program.walk(&[(FP, STACK)], &stack), (vec![IP, CALLER, OUTER], Whole));
    assert_eq!(
        program.frames(&[(FP, STACK)], &[(STACK, &stack)], &[]).0[1].stack_pointer,
        Some(STACK + 24)
    );
}

#[test]
fn threads_get_the_same_rules_from_a_cache_that_overflows() {
    let sizes: Vec<_> = (1..=15).map(|words| [DEF_CFA, 7, words * 8, OFFSET | 16, 1]).collect();
    let program = Program::new(X86_64, &sizes.iter().map(|it| Described(it)).collect::<Vec<_>>());
    let rule = |address| match program.tables.code_at(address, false) {
        Code::InBinary(rule) => rule.step.clone(),
        other => panic!("{other:?}"),
    };
    let expected: Vec<_> = (1..=15).map(|function| rule(at(function))).collect();
    let check = || {
        (SIZE..16 * SIZE).for_each(|it| assert_eq!(rule(it), expected[(it / SIZE) as usize - 1]))
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(check))));
}

proptest! {
    #[test]
    fn any_binary_and_stack_end_within_the_depth(
        is_arm: bool,
        instructions in vec(0..0x20_u8, 0..24),
        code in vec(any::<u8>(), 0..200),
        damage in vec(any::<(prop::sample::Index, u8)>(), 0..6),
        stack in vec(prop_oneof![any::<u64>(), Just(IP), Just(CALLER), STACK..STACK + 64], 0..16),
    ) {
        let arch = if is_arm { Arm64 } else { X86_64 };
        let instructions = [ENTERED, &instructions].concat();
let functions = [Described(&instructions), Bare(&code), Function::Go("f", 0, 8)];
        let (mut program, mut file) = (Program::new(arch, &functions), elf(arch, &functions));
        damage.iter().for_each(|(index, byte)| *index.get_mut(&mut file) = *byte);
        program.tables = Tables::parse(file).unwrap_or(program.tables);
        for ip in [IP, CALLER, OUTER] {
            let registers = [(BP, STACK), (FP, STACK), (LR, IP), (X86_IP, ip), (PC, ip)];
            let (found, _) = program.walk(&registers, &stack);
            prop_assert!(found[0] == ip && found.len() <= 100);
        }
    }
}

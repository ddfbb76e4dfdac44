//! How a stack ends, and what lies beyond its copy.

use proptest::collection::vec;
use proptest::prelude::*;

use super::program::Function::{Bare, Described, Start};
use super::program::*;

const LEAF: Function = Described(ENTERED);
const FAR: u64 = STACK + 100_000;
const SIGNAL_RETURN: Function = Bare(&[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05]);

#[test]
fn each_way_to_fail_is_told() {
    let program = Program::new(X86_64, &[LEAF]);
    assert_eq!(program.walk(&[], &[]), (vec![IP], NoStack));
    assert_eq!(program.walk(&[], &[IP]), (vec![IP; 2], CopyTooShort { wanted: STACK + 8 }));
    assert_eq!(program.walk(&[], &[STACK]), (vec![IP], BadFrame));
    assert_eq!(program.walk(&[], &[IP; 100]), (vec![IP; 100], TooDeep));
    assert_eq!(
        program.walk(&[(BP, STACK + 8)], &[MISSING, 0, IP]),
        (vec![IP, MISSING], MissingBinary)
    );
    assert_eq!(
        Program::new(X86_64, &[FRAMED]).walk(&[(BP, STACK / 2)], &[0]),
        (vec![IP], StackSwitch)
    );
}

#[test]
fn a_stack_is_whole_at_the_entry_of_a_program_or_a_fiber() {
    assert_eq!(
        Program::new(X86_64, &[LEAF, Start(&[])]).walk(&[], &[CALLER]),
        (vec![IP, CALLER], Whole)
    );
    assert_eq!(Program::new(X86_64, &[LEAF]).walk(&[], &[0]), (vec![IP], Whole));
    // As `makecontext` leaves it: what returns there was never called.
    let found = Program::new(X86_64, &[LEAF, LEAF]).walk(&[], &[2 * SIZE, IP]);
    assert_eq!(found, (vec![IP, 2 * SIZE + 1], Whole));
}

#[test]
fn a_programs_first_instruction_is_its_entry_before_its_table_says_so() {
    let late = [ENTERED, &[0x44, UNDEFINED, 16]].concat();
    let mut program = Program::new(X86_64, &[]);
    let mut file = elf(X86_64, &[Described(&late)]);
    file[24..32].copy_from_slice(&SIZE.to_le_bytes());
    program.tables = crate::Tables::parse(file).unwrap();
    assert_eq!(program.walk(&[(X86_IP, SIZE)], &[1]), (vec![SIZE], Whole));
}

#[test]
fn a_handler_on_an_alternate_stack_needs_the_other_stack_too() {
    let program = Program::new(X86_64, &[LEAF, SIGNAL_RETURN, LEAF, FIRST]);
    let (other, mut signal) = (STACK / 2, [0; 1 + 5 + 17]);
    (signal[0], signal[21], signal[22]) = (CALLER, other, 3 * SIZE);
    let mut frames = vec![IP, CALLER + 1, 3 * SIZE + 1];
    assert_eq!(program.walk(&[], &signal), (frames.clone(), SignalStack { stack_pointer: other }));
    frames.push(at(4));
    assert_eq!(
        program.walk_with(&[], &[(STACK, &signal), (other, &[at(4)])], &[]),
        (frames, Whole)
    );
}

#[test]
fn arm64s_return_from_a_signal_is_known_by_its_instructions() {
    let code = words32(&[0xd280_1168, 0xd400_0001]);
    let program = Program::new(Arm64, &[Bare(&code), ARM_LEAF, ARM_FIRST]);
    let mut stack = [0; 39 + 33];
    stack[39 + LR..].copy_from_slice(&[OUTER, STACK + 1024, CALLER]);
    for ip in [IP, IP + 4, IP + 8] {
        assert_eq!(program.walk(&[(PC, ip)], &stack), (vec![ip, CALLER + 1, OUTER], Whole));
    }
}

#[test]
fn a_new_thread_on_arm64_has_not_its_parents_caller() {
    let saves_link = Described(&[DEF_CFA, 31, 16, OFFSET | 30, 1]);
    let program = Program::new(Arm64, &[ARM_LEAF, saves_link]);
    let walk =
        |result, stack| program.walk(&[(0, result), (1, stack), (8, 220), (LR, CALLER)], &[7]);
    assert_eq!(walk(0, STACK), (vec![IP], Whole));
    for parent_or_fork in [walk(7, STACK), walk(0, 0)] {
        assert_eq!(parent_or_fork, (vec![IP, CALLER], CopyTooShort { wanted: STACK + 8 }));
    }
}

#[test]
fn what_an_exception_has_overwritten_is_no_caller() {
    let lands = Described(&[DEF_CFA, 7, 24, OFFSET | 16, 1, OFFSET | 1, 2, OFFSET, 3]);
    let program = Program::new(X86_64, &[LEAF, lands, LEAF, FIRST]);
    let walk = |last| program.walk(&[], &[CALLER, 7, 7, OUTER, last]);
    assert_eq!(walk(at(4)), (vec![IP, CALLER, OUTER, at(4)], Whole));
    assert_eq!(walk(STACK), (vec![IP, CALLER], InException));
}

#[test]
fn a_stack_may_have_holes() {
    let program = Program::new(X86_64, &[LEAF, FRAMED, FIRST]);
    let found = program.walk_with(&[(BP, FAR)], &[(STACK, &[CALLER]), (FAR, &[0, OUTER])], &[]);
    assert_eq!(found, (vec![IP, CALLER, OUTER], Whole));
}

#[test]
fn the_kernels_chain_goes_on_from_the_record_that_the_copy_lacks() {
    // The kernel skips the leaf's caller. The third function's record is beyond the copy.
    let program = Program::new(X86_64, &[LEAF, FRAMED, FRAMED, FRAMED, FIRST]);
    let walk = |chain: &[u64]| {
        program.walk_with(&[(BP, STACK + 8)], &[(STACK, &[CALLER, FAR, OUTER])], chain)
    };
    let all = [1, 2, 3, 4, 5].map(at);
    assert_eq!(walk(&[IP, OUTER, all[3], all[4], IP]), (all.into(), Whole));
    let short = |len: usize| (all[..len].to_vec(), CopyTooShort { wanted: FAR + 8 });
    assert_eq!(walk(&[IP, OUTER, all[3]]), short(4));
    assert_eq!(walk(&[IP, OUTER, all[3] + 1]), short(3));
    assert_eq!(walk(&[IP, CALLER, all[3], all[4]]), short(3));
}

#[test]
fn the_kernels_chain_is_trusted_only_while_each_function_has_a_record() {
    let chain = [1, 2, 4].map(at);
    let walk = |functions: &[Function]| {
        Program::new(X86_64, functions).walk_with(&[(BP, FAR)], &[(STACK, &[0])], &chain)
    };
    let skipping = walk(&[FRAMED, LEAF, FRAMED, FIRST]);
    assert_eq!(skipping, (vec![IP, CALLER], CopyTooShort { wanted: FAR + 8 }));
    let frameless = walk(&[Described(&[DEF_CFA, 7, 64, OFFSET | 16, 1]), FRAMED, FRAMED, FIRST]);
    assert_eq!(frameless, (vec![IP], CopyTooShort { wanted: STACK + 56 }));
}

#[test]
fn the_kernels_chain_stands_in_for_a_copy_that_was_lost() {
    let program = Program::new(X86_64, &[FRAMED, FIRST]);
    let chain = [IP, JIT, CALLER];
    assert_eq!(program.walk_with(&[(BP, STACK)], &[], &chain), (chain.into(), Whole));
}

proptest! {
    /// Frames of any size, some with a table and some with only a frame pointer.
    #[test]
    fn any_copy_gives_the_first_callers_and_the_kernels_chain_adds_no_wrong_one(
        frames in vec((prop::bool::weighted(0.3), vec(any::<u64>(), 0..12)), 1..30),
        copied in 1..400_usize,
    ) {
        let (mut stack, mut tables, mut callers) = (Vec::new(), Vec::new(), vec![IP]);
        let (mut records, mut chain) = (Vec::new(), vec![IP]);
        for (has_table, locals) in &frames {
            stack.extend(locals);
            callers.push(at(callers.len() as u64 + 1));
            if !has_table {
                records.push(stack.len());
                stack.push(0);
                chain.extend(callers.last());
            }
            stack.extend(callers.last());
            tables.push(has_table.then(|| [DEF_CFA, 7, locals.len() as u8 * 8 + 8, OFFSET | 16, 1]));
        }
        let pointer = (records.iter().rev()).fold(0, |next, &record| {
            stack[record] = next;
            STACK + record as u64 * 8
        });
        let functions = tables.iter().map(|table| table.as_ref().map_or(Bare(&[]), |it| Described(it)));
        let program = Program::new(X86_64, &functions.chain([FIRST]).collect::<Vec<_>>());
        let copy = &stack[..copied.min(stack.len())];

        let (found, end) = program.walk(&[(BP, pointer)], copy);
        let in_copy = callers[1..].iter().filter(|caller| copy.contains(caller)).count();
        prop_assert_eq!(found, &callers[..=in_copy]);
        prop_assert_eq!(end == Whole, copy == stack);

        let (found, end) = program.walk_with(&[(BP, pointer)], &[(STACK, copy)], &chain);
        let provable = in_copy + frames[in_copy..].iter().take_while(|frame| !frame.0).count();
        prop_assert_eq!(found, &callers[..=provable]);
        prop_assert_eq!(end == Whole, provable == frames.len());
    }
}

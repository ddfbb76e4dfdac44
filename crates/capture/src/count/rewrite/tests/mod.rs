mod machine;

use perfdata::bpf_code::{
    CALL, EXIT, FuncInfo, GOTO, GOTO_FAR, GOTO_REGISTER, Instruction, LOAD_CONSTANT, LineInfo,
    MAY_GOTO, Submitted,
};
use proptest::collection::vec;
use proptest::prelude::*;

use self::machine::{COUNTER_MAP, Machine, THROW};
use super::{Counted, rewrite};
use crate::count::flow::{Flow, Surroundings, Uncountable};

const fn op(code: u8, destination: u8, source: u8, offset: i16, immediate: i32) -> Instruction {
    Instruction::new(code, destination, source, offset, immediate)
}

const END: Instruction = op(EXIT, 0, 0, 0, 0);

fn set(register: u8, value: i32) -> Instruction {
    op(0xb7, register, 0, 0, value)
}

fn program(instructions: Vec<Instruction>) -> Submitted {
    Submitted { instructions, ..Submitted::default() }
}

fn counted(program: &Submitted) -> Result<Counted, Uncountable> {
    rewrite(&Flow::new(program, &Surroundings::default())?, true)
}

/// Runs both forms, and compares what each instruction sees, and how often it runs.
fn check(original: &Submitted, tables: &[Vec<usize>], tallies: bool, seed: u64, fuel: usize) {
    let table_targets = tables.iter().flatten().map(|&at| at as u32).collect();
    let flow = Flow::new(original, &Surroundings { table_targets, throw: Some(THROW as u32) });
    let counted = rewrite(&flow.unwrap(), tallies).unwrap();
    let mut changed = original.clone();
    counted.apply(&mut changed, &mut [], COUNTER_MAP);
    let moved = |table: &Vec<usize>| {
        table.iter().map(|&at| counted.target_of(at as u32) as usize).collect()
    };
    let run = |code, tables, fuel| {
        let mut machine = Machine { code, tables, decisions: seed, fuel, ..Machine::default() };
        machine.call(0, 0, &[Some(1)]);
        machine
    };
    let before = run(&original.instructions, tables.to_vec(), fuel);
    let after = run(&changed.instructions, tables.iter().map(moved).collect(), 40 * fuel);

    let places = &counted.emitted.instructions;
    let mut theirs = after.trace.iter().filter(|it| places.binary_search(&(it.0 as u32)).is_ok());
    let (mut executed, mut taken) = (vec![0; places.len()], vec![0; places.len()]);
    for (at, seen, jumped) in &before.trace {
        let (place, also_seen, _) = theirs.next().unwrap();
        assert_eq!(*place, places[*at] as usize);
        assert!(seen.iter().zip(also_seen).all(|(a, b)| a.is_none() || a == b), "at {at}");
        executed[*at] += 1;
        taken[*at] += u64::from(*jumped);
    }
    if before.fuel > 0 {
        let counter = |number| after.counters.get(&(number as u64)).copied().unwrap_or(0);
        let counts =
            counted.plan.counts(&Vec::from_iter((0..counted.plan.counters()).map(counter)));
        assert_eq!((counts.executed, counts.taken), (executed, taken));
    }
}

/// A kind, two registers and a number.
type Statement = (u8, u8, u8, usize);

/// Adds a function with `registers` in use. Returns where its jump table leads.
fn add_function(
    code: &mut Vec<Instruction>,
    registers: u8,
    body: &[Statement],
    calls: bool,
) -> Vec<usize> {
    let first = code.len();
    code.extend((2..registers).chain([0]).map(|it| set(it, it.into())));
    let (mut starts, mut jumps) = (Vec::new(), Vec::new());
    for &(kind, a, b, number) in body {
        let (a, b, slot) = (a % registers, b % registers, -8 * (number as i16 % 4 + 1));
        starts.push(code.len());
        match kind {
            0..=5 => {
                let kind = [0x1d, 0x1d, 0x26, MAY_GOTO, GOTO, GOTO_FAR][usize::from(kind)];
                jumps.push((code.len(), number % body.len()));
                code.push(if matches!(kind, 0x1d | 0x26) {
                    op(kind, a, b, 0, 0)
                } else {
                    op(kind, 0, 0, 0, 0)
                });
            }
            6 => code.push(op(0x7b, 10, a, slot, 0)),
            7 => code.push(op(0x79, a, 10, slot, 0)),
            8 => {
                code.extend([op(0xbf, a, 10, 0, 0), op(0x07, a, 0, 0, -8), op(0x79, a, a, slot, 0)])
            }
            9 => code.push(op(CALL, 0, 0, 0, [1, 12][number % 2])),
            10 if calls => code.push(op(CALL, 0, 1, 0, 0)),
            11 => code.push([op(0x30, 0, 0, 0, 0), op(CALL, 0, 2, 0, THROW), END][number % 3]),
            12 if number % 4 == 0 => code.push(op(GOTO_REGISTER, a, 0, 0, 0)),
            13 => code.extend([op(LOAD_CONSTANT, a, 1, 0, 3), op(0, 0, 0, 0, 9)]),
            14 => code.push(op(0xbf, a, b, 0, 0)),
            _ => code.push(op(0xaf, a, b, 0, 0)),
        }
    }
    code.extend((0..registers).map(|it| op(0x7b, 10, it, -8, 0)).chain([END]));
    for (at, statement) in jumps {
        let distance = starts[statement] as i32 - at as i32 - 1;
        match code[at].code {
            GOTO_FAR => code[at].immediate = distance,
            _ => code[at].offset = distance as i16,
        }
    }
    let has_table = code[first..].iter().any(|it| it.code == GOTO_REGISTER);
    starts.into_iter().step_by(3).filter(|_| has_table).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_counted_form_does_the_same_and_counts_every_instruction(
        functions in vec((2..=10u8, vec((0..19u8, 0..10u8, 0..10u8, 0..60usize), 1..16)), 1..3),
        tallies: bool,
        seed: u64,
    ) {
        let (mut code, mut tables) = (Vec::<Instruction>::new(), Vec::new());
        for (number, (registers, body)) in functions.iter().enumerate() {
            let start = code.len() as i32;
            for (it, next) in code.iter_mut().zip(1..).filter(|it| it.0.calls_own_function()) {
                it.immediate = start - next;
            }
            tables.push(add_function(&mut code, *registers, body, number + 1 < functions.len()));
        }
        check(&program(code), &tables, tallies, seed, 300);
    }

    #[test]
    fn any_bytes_are_rewritten_or_refused(
        code in vec((any::<u8>(), 0..16u8, 0..16u8, -3..3i16, -3..3i32), 0..5),
    ) {
        let code = code.into_iter().map(|(a, b, c, d, e)| op(a, b, c, d, e));
        let original = program(code.chain([END]).collect());
        if let Ok(counted) = counted(&original) {
            prop_assert!(counted.emitted.code.len() >= original.instructions.len());
        }
    }
}

#[test]
fn jumps_that_no_longer_reach_go_through_relays() {
    let diamonds = [op(0x15, 0, 0, 1, 0), op(0x07, 0, 0, 0, 1)].repeat(6000);
    let far = diamonds.len() as i16;
    let ends = [op(0x15, 0, 0, far + 1, 0), op(0x15, 0, 0, -far - 1, 0)];
    let original = program([&[set(0, 0), ends[0]], &diamonds[..], &[ends[1], END]].concat());
    let code = counted(&original).unwrap().emitted.code;
    assert!(code.len() > 1 << 16 && code.iter().all(|it| it.code != GOTO_FAR));
    // The first skips all, and the second turns twice.
    let seeds = (0..).filter(|&seed| {
        let mut machine = Machine {
            code: &original.instructions,
            decisions: seed,
            fuel: 25_000,
            ..Machine::default()
        };
        machine.call(0, 0, &[]).is_some() && (seed == 1 || machine.trace.len() > 12_000)
    });
    seeds.take(3).for_each(|seed| check(&original, &[], true, seed, 25_000));
}

#[test]
fn a_short_loop_has_no_atomic_add() {
    let original = program(vec![set(0, 0), op(0x07, 0, 0, 0, 1), op(0x55, 0, 0, -2, 600), END]);
    let code = counted(&original).unwrap().emitted.code;
    let (end, head) = code
        .iter()
        .enumerate()
        .find_map(|(at, it)| Some((at, it.jump_target(at).filter(|&to| to < at)?)))
        .unwrap();
    assert!(end - head == 3 && !code[head..end].iter().any(Instruction::is_atomic));
}

#[test]
fn the_frame_grows_only_by_the_registers_that_are_lacking() {
    let with = |registers: u8, last: Instruction| {
        let uses = (0..registers).map(|it| op(0xaf, 0, it, 0, 0));
        let code = (0..registers).map(|it| set(it, 1)).chain([op(0x15, 0, 0, 1, 0), last]);
        let code = counted(&program(code.chain(uses).chain([END]).collect()))?.emitted.code;
        Ok(code.iter().filter(|it| it.destination == 10).map(|it| it.offset).min().unwrap())
    };
    let store = |offset| op(0x7b, 10, 0, offset, 0);
    assert_eq!(with(8, store(-512)), Ok(-512));
    assert_eq!(with(9, store(-504)), Ok(-512));
    assert_eq!(with(10, store(-496)), Ok(-512));
    assert_eq!(with(10, op(0x7b, 10, 10, -8, 0)), Err(Uncountable::FrameFixed(11)));
}

#[test]
fn what_names_an_instruction_follows_it() {
    let (field, own_map) = (op(0x61, 0, 1, 4, 0), op(LOAD_CONSTANT, 1, 1, 0, 5));
    let callback = [op(LOAD_CONSTANT, 2, 4, 0, 2), op(0, 0, 0, 0, 0), END];
    let main = [set(0, 0), op(0x15, 0, 0, 0, 0), field, own_map, op(0, 0, 0, 0, 0)];
    let mut it = program([&main[..], &callback, &[set(0, 1), op(0x15, 0, 0, -2, 0), END]].concat());
    it.functions = [0, 8].map(|instruction| FuncInfo { instruction, type_id: 1 }).into();
    it.lines = [0, 8].map(|instruction| LineInfo { instruction, ..LineInfo::default() }).into();
    let mut relocations = [[16, 1, 2, 3]];
    counted(&it).unwrap().apply(&mut it, &mut relocations, COUNTER_MAP);

    let code = &it.instructions;
    assert_eq!(code[relocations[0][0] as usize / 8], field);
    let start = code.iter().enumerate().find_map(|(at, it)| it.function_target(at)).unwrap();
    assert_eq!(code[start - 1], END);
    assert_eq!(it.function_starts(), [0, start as u32]);
    assert_eq!([it.lines[0].instruction, it.lines[1].instruction], [0, start as u32]);
    assert_eq!(code[0].immediate, own_map.immediate, "the program's own map is named first");
}

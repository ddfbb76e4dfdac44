use perfdata::bpf_code::{CALL, EXIT, GOTO, Instruction, LOAD_CONSTANT, LineInfo, Submitted};
use perfdata::extension::BpfCounts;

use super::{COLUMN_BITS, end_lines_at_joins, of_lines};
use crate::count::flow::{Flow, Surroundings};

/// An instruction, its line (0 for none of its own), how often it ran, and how often it jumped.
type Row = (Instruction, u32, u64, u64);

const END: Instruction = Instruction::new(EXIT, 0, 0, 0, 0);
const MOVE: Instruction = Instruction::new(0xb7, 0, 0, 0, 1);
const HELPER: Instruction = Instruction::new(CALL, 0, 0, 0, 7);

fn test(distance: i16) -> Instruction {
    Instruction::new(0x15, 1, 0, distance, 0)
}

fn goto(distance: i16) -> Instruction {
    Instruction::new(GOTO, 0, 0, distance, 0)
}

/// The hits of line 5. Every line reads `text`, and its instructions are of its first column.
fn hits(text: &str, rows: &[Row]) -> u64 {
    let header = [0x1_eb9f, 24, 0, 0, 0, text.len() as u32 + 1].map(u32::to_le_bytes);
    let record = |(instruction, &(_, line, ..)): (u32, &Row)| {
        let line_and_column = line << COLUMN_BITS | 1;
        (line > 0).then_some(LineInfo { instruction, line_and_column, ..LineInfo::default() })
    };
    let original = Submitted {
        instructions: rows.iter().map(|row| row.0).collect(),
        lines: (0..).zip(rows).filter_map(record).collect(),
        btf: [header.as_flattened(), text.as_bytes(), &[0]].concat(),
        ..Submitted::default()
    };
    let flow = Flow::new(&original, &Surroundings::default()).unwrap();
    let lines = end_lines_at_joins(&flow, &original.lines);
    let (executed, taken) = rows.iter().map(|row| (row.2, row.3)).unzip();
    let counts = BpfCounts { executed, taken, hits: Vec::new() };
    let program = Submitted { lines, ..original.clone() };
    let hits = of_lines(&flow, &program, &counts);
    let line_at =
        |at: u32| program.lines.iter().rfind(|it| it.instruction <= at).map(super::line_of);
    (0..).zip(hits).filter(|&(at, _)| line_at(at) == Some((0, 5))).map(|it| it.1).sum()
}

#[test]
fn a_dead_branch_does_not_get_the_code_after_it() {
    assert_eq!(hits("", &[(test(1), 4, 9, 9), (HELPER, 5, 0, 0), (END, 0, 9, 0)]), 0);
}

#[test]
fn a_part_before_a_loop_is_not_added_to_the_part_in_it() {
    let rows = [
        (MOVE, 5, 2, 0),
        (HELPER, 6, 20, 0),
        (MOVE, 5, 20, 0),
        (test(-3), 7, 20, 18),
        (END, 8, 2, 0),
    ];
    assert_eq!(hits("", &rows), 20);
}

#[test]
fn copies_in_both_arms_add_up_within_a_loop_too() {
    let arms = [(test(2), 4, 20, 5), (MOVE, 5, 15, 0), (goto(1), 6, 15, 15), (MOVE, 5, 5, 0)];
    assert_eq!(hits("", &[&arms[..], &[(test(-5), 7, 20, 18), (END, 8, 2, 0)]].concat()), 20);
}

#[test]
fn a_test_that_the_compiler_decided_on_one_path_ran_there_too() {
    let arms = [(test(1), 4, 9, 2), (goto(2), 5, 7, 7), (test(1), 5, 2, 2)];
    assert_eq!(hits("", &[&arms[..], &[(HELPER, 6, 0, 0), (END, 7, 9, 0)]].concat()), 9);
}

#[test]
fn three_calls_are_three_runs_of_a_call_and_one_of_a_macro() {
    let rows =
        [(HELPER, 5, 4, 0), (HELPER, 0, 4, 0), (MOVE, 6, 4, 0), (HELPER, 5, 4, 0), (END, 7, 4, 0)];
    assert_eq!([hits("bpf_get_prandom_u32();", &rows), hits("DRAW(3);", &rows)], [12, 4]);
}

#[test]
fn a_macro_ran_again_if_it_reads_the_same_after_another_lines_store() {
    let (load, store) =
        (|at| Instruction::new(0x61, 0, 6, at, 0), Instruction::new(0x63, 7, 0, 0, 0));
    let rows = |at| [(load(0), 5, 4, 0), (store, 6, 4, 0), (load(at), 5, 4, 0), (END, 7, 4, 0)];
    assert_eq!([hits("MIX(a);", &rows(0)), hits("memcpy(a, b, 8);", &rows(4))], [8, 4]);
}

#[test]
fn an_index_into_a_global_is_no_copy_of_a_sum() {
    let (add, table) =
        (Instruction::new(0x0f, 2, 1, 0, 0), Instruction::new(LOAD_CONSTANT, 2, 2, 0, 3));
    let address = [(table, 0, 4, 0), (Instruction::default(), 0, 0, 0), (add, 0, 4, 0)];
    let sums = [(add, 5, 4, 0), (add, 0, 4, 0)];
    assert_eq!(hits("+= x;", &[&sums[..], &address, &[(END, 6, 4, 0)]].concat()), 8);
}

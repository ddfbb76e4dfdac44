//! Logs in the form of each kernel, of programs small enough to follow by hand.

use perfdata::bpf_code::{CALL, EXIT, GOTO, Instruction, Submitted};

use super::loops::{Loop, loops};
use super::{Rejection, Summary, Walk};

const MOVE: Instruction = op(0xb7, 0);
const LEAVE: Instruction = op(EXIT, 0);

const fn op(code: u8, offset: i16) -> Instruction {
    Instruction { code, destination: 0, source: 0, offset, immediate: 0 }
}

const fn branch(offset: i16) -> Instruction {
    op(0x15, offset)
}

const fn call(immediate: i32) -> Instruction {
    Instruction { source: 1, immediate, ..op(CALL, 0) }
}

fn program(code: &[Instruction]) -> Submitted {
    Submitted { instructions: code.to_vec(), ..Submitted::default() }
}

/// In `log`, `|` ends a line. `3` is that instruction's line, and `3;` has the registers too.
fn walk(program: &Submitted, log: &str) -> Walk {
    let line = |line: &str| match line.trim_end_matches(';').parse::<u32>() {
        Ok(at) if line.ends_with(';') => format!("{at}: (15) if r1 == 0x0 goto pc+1   ; R1=0\n"),
        Ok(at) => format!("{at}: (b7) r0 = 0\n"),
        Err(_) => format!("{line}\n"),
    };
    Walk::read(program, log.split('|').map(line).collect::<String>().as_bytes()).unwrap()
}

/// The counts of one instruction, by the calls that led there.
fn callers(walk: &Walk, at: u32) -> Vec<(Vec<u32>, u64)> {
    let stacks = walk.stacks().map(|(stack, count)| (stack.collect::<Vec<_>>(), count));
    let of_it = stacks.filter(|(stack, _)| stack[0] == at);
    let mut found: Vec<_> = of_it.map(|(stack, count)| (stack[1..].to_vec(), count)).collect();
    found.sort();
    found
}

/// It calls the function at 3 twice. That returns at 4, or jumps to 5.
fn two_calls() -> Submitted {
    program(&[call(2), call(1), LEAVE, branch(1), LEAVE, MOVE, LEAVE])
}

#[test]
fn a_queued_path_keeps_its_callers_in_the_log_of_each_kernel() {
    // Only the first call forks.
    let old = "0: R1=ctx|0|3| R1=inv0|4|1|3|4: R1=inv0|4|2|5: R1=inv|5|6|from 6 to 1: safe";
    let with_precision = "0|3;|4|from 4 to 1: R0=0|1|3|mark_precise: frame1: regs=r1 stack= before 1: (85) call|\
        4: R1=0|4|from 4 to 2: R0=0|2||from 3 to 5: frame1: R1=0|5|6||from 6 to 1: safe";
    // A test of a pointer looks the same whether it forks or not.
    let ambiguous = "0|3;|4|from 4 to 1: R0=0|1|3;|4|from 4 to 2: R0=0|2|\
        from 3 to 5: frame1: R1=0|5|6|from 6 to 1: safe";
    for log in [old, with_precision, ambiguous] {
        let walk = walk(&two_calls(), log);
        assert_eq!(walk.walked(), [1, 2, 1, 2, 2, 1, 1], "{log}");
        assert_eq!(callers(&walk, 4), [(vec![0], 1), (vec![1], 1)], "{log}");
        assert_eq!(callers(&walk, 5), [(vec![0], 1)], "{log}");
        assert_eq!(callers(&walk, 1), [(vec![], 2)], "{log}");
        assert_eq!(walk.path().collect::<Vec<_>>(), [0, 3, 5, 6, 1], "{log}");
        assert_eq!(walk.resumed[3], 1);
    }
}

#[test]
fn a_verifier_that_joins_states_is_followed_by_its_blocks() {
    let program = program(&[call(1), LEAVE, branch(1), MOVE, MOVE, LEAVE]);
    let log = "from -1 to 0: R1=ctx()|0|from 0 to 2: R1=0|2;|from 2 to 3: R1=0|3|from 2 to 4: R1=0|4|\
        from 3 to 4: R0=0|4|from 4 to 5: joined|from 4 to 5: R0=0|5|from 0 to 1: R0=0|1|from 1 to 1: pruned";
    let walk = walk(&program, log);
    assert_eq!(walk.walked(), [1, 1, 1, 1, 2, 1]);
    assert_eq!((callers(&walk, 4), callers(&walk, 1)), (vec![(vec![0], 2)], vec![(vec![], 1)]));
    assert_eq!(walk.resumed, [0, 0, 1, 0, 0, 0]);
}

#[test]
fn a_path_keeps_its_start_when_blocks_come_in_any_order() {
    let program = program(&[MOVE, branch(2), MOVE, op(GOTO, 1), MOVE, LEAVE]);
    let log =
        "from -1 to 0: R1=ctx()|0|1;|from 1 to 4: R1=0|4|from 1 to 2: R1=1|2|3|from 4 to 5: R0=0|5";
    let whole = walk(&program, log);
    assert_eq!(whole.path().collect::<Vec<_>>(), [0, 1, 4, 5]);
    assert!(whole.path_has_start(&program));
    assert!(
        !walk(&program, "from -1 to 0: R1=ctx()|0|from 4 to 5: R0=0|5").path_has_start(&program)
    );
}

#[test]
fn a_callback_is_under_its_helper_and_a_global_function_is_by_itself() {
    let address = Instruction { source: 4, immediate: 4, ..op(0x18, 0) };
    let program = program(&[address, op(0, 0), op(CALL, 0), call(2), LEAVE, LEAVE, LEAVE]);
    let global = "Validating f() func#2...|6|Func#2 is safe for any args that match its prototype";
    let entered = format!("{global}|0|2|caller:|5|from 5 to 3: R0=0|3|4");
    let queued = format!("0|2|3|4|from 2 to 5: frame1: cb|5|from 5 to 2: safe|{global}");
    for log in [entered, queued] {
        let walk = walk(&program, &log);
        assert_eq!(callers(&walk, 5), [(vec![2], 1)], "{log}");
        assert_eq!((callers(&walk, 6), callers(&walk, 4)), (vec![(vec![], 1)], vec![(vec![], 1)]));
    }
}

#[test]
fn only_the_walk_counts() {
    let program = program(&[MOVE; 102]);
    let long_source = format!("; {}1: (b7) r0 = 0", "x".repeat(1023));
    let log = format!(
        "func#0 @0|  0: (b7) r0 = 0|100|101: .1........ (b7) r0 = 0|0: R1=ctx|0|{long_source}|\
         regs=1 stack=0 before 1: (b7) r0 = 0|; 2: (b7) r0 = 0|{}|2: safe|999",
        " ".repeat(10_000)
    );
    let walk = walk(&program, &log);
    assert_eq!((&walk.walked()[..3], walk.total()), (&[1, 1, 1][..], 3));
    // A line that the buffer's end has cut may be of anything.
    assert_eq!(Walk::read(&program, &b"0: (b7) r0 = 0\n1: (b7) r"[..]).unwrap().total(), 1);
}

#[test]
fn a_loop_is_a_cycle_and_not_a_jump_backwards() {
    let code = [op(GOTO, 1), LEAVE, call(2), branch(-2), op(GOTO, -4), LEAVE];
    let walk = walk(&program(&code), "0|2|5|3|2|5|3|2|5|3|4|1");
    assert_eq!(loops(&program(&code), &walk), [Loop { tests: vec![3, 3], turns: 3, walked: 9 }]);
}

fn rejection(code: &[Instruction], walked: &str, short: &str, count: u32) -> (Rejection, u64) {
    let end = format!("processed {count} insns (limit 1000000) total_states 0 peak_states 0");
    let summary = Summary::parse(format!("{short}\n{end}\n\0old").as_bytes()).unwrap();
    let last = short.lines().last().unwrap();
    let walk = walk(&program(code), &format!("{walked}|{last}|{end}"));
    (Rejection::find(&program(code), &summary, &walk), walk.total())
}

#[test]
fn a_rejection_has_a_place_only_if_one_is_at_fault() {
    let code = [MOVE, MOVE, LEAVE];
    let (found, _) = rejection(&code, "arg#0 is odd|0|1", "arg#0 is odd\nR7 !read_ok", 2);
    assert_eq!(
        (found.reason, found.at, found.has_path),
        (vec!["R7 !read_ok".into()], Some(1), true)
    );
    for (walked, reason, count, at) in [
        ("0|1|2", "R0 !read_ok", 3, Some(2)),
        ("0|1|2", "combined stack size of 2 calls is 544. Too large", 3, None),
        ("0|1: safe", "JIT doesn't support bpf-to-bpf calls", 2, None),
        ("func#0 @0", "unreachable insn 1", 0, Some(1)),
        ("0|1", "infinite loop detected at insn 0", 3, Some(0)),
        ("0|1", "BPF program is too large. Processed 3 insn", 3, None),
    ] {
        let (found, total) = rejection(&code, walked, reason, count);
        assert_eq!((found.at, total), (at, count.into()), "{reason}");
        assert_eq!(found.is_too_large, reason.starts_with("BPF"));
    }
    let (found, _) = rejection(&code, "0", "invalid func unknown#195896080", 1);
    assert!(found.hint.unwrap().contains("CO-RE"));
}

#[test]
fn the_stack_depth_is_that_of_the_deepest_chain() {
    let program = program(&[call(3), call(3), call(3), LEAVE, LEAVE, LEAVE, LEAVE]);
    let line =
        |at, bytes| format!("subprog {at} (f) static insns_self 1 insns_total 1 stack {bytes}\n");
    let newest = format!("stack depth max 64\n{}{}{}", line(0, 8), line(1, 40), line(2, 16));
    for (depths, with_log, without) in [
        ("stack depth 8+40+0+16\n", 48, None),
        ("stack depth 8+40+16\n", 48, None),
        ("stack depth 0+40+0\n", 40, Some(40)),
        (&*newest, 64, Some(64)),
    ] {
        let log = format!(
            "verification time 7 usec\n{depths}processed 6 insns (limit 0) total_states 2\n"
        );
        let summary = Summary::parse(log.as_bytes()).unwrap();
        assert_eq!(
            summary.stack_depth(&program, &[1, 0, 1, 1, 1, 0, 1]),
            Some(with_log),
            "{depths}"
        );
        assert_eq!(summary.stack_depth(&program, &[]), without, "{depths}");
        assert_eq!((summary.limit, summary.states, summary.time.as_micros()), (1_000_000, 2, 7));
    }
    assert_eq!(Summary::parse(b"\0processed 1 insns\n"), None);
}

//! Runs a program, and notes what its instructions see. A seed decides each branch, so that two
//! forms of one program go the same way.

use std::hash::BuildHasher;

use perfdata::bpf_code::{CALL, Class, EXIT, GOTO_REGISTER, Instruction, LOAD_CONSTANT, MAY_GOTO};
use rustc_hash::{FxBuildHasher, FxHashMap};

pub const COUNTER_MAP: i32 = 77;
pub const THROW: i32 = 1000;
const COUNTERS: u64 = 1 << 50;
const STACK: u64 = 1 << 40;
const FRAME: u64 = 512;

#[derive(Default)]
pub struct Machine<'a> {
    pub code: &'a [Instruction],
    /// Where a jump through a table may lead, in each function.
    pub tables: Vec<Vec<usize>>,
    pub decisions: u64,
    pub fuel: usize,
    /// Each instruction that ran: its index, its operands if they were set, and whether it jumped.
    pub trace: Vec<(usize, Vec<Option<u64>>, bool)>,
    pub counters: FxHashMap<u64, u64>,
    pub stack: FxHashMap<u64, Option<u64>>,
}

impl Machine<'_> {
    fn decide(&mut self, choices: usize) -> usize {
        self.decisions = self.decisions.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.decisions >> 33) as usize % choices
    }

    /// Runs the function at `at`, which may call only the next. `None` if it throws or runs out of
    /// fuel.
    pub fn call(
        &mut self,
        mut at: usize,
        depth: u64,
        arguments: &[Option<u64>],
    ) -> Option<Option<u64>> {
        let mut r = [None; 11];
        r[1..=arguments.len()].copy_from_slice(arguments);
        let top = STACK - depth * FRAME;
        r[10] = Some(top);
        self.stack.retain(|&address, _| address >= top);
        loop {
            self.fuel = self.fuel.checked_sub(1)?;
            let it = self.code[at];
            let (to, from) = (usize::from(it.destination), usize::from(it.source));
            let constant = Some(i64::from(it.immediate) as u64);
            let operand = if it.has_register_operand() { r[from] } else { constant };
            let place = |base: Option<u64>| base.unwrap().wrapping_add_signed(it.offset.into());
            let seen = match (it.class(), it.code) {
                // bpf_map_lookup_elem takes two.
                (_, CALL) if it.helper() == Some(1) => r[1..3].to_vec(),
                (_, CALL) if it.is_tail_call() => r[1..4].to_vec(),
                (_, CALL) => r[1..6].to_vec(),
                (_, EXIT) => vec![r[0]],
                (_, MAY_GOTO) => vec![],
                (_, GOTO_REGISTER) => vec![r[to]],
                _ if it.is_classic_load() => vec![r[6]],
                _ if it.is_branch() => vec![r[to], operand],
                (Class::Store, _) => vec![r[from]],
                _ => vec![],
            };
            let is_plain = |value: &u64| value.abs_diff(STACK) > 1 << 20;
            let jumps = it.is_branch() && self.decide(3) > 0 || !it.falls_through();
            let jump = it.jump_target(at).filter(|_| jumps);
            self.trace.push((
                at,
                seen.iter().map(|it| it.filter(is_plain)).collect(),
                jump.is_some(),
            ));
            let mut next = jump.unwrap_or(at + it.slots());
            match (it.class(), it.code) {
                (_, EXIT) => return Some(r[0]),
                (_, GOTO_REGISTER) => {
                    let choice = self.decide(self.tables[depth as usize].len());
                    next = self.tables[depth as usize][choice];
                }
                _ if it.code == CALL || it.is_classic_load() => {
                    let leaves = self.decide(4) == 0;
                    r[0] = match it.function_target(at) {
                        Some(start) => self.call(start, depth + 1, &r[1..6])?,
                        None if it.immediate == THROW => return None,
                        None if leaves && it.helper() != Some(1) => return Some(Some(0)),
                        None => Some(self.decisions),
                    };
                    r[1..6].fill(None);
                }
                (_, LOAD_CONSTANT) => {
                    let base = if it.immediate == COUNTER_MAP { COUNTERS } else { 0 };
                    r[to] = Some(base + self.code[at + 1].immediate as u64);
                }
                _ if it.is_atomic() => {
                    let counter = (place(r[to]) - COUNTERS) / 8;
                    *self.counters.entry(counter).or_default() += r[from].unwrap();
                }
                (Class::Load, _) => r[to] = self.stack.get(&place(r[from])).copied().flatten(),
                (Class::Store, _) => {
                    assert!((top - FRAME..top).contains(&place(r[to])));
                    self.stack.insert(place(r[to]), r[from]);
                }
                _ if it.is_move() => r[to] = operand,
                (_, 0x07) => r[to] = r[to].zip(operand).map(|(a, b)| a.wrapping_add(b)),
                (Class::Arithmetic, _) => {
                    r[to] = r[to].zip(operand).map(|it| FxBuildHasher.hash_one(it))
                }
                _ => {}
            }
            at = next;
        }
    }
}

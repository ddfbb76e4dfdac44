//! Which registers a counter may use, at each instruction.

use std::ops::Range;

use perfdata::bpf_code::{CALL, Class, EXIT, GOTO_REGISTER, Instruction, MAY_GOTO};

use crate::count::flow::Flow;

/// A bit for each register.
pub type Set = u16;

const ALL: Set = 0x3ff;
const ARGUMENTS: Set = 0x3e;
/// Those that a call does not keep.
const SCRATCH: Set = 0x3f;
/// The upper half of a result of 16 bytes is in r2.
const RESULTS: Set = 0b101;
/// The JIT saves r6 to r9 only in a function that uses them, so they come last.
const BY_PREFERENCE: [u8; 10] = [5, 4, 3, 2, 1, 0, 6, 7, 8, 9];

/// How many arguments each helper takes, by its number. The kernel's list is closed.
const ARITY: &[u8] = b"\
    5242305005553300213144221543533323103232210323112543442435224224325454\
    4444434141024255132244311111155433344421553333210445113053124322221111\
    1444342335414212420203154534132311113414543321011445332314422553332204\
    42";

/// What is known of the registers before an instruction.
#[derive(Clone, Copy, PartialEq)]
struct Known {
    /// Set on some way here.
    maybe_set: Set,
    /// Set on every way here. The verifier lets no other be saved.
    set: Set,
    pointers: Set,
}

pub struct Registers {
    /// By instruction: what it, or one after it, may read.
    live: Vec<Set>,
    known: Vec<Option<Known>>,
}

impl Registers {
    pub fn new(flow: &Flow) -> Self {
        let mut all = Self { live: vec![0; flow.code.len()], known: vec![None; flow.code.len()] };
        for function in &flow.functions {
            all.find_live(flow, function);
            all.find_known(flow, function);
        }
        all
    }

    fn find_live(&mut self, flow: &Flow, function: &Range<usize>) {
        let mut work: Vec<usize> = flow.indices(function.clone()).collect();
        let table_jumps: Vec<usize> =
            work.iter().copied().filter(|&at| flow.code[at].code == GOTO_REGISTER).collect();
        while let Some(at) = work.pop() {
            let after = flow.successors(at, function).fold(0, |all, next| all | self.live[next]);
            let it = &flow.code[at];
            let live = reads(it, function.start == 0) | after & !writes(it);
            if std::mem::replace(&mut self.live[at], live) != live {
                work.extend(flow.arrivals[at].iter().map(|edge| edge.from));
                work.extend(table_jumps.iter().filter(|_| flow.is_entry[at]));
            }
        }
    }

    fn find_known(&mut self, flow: &Flow, function: &Range<usize>) {
        self.known[function.start] = Some(match function.start {
            0 => Known { maybe_set: bit(1), set: bit(1), pointers: bit(1) },
            _ => Known { maybe_set: ARGUMENTS, set: 0, pointers: 0 },
        });
        let mut work = vec![function.start];
        while let Some(at) = work.pop() {
            let Some(after) = self.known[at].map(|it| it.after(&flow.code[at])) else { continue };
            for next in flow.successors(at, function) {
                let merged = Some(self.known[next].map_or(after, |known| known.or(after)));
                if std::mem::replace(&mut self.known[next], merged) != merged {
                    work.push(next);
                }
            }
        }
    }

    /// Those that hold nothing which is read at `at` or later.
    pub fn free(&self, at: usize) -> Set {
        ALL & !(self.live[at] & self.known[at].map_or(ALL, |it| it.maybe_set))
    }

    /// All but `taken`, from the best to use before `at` to the worst: the free ones, and then
    /// pointers, of which the verifier forgets nothing when they are saved on the stack.
    pub fn choices(&self, at: usize, taken: Set) -> impl Iterator<Item = u8> + use<> {
        let (set, pointers) = self.known[at].map_or((0, 0), |it| (it.set, it.pointers));
        let (free, mut order) = (self.free(at), BY_PREFERENCE);
        order.sort_by_key(|&register| {
            [free, pointers, set].iter().take_while(|&&it| it & bit(register) == 0).count()
        });
        order.into_iter().filter(move |&register| taken & bit(register) == 0)
    }
}

impl Known {
    fn after(self, it: &Instruction) -> Self {
        let (written, destination) = (writes(it), bit(it.destination));
        let (mut set, mut maybe_set) = (written, written);
        if it.code == CALL || it.is_classic_load() {
            set = bit(0);
            maybe_set = if it.code == CALL && it.source != 0 { RESULTS } else { set };
        }
        let (mut pointers, mut was_read) = (self.pointers, 0);
        match it.class() {
            Class::Load => pointers |= bit(it.source),
            Class::Store | Class::StoreConstant => pointers |= destination,
            Class::Arithmetic => was_read = reads(it, false),
            Class::Jump if it.is_branch() => was_read = reads(it, false),
            _ => {}
        }
        let stays_pointer = match it.code {
            0xbf => (pointers | !ALL) & bit(it.source) != 0,
            0x07 | 0x0f => pointers & destination != 0,
            _ => false,
        };
        Self {
            maybe_set: self.maybe_set & !written | maybe_set,
            set: (self.set | was_read | pointers) & !written | set,
            pointers: pointers & !written | if stays_pointer { destination } else { 0 },
        }
    }

    fn or(self, other: Self) -> Self {
        Self {
            maybe_set: self.maybe_set | other.maybe_set,
            set: self.set & other.set,
            pointers: self.pointers & other.pointers,
        }
    }
}

pub fn bit(register: u8) -> Set {
    1 << (register & 15)
}

/// Its members, the best first.
pub fn members(set: Set) -> impl Iterator<Item = u8> {
    BY_PREFERENCE.into_iter().filter(move |&register| set & bit(register) != 0)
}

const COMPARE_AND_EXCHANGE: i32 = 0xf1;
const LOAD_ACQUIRE: i32 = 0x100;

fn reads(it: &Instruction, in_main: bool) -> Set {
    let (destination, source) = (bit(it.destination), bit(it.source));
    let operand = if it.has_register_operand() { source } else { 0 };
    match it.class() {
        Class::Special if it.is_classic_load() => {
            bit(6) | if it.code & 0x40 != 0 { source } else { 0 }
        }
        Class::Special => 0,
        Class::Load => source,
        Class::StoreConstant => destination,
        Class::Store if it.is_atomic() && it.immediate == LOAD_ACQUIRE => source,
        Class::Store if it.is_atomic() && it.immediate == COMPARE_AND_EXCHANGE => {
            destination | source | bit(0)
        }
        Class::Store => destination | source,
        Class::Arithmetic if it.is_move() => operand,
        // In a byte swap, that bit is the byte order.
        Class::Arithmetic if it.code >> 4 == 0xd => destination,
        Class::Arithmetic => destination | operand,
        Class::Jump => match it.code {
            CALL => match it.helper().and_then(|number| ARITY.get(number as usize)) {
                Some(digit) => ARGUMENTS & ((2 << (digit - b'0')) - 1),
                None => ARGUMENTS,
            },
            EXIT if in_main => bit(0),
            EXIT => RESULTS,
            GOTO_REGISTER => destination,
            MAY_GOTO => 0,
            _ if it.is_branch() => destination | operand,
            _ => 0,
        },
    }
}

/// Those whose earlier value is gone after it.
pub fn writes(it: &Instruction) -> Set {
    match it.class() {
        _ if it.code == CALL || it.is_classic_load() => SCRATCH,
        Class::Special | Class::Load | Class::Arithmetic => bit(it.destination),
        Class::Store if it.is_atomic() => match it.immediate {
            COMPARE_AND_EXCHANGE => bit(0),
            LOAD_ACQUIRE => bit(it.destination),
            fetches if fetches & 1 != 0 => bit(it.source),
            _ => 0,
        },
        _ => 0,
    }
}

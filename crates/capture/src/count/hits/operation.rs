//! Which instructions at one column of a line are copies of one operation.
//!
//! The source text there tells. One `^` makes one xor, so five of them are five copies, while a
//! macro may make any number of anything.

use perfdata::bpf_code::{CALL, Class, FRAME_POINTER, GOTO, GOTO_FAR, Instruction, LOAD_CONSTANT};
use rustc_hash::FxHashMap;

const ADD_REGISTER: u8 = 0x0f;

const ADD: u8 = 0;
const OR: u8 = 4;
const LEFT: u8 = 6;
const RIGHT: u8 = 7;
const SIGNED_RIGHT: u8 = 0xc;

/// Each with the kinds of arithmetic that it turns into. The longer come first.
const OPERATORS: [(&str, &[u8]); 12] = [
    ("++", &[ADD]),
    ("--", &[ADD]),
    ("<<", &[LEFT]),
    (">>", &[RIGHT, SIGNED_RIGHT]),
    ("+", &[ADD]),
    ("-", &[1, ADD]),
    ("*", &[2]),
    ("/", &[3]),
    ("|", &[OR]),
    ("&", &[5]),
    ("%", &[9]),
    ("^", &[0xa]),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Construct {
    /// `assigns` as `+=` and `++` do.
    Arithmetic {
        kinds: &'static [u8],
        assigns: bool,
    },
    Assignment,
    /// Of an array.
    Element,
    Call,
    /// Or anything else that one run turns into many loads and stores.
    Macro,
    Other,
}

impl Construct {
    /// `text` starts at the column.
    pub fn at(text: &[u8], is_own_function: impl Fn(&[u8]) -> bool) -> Self {
        let len = text.iter().take_while(|it| it.is_ascii_alphanumeric() || **it == b'_').count();
        let (name, rest) = text.split_at(len);
        if !name.is_empty() && rest.trim_ascii_start().starts_with(b"(") {
            let is_built_in = ["bpf_", "__sync_", "__atomic_"].map(str::as_bytes);
            let is_function = is_built_in.iter().any(|it| name.starts_with(it));
            return if is_function || is_own_function(name) { Self::Call } else { Self::Macro };
        }
        if !name.is_empty() && rest.starts_with(b"[") {
            return Self::Element;
        }
        if [&b"&&"[..], b"||", b"=="].iter().any(|it| text.starts_with(it)) {
            return Self::Other;
        }
        let operator = OPERATORS.iter().find_map(|&(sign, kinds)| {
            let rest = text.strip_prefix(sign.as_bytes())?;
            let assigns = matches!(sign, "++" | "--") || rest.starts_with(b"=");
            Some(Self::Arithmetic { kinds, assigns })
        });
        operator.unwrap_or(if text.starts_with(b"=") { Self::Assignment } else { Self::Other })
    }

    /// A packed field is read and written a byte at a time, with shifts in between, and a struct
    /// is copied a word at a time.
    pub fn given<'a>(self, mut code: impl Iterator<Item = &'a Instruction> + Clone) -> Self {
        let own = if let Self::Arithmetic { kinds, .. } = self { kinds } else { &[] };
        let joins_bytes = |it: &Instruction| {
            let kind = it.code >> 4;
            let is_joining = kind == OR || kind == RIGHT && it.immediate % 8 == 0;
            it.class() == Class::Arithmetic && is_joining && !only_moves(it) && !own.contains(&kind)
        };
        let is_access = |it: &Instruction| matches!(it.class(), Class::Load | Class::Store);
        let is_packed = code.clone().any(joins_bytes) && code.clone().any(is_access);
        let is_stored = |it: &Instruction| it.class() == Class::Store;
        let is_struct = self == Self::Element && code.any(is_stored);
        if (is_packed || is_struct) && self != Self::Call { Self::Macro } else { self }
    }
}

/// It brings a value, or control, to where the real work needs it.
pub fn only_moves(it: &Instruction) -> bool {
    match it.class() {
        Class::Special => !it.is_classic_load(),
        Class::Load => it.source == FRAME_POINTER,
        Class::Arithmetic => {
            let widens = matches!(it.code >> 4, LEFT | RIGHT | SIGNED_RIGHT) && it.immediate == 32;
            it.is_move() || widens
        }
        Class::Jump => matches!(it.code, GOTO | GOTO_FAR),
        Class::Store | Class::StoreConstant => false,
    }
}

pub fn has_effect(it: &Instruction) -> bool {
    let stores = matches!(it.class(), Class::Store | Class::StoreConstant);
    it.class() == Class::Jump || stores && it.destination != FRAME_POINTER
}

/// It adds an index to the address of a global. That often moves, and takes another line's column.
pub fn finds_element(code: &[Instruction], at: usize) -> bool {
    let is_base = |it: &Instruction| {
        it.code == LOAD_CONSTANT && it.source != 0 && it.destination == code[at].destination
    };
    code[at].code == ADD_REGISTER && at.checked_sub(2).is_some_and(|before| is_base(&code[before]))
}

/// What copies have in common. They seldom have the same registers.
type Likeness = Instruction;

/// The sum of the counts of each operation's copies.
#[derive(Default)]
pub struct Votes {
    sums: FxHashMap<Likeness, u64>,
    /// Of operations that one copy may have several of: the highest count in this piece.
    in_piece: FxHashMap<Likeness, u64>,
}

impl Votes {
    pub fn add(&mut self, construct: Construct, it: &Instruction, at: usize, count: u64) {
        let like = |code, immediate| Likeness::new(code, 0, 0, 0, immediate);
        let constant = if it.has_register_operand() { 0 } else { it.immediate };
        let (kinds, updates) = match construct {
            Construct::Arithmetic { kinds, assigns } => (kinds, assigns),
            _ => (&[][..], false),
        };
        match it.class() {
            _ if only_moves(it) => {}
            _ if it.code == CALL || it.is_atomic() => {
                let callee = it.function_target(at).map_or(it.immediate, |start| !(start as i32));
                self.vote(like(it.code, callee), count, construct == Construct::Call);
            }
            Class::Jump => self.vote(like(either_way(it.code), constant), count, false),
            // The parts of one copy of a struct are at different offsets.
            _ if construct == Construct::Macro && (it.class() == Class::Load || has_effect(it)) => {
                self.vote(Likeness::new(it.code, 0, 0, it.offset, 0), count, false);
            }
            _ if matches!(construct, Construct::Macro | Construct::Call) => {}
            Class::Load | Class::Special => {
                // A load of eight bytes may be that of the array's address.
                let is_element = construct == Construct::Element && it.code & 0x18 != 0x18;
                self.vote(like(it.code, 0), count, is_element);
            }
            Class::Store | Class::StoreConstant
                if updates || construct == Construct::Assignment =>
            {
                let same_place = Likeness { source: 1, immediate: 0, ..*it };
                self.vote(same_place, count, true);
                if it.destination != FRAME_POINTER {
                    self.vote(like(it.code, 0), count, updates);
                }
            }
            // One `i++` may step several registers, and steps in a row would have been merged.
            Class::Arithmetic
                if it.code >> 4 == ADD && !it.has_register_operand() && kinds.contains(&ADD) =>
            {
                self.vote(*it, count, false);
            }
            Class::Arithmetic if kinds.contains(&(it.code >> 4)) => {
                self.vote(like(it.code, constant), count, true);
            }
            _ => {}
        }
    }

    fn vote(&mut self, likeness: Likeness, count: u64, each_is_a_copy: bool) {
        if each_is_a_copy {
            let sum = self.sums.entry(likeness).or_default();
            *sum = sum.saturating_add(count);
        } else {
            let most = self.in_piece.entry(likeness).or_default();
            *most = count.max(*most);
        }
    }

    pub fn end_piece(&mut self) {
        for (likeness, count) in std::mem::take(&mut self.in_piece) {
            self.vote(likeness, count, true);
        }
    }

    pub fn most(mut self) -> u64 {
        self.end_piece();
        self.sums.into_values().max().unwrap_or(0)
    }
}

/// One code for a comparison and its opposite, since the layout decides which a copy gets.
fn either_way(code: u8) -> u8 {
    let kind = match code >> 4 {
        5 => 1,
        0xb => 2,
        0xa => 3,
        0xd => 6,
        0xc => 7,
        other => other,
    };
    kind << 4 | code & 15
}

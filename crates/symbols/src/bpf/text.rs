//! BPF instructions as text, in the notation of LLVM and of the verifier's log.

use perfdata::bpf_code::{
    CALL, EXIT, GOTO, GOTO_FAR, GOTO_REGISTER, Instruction, LOAD_CONSTANT, MAY_GOTO, callee,
    constant,
};

/// In the order of their numbers.
const HELPERS: &str = include_str!("helpers.txt");

/// The instruction at index `at` of a program as it is submitted.
pub fn instruction_text(code: &[Instruction], at: usize) -> String {
    let Some(&it) = code.get(at) else { return String::new() };
    let text = match it.code & 7 {
        0 => load(it, code.get(at + 1).map_or(0, |next| next.immediate)),
        1..=3 => memory(it),
        4 | 7 => arithmetic(it),
        _ => jump(it),
    };
    text.unwrap_or_else(|| format!("invalid instruction {:#04x}", it.code))
}

fn bits(it: Instruction) -> u32 {
    [32, 16, 8, 64][usize::from(it.code >> 3 & 3)]
}

/// The two operands of arithmetic or of a comparison.
fn operands(it: Instruction) -> (String, String) {
    let width = if matches!(it.code & 7, 4 | 6) { 'w' } else { 'r' };
    let second = match it.code & 8 {
        0 => it.immediate.to_string(),
        _ => format!("{width}{}", it.source),
    };
    (format!("{width}{}", it.destination), second)
}

fn load(it: Instruction, high: i32) -> Option<String> {
    let Instruction { destination, source, immediate, .. } = it;
    if it.code != LOAD_CONSTANT {
        return match it.code >> 5 {
            1 => Some(format!("r0 = *(u{} *)skb[{immediate}]", bits(it))),
            2 => Some(format!("r0 = *(u{} *)skb[r{source} + {immediate}]", bits(it))),
            _ => None,
        };
    }
    let value = match source {
        0 => format!("{:#x}", i64::from(high) << 32 | i64::from(immediate as u32)),
        constant::MAP | constant::LISTED_MAP => "map".into(),
        constant::MAP_VALUE | constant::LISTED_MAP_VALUE => format!("map_value + {high}"),
        constant::KERNEL_VARIABLE => format!("kernel_variable[{immediate}]"),
        constant::OWN_FUNCTION => format!("function {immediate:+}"),
        _ => return None,
    };
    Some(format!("r{destination} = {value}"))
}

fn memory(it: Instruction) -> Option<String> {
    let Instruction { destination, source, offset, immediate, .. } = it;
    let place = |kind: char, base: u8| {
        let sign = if offset < 0 { '-' } else { '+' };
        format!("({kind}{} *)(r{base} {sign} {})", bits(it), offset.unsigned_abs())
    };
    let to = place('u', destination);
    let operation = || {
        let known = [(0, "add"), (0x40, "or"), (0x50, "and"), (0xa0, "xor")];
        known.into_iter().find(|(code, _)| *code == immediate & !1).map(|(_, name)| name)
    };
    Some(match (it.code & 0xe7, immediate) {
        (0x61, _) => format!("r{destination} = *{}", place('u', source)),
        (0x81, _) => format!("r{destination} = *{}", place('s', source)),
        (0x62, _) => format!("*{to} = {immediate}"),
        (0x63, _) => format!("*{to} = r{source}"),
        (0xc3, 0xe1) => format!("r{source} = atomic_xchg({to}, r{source})"),
        (0xc3, 0xf1) => format!("r0 = atomic_cmpxchg({to}, r0, r{source})"),
        (0xc3, 0x100) => format!("r{destination} = load_acquire({})", place('u', source)),
        (0xc3, 0x110) => format!("store_release({to}, r{source})"),
        (0xc3, _) if immediate & 1 == 0 => format!("atomic_{}({to}, r{source})", operation()?),
        (0xc3, _) => format!("r{source} = atomic_fetch_{}({to}, r{source})", operation()?),
        _ => return None,
    })
}

fn arithmetic(it: Instruction) -> Option<String> {
    const OPERATORS: [&str; 13] =
        ["+", "-", "*", "/", "|", "&", "<<", ">>", "", "%", "^", "", "s>>"];
    let (first, second) = operands(it);
    Some(match (it.code >> 4, it.offset) {
        (8, _) => format!("{first} = -{first}"),
        (11, 1) => format!("{first} = addr_space_cast({second})"),
        (11, bits @ (8 | 16 | 32)) => format!("{first} = (s{bits}){second}"),
        (13, _) => {
            let order = match it.code {
                0xd4 => "le",
                0xdc => "be",
                _ => "bswap",
            };
            format!("r{0} = {order}{1} r{0}", it.destination, it.immediate)
        }
        (operation, offset) => {
            let signed = if offset == 1 { "s" } else { "" };
            format!("{first} {signed}{}= {second}", OPERATORS.get(usize::from(operation))?)
        }
    })
}

fn jump(it: Instruction) -> Option<String> {
    const TESTS: [&str; 14] =
        ["", "==", ">", ">=", "&", "!=", "s>", "s>=", "", "", "<", "<=", "s<", "s<="];
    let Instruction { offset, immediate, .. } = it;
    Some(match (it.code, it.source) {
        (EXIT, _) => "exit".into(),
        (GOTO, _) => format!("goto {offset:+}"),
        (GOTO_FAR, _) => format!("goto {immediate:+}"),
        (GOTO_REGISTER, _) => format!("goto r{}", it.destination),
        (MAY_GOTO, _) => format!("may_goto {offset:+}"),
        (CALL, callee::OWN_FUNCTION) => format!("call {immediate:+}"),
        (CALL, callee::KERNEL_FUNCTION) => format!("call kfunc[{immediate}]"),
        (CALL, _) => match HELPERS.split_ascii_whitespace().nth(immediate as usize) {
            Some(name) => format!("call bpf_{name}"),
            None => format!("call helper[{immediate}]"),
        },
        _ => {
            let test = TESTS.get(usize::from(it.code >> 4)).filter(|test| !test.is_empty())?;
            let (first, second) = operands(it);
            format!("if {first} {test} {second} goto {offset:+}")
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_of_instruction_has_its_text() {
        for (code, offset, immediate, expected) in [
            (0x61, 4, 0, "r1 = *(u32 *)(r2 + 4)"),
            (0x91, -1, 0, "r1 = *(s8 *)(r2 - 1)"),
            (0x7b, -8, 0, "*(u64 *)(r1 - 8) = r2"),
            (0x6a, 0, 7, "*(u16 *)(r1 + 0) = 7"),
            (0xdb, 0, 0x41, "r2 = atomic_fetch_or((u64 *)(r1 + 0), r2)"),
            (0x07, 0, -1, "r1 += -1"),
            (0xbc, 0, 0, "w1 = w2"),
            (0x3f, 1, 0, "r1 s/= r2"),
            (0xdc, 0, 16, "r1 = be16 r1"),
            (0x2d, 5, 0, "if r1 > r2 goto +5"),
            (0xc6, -3, 9, "if w1 s< 9 goto -3"),
            (0x18, 0, 0, "r1 = map_value + 0"),
            (0xff, 0, 0, "invalid instruction 0xff"),
        ] {
            let it = Instruction { code, destination: 1, source: 2, offset, immediate };
            assert_eq!(instruction_text(&[it], 0), expected);
        }
        let call = Instruction { code: CALL, immediate: 181, ..Instruction::default() };
        assert_eq!(instruction_text(&[call], 0), "call bpf_loop");
    }
}

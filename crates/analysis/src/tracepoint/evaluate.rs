//! The value of an expression for one payload.

use super::expression::{Expression, Integer};
use super::{FieldFormat, LONGEST_TEXT, Layout, Value, hex};

impl Expression {
    pub(super) fn evaluate(&self, fields: &[FieldFormat], payload: &[u8]) -> Option<Value> {
        let number = |expression: &Expression| expression.number(fields, payload);
        Some(Value::Number(match self {
            Self::Constant(value) => return Some(value.clone()),
            Self::Field(field) => return fields[*field].value(payload),
            Self::Unknown | Self::List(_) => return None,
            Self::Choice(parts) => {
                return parts[if number(&parts[0])? != 0 { 1 } else { 2 }]
                    .evaluate(fields, payload);
            }
            Self::Call(name, arguments) => {
                let text = call(name, arguments, fields, payload)?;
                return (text.len() <= LONGEST_TEXT).then_some(Value::Bytes(text));
            }
            Self::Cast(Integer { bits, signed }, operand) => {
                let unused = 64 - bits;
                match operand.evaluate(fields, payload)? {
                    Value::Number(number) if *signed => number << unused >> unused,
                    Value::Number(number) => ((number as u64) << unused >> unused) as i64,
                    text => return Some(text),
                }
            }
            Self::Index(field, index) => {
                let array = &fields[*field];
                let size = array
                    .size
                    .checked_div(array.count)
                    .filter(|_| array.layout == Layout::Array)?;
                let index =
                    usize::try_from(number(index)?).ok().filter(|&index| index < array.count)?;
                let item = FieldFormat {
                    name: String::new(),
                    declared: String::new(),
                    offset: array.offset + index * size,
                    size,
                    layout: Layout::Number,
                    ..*array
                };
                return item.value(payload);
            }
            Self::Unary('-', operand) => number(operand)?.wrapping_neg(),
            Self::Unary('~', operand) => !number(operand)?,
            Self::Unary('!', operand) => (number(operand)? == 0).into(),
            Self::Unary(_, operand) => number(operand)?,
            Self::Chain(first, more) => {
                let (mut left, mut unsigned) = (number(first)?, first.is_unsigned_long(fields));
                for (operator, right) in more {
                    unsigned |= !is_shift(operator) && right.is_unsigned_long(fields);
                    left = apply(operator, left, number(right)?, unsigned)?;
                }
                left
            }
        }))
    }

    /// Every narrower type fits in an `i64` with its own sign.
    fn is_unsigned_long(&self, fields: &[FieldFormat]) -> bool {
        match self {
            Self::Field(field) => fields[*field].size == 8 && !fields[*field].signed,
            Self::Index(array, _) => {
                fields[*array].count.checked_mul(8) == Some(fields[*array].size)
                    && !fields[*array].signed
            }
            Self::Cast(to, _) => to.bits == 64 && !to.signed,
            Self::Unary(sign, operand) => *sign != '!' && operand.is_unsigned_long(fields),
            Self::Choice(parts) => parts[1..].iter().any(|part| part.is_unsigned_long(fields)),
            // The operators of one chain bind equally, so the first tells what kind they are.
            Self::Chain(first, more) => match more[0].0 {
                "||" | "&&" | "==" | "!=" | "<" | ">" | "<=" | ">=" => false,
                operator if is_shift(operator) => first.is_unsigned_long(fields),
                _ => {
                    first.is_unsigned_long(fields)
                        || more.iter().any(|(_, part)| part.is_unsigned_long(fields))
                }
            },
            Self::Constant(_) | Self::Unknown | Self::Call(..) | Self::List(_) => false,
        }
    }

    fn number(&self, fields: &[FieldFormat], payload: &[u8]) -> Option<i64> {
        match self.evaluate(fields, payload)? {
            Value::Number(number) => Some(number),
            Value::Bytes(_) => None,
        }
    }
}

fn is_shift(operator: &str) -> bool {
    matches!(operator, "<<" | ">>")
}

fn apply(operator: &str, left: i64, right: i64, unsigned: bool) -> Option<i64> {
    let widen = |number: i64| if unsigned { i128::from(number as u64) } else { number.into() };
    let (left, right) = (widen(left), widen(right));
    let distance = || u32::try_from(right).ok().filter(|bits| *bits < 64);
    let result = match operator {
        "||" => (left != 0 || right != 0).into(),
        "&&" => (left != 0 && right != 0).into(),
        "|" => left | right,
        "^" => left ^ right,
        "&" => left & right,
        "==" => (left == right).into(),
        "!=" => (left != right).into(),
        "<" => (left < right).into(),
        ">" => (left > right).into(),
        "<=" => (left <= right).into(),
        ">=" => (left >= right).into(),
        "<<" => left << distance()?,
        ">>" => left >> distance()?,
        "+" => left + right,
        "-" => left - right,
        "*" => left.wrapping_mul(right),
        "/" => left.checked_div(right)?,
        _ => left.checked_rem(right)?,
    };
    Some(result as i64)
}

/// The kernel's helpers that turn a field into text.
fn call(
    name: &str,
    arguments: &[Expression],
    fields: &[FieldFormat],
    payload: &[u8],
) -> Option<Vec<u8>> {
    let number = |expression: &Expression| expression.number(fields, payload);
    let bytes = |expression: &Expression| match expression.evaluate(fields, payload)? {
        Value::Bytes(bytes) => Some(bytes),
        Value::Number(_) => None,
    };
    let named = |pair: &Expression| match pair {
        Expression::List(pair) => Some((number(pair.first()?)?, bytes(pair.get(1)?)?)),
        _ => None,
    };
    match (name, arguments) {
        ("__get_str" | "__get_rel_str" | "__get_dynamic_array", [field]) => bytes(field),
        ("__print_hex" | "__print_hex_str", [data, len]) => {
            let data = bytes(data)?;
            Some(
                hex(
                    data.get(..usize::try_from(number(len)?).ok()?)?,
                    if name == "__print_hex" { " " } else { "" },
                )
                .into(),
            )
        }
        ("__print_symbolic" | "__print_symbolic_u64", [value, pairs @ ..]) => {
            let value = number(value)?;
            let found = pairs.iter().filter_map(named).find(|pair| pair.0 == value);
            Some(found.map_or_else(|| format!("{value:#x}").into(), |pair| pair.1))
        }
        ("__print_flags" | "__print_flags_u64", [value, separator, pairs @ ..]) => {
            let (mut left, mut names) = (number(value)?, Vec::new());
            for (bits, name) in pairs.iter().filter_map(named) {
                if bits != 0 && left & bits == bits {
                    left &= !bits;
                    names.push(name);
                }
            }
            names.extend((left != 0).then(|| format!("{left:#x}").into()));
            Some(names.join(&bytes(separator)?[..]))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::expression::parse_print;
    use super::*;

    /// `x` is an unsigned 32-bit field that holds 0xffff_ff80. `big` and `minus` hold the bits of
    /// -128 in 64, without and with a sign.
    fn value_of(expression: &str) -> Option<Value> {
        let fields = [
            "field:u32 x; offset:0; size:4; signed:0;",
            "field:u64 big; offset:0; size:8; signed:0;",
            "field:s64 minus; offset:0; size:8; signed:1;",
        ]
        .map(|line| FieldFormat::parse(line).unwrap());
        let (_, arguments) = parse_print(&format!("\"\", {expression}"), &fields).unwrap();
        arguments[0].evaluate(&fields, &(-128_i64).to_le_bytes())
    }

    #[test]
    fn a_cast_cuts_a_number_and_gives_it_its_sign() {
        for (expression, number) in [
            ("(__u8)REC->x", 0x80),
            ("(unsigned short)(REC->x >> 4)", 0xfff8),
            ("(int)REC->x", -128),
            ("(int)REC->x < 0", 1),
            ("(unsigned long)REC->x", 0xffff_ff80),
            ("(u8 *)REC->x", 0xffff_ff80),
        ] {
            assert_eq!(value_of(expression), Some(Value::Number(number)), "{expression}");
        }
    }

    #[test]
    fn numbers_compare_divide_and_shift_as_their_types_do_in_c() {
        for (expression, number) in [
            ("REC->big > 0", 1),
            ("REC->minus > 0", 0),
            ("(long)REC->big < 0", 1),
            ("(loff_t)REC->big < 0", 1),
            ("(long unsigned int)REC->big >> 60", 15),
            ("(short unsigned int)REC->x", 0xff80),
            ("(unsigned long)REC->minus >= (unsigned long)-4095", 1),
            ("1 < REC->minus + 0UL", 1),
            ("REC->big / 0x100", (1 << 56) - 1),
            ("REC->minus / 16", -8),
            ("REC->big % 1000", 488),
            ("REC->big >> 60", 15),
            ("REC->minus >> 4UL", -8),
            ("(REC->big > 0) - 2 < 0", 1),
        ] {
            assert_eq!(value_of(expression), Some(Value::Number(number)), "{expression}");
        }
    }

    #[test]
    fn text_that_doubles_with_each_call_is_given_up() {
        let nested = |depth| {
            (0..depth).fold("\"|\"".to_owned(), |separator, _| {
                format!(r#"__print_flags(7, {separator}, {{1, "a"}}, {{2, "b"}}, {{4, "c"}})"#)
            })
        };
        assert_eq!(value_of(&nested(1)), Some(Value::Bytes(b"a|b|c".into())));
        assert_eq!(value_of(&nested(20)), None);
    }
}

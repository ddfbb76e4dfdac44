//! The C expressions in a tracepoint's `print fmt`.

use super::{FieldFormat, Layout, hex};

/// Real formats nest about twenty deep and have a few thousand tokens.
const DEEPEST: usize = 200;
const MOST_TOKENS: usize = 20_000;

/// From the loosest binding to the tightest.
const OPERATORS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Number(i64),
    Bytes(Vec<u8>),
}

pub enum Expression {
    Constant(Value),
    Field(usize),
    /// A name that the kernel did not replace by its value.
    Unknown,
    Index(usize, Box<Expression>),
    Unary(char, Box<Expression>),
    Chain(Box<Expression>, Vec<(&'static str, Expression)>),
    Choice(Box<[Expression; 3]>),
    Call(String, Vec<Expression>),
    List(Vec<Expression>),
}

#[derive(Debug, PartialEq)]
enum Token<'a> {
    Text(String),
    Word(&'a str),
    Mark(&'a str),
}

/// Splits `"format", argument, ...`.
pub fn parse_print(text: &str, fields: &[FieldFormat]) -> Option<(String, Vec<Expression>)> {
    let tokens = tokenize(text)?;
    let (Token::Text(format), rest) = tokens.split_first()? else { return None };
    let mut parser = Parser { rest, fields, depth: 0 };
    let mut arguments = Vec::new();
    while parser.eat(",") {
        arguments.push(parser.expression()?);
    }
    parser.rest.is_empty().then(|| (format.clone(), arguments))
}

fn tokenize(mut text: &str) -> Option<Vec<Token<'_>>> {
    let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut tokens = Vec::new();
    while let Some(first) = text.trim_start().chars().next().filter(|_| tokens.len() < MOST_TOKENS)
    {
        text = text.trim_start();
        if first == '"' || first == '\'' {
            let (mut literal, mut rest) = (String::new(), text[1..].chars());
            loop {
                literal.push(match rest.next()? {
                    '\\' => rest.next().map(|c| {
                        if c == 'n' {
                            '\n'
                        } else if c == 't' {
                            '\t'
                        } else {
                            c
                        }
                    })?,
                    c if c == first => break,
                    c => c,
                });
            }
            text = rest.as_str();
            match tokens.last_mut() {
                Some(Token::Text(before)) => before.push_str(&literal),
                _ => tokens.push(Token::Text(literal)),
            }
            continue;
        }
        let pair = text
            .get(..2)
            .filter(|pair| *pair == "->" || OPERATORS.iter().any(|level| level.contains(pair)));
        let len = if in_word(first) {
            text.find(|c| !in_word(c)).unwrap_or(text.len())
        } else {
            pair.map_or(first.len_utf8(), str::len)
        };
        tokens.push(if in_word(first) {
            Token::Word(&text[..len])
        } else {
            Token::Mark(&text[..len])
        });
        text = &text[len..];
    }
    text.trim().is_empty().then_some(tokens)
}

struct Parser<'a> {
    rest: &'a [Token<'a>],
    fields: &'a [FieldFormat],
    depth: usize,
}

impl Parser<'_> {
    fn eat(&mut self, mark: &str) -> bool {
        let found = self.rest.first() == Some(&Token::Mark(mark));
        self.rest = &self.rest[usize::from(found)..];
        found
    }

    fn expect(&mut self, mark: &str) -> Option<()> {
        self.eat(mark).then_some(())
    }

    fn deeper(
        &mut self,
        parse: impl FnOnce(&mut Self) -> Option<Expression>,
    ) -> Option<Expression> {
        self.depth += 1;
        let parsed = if self.depth < DEEPEST { parse(self) } else { None };
        self.depth -= 1;
        parsed
    }

    fn expression(&mut self) -> Option<Expression> {
        self.deeper(|parser| {
            let condition = parser.chain(0)?;
            if !parser.eat("?") {
                return Some(condition);
            }
            let then = parser.expression()?;
            parser.expect(":")?;
            Some(Expression::Choice(Box::new([condition, then, parser.expression()?])))
        })
    }

    fn chain(&mut self, level: usize) -> Option<Expression> {
        let Some(operators) = OPERATORS.get(level) else { return self.deeper(Self::operand) };
        let (first, mut more) = (self.chain(level + 1)?, Vec::new());
        while let Some(&operator) = operators.iter().find(|operator| self.eat(operator)) {
            more.push((operator, self.chain(level + 1)?));
        }
        Some(if more.is_empty() { first } else { Expression::Chain(Box::new(first), more) })
    }

    fn list(&mut self, close: &str) -> Option<Vec<Expression>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(self.expression()?);
            self.eat(",");
        }
        Some(items)
    }

    /// The length of a cast's type and closing bracket, if one is next.
    fn cast(&self) -> Option<usize> {
        let len = self
            .rest
            .iter()
            .position(|token| !matches!(token, Token::Word(_) | Token::Mark("*")))?;
        let is_type = matches!(self.rest[0], Token::Word(word) if !word.starts_with(|c: char| c.is_ascii_digit()) && word != "REC");
        let operand_follows = matches!(
            self.rest.get(len + 1)?,
            Token::Word(_) | Token::Text(_) | Token::Mark("(" | "~" | "!" | "-")
        );
        (is_type && self.rest[len] == Token::Mark(")") && operand_follows).then_some(len + 1)
    }

    fn operand(&mut self) -> Option<Expression> {
        if let [Token::Mark("("), Token::Word("REC"), Token::Mark(")"), rest @ ..]
        | [Token::Word("REC"), rest @ ..] = self.rest
        {
            let [Token::Mark("->"), Token::Word(name), rest @ ..] = rest else { return None };
            let field = self.fields.iter().position(|field| field.name == *name)?;
            self.rest = rest;
            if !self.eat("[") {
                return Some(Expression::Field(field));
            }
            return Some(Expression::Index(field, Box::new(self.list("]")?.pop()?)));
        }
        let (token, rest) = self.rest.split_first()?;
        self.rest = rest;
        Some(match *token {
            Token::Text(ref text) => Expression::Constant(Value::Bytes(text.clone().into())),
            Token::Mark("{") => Expression::List(self.list("}")?),
            Token::Mark("(") => match self.cast() {
                Some(len) => {
                    self.rest = &self.rest[len..];
                    self.deeper(Self::operand)?
                }
                None => self.list(")")?.pop()?,
            },
            Token::Mark(sign @ ("-" | "~" | "!" | "+")) => {
                Expression::Unary(sign.chars().next()?, Box::new(self.deeper(Self::operand)?))
            }
            Token::Mark(_) => return None,
            Token::Word(word) if word.starts_with(|c: char| c.is_ascii_digit()) => {
                Expression::Constant(Value::Number(number(word)?))
            }
            Token::Word(word) if self.eat("(") => {
                Expression::Call(word.to_owned(), self.list(")")?)
            }
            Token::Word(word) => self
                .fields
                .iter()
                .position(|field| field.name == word)
                .map_or(Expression::Unknown, Expression::Field),
        })
    }
}

fn number(word: &str) -> Option<i64> {
    let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
    let (digits, radix) = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None => (digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    u64::from_str_radix(digits, radix).ok().map(|number| number as i64)
}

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
                return call(name, arguments, fields, payload).map(Value::Bytes);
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
                more.iter().try_fold(number(first)?, |left, (operator, right)| {
                    apply(operator, left, number(right)?)
                })?
            }
        }))
    }

    fn number(&self, fields: &[FieldFormat], payload: &[u8]) -> Option<i64> {
        match self.evaluate(fields, payload)? {
            Value::Number(number) => Some(number),
            Value::Bytes(_) => None,
        }
    }
}

fn apply(operator: &str, left: i64, right: i64) -> Option<i64> {
    Some(match operator {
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
        "<<" => left.checked_shl(right.try_into().ok()?)?,
        ">>" => (left as u64).checked_shr(right.try_into().ok()?)? as i64,
        "+" => left.wrapping_add(right),
        "-" => left.wrapping_sub(right),
        "*" => left.wrapping_mul(right),
        "/" => left.checked_div(right)?,
        _ => left.checked_rem(right)?,
    })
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

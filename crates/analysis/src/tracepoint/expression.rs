//! Parses the C expressions in a tracepoint's `print fmt`.

use super::{FieldFormat, Value};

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

pub enum Expression {
    Constant(Value),
    Field(usize),
    /// A name that the kernel did not replace by its value.
    Unknown,
    Index(usize, Box<Expression>),
    Unary(char, Box<Expression>),
    Cast(Integer, Box<Expression>),
    Chain(Box<Expression>, Vec<(&'static str, Expression)>),
    Choice(Box<[Expression; 3]>),
    Call(String, Vec<Expression>),
    List(Vec<Expression>),
}

#[derive(Clone, Copy)]
pub struct Integer {
    pub bits: u32,
    pub signed: bool,
}

const UNSIGNED_LONG: Integer = Integer { bits: 64, signed: false };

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
                    let to = integer_type(&self.rest[..len - 1]);
                    self.rest = &self.rest[len..];
                    let operand = self.deeper(Self::operand)?;
                    match to {
                        Some(to) => Expression::Cast(to, Box::new(operand)),
                        None => operand,
                    }
                }
                None => self.list(")")?.pop()?,
            },
            Token::Mark(sign @ ("-" | "~" | "!" | "+")) => {
                Expression::Unary(sign.chars().next()?, Box::new(self.deeper(Self::operand)?))
            }
            Token::Mark(_) => return None,
            Token::Word(word) if word.starts_with(|c: char| c.is_ascii_digit()) => {
                let value = number(word)?;
                let constant = Expression::Constant(Value::Number(value));
                match value < 0 || word.contains(['u', 'U']) && word.contains(['l', 'L']) {
                    true => Expression::Cast(UNSIGNED_LONG, Box::new(constant)),
                    false => constant,
                }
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

/// `None` for a name whose width only the kernel's source has.
fn integer_type(tokens: &[Token<'_>]) -> Option<Integer> {
    if tokens.last() == Some(&Token::Mark("*")) {
        return Some(UNSIGNED_LONG);
    }
    let words = tokens.iter().map(|token| match token {
        Token::Word(word) => Some(word.trim_start_matches('_')),
        _ => None,
    });
    let (bits, signed) = match words.collect::<Option<Vec<_>>>()?[..] {
        ["u8" | "uint8_t"] | ["unsigned", "char"] => (8, false),
        ["s8" | "int8_t"] | ["signed", "char"] => (8, true),
        ["u16" | "uint16_t"] => (16, false),
        ["s16" | "int16_t"] => (16, true),
        ["u32" | "uint32_t" | "unsigned"] | ["unsigned", "int"] => (32, false),
        ["s32" | "int32_t" | "pid_t" | "int" | "signed"] | ["signed", "int"] => (32, true),
        ["u64" | "uint64_t" | "size_t"] => (64, false),
        ["s64" | "int64_t" | "ssize_t" | "off_t" | "loff_t" | "ktime_t"] => (64, true),
        // C takes these words in any order.
        ref words if words.contains(&"short") => (16, !words.contains(&"unsigned")),
        ref words if words.contains(&"long") => (64, !words.contains(&"unsigned")),
        _ => return None,
    };
    Some(Integer { bits, signed })
}

fn number(word: &str) -> Option<i64> {
    let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
    let (digits, radix) = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None => (digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    u64::from_str_radix(digits, radix).ok().map(|number| number as i64)
}

//! Parses the expressions in template arguments and `decltype`.

use super::graph::Part::{List, Number, Operand, Text};
use super::graph::{Id, Node, Parser, Part};

/// The symbol and the number of operands of each.
#[rustfmt::skip]
pub const OPERATORS: [(&str, (&str, u8)); 53] = [
    ("nw", ("new", 0)), ("na", ("new[]", 0)), ("dl", ("delete ", 1)), ("da", ("delete[] ", 1)),
    ("aw", ("co_await ", 1)), ("ps", ("+", 1)), ("ng", ("-", 1)), ("ad", ("&", 1)),
    ("de", ("*", 1)), ("co", ("~", 1)), ("nt", ("!", 1)), ("pp", ("++", 1)), ("mm", ("--", 1)),
    ("sz", ("sizeof ", 1)), ("az", ("alignof ", 1)), ("tw", ("throw ", 1)),
    ("pl", ("+", 2)), ("mi", ("-", 2)), ("ml", ("*", 2)), ("dv", ("/", 2)), ("rm", ("%", 2)),
    ("an", ("&", 2)), ("or", ("|", 2)), ("eo", ("^", 2)), ("aS", ("=", 2)), ("pL", ("+=", 2)),
    ("mI", ("-=", 2)), ("mL", ("*=", 2)), ("dV", ("/=", 2)), ("rM", ("%=", 2)), ("aN", ("&=", 2)),
    ("oR", ("|=", 2)), ("eO", ("^=", 2)), ("ls", ("<<", 2)), ("rs", (">>", 2)), ("lS", ("<<=", 2)),
    ("rS", (">>=", 2)), ("eq", ("==", 2)), ("ne", ("!=", 2)), ("lt", ("<", 2)), ("gt", (">", 2)),
    ("le", ("<=", 2)), ("ge", (">=", 2)), ("ss", ("<=>", 2)), ("aa", ("&&", 2)), ("oo", ("||", 2)),
    ("cm", (",", 2)), ("pm", ("->*", 2)), ("pt", ("->", 2)), ("ds", (".*", 2)), ("ix", ("[]", 2)),
    ("cl", ("()", 0)), ("qu", ("?", 3)),
];

const CASTS: [(&str, &str); 4] = [
    ("dc", "dynamic_cast<"),
    ("sc", "static_cast<"),
    ("cc", "const_cast<"),
    ("rc", "reinterpret_cast<"),
];
const OF_TYPE: [(&str, &str); 3] = [("st", "sizeof ("), ("at", "alignof ("), ("ti", "typeid (")];
const OF_VALUE: [(&str, &str); 2] = [("nx", "noexcept ("), ("te", "typeid (")];
const INTEGER_SUFFIXES: [(&str, &str); 6] =
    [("i", ""), ("j", "u"), ("l", "l"), ("m", "ul"), ("x", "ll"), ("y", "ull")];

impl<'a> Parser<'a> {
    pub fn expression(&mut self) -> Option<Id> {
        self.deeper(|parser| {
            let node = match parser.peek() {
                [b'T', _] => return parser.parameter(),
                [b'0'..=b'9', _] | [b'o', b'n'] => return parser.unresolved_name(None),
                [b'f', b'p'] | [b'f', b'L'] if parser.is_function_parameter() => {
                    parser.function_parameter()?
                }
                _ if parser.eat("L_Z") || parser.eat("LZ") => {
                    return parser.encoding().filter(|_| parser.eat("E"));
                }
                _ if parser.eat("L") => Node::Parts(parser.literal().filter(|_| parser.eat("E"))?),
                _ if parser.eat("sr") => return parser.scoped_name(),
                _ if parser.eat("sp") => Node::Expansion(parser.expression()?),
                _ if parser.eat("sZ") => Node::PackLen(parser.expression()?),
                _ if parser.eat("il") => Node::Simple(parser.braced()?),
                _ if parser.eat("tl") => {
                    let of = Part::Node(parser.a_type()?);
                    Node::Simple([of].into_iter().chain(parser.braced()?).collect())
                }
                _ => Node::Parts(parser.operation()?),
            };
            Some(parser.add(node))
        })
    }

    fn braced(&mut self) -> Option<Vec<Part<'a>>> {
        Some(vec![Text("{"), List(self.until("E", Self::expression)?), Text("}")])
    }

    /// `fL` also begins a fold, where an operator follows.
    fn is_function_parameter(&self) -> bool {
        self.rest.starts_with("fp") || self.rest.as_bytes().get(2).is_some_and(u8::is_ascii_digit)
    }

    fn function_parameter(&mut self) -> Option<Node<'a>> {
        if self.take(2)? == "fL" {
            self.number().and_then(|_| self.expect("p"))?;
        }
        if self.eat("T") {
            return Some(Node::Name("this"));
        }
        self.qualifiers();
        Some(Node::Simple(vec![Text("{parm#"), Number(self.ordinal()? + 1), Text("}")]))
    }

    fn literal(&mut self) -> Option<Vec<Part<'a>>> {
        if let Some(word) = self.choose(&[("b0", "false"), ("b1", "true")]) {
            return Some(vec![Text(word)]);
        }
        let is_float = matches!(self.peek()[0], b'f' | b'd' | b'e');
        let suffix = self.choose(&INTEGER_SUFFIXES);
        let of = if suffix.is_some() { None } else { Some(self.a_type()?) };
        let sign = Text(if self.eat("n") { "-" } else { "" });
        Some(match (of, self.take_while(|byte| *byte != b'E')) {
            (None, value) => vec![sign, Text(value), Text(suffix?)],
            (Some(of), "") => vec![Part::Node(of)],
            (Some(of), bits) if is_float => {
                vec![Text("("), Part::Node(of), Text(")["), Text(bits), Text("]")]
            }
            (Some(of), value) => vec![Text("("), Part::Node(of), Text(")"), sign, Text(value)],
        })
    }

    fn scoped_name(&mut self) -> Option<Id> {
        let is_list = self.peek()[0].is_ascii_digit() && !self.old_scopes;
        let scope = if is_list { self.nested_name(false) } else { self.a_type() }?;
        self.unresolved_name(Some(scope))
    }

    fn unresolved_name(&mut self, scope: Option<Id>) -> Option<Id> {
        let name = self.unqualified_name()?;
        let name = self.with_arguments(name)?;
        Some(scope.map_or(name, |scope| self.add(Node::Scoped(scope, name))))
    }

    fn operation(&mut self) -> Option<Vec<Part<'a>>> {
        if let Some(cast) = self.choose(&CASTS) {
            return Some(vec![
                Text(cast),
                Part::Node(self.a_type()?),
                Text(">("),
                Part::Node(self.expression()?),
                Text(")"),
            ]);
        }
        if let Some(word) = self.choose(&OF_TYPE) {
            return Some(vec![Text(word), Part::Node(self.a_type()?), Text(")")]);
        }
        if let Some(word) = self.choose(&OF_VALUE) {
            return Some(vec![Text(word), Part::Node(self.expression()?), Text(")")]);
        }
        Some(match self.peek() {
            [b'f', b'l' | b'r' | b'L' | b'R'] => self.fold()?,
            _ if self.eat("tr") => vec![Text("throw")],
            _ if self.eat("gs") => vec![Text("::"), Part::Node(self.expression()?)],
            _ if self.eat("dt") => vec![self.operand()?, Text("."), self.operand()?],
            _ if self.eat("pp_") => vec![Text("++"), self.operand()?],
            _ if self.eat("mm_") => vec![Text("--"), self.operand()?],
            _ if self.eat("cv") => {
                let mut parts = vec![Text("("), Part::Node(self.a_type()?), Text(")")];
                parts.extend(if self.eat("_") {
                    self.call_arguments("E")?.into()
                } else {
                    vec![self.operand()?]
                });
                parts
            }
            _ => {
                let (symbol, operands) = self.choose(&OPERATORS)?;
                self.apply(symbol, operands)?
            }
        })
    }

    fn operand(&mut self) -> Option<Part<'a>> {
        self.expression().map(Operand)
    }

    fn call_arguments(&mut self, end: &str) -> Option<[Part<'a>; 3]> {
        Some([Text("("), List(self.until(end, Self::expression)?), Text(")")])
    }

    fn apply(&mut self, symbol: &'static str, operands: u8) -> Option<Vec<Part<'a>>> {
        Some(match (symbol, operands) {
            ("new" | "new[]", _) => {
                let mut parts = vec![Text("new ")];
                if !self.eat("_") {
                    parts.extend(self.call_arguments("_")?.into_iter().chain([Text(" ")]));
                }
                parts.push(Part::Node(self.a_type()?));
                if self.eat("pi") {
                    parts.extend(self.call_arguments("E")?);
                } else if !self.eat("E") {
                    parts.push(self.operand()?);
                }
                parts
            }
            ("()", _) => {
                let called = self.expression()?;
                let name = if let Node::Function { name: Some(name), .. } = self.nodes[called] {
                    name
                } else {
                    called
                };
                [Operand(name)].into_iter().chain(self.call_arguments("E")?).collect()
            }
            ("&", 1) => {
                let of = self.expression()?;
                // The address of a function in a scope is written without its parameters.
                let shown = match &self.nodes[of] {
                    Node::Function { name: Some(name), suffix, .. }
                        if suffix.is_empty() && matches!(self.nodes[*name], Node::Scoped(..)) =>
                    {
                        *name
                    }
                    _ => of,
                };
                vec![Text("&"), Operand(shown)]
            }
            ("++" | "--", _) => vec![self.operand()?, Text(symbol)],
            (_, 1) => vec![Text(symbol), self.operand()?],
            ("[]", _) => {
                vec![self.operand()?, Text("["), Part::Node(self.expression()?), Text("]")]
            }
            // Bare, it would seem to end the template's arguments.
            (">", _) => vec![Text("("), self.operand()?, Text(">"), self.operand()?, Text(")")],
            (_, 2) => vec![self.operand()?, Text(symbol), self.operand()?],
            _ => vec![self.operand()?, Text("?"), self.operand()?, Text(" : "), self.operand()?],
        })
    }

    fn fold(&mut self) -> Option<Vec<Part<'a>>> {
        let (kind, (symbol, _), first) = (self.take(2)?, self.choose(&OPERATORS)?, self.operand()?);
        Some(match kind {
            "fl" => vec![Text("(..."), Text(symbol), first, Text(")")],
            "fr" => vec![Text("("), first, Text(symbol), Text("...)")],
            _ => vec![
                Text("("),
                first,
                Text(symbol),
                Text("..."),
                Text(symbol),
                self.operand()?,
                Text(")"),
            ],
        })
    }
}

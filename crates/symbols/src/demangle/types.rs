//! Parses types.

use super::graph::Part::{List, Text};
use super::graph::{Id, Node, Parser, Part};

#[rustfmt::skip]
const BUILTIN: [(&str, &str); 32] = [
    ("v", "void"), ("w", "wchar_t"), ("b", "bool"), ("c", "char"), ("a", "signed char"),
    ("h", "unsigned char"), ("s", "short"), ("t", "unsigned short"), ("i", "int"),
    ("j", "unsigned int"), ("l", "long"), ("m", "unsigned long"), ("x", "long long"),
    ("y", "unsigned long long"), ("n", "__int128"), ("o", "unsigned __int128"), ("f", "float"),
    ("d", "double"), ("e", "long double"), ("g", "__float128"), ("z", "..."), ("Dd", "decimal64"),
    ("De", "decimal128"), ("Df", "decimal32"), ("Dh", "half"), ("Di", "char32_t"),
    ("Ds", "char16_t"), ("Du", "char8_t"), ("Da", "auto"), ("Dc", "decltype(auto)"),
    ("Dn", "decltype(nullptr)"), ("DF16b", "std::bfloat16_t"),
];

impl<'a> Parser<'a> {
    /// In the order in which they are written.
    pub fn qualifiers(&mut self) -> Vec<&'static str> {
        let all = [("r", " restrict"), ("V", " volatile"), ("K", " const")];
        let mut found: Vec<_> =
            all.into_iter().filter(|(code, _)| self.eat(code)).map(|it| it.1).collect();
        found.reverse();
        found
    }

    pub fn parameters(&mut self) -> Option<Vec<Id>> {
        let mut parameters = Vec::new();
        while !matches!(self.peek(), [0 | b'E' | b'.' | b'Q', _] | [b'R' | b'O', b'E']) {
            parameters.push(self.a_type()?);
        }
        if self.eat("Q") {
            self.expression()?;
        }
        if matches!(self.nodes[*parameters.first()?], Node::Builtin("void")) {
            parameters.clear();
        }
        Some(parameters)
    }

    pub fn parameter(&mut self) -> Option<Id> {
        let index = self.expect("T").and_then(|()| self.ordinal())?;
        Some(self.add(Node::Parameter(index)))
    }

    pub fn decltype(&mut self) -> Option<Id> {
        let of = self.take(2).and_then(|_| self.expression()).filter(|_| self.eat("E"))?;
        Some(self.parts([Text("decltype ("), Part::Node(of), Text(")")]))
    }

    pub fn a_type(&mut self) -> Option<Id> {
        if let Some(name) = self.choose(&BUILTIN) {
            return Some(self.add(Node::Builtin(name)));
        }
        if self.eat("DF") {
            let bits = self.take_while(u8::is_ascii_digit);
            let suffix = self.choose(&[("_", ""), ("x", "x")])?;
            return Some(self.parts([Text("_Float"), Text(bits), Text(suffix)]));
        }
        if matches!(self.peek(), [b'S', next] if next != b't') {
            let known = self.substitution()?;
            let whole = self.with_arguments(known)?;
            return Some(if whole == known { known } else { self.remember(whole) });
        }
        let compound = self.deeper(Self::compound_type)?;
        Some(self.remember(compound))
    }

    fn compound_type(&mut self) -> Option<Id> {
        let qualifiers = self.qualifiers();
        if matches!(self.peek(), [b'F', _] | [b'D', b'o' | b'O' | b'w' | b'x']) {
            return self.function_type(qualifiers);
        }
        if !qualifiers.is_empty() {
            let inner = self.a_type()?;
            return Some(
                qualifiers
                    .into_iter()
                    .fold(inner, |inner, it| self.add(Node::Qualified(inner, it))),
            );
        }
        let node = match self.peek() {
            [b'D', b't' | b'T'] => return self.decltype(),
            [b'T', b'_' | b'0'..=b'9'] => {
                let parameter = self.parameter()?;
                // After `operator T`, arguments belong to the operator.
                if self.peek()[0] != b'I' || self.in_conversion {
                    return Some(parameter);
                }
                self.remember(parameter);
                return self.with_arguments(parameter);
            }
            _ if self.eat("P") => Node::Pointer(self.a_type()?),
            _ if self.eat("R") => Node::Reference { to: self.a_type()?, is_lvalue: true },
            _ if self.eat("O") => Node::Reference { to: self.a_type()?, is_lvalue: false },
            _ if self.eat("C") => Node::Qualified(self.a_type()?, " _Complex"),
            _ if self.eat("G") => Node::Qualified(self.a_type()?, " _Imaginary"),
            _ if self.eat("M") => Node::Member { class: self.a_type()?, member: self.a_type()? },
            _ if self.eat("Dp") => Node::Expansion(self.a_type()?),
            _ if self.eat("u") => {
                return self.source_name().and_then(|name| self.with_arguments(name));
            }
            _ if self.eat("A") => {
                let len = if self.eat("_") { None } else { Some(self.dimension()?) };
                Node::Array(self.a_type()?, len)
            }
            _ if self.eat("Dv") => {
                self.eat("_");
                let len = self.dimension()?;
                Node::Parts(vec![
                    Part::Node(self.a_type()?),
                    Text(" __vector("),
                    Part::Node(len),
                    Text(")"),
                ])
            }
            [b'U', b'0'..=b'9'] => {
                let qualifier = self.take(1).and_then(|_| self.source_name())?;
                let qualifier = self.with_arguments(qualifier)?;
                Node::Parts(vec![Part::Node(self.a_type()?), Text(" "), Part::Node(qualifier)])
            }
            [b'0'..=b'9' | b'N' | b'Z' | b'S' | b'L' | b'U', _] => return Some(self.name()?.0),
            _ => return None,
        };
        Some(self.add(node))
    }

    fn dimension(&mut self) -> Option<Id> {
        let len = match self.take_while(u8::is_ascii_digit) {
            "" => self.expression()?,
            digits => self.add(Node::Name(digits)),
        };
        self.expect("_").map(|()| len)
    }

    fn function_type(&mut self, qualifiers: Vec<&'static str>) -> Option<Id> {
        let mut suffix = match self.choose(&[("Do", 'o'), ("DO", 'O'), ("Dw", 'w')]) {
            Some('o') => vec![Text(" noexcept")],
            Some('O') => {
                vec![Text(" noexcept("), List(self.until("E", Self::expression)?), Text(")")]
            }
            Some(_) => vec![Text(" throw("), List(self.until("E", Self::a_type)?), Text(")")],
            None => Vec::new(),
        };
        suffix.extend(
            self.choose(&[("Dx", " transaction_safe")]).into_iter().chain(qualifiers).map(Text),
        );
        self.expect("F")?;
        self.eat("Y");
        let (returns, parameters) = (Some(self.a_type()?), self.parameters()?);
        suffix.extend(self.choose(&[("R", " &"), ("O", " &&")]).map(Text));
        self.expect("E")?;
        Some(self.add(Node::Function { name: None, returns, parameters, suffix }))
    }
}

//! Parses the names of functions, classes and scopes.

use super::expressions::OPERATORS;
use super::graph::Part::{List, Number, Text};
use super::graph::{Id, Node, Parser, Part};

const OF_TYPE: [(&str, &str); 4] = [
    ("TV", "vtable for "),
    ("TT", "VTT for "),
    ("TI", "typeinfo for "),
    ("TS", "typeinfo name for "),
];
const OF_NAME: [(&str, &str); 3] = [
    ("TH", "TLS init function for "),
    ("TW", "TLS wrapper function for "),
    ("GV", "guard variable for "),
];
const OF_FUNCTION: [(&str, &str); 3] = [
    ("GTt", "transaction clone for "),
    ("GTn", "non-transaction clone for "),
    ("GA", "hidden alias for "),
];

/// The short name, the name before a constructor, and the constructor's own.
const STANDARD: [(&str, [&str; 3]); 6] = [
    ("a", ["std::allocator", "std::allocator", "allocator"]),
    ("b", ["std::basic_string", "std::basic_string", "basic_string"]),
    (
        "s",
        [
            "std::string",
            "std::basic_string<char, std::char_traits<char>, std::allocator<char> >",
            "basic_string",
        ],
    ),
    ("i", ["std::istream", "std::basic_istream<char, std::char_traits<char> >", "basic_istream"]),
    ("o", ["std::ostream", "std::basic_ostream<char, std::char_traits<char> >", "basic_ostream"]),
    (
        "d",
        ["std::iostream", "std::basic_iostream<char, std::char_traits<char> >", "basic_iostream"],
    ),
];

/// A name, and the qualifiers of `this` that were in it.
type Named<'a> = (Id, Vec<Part<'a>>);

impl<'a> Parser<'a> {
    pub fn symbol(&mut self) -> Option<Id> {
        self.expect("_Z")?;
        let mut parts = vec![Part::Node(self.encoding()?)];
        while !self.rest.is_empty() {
            let start = self.rest;
            self.expect(".")?;
            self.take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').chars().next()?;
            while matches!(self.peek(), [b'.', b'0'..=b'9']) && self.eat(".") {
                self.take_while(u8::is_ascii_digit);
            }
            parts.extend([
                Text(" [clone "),
                Text(&start[..start.len() - self.rest.len()]),
                Text("]"),
            ]);
        }
        Some(self.add(Node::Parts(parts)))
    }

    pub fn encoding(&mut self) -> Option<Id> {
        self.deeper(|parser| {
            if matches!(parser.peek()[0], b'T' | b'G') {
                return parser.special_name();
            }
            let (name, suffix) = parser.name()?;
            if matches!(parser.peek()[0], 0 | b'E' | b'.') {
                return Some(name);
            }
            let returns = if parser.has_return_type(name) { Some(parser.a_type()?) } else { None };
            let parameters = parser.parameters()?;
            Some(parser.add(Node::Function { name: Some(name), returns, parameters, suffix }))
        })
    }

    fn has_return_type(&self, mut name: Id) -> bool {
        let mut is_template = false;
        loop {
            name = match self.nodes[name] {
                Node::Template(inner, _) => {
                    is_template = true;
                    inner
                }
                Node::Local(_, inner) => inner,
                Node::Scoped(_, inner) if is_template => inner,
                Node::Special(..) => return false,
                _ => return is_template,
            };
        }
    }

    fn special_name(&mut self) -> Option<Id> {
        let (prefix, of) = if let Some(prefix) = self.choose(&OF_TYPE) {
            (prefix, self.a_type()?)
        } else if let Some(prefix) = self.choose(&OF_NAME) {
            (prefix, self.name()?.0)
        } else if let Some(prefix) = self.choose(&OF_FUNCTION) {
            (prefix, self.encoding()?)
        } else if self.eat("Tc") {
            self.call_offset().and_then(|_| self.call_offset())?;
            ("covariant return thunk to ", self.encoding()?)
        } else {
            self.expect("T")?;
            (self.call_offset()?, self.encoding()?)
        };
        Some(self.parts([Text(prefix), Part::Node(of)]))
    }

    fn call_offset(&mut self) -> Option<&'static str> {
        let (count, kind) =
            self.choose(&[("h", (1, "non-virtual thunk to ")), ("v", (2, "virtual thunk to "))])?;
        for _ in 0..count {
            self.eat("n");
            self.ordinal()?;
        }
        Some(kind)
    }

    pub fn name(&mut self) -> Option<Named<'a>> {
        if self.eat("N") {
            let mut suffix = self.qualifiers().into_iter().map(Text).collect::<Vec<_>>();
            suffix.extend(self.choose(&[("R", " &"), ("O", " &&")]).map(Text));
            return Some((self.deeper(|parser| parser.nested_name(true))?, suffix));
        }
        if self.eat("Z") {
            return self.deeper(Self::local_name);
        }
        let name = if self.eat("St") {
            let (scope, name) = (self.add(Node::Name("std")), self.unqualified_name()?);
            self.add(Node::Scoped(scope, name))
        } else if self.peek()[0] == b'S' {
            let name = self.substitution()?;
            return Some((self.with_arguments(name)?, Vec::new()));
        } else {
            self.unqualified_name()?
        };
        if self.peek()[0] == b'I' {
            self.remember(name);
        }
        Some((self.with_arguments(name)?, Vec::new()))
    }

    /// Scopes up to an `E`.
    pub fn nested_name(&mut self, remember: bool) -> Option<Id> {
        let mut whole = None;
        loop {
            let next = self.peek();
            let name = match next {
                [b'E', _] => return self.take(1).and(whole),
                // A lambda in the initializer of the member just named.
                [b'M', _] if self.eat("M") => continue,
                [b'I', _] => self.with_arguments(whole.take()?)?,
                [b'S', _] => self.substitution()?,
                [b'T', _] => self.parameter()?,
                [b'D', b't' | b'T'] => self.decltype()?,
                _ => self.unqualified_name()?,
            };
            let name = whole.map_or(name, |scope| self.add(Node::Scoped(scope, name)));
            if remember && next[0] != b'S' && self.peek()[0] != b'E' {
                self.remember(name);
            }
            whole = Some(name);
        }
    }

    fn local_name(&mut self) -> Option<Named<'a>> {
        let function = self.encoding()?;
        self.expect("E")?;
        if let Node::Function { returns, .. } = &mut self.nodes[function] {
            *returns = None;
        }
        let (entity, suffix) = if self.eat("s") {
            (self.add(Node::Name("string literal")), Vec::new())
        } else if self.eat("d") {
            let number = self.ordinal()? + 1;
            let (argument, (name, suffix)) =
                (self.parts([Text("{default arg#"), Number(number), Text("}")]), self.name()?);
            (self.add(Node::Local(argument, name)), suffix)
        } else {
            self.name()?
        };
        self.discriminator();
        Some((self.add(Node::Local(function, entity)), suffix))
    }

    /// What tells apart things of one name in one function. It is not shown.
    fn discriminator(&mut self) {
        if self.eat("__") {
            self.ordinal();
        } else if matches!(self.peek(), [b'_', b'0'..=b'9']) && self.eat("_") {
            self.number();
        }
    }

    pub fn source_name(&mut self) -> Option<Id> {
        let len = self.number()?;
        let name = self.take(len)?;
        let name = self.add(Node::Name(if name.starts_with("_GLOBAL__N") {
            "(anonymous namespace)"
        } else {
            name
        }));
        self.class_name = Some(name);
        Some(name)
    }

    pub fn unqualified_name(&mut self) -> Option<Id> {
        let mut name = match self.peek() {
            [b'0'..=b'9', _] => self.source_name()?,
            [b'a'..=b'z', _] => self.operator_name()?,
            _ if self.eat("L") => self.source_name().inspect(|_| self.discriminator())?,
            _ if self.eat("Ut") => {
                let number = self.ordinal()? + 1;
                self.parts([Text("{unnamed type#"), Number(number), Text("}")])
            }
            _ if self.eat("Ul") => {
                let parameters = self.parameters()?;
                let number = self.expect("E").and_then(|()| self.ordinal())? + 1;
                self.add(Node::Lambda(parameters, number))
            }
            _ if self.eat("DC") => {
                let names = self.until("E", Self::source_name)?;
                self.parts([Text("["), List(names), Text("]")])
            }
            _ if self.eat("CI") => {
                self.take(1).and_then(|_| self.a_type())?;
                self.add(Node::Special("", self.class_name?))
            }
            [kind @ (b'C' | b'D'), b'0'..=b'5'] => {
                self.take(2)?;
                self.add(Node::Special(if kind == b'D' { "~" } else { "" }, self.class_name?))
            }
            _ => return None,
        };
        let class_name = self.class_name;
        while self.eat("B") {
            let tag = self.source_name()?;
            name = self.parts([Part::Node(name), Text("[abi:"), Part::Node(tag), Text("]")]);
            // A constructor with a tag still has no return type.
            if let Node::Parts(parts) = &self.nodes[name]
                && let Part::Node(inner) = parts[0]
                && matches!(self.nodes[inner], Node::Special(..))
            {
                name = self.add(Node::Special("", name));
            }
        }
        self.class_name = class_name;
        Some(name)
    }

    fn operator_name(&mut self) -> Option<Id> {
        self.eat("on");
        if self.eat("cv") {
            let outer = std::mem::replace(&mut self.in_conversion, true);
            let to = self.a_type()?;
            self.in_conversion = outer;
            return Some(self.add(Node::Special("operator ", to)));
        }
        if self.eat("li") {
            let suffix = self.source_name()?;
            return Some(self.parts([Text("operator\"\" "), Part::Node(suffix)]));
        }
        let (symbol, _) = self.choose(&OPERATORS)?;
        let word = if symbol.starts_with(char::is_alphabetic) { "operator " } else { "operator" };
        Some(self.parts([Text(word), Text(symbol.trim_end())]))
    }

    pub fn substitution(&mut self) -> Option<Id> {
        self.expect("S")?;
        if self.eat("t") {
            return Some(self.add(Node::Name("std")));
        }
        if let Some([short, long, own]) = self.choose(&STANDARD) {
            self.class_name = Some(self.add(Node::Name(own)));
            let is_constructed = matches!(self.peek(), [b'C' | b'D', b'0'..=b'5']);
            return Some(self.add(Node::Name(if is_constructed { long } else { short })));
        }
        let index = match self.take_while(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase())
        {
            "" => 0,
            digits => u32::from_str_radix(digits, 36).ok()? as usize + 1,
        };
        self.expect("_")?;
        self.substitutions.get(index).copied()
    }

    /// Adds the template arguments that follow, if any do.
    pub fn with_arguments(&mut self, name: Id) -> Option<Id> {
        if !self.eat("I") {
            return Some(name);
        }
        let outer = (self.class_name, std::mem::take(&mut self.in_conversion));
        let mut arguments = Vec::new();
        while !self.eat("E") {
            // A `requires` clause is not shown.
            match self.eat("Q") {
                true => drop(self.expression()?),
                false => arguments.push(self.argument()?),
            }
        }
        (self.class_name, self.in_conversion) = outer;
        Some(self.add(Node::Template(name, arguments)))
    }

    pub fn argument(&mut self) -> Option<Id> {
        self.deeper(|parser| match parser.peek() {
            [b'L', _] => parser.expression(),
            _ if parser.eat("X") => parser.expression().filter(|_| parser.eat("E")),
            _ if parser.eat("J") || parser.eat("I") => {
                let elements = parser.until("E", Self::argument)?;
                Some(parser.add(Node::Pack(elements)))
            }
            [b'T', b'y' | b'n' | b't' | b'p' | b'k'] => {
                parser.parameter_declaration().and_then(|_| parser.argument())
            }
            _ => parser.a_type(),
        })
    }

    /// What kind of parameter the next argument is for. It is not shown.
    fn parameter_declaration(&mut self) -> Option<Id> {
        self.deeper(|parser| match parser.take(2)? {
            "Ty" => Some(0),
            "Tn" => parser.a_type(),
            "Tk" => Some(parser.name()?.0),
            "Tt" => parser.until("E", Self::parameter_declaration).and(Some(0)),
            "Tp" => parser.parameter_declaration(),
            _ => None,
        })
    }
}

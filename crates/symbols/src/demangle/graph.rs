//! A parsed C++ name, and the parser's state.

pub const DEEPEST: u32 = 192;
/// Reading ahead and going back could otherwise take exponential time.
const MOST_NODES: usize = 1 << 17;

pub type Id = usize;

pub enum Node<'a> {
    Name(&'a str),
    Builtin(&'a str),
    /// Anything that is written as its parts, one after another.
    Parts(Vec<Part<'a>>),
    /// Parts that need no parentheses as an operand.
    Simple(Vec<Part<'a>>),
    Scoped(Id, Id),
    /// Something declared inside a function.
    Local(Id, Id),
    Template(Id, Vec<Id>),
    /// A constructor, destructor or conversion, none of which has a return type.
    Special(&'a str, Id),
    Lambda(Vec<Id>, usize),
    /// A function type has no name.
    Function {
        name: Option<Id>,
        returns: Option<Id>,
        parameters: Vec<Id>,
        suffix: Vec<Part<'a>>,
    },
    Qualified(Id, &'static str),
    Pointer(Id),
    Reference {
        to: Id,
        is_lvalue: bool,
    },
    Member {
        class: Id,
        member: Id,
    },
    Array(Id, Option<Id>),
    /// An argument of the enclosing function template.
    Parameter(usize),
    Pack(Vec<Id>),
    /// Written once for each element of the pack that it mentions.
    Expansion(Id),
    /// The number of elements in a pack.
    PackLen(Id),
}

pub enum Part<'a> {
    Text(&'a str),
    Number(usize),
    Node(Id),
    /// In parentheses, unless it is as simple as a name.
    Operand(Id),
    List(Vec<Id>),
}

pub struct Parser<'a> {
    pub rest: &'a str,
    pub nodes: Vec<Node<'a>>,
    /// What `S_`, `S0_` and so on refer to.
    pub substitutions: Vec<Id>,
    /// What a constructor here would be called.
    pub class_name: Option<Id>,
    pub old_scopes: bool,
    pub in_conversion: bool,
    depth: u32,
}

impl<'a> Parser<'a> {
    pub fn new(rest: &'a str, old_scopes: bool) -> Self {
        Self {
            rest,
            nodes: Vec::new(),
            substitutions: Vec::new(),
            class_name: None,
            old_scopes,
            in_conversion: false,
            depth: 0,
        }
    }

    pub fn add(&mut self, node: Node<'a>) -> Id {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn parts<const N: usize>(&mut self, parts: [Part<'a>; N]) -> Id {
        self.add(Node::Parts(parts.into()))
    }

    pub fn deeper<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let parsed = (self.depth < DEEPEST && self.nodes.len() < MOST_NODES).then(|| parse(self));
        self.depth -= 1;
        parsed?
    }

    /// The next two bytes, with zeros past the end.
    pub fn peek(&self) -> [u8; 2] {
        [0, 1].map(|index| self.rest.as_bytes().get(index).copied().unwrap_or(0))
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, prefix: &str) -> Option<()> {
        self.eat(prefix).then_some(())
    }

    /// Takes the first code that comes next, and gives its meaning.
    pub fn choose<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        table.iter().find(|(code, _)| self.eat(code)).map(|(_, meaning)| *meaning)
    }

    pub fn take(&mut self, len: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(len)?;
        Some(taken)
    }

    pub fn take_while(&mut self, wanted: fn(&u8) -> bool) -> &'a str {
        self.take(self.rest.bytes().take_while(wanted).count()).unwrap_or_default()
    }

    pub fn number(&mut self) -> Option<usize> {
        self.take_while(u8::is_ascii_digit).parse::<u32>().ok().map(|number| number as usize)
    }

    /// `_` is 0, `0_` is 1, and so on.
    pub fn ordinal(&mut self) -> Option<usize> {
        let ordinal = self.number().map_or(0, |number| number + 1);
        self.expect("_").map(|()| ordinal)
    }

    pub fn until(&mut self, end: &str, item: fn(&mut Self) -> Option<Id>) -> Option<Vec<Id>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            items.push(item(self)?);
        }
        Some(items)
    }

    pub fn remember(&mut self, id: Id) -> Id {
        self.substitutions.push(id);
        id
    }
}

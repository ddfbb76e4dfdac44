//! Writes a parsed name. A type is written in two halves, since `void (*)(int)` wraps what it declares.

use rustc_hash::FxHashMap;

use super::graph::{DEEPEST, Id, Node, Part};

/// Substitutions let a short name stand for an enormous one.
const LONGEST: usize = 1 << 18;
const MOST_STEPS: u32 = 1 << 20;

/// The template arguments in force: an index in [`Printer::scopes`].
type Scope = Option<usize>;

struct Printer<'a> {
    nodes: &'a [Node<'a>],
    out: String,
    /// The last character written, even if it was taken back.
    last: char,
    /// Each with the scope around it.
    scopes: Vec<(&'a [Id], Scope)>,
    /// Where a parameter under a reference was first met, which it keeps when it is repeated.
    first_scopes: FxHashMap<Id, Scope>,
    /// Which element of a pack is being written.
    element: usize,
    in_lambda: bool,
    depth: u32,
    steps: u32,
}

/// A node, and the scope in which to read it.
type At = (Id, Scope);

#[derive(PartialEq)]
enum Shape {
    Plain,
    Function,
    Array,
}

pub fn print(nodes: &[Node<'_>], root: Id) -> Option<String> {
    let mut printer = Printer {
        nodes,
        out: String::new(),
        last: ' ',
        scopes: Vec::new(),
        first_scopes: FxHashMap::default(),
        element: 0,
        in_lambda: false,
        depth: 0,
        steps: 0,
    };
    printer.whole((root, None))?;
    Some(printer.out)
}

impl<'a> Printer<'a> {
    fn text(&mut self, text: &str) -> Option<()> {
        self.out.push_str(text);
        self.last = text.chars().next_back().unwrap_or(self.last);
        (self.out.len() < LONGEST).then_some(())
    }

    fn deeper<T>(&mut self, act: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        (self.depth, self.steps) = (self.depth + 1, self.steps + 1);
        let result = (self.depth < 2 * DEEPEST && self.steps < MOST_STEPS).then(|| act(self));
        self.depth -= 1;
        result?
    }

    fn argument(&self, index: usize, scope: Scope) -> Option<At> {
        let (arguments, outer) = self.scopes[scope?];
        Some((*arguments.get(index)?, outer))
    }

    /// Follows template parameters to what they stand for.
    fn resolve(&self, mut at: At) -> Option<At> {
        while let Node::Parameter(index) = self.nodes[at.0]
            && !self.in_lambda
        {
            at = self.argument(index, at.1)?;
            if let Node::Pack(elements) = &self.nodes[at.0] {
                at.0 = *elements.get(self.element)?;
            }
        }
        Some(at)
    }

    /// What a pointer or reference is to, and its sign. A reference to a reference is one reference.
    fn pointee(&mut self, (id, mut scope): At) -> Option<(At, &'static str)> {
        let Node::Reference { to, is_lvalue } = self.nodes[id] else {
            let (Node::Pointer(to) | Node::Member { member: to, .. }) = self.nodes[id] else {
                return None;
            };
            return Some(((to, scope), "*"));
        };
        if matches!(self.nodes[to], Node::Parameter(_)) && !self.in_lambda {
            scope = *self.first_scopes.entry(to).or_insert(scope);
        }
        let inner = self.resolve((to, scope))?;
        let (to, is_lvalue) = match self.nodes[inner.0] {
            Node::Reference { to, is_lvalue: inner_is } => ((to, inner.1), is_lvalue || inner_is),
            _ => (inner, is_lvalue),
        };
        Some((to, if is_lvalue { "&" } else { "&&" }))
    }

    fn shape(&mut self, at: At) -> Option<Shape> {
        let (id, scope) = self.resolve(at)?;
        match self.nodes[id] {
            Node::Function { name: None, .. } => Some(Shape::Function),
            Node::Array(..) => Some(Shape::Array),
            Node::Qualified(inner, _) => self.deeper(|printer| printer.shape((inner, scope))),
            _ => Some(Shape::Plain),
        }
    }

    /// Whether the type goes on after what it declares.
    fn wraps(&mut self, at: At) -> Option<bool> {
        let at = self.resolve(at)?;
        let inner = match self.nodes[at.0] {
            Node::Qualified(inner, _) => Some((inner, at.1)),
            _ => self.pointee(at).map(|(to, _)| to),
        };
        match inner {
            Some(inner) => self.deeper(|printer| printer.wraps(inner)),
            None => Some(self.shape(at)? != Shape::Plain),
        }
    }

    fn whole(&mut self, at: At) -> Option<()> {
        self.left(at)?;
        self.right(at)
    }

    fn left(&mut self, at: At) -> Option<()> {
        let at = self.resolve(at)?;
        self.deeper(|printer| printer.left_of(at))
    }

    fn left_of(&mut self, (id, scope): At) -> Option<()> {
        match &self.nodes[id] {
            Node::Name(text) | Node::Builtin(text) => self.text(text),
            Node::Parts(parts) | Node::Simple(parts) => self.parts(parts, scope),
            Node::Scoped(outer, inner) | Node::Local(outer, inner) => {
                self.whole((*outer, scope))?;
                self.text("::")?;
                self.whole((*inner, scope))
            }
            Node::Template(name, arguments) => {
                // `operator T` names its own template's argument.
                let converts =
                    matches!(self.nodes[self.last_name(*name)], Node::Special("operator ", _));
                let own = if converts { self.enter(arguments, scope) } else { scope };
                self.whole((*name, own))?;
                self.text(if self.last == '<' { " <" } else { "<" })?;
                self.list(arguments, scope)?;
                self.text(if self.last == '>' { " >" } else { ">" })
            }
            Node::Special(prefix, name) => {
                self.text(prefix).and_then(|()| self.whole((*name, scope)))
            }
            Node::Lambda(parameters, number) => {
                self.text("{lambda(")?;
                let outer = std::mem::replace(&mut self.in_lambda, true);
                self.list(parameters, scope)?;
                self.in_lambda = outer;
                self.text(&format!(")#{number}}}"))
            }
            Node::Parameter(index) => self.text(&format!("auto:{}", index + 1)),
            Node::Function { name, returns, .. } => {
                let own = name.map_or(scope, |name| self.scope_of(name, scope));
                if let Some(returns) = *returns {
                    self.left((returns, own))?;
                    if !self.wraps((returns, own))? {
                        self.text(" ")?;
                    }
                }
                let Some(name) = name else { return Some(()) };
                self.whole((*name, scope))?;
                self.after_name(id, own)
            }
            Node::Qualified(inner, qualifier) => {
                let inner = self.resolve((*inner, scope))?;
                self.left(inner)?;
                let repeated =
                    matches!(self.nodes[inner.0], Node::Qualified(_, same) if same == *qualifier);
                self.text(if repeated { "" } else { qualifier })
            }
            Node::Pointer(_) | Node::Reference { .. } | Node::Member { .. } => {
                self.left_of_pointer((id, scope))
            }
            Node::Array(element, _) => self.left((*element, scope)),
            Node::Pack(elements) => self.list(elements, scope),
            Node::Expansion(pattern) => self.expand((*pattern, scope)),
            Node::PackLen(of) => {
                let len = self.pack_len((*of, scope)).unwrap_or(0);
                self.text(&len.to_string())
            }
        }
    }

    fn left_of_pointer(&mut self, (id, scope): At) -> Option<()> {
        let (to, sign) = self.pointee((id, scope))?;
        self.left(to)?;
        match self.shape(to)? {
            Shape::Plain => Some(()),
            Shape::Function => self.text("("),
            Shape::Array => self.text(" ("),
        }?;
        if let Node::Member { class, .. } = self.nodes[id] {
            self.text(if self.last == '(' { "" } else { " " })?;
            self.whole((class, scope))?;
            self.text("::")?;
        }
        self.text(sign)
    }

    fn right(&mut self, at: At) -> Option<()> {
        let (id, scope) = self.resolve(at)?;
        self.deeper(|printer| match printer.nodes[id] {
            Node::Function { name: None, .. } => printer.after_name(id, scope),
            Node::Qualified(inner, _) => printer.right((inner, scope)),
            Node::Pointer(_) | Node::Reference { .. } | Node::Member { .. } => {
                let (to, _) = printer.pointee((id, scope))?;
                if printer.shape(to)? != Shape::Plain {
                    printer.text(")")?;
                }
                printer.right(to)
            }
            Node::Array(element, len) => {
                printer.text(if printer.last == ']' { "[" } else { " [" })?;
                len.map_or(Some(()), |len| printer.whole((len, scope)))?;
                printer.text("]")?;
                printer.right((element, scope))
            }
            _ => Some(()),
        })
    }

    fn after_name(&mut self, function: Id, scope: Scope) -> Option<()> {
        let Node::Function { returns, parameters, suffix, .. } = &self.nodes[function] else {
            return None;
        };
        self.text("(")?;
        self.list(parameters, scope)?;
        self.text(")")?;
        self.parts(suffix, scope)?;
        returns.map_or(Some(()), |returns| self.right((returns, scope)))
    }

    fn last_name(&self, mut name: Id) -> Id {
        while let Node::Scoped(_, inner) | Node::Local(_, inner) = self.nodes[name] {
            name = inner;
        }
        name
    }

    fn enter(&mut self, arguments: &'a [Id], outer: Scope) -> Scope {
        self.scopes.push((arguments, outer));
        Some(self.scopes.len() - 1)
    }

    /// The scope of the parameters of the function with this name.
    fn scope_of(&mut self, name: Id, outer: Scope) -> Scope {
        match &self.nodes[self.last_name(name)] {
            Node::Template(_, arguments) => self.enter(arguments, outer),
            _ => outer,
        }
    }

    fn parts(&mut self, parts: &[Part<'_>], scope: Scope) -> Option<()> {
        parts.iter().try_for_each(|part| match part {
            Part::Text(text) => self.text(text),
            Part::Number(number) => self.text(&number.to_string()),
            Part::Node(id) => self.whole((*id, scope)),
            Part::Operand(id) => self.operand((*id, scope)),
            Part::List(items) => self.list(items, scope),
        })
    }

    fn operand(&mut self, at: At) -> Option<()> {
        if matches!(self.nodes[at.0], Node::Name(_) | Node::Scoped(..) | Node::Simple(_)) {
            return self.whole(at);
        }
        self.text("(")?;
        self.whole(at)?;
        self.text(")")
    }

    /// Commas before empty packs at the end are taken back.
    fn list(&mut self, items: &[Id], scope: Scope) -> Option<()> {
        let mut kept = self.out.len();
        for (index, item) in items.iter().enumerate() {
            self.text(if index == 0 { "" } else { ", " })?;
            let before = self.out.len();
            self.whole((*item, scope))?;
            if self.out.len() > before {
                kept = self.out.len();
            }
        }
        self.out.truncate(kept);
        Some(())
    }

    fn expand(&mut self, pattern: At) -> Option<()> {
        let Some(len) = self.pack_len(pattern) else {
            return self.operand(pattern).and_then(|()| self.text("..."));
        };
        let outer = self.element;
        for element in 0..len {
            self.text(if element == 0 { "" } else { ", " })?;
            self.element = element;
            self.whole(pattern)?;
        }
        self.element = outer;
        Some(())
    }

    /// The length of the first pack that a pattern mentions.
    fn pack_len(&mut self, (id, scope): At) -> Option<usize> {
        let children: Vec<Id> = match &self.nodes[id] {
            Node::Parameter(index) if !self.in_lambda => {
                let Node::Pack(elements) = &self.nodes[self.argument(*index, scope)?.0] else {
                    return None;
                };
                return Some(elements.len());
            }
            Node::Parts(parts) | Node::Simple(parts) => parts
                .iter()
                .flat_map(|part| match part {
                    Part::Node(id) | Part::Operand(id) => std::slice::from_ref(id),
                    Part::List(ids) => ids,
                    _ => &[],
                })
                .copied()
                .collect(),
            Node::Scoped(first, second)
            | Node::Local(first, second)
            | Node::Member { class: first, member: second } => vec![*first, *second],
            Node::Template(name, arguments) => {
                [name].into_iter().chain(arguments).copied().collect()
            }
            Node::Function { returns, parameters, .. } => {
                returns.iter().chain(parameters).copied().collect()
            }
            Node::Qualified(inner, _)
            | Node::Pointer(inner)
            | Node::Reference { to: inner, .. } => vec![*inner],
            Node::Array(element, len) => len.iter().chain([element]).copied().collect(),
            Node::Pack(elements) => elements.clone(),
            _ => return None,
        };
        self.deeper(|printer| {
            children.into_iter().find_map(|child| printer.pack_len((child, scope)))
        })
    }
}

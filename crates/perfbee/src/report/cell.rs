//! A key's value in one row of a report.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use serde_json::{Value, json};

use super::keys::Key;

/// Rows merge when all their cells are equal.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Cell {
    /// Many rows share one.
    Shared(Rc<Content>),
    /// Code without a symbol. Each address has a row, so there can be millions of these.
    Address { is_user: bool, image: u32, offset: u64 },
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Content {
    pub text: String,
    /// The JSON field whose value is the text from this byte on.
    pub in_text: Option<(&'static str, usize)>,
    /// What else it adds to the row in JSON.
    pub fields: Vec<(&'static str, Value)>,
    /// Keeps apart what only looks the same, such as two static functions with one name.
    pub identity: Option<(u32, u64)>,
}

impl Hash for Content {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.text, self.identity).hash(state);
    }
}

impl From<Content> for Cell {
    fn from(content: Content) -> Self {
        Self::Shared(Rc::new(content))
    }
}

/// What a symbol starts with.
pub fn level(is_user: bool) -> &'static str {
    if is_user { "[.] " } else { "[k] " }
}

impl Cell {
    pub fn new(text: impl Into<String>, fields: Vec<(&'static str, Value)>) -> Self {
        Content { text: text.into(), fields, ..Content::default() }.into()
    }

    /// A cell that reads the same in text and in JSON.
    pub fn plain(key: Key, text: &str) -> Self {
        Self::plain_with(key, text, Vec::new())
    }

    pub fn plain_with(key: Key, text: &str, fields: Vec<(&'static str, Value)>) -> Self {
        Content { text: text.into(), in_text: Some((key.name(), 0)), fields, identity: None }.into()
    }

    pub fn text(&self) -> Cow<'_, str> {
        match *self {
            Self::Shared(ref content) => Cow::Borrowed(&content.text),
            Self::Address { is_user, offset, .. } => {
                let digit = |at: u32| b"0123456789abcdef"[(offset >> (4 * at)) as usize & 15];
                let mut text = String::with_capacity(24);
                text.extend([level(is_user), "0x"]);
                text.extend((0..16).rev().map(|at| char::from(digit(at))));
                Cow::Owned(text)
            }
        }
    }

    pub fn json(&self) -> Vec<(&'static str, Value)> {
        match self {
            Self::Shared(content) => {
                let in_text = content.in_text.map(|(name, at)| (name, content.text[at..].into()));
                in_text.into_iter().chain(content.fields.iter().cloned()).collect()
            }
            Self::Address { offset, .. } => {
                let address = json!(format!("{offset:#018x}"));
                vec![("symbol", json!(analysis::UNKNOWN)), ("address", address)]
            }
        }
    }

    pub fn field(&self, name: &str) -> Option<Value> {
        self.json().into_iter().find(|field| field.0 == name).map(|field| field.1)
    }
}

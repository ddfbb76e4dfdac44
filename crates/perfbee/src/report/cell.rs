//! A key's value in one row of a report.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::rc::Rc;

use serde_json::Value;

use super::keys::Key;

/// Rows merge when all their cells are equal. Many rows share one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Cell(Rc<Content>);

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
        Self(Rc::new(content))
    }
}

impl Deref for Cell {
    type Target = Content;

    fn deref(&self) -> &Content {
        &self.0
    }
}

impl Cell {
    pub fn new(text: impl Into<String>, fields: Vec<(&'static str, Value)>) -> Self {
        Content { text: text.into(), fields, ..Content::default() }.into()
    }

    /// A cell that reads the same in text and in JSON.
    pub fn plain(key: Key, text: &str) -> Self {
        Content { text: text.into(), in_text: Some((key.name(), 0)), ..Content::default() }.into()
    }

    pub fn with(mut self, fields: impl IntoIterator<Item = (&'static str, Value)>) -> Self {
        Rc::make_mut(&mut self.0).fields.extend(fields);
        self
    }

    pub fn json(&self) -> impl Iterator<Item = (&'static str, Value)> {
        let in_text = self.in_text.map(|(name, start)| (name, self.text[start..].into()));
        let unnamed = matches!(self.in_text, Some(("address", _)));
        let unnamed = unnamed.then(|| ("symbol", analysis::UNKNOWN.into()));
        unnamed.into_iter().chain(in_text).chain(self.fields.iter().cloned())
    }

    pub fn field(&self, name: &str) -> Option<Value> {
        self.json().find(|field| field.0 == name).map(|field| field.1)
    }
}

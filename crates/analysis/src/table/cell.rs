//! A key's value in one row of a table.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use serde_json::{Value, json};

use crate::UNKNOWN;
use crate::function::Function;
use crate::ids::widened;

pub(super) type Fields = Vec<(&'static str, Value)>;

/// Rows merge when all their cells are equal.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Cell {
    /// Many rows share one.
    Shared(Arc<Content>),
    /// Code without a symbol. Each address has a row, so there can be millions of these.
    Address { is_user: bool, image: u32, offset: u64 },
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Content {
    pub(super) text: String,
    /// The JSON field whose value is the text from this byte on.
    pub(super) in_text: Option<(&'static str, usize)>,
    /// What else it adds to the row in JSON.
    pub(super) fields: Fields,
    /// Keeps apart what only looks the same, such as two static functions with one name.
    pub(super) function: Option<Function>,
}

impl Hash for Content {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.function {
            Some(function) => function.hash(state),
            None => self.text.hash(state),
        }
    }
}

impl From<Content> for Cell {
    fn from(content: Content) -> Self {
        Self::Shared(Arc::new(content))
    }
}

/// What a symbol starts with.
pub(super) fn level(is_user: bool) -> &'static str {
    if is_user { "[.] " } else { "[k] " }
}

impl Cell {
    pub(super) fn new(text: impl Into<String>, fields: Fields) -> Self {
        Content { text: text.into(), fields, ..Content::default() }.into()
    }

    /// A cell that reads the same in text and in its JSON field.
    pub(super) fn plain(field: &'static str, text: &str) -> Self {
        Self::plain_with(field, text, Vec::new())
    }

    pub(super) fn plain_with(field: &'static str, text: &str, fields: Fields) -> Self {
        Content { text: text.into(), in_text: Some((field, 0)), fields, function: None }.into()
    }

    /// A cell whose JSON field is null.
    pub(super) fn absent(field: &'static str, text: &str) -> Self {
        Self::new(text, vec![(field, Value::Null)])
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
                vec![("symbol", json!(UNKNOWN)), ("address", json!(format!("{offset:#018x}")))]
            }
        }
    }

    pub fn field(&self, name: &str) -> Option<Value> {
        self.json().into_iter().find(|field| field.0 == name).map(|field| field.1)
    }
}

/// Distinct lists of cells, all of one length, numbered in the order that they were first seen.
#[derive(Default)]
pub(super) struct CellLists {
    /// Those of every list, one list after another.
    cells: Vec<Cell>,
    width: usize,
    /// With its hash beside each number, the table grows without reading a cell.
    numbers: HashTable<(u32, u32)>,
}

impl CellLists {
    /// Empties `list`.
    pub fn number(&mut self, list: &mut Vec<Cell>) -> u32 {
        self.width = list.len();
        let hash = FxBuildHasher.hash_one(&list) as u32;
        let is_same = |known: &(u32, u32)| known.0 == hash && self.get(known.1) == *list;
        if let Some(&(_, number)) = self.numbers.find(widened(hash), is_same) {
            list.clear();
            return number;
        }
        let number = self.numbers.len() as u32;
        self.numbers.insert_unique(widened(hash), (hash, number), |known| widened(known.0));
        self.cells.append(list);
        number
    }

    pub fn get(&self, number: u32) -> &[Cell] {
        &self.cells[number as usize * self.width..][..self.width]
    }

    /// The cell at this index of each list. Number nothing after changing one.
    pub fn column(&mut self, index: usize) -> impl Iterator<Item = &mut Cell> {
        self.cells.iter_mut().skip(index).step_by(self.width.max(1))
    }
}

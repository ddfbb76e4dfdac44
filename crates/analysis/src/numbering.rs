//! Values numbered in the order that they were first seen.

use std::borrow::Borrow;
use std::hash::Hash;

use rustc_hash::FxHashMap;

pub struct Numbering<T> {
    pub values: Vec<T>,
    indexes: FxHashMap<T, u32>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { values: Vec::new(), indexes: FxHashMap::default() }
    }
}

impl<T: Hash + Eq> Numbering<T> {
    pub fn index_of<Q>(&mut self, value: &Q) -> u32
    where
        T: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = T> + ?Sized,
    {
        if let Some(&index) = self.indexes.get(value) {
            return index;
        }
        let index = self.values.len() as u32;
        self.values.push(value.to_owned());
        self.indexes.insert(value.to_owned(), index);
        index
    }
}

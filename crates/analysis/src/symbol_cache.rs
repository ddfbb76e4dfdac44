//! The function at each location, once it has been looked for.

use std::num::NonZeroU32;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use symbols::Symbol;

use crate::{LocationId, slot};

#[derive(Clone)]
pub(crate) struct Function {
    pub symbol: Symbol,
    /// See [`crate::Frame::stripped`].
    pub stripped: bool,
}

#[derive(Default)]
pub(crate) struct SymbolCache {
    /// By location. They count from 1 in `distinct`, since a function has many locations.
    numbers: Vec<Option<NonZeroU32>>,
    distinct: Vec<Option<Function>>,
    /// A name is known by its address in memory, which `distinct` keeps from being reused.
    number_of: FxHashMap<Option<(usize, u64, u64)>, Option<NonZeroU32>>,
}

impl SymbolCache {
    pub fn get(&self, at: LocationId) -> Option<&Option<Function>> {
        self.distinct.get((*self.numbers.get(at.index())?)?.get() as usize - 1)
    }

    pub fn insert(&mut self, at: LocationId, function: &Option<Function>) {
        let symbol = function.as_ref().map(|it| &it.symbol);
        let key = symbol.map(|it| (Arc::as_ptr(&it.name).addr(), it.start, it.len));
        *slot(&mut self.numbers, at.index()) = *self.number_of.entry(key).or_insert_with(|| {
            self.distinct.push(function.clone());
            NonZeroU32::new(self.distinct.len() as u32)
        });
    }
}

//! The rules that a binary's addresses were found to have. Threads read it without a lock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use crate::rule::Rule;

/// A slot holds a key above so many bits, and in them one more than the index of its rule.
const INDEX_BITS: u32 = 24;
/// The slots that one key may take, which share a line of the processor's cache.
const WAYS: usize = 4;
const CODE_BYTES_PER_SLOT: u64 = 64;
const MOST_SLOTS: u64 = 1 << 17;

/// It forgets addresses to stay small. Thousands of them share a few rules, which it keeps.
pub(crate) struct Cache {
    set_count: usize,
    sets: OnceLock<Box<[[AtomicU64; WAYS]]>>,
    rules: boxcar::Vec<Rule>,
    indexes: Mutex<FxHashMap<Rule, usize>>,
}

impl Cache {
    pub fn new(code_len: u64) -> Self {
        let slots = (code_len / CODE_BYTES_PER_SLOT).clamp(256, MOST_SLOTS).next_power_of_two();
        let (sets, rules, indexes) = Default::default();
        Self { set_count: slots as usize / WAYS, sets, rules, indexes }
    }

    #[inline]
    fn set(&self, key: u64) -> &[AtomicU64; WAYS] {
        let sets =
            self.sets.get_or_init(|| (0..self.set_count).map(|_| Default::default()).collect());
        &sets[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize & (self.set_count - 1)]
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<&Rule> {
        let mut slots = self.set(key).iter().map(|slot| slot.load(Ordering::Acquire));
        let slot = slots.find(|slot| slot >> INDEX_BITS == key)?;
        self.rules.get(((slot & ((1 << INDEX_BITS) - 1)) as usize).checked_sub(1)?)
    }

    pub fn insert(&self, key: u64, rule: Rule) -> &Rule {
        let mut indexes = self.indexes.lock().unwrap_or_else(PoisonError::into_inner);
        let index = *indexes.entry(rule).or_insert_with_key(|rule| self.rules.push(rule.clone()));
        if key >> (64 - INDEX_BITS) == 0 && (index + 1) >> INDEX_BITS == 0 {
            let new = key << INDEX_BITS | (index as u64 + 1);
            self.set(key).iter().fold(new, |newer, slot| slot.swap(newer, Ordering::AcqRel));
        }
        &self.rules[index]
    }
}

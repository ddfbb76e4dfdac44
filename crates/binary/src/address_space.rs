//! What a series of mapping records leaves in one address space.
//!
//! A copy costs nothing and a change costs the logarithm of the size, however many copies share the
//! mappings and however many of them the change covers. That takes a tree that can be split and
//! joined, which the crates of persistent maps do not offer. This one is a treap.

use std::cmp::Ordering;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mapping<T> {
    pub start: u64,
    pub end: u64,
    /// The offset in `target` of `start`.
    pub offset: u64,
    pub target: T,
}

impl<T> Mapping<T> {
    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.offset)
    }
}

/// Mappings that do not overlap.
#[derive(Clone)]
pub struct AddressSpace<T> {
    root: Tree<T>,
}

type Tree<T> = Option<Arc<Node<T>>>;

#[derive(Clone)]
struct Node<T> {
    mapping: Mapping<T>,
    /// No node under this one has a higher rank.
    rank: u64,
    below: Tree<T>,
    above: Tree<T>,
}

impl<T> Default for AddressSpace<T> {
    fn default() -> Self {
        Self { root: None }
    }
}

impl<T: Clone> AddressSpace<T> {
    #[inline]
    pub fn find(&self, address: u64) -> Option<&Mapping<T>> {
        self.node_at(address).map(|node| &node.mapping)
    }

    /// The mappings that end after `address`, the lowest first.
    pub fn iter_from(&self, address: u64) -> impl Iterator<Item = &Mapping<T>> {
        std::iter::successors(self.first_from(address), |last| self.first_from(last.end))
    }

    /// What the new mapping covers of older ones is gone; the rest of them stays.
    pub fn insert(&mut self, new: Mapping<T>) {
        if new.start < new.end {
            self.replace(new.start, new.end, leaf(new));
        }
    }

    pub fn unmap(&mut self, start: u64, end: u64) {
        if start < end {
            self.replace(start, end, None);
        }
    }

    /// The mappings that `other` lacks. Those that the two share since a copy cost no time.
    pub fn difference<'a>(&'a self, other: &Self) -> Vec<&'a Mapping<T>>
    where
        T: PartialEq,
    {
        let (mut found, mut pending) = (Vec::new(), Vec::from_iter(self.root.as_deref()));
        while let Some(node) = pending.pop() {
            let theirs = other.node_at(node.mapping.start);
            if theirs.is_some_and(|theirs| std::ptr::eq(node, theirs)) {
                continue;
            }
            if theirs.is_none_or(|theirs| theirs.mapping != node.mapping) {
                found.push(&node.mapping);
            }
            pending.extend(node.below.as_deref().into_iter().chain(node.above.as_deref()));
        }
        found.sort_by_key(|mapping| mapping.start);
        found
    }

    #[inline]
    fn node_at(&self, address: u64) -> Option<&Node<T>> {
        let mut node = self.root.as_deref()?;
        loop {
            node = match address {
                _ if address < node.mapping.start => node.below.as_deref()?,
                _ if address >= node.mapping.end => node.above.as_deref()?,
                _ => return Some(node),
            };
        }
    }

    fn first_from(&self, address: u64) -> Option<&Mapping<T>> {
        let (mut first, mut next) = (None, self.root.as_deref());
        while let Some(node) = next {
            (first, next) = match node.mapping.end.cmp(&address) {
                Ordering::Greater => (Some(&node.mapping), node.below.as_deref()),
                _ => (first, node.above.as_deref()),
            };
        }
        first
    }

    fn replace(&mut self, start: u64, end: u64, new: Tree<T>) {
        let rest = self.find(end).filter(|old| old.start < end);
        let rest =
            rest.map(|old| Mapping { start: end, offset: old.offset_of(end), ..old.clone() });
        let (below, others) = split(self.root.take(), start);
        let (_, above) = split(others, end);
        self.root = join(join(below, new), join(rest.and_then(leaf), above));
    }
}

fn leaf<T>(mapping: Mapping<T>) -> Tree<T> {
    // Random, so that no file can choose addresses that make the tree deep.
    static RANKS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    Some(Arc::new(Node { rank: RANKS.hash_one(mapping.start), mapping, below: None, above: None }))
}

/// The mappings that start before `at`, cut off there, and the others.
fn split<T: Clone>(tree: Tree<T>, at: u64) -> (Tree<T>, Tree<T>) {
    let Some(mut root) = tree else { return (None, None) };
    let (node, other) = (Arc::make_mut(&mut root), &mut None);
    if node.mapping.start < at {
        node.mapping.end = node.mapping.end.min(at);
        (node.above, *other) = split(node.above.take(), at);
        (Some(root), other.take())
    } else {
        (*other, node.below) = split(node.below.take(), at);
        (other.take(), Some(root))
    }
}

fn join<T: Clone>(below: Tree<T>, above: Tree<T>) -> Tree<T> {
    match (below, above) {
        (Some(mut below), Some(above)) if below.rank > above.rank => {
            let node = Arc::make_mut(&mut below);
            node.above = join(node.above.take(), Some(above));
            Some(below)
        }
        (Some(below), Some(mut above)) => {
            let node = Arc::make_mut(&mut above);
            node.below = join(Some(below), node.below.take());
            Some(above)
        }
        (below, above) => below.or(above),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_copy_agrees_with_a_table_of_its_own_bytes() {
        let mut seed = 1_u64;
        let mut below = |limit: u64| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) % limit
        };
        let mut copies = vec![(AddressSpace::default(), [None; 200])];
        for target in 0..2000 {
            let (parent, mut bytes) =
                copies[copies.len() - 1 - below(3).min(target) as usize].clone();
            let (mut space, start, offset) = (parent.clone(), below(170), below(1000));
            let (end, maps) = (start + below(30), below(5) > 0);
            match maps {
                true => space.insert(Mapping { start, end, offset, target }),
                false => space.unmap(start, end),
            }
            for at in start..end {
                bytes[at as usize] = maps.then_some((target, offset + at - start));
            }
            let new = space.iter_from(0).filter(|it| parent.find(it.start) != Some(it));
            assert_eq!(space.difference(&parent), new.collect::<Vec<_>>());
            copies.push((space, bytes));
        }
        for (space, bytes) in copies {
            for (at, expected) in (0..).zip(bytes) {
                assert_eq!(space.find(at).map(|it| (it.target, it.offset_of(at))), expected);
            }
            let mapped: u64 = space.iter_from(0).map(|it| it.end - it.start).sum();
            assert_eq!(mapped as usize, bytes.iter().flatten().count());
        }
    }

    #[test]
    fn children_share_their_parents_mappings() {
        let (target, mut parent) = (Arc::new(()), AddressSpace::default());
        let mapping = |start, end| Mapping { start, end, offset: 0, target: target.clone() };
        (0..10_000).for_each(|at| parent.insert(mapping(at, at + 1)));
        let children = Vec::from_iter((0..2000).map(|at| {
            let mut child = parent.clone();
            child.insert(mapping(at, at + if at % 2 == 0 { 1 } else { 8000 }));
            child
        }));
        assert!(Arc::strong_count(&target) < 10_000 + 100 * children.len());
    }
}

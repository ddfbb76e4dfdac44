//! Stacks that share their callers, as nodes numbered in the order that they were first seen.

use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node {
    pub parent: u32,
    pub frame: u32,
}

/// A parent comes before its children.
#[derive(Default)]
pub struct Trie {
    pub nodes: Vec<Node>,
    /// Only the children that do not directly follow their parent. A new stack's nodes mostly do,
    /// which saves a miss of the cache for each frame.
    others: FxHashMap<Node, u32>,
}

impl Trie {
    /// The parent of a root.
    pub const NONE: u32 = u32::MAX;

    #[inline]
    pub fn child(&mut self, parent: u32, frame: u32) -> u32 {
        let (node, next) = (Node { parent, frame }, parent.wrapping_add(1));
        match self.nodes.get(next as usize) {
            Some(&found) if found == node => next,
            Some(_) => *self.others.entry(node).or_insert_with(|| {
                self.nodes.push(node);
                self.nodes.len() as u32 - 1
            }),
            None => {
                self.nodes.push(node);
                next
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Trie;

    #[test]
    fn a_stack_has_one_node_however_it_was_first_reached() {
        let mut trie = Trie::default();
        let stacks: [&[u32]; 5] = [&[1, 2, 3], &[1, 4], &[5], &[1, 2], &[1, 2, 3, 1]];
        for _ in 0..2 {
            let ends = stacks
                .map(|stack| stack.iter().fold(Trie::NONE, |at, &frame| trie.child(at, frame)));
            assert_eq!(ends, [2, 3, 4, 1, 5]);
        }
    }
}

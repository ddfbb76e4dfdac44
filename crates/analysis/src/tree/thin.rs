//! Shrinks a tree that is too large to show.

use super::{Category, Tree};

/// The frame that stands for the callers that were left out.
pub const RARE: &str = "[rare callers]";

/// The cost of one thread's stacks that end at one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Leaf {
    pub node: u32,
    pub thread: u32,
    pub cost: u64,
}

impl Tree {
    /// Keeps at most `most` of the costliest nodes. A stack that goes on below them keeps its last
    /// function, so that every view's total and every function's own cost stay the same.
    pub fn thin(&mut self, views: &mut [Vec<Leaf>], most: usize) {
        if self.nodes().len() <= most {
            return;
        }
        let shares = self.total_costs(views.iter().flat_map(|leaves| {
            let total: f64 = leaves.iter().map(|leaf| leaf.cost as f64).sum();
            leaves.iter().map(move |leaf| (leaf.node, leaf.cost as f64 / total.max(1.0)))
        }));
        let least = *shares.clone().select_nth_unstable_by(most, |a, b| b.total_cmp(a)).1;
        let is_kept = |node: u32| node == 0 || shares[node as usize] > least;

        let nodes = self.take_nodes();
        // For a node that is left out, the frame that stands for it.
        let mut places = vec![0; nodes.len()];
        let mut rare_children = vec![None; nodes.len()];
        for (node, index) in nodes.iter().zip(0..).skip(1) {
            let above = places[node.parent as usize];
            places[index as usize] = if is_kept(index) {
                self.child(above, node.frame)
            } else if is_kept(node.parent) {
                *rare_children[node.parent as usize]
                    .get_or_insert_with(|| self.named_child(above, RARE, Category::Process))
            } else {
                above
            };
        }
        let mut end = Vec::new();
        for leaf in views.iter_mut().flatten() {
            let mut next = Some(leaf.node).filter(|&node| !is_kept(node));
            while let Some(node) = next.map(|index| nodes[index as usize]) {
                end.push(node.frame);
                next = (!self.labels()[node.frame as usize].has_own_cost()).then_some(node.parent);
            }
            let place = places[leaf.node as usize];
            leaf.node = end.drain(..).rev().fold(place, |place, label| self.child(place, label));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::Detail;

    #[test]
    fn rare_stacks_keep_their_cost_their_root_and_their_leaf() {
        let mut tree = Tree::new(Detail::Names);
        let mut views = [[("main hot", 90), ("main a b leaf", 2), ("main c leaf", 1)]
            .map(|(stack, cost)| {
                let node =
                    stack.split(' ').fold(0, |at, name| tree.named_child(at, name, Category::User));
                Leaf { node, thread: 0, cost }
            })
            .to_vec()];
        tree.thin(&mut views, 3);
        let stack = |leaf: &Leaf| {
            let up = std::iter::successors(Some(leaf.node), |&at| {
                Some(tree.nodes()[at as usize].parent)
            });
            let names: Vec<_> =
                up.take_while(|&at| at != 0).map(|at| &*tree.label(at).name).collect();
            (names.join(" < "), leaf.cost)
        };
        let rare = format!("leaf < {RARE} < main");
        let stacks: Vec<_> = views[0].iter().map(stack).collect();
        assert_eq!(stacks, [("hot < main".into(), 90), (rare.clone(), 2), (rare, 1)]);
    }
}

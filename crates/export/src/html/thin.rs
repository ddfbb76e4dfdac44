//! Shrinks a call tree that is too large for a page.

use super::pack::Row;
use crate::function::Kind;
use crate::tree::Tree;

/// The frame that stands for the callers that were left out.
pub const RARE: &str = "[rare callers]";

/// Keeps at most `most` of the costliest nodes. A stack that goes on below them keeps its last
/// function, so that every total and every function's own cost stay the same.
pub fn thin(tree: &mut Tree, views: &mut [Vec<Row>], most: usize) {
    let nodes = tree.take_nodes();
    let mut shares = vec![0.0_f64; nodes.len()];
    for rows in views.iter() {
        let total: f64 = rows.iter().map(|row| row.cost as f64).sum();
        rows.iter().for_each(|row| shares[row.node as usize] += row.cost as f64 / total.max(1.0));
    }
    for (index, node) in nodes.iter().enumerate().skip(1).rev() {
        shares[node.parent as usize] += shares[index];
    }
    let least = *shares.clone().select_nth_unstable_by(most, |a, b| b.total_cmp(a)).1;
    let is_kept = |node: u32| node == 0 || shares[node as usize] > least;

    // For a node that is left out, the frame that stands for it.
    let mut places = vec![0; nodes.len()];
    let mut rare_children = vec![None; nodes.len()];
    for (node, index) in nodes.iter().zip(0..).skip(1) {
        let above = places[node.parent as usize];
        places[index as usize] = if is_kept(index) {
            tree.child(above, node.frame)
        } else if is_kept(node.parent) {
            *rare_children[node.parent as usize]
                .get_or_insert_with(|| tree.named_child(above, RARE, Kind::Process))
        } else {
            above
        };
    }
    for row in views.iter_mut().flatten() {
        let (mut place, leaf) = (places[row.node as usize], nodes[row.node as usize]);
        if !is_kept(row.node) {
            let kind = tree.functions.values[leaf.frame as usize].kind;
            if matches!(kind, Kind::Blocked | Kind::Runnable) {
                place = tree.child(place, nodes[leaf.parent as usize].frame);
            }
            place = tree.child(place, leaf.frame);
        }
        row.node = place;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;
    use crate::tree::Detail;

    #[test]
    fn rare_stacks_keep_their_cost_their_root_and_their_leaf() {
        let mut tree = Tree::new(Options::default(), Detail::Names);
        let mut views = [[("main hot", 90), ("main a b leaf", 2), ("main c leaf", 1)]
            .map(|(stack, cost)| {
                let node =
                    stack.split(' ').fold(0, |at, name| tree.named_child(at, name, Kind::User));
                Row { node, thread: 0, cost }
            })
            .to_vec()];
        thin(&mut tree, &mut views, 3);
        let stack = |row: &Row| {
            let up =
                std::iter::successors(Some(row.node), |&at| Some(tree.nodes()[at as usize].parent));
            let names: Vec<_> =
                up.take_while(|&at| at != 0).map(|at| &*tree.function(at).name).collect();
            (names.join(" < "), row.cost)
        };
        let rare = format!("leaf < {RARE} < main");
        let stacks: Vec<_> = views[0].iter().map(stack).collect();
        assert_eq!(stacks, [("hot < main".into(), 90), (rare.clone(), 2), (rare, 1)]);
    }
}

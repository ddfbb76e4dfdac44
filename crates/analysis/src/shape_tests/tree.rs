use std::collections::BTreeMap;

use super::*;
use crate::tree::{Detail, Label, Leaf, Tree};

/// From the node up to its thread.
fn labels(tree: &Tree, node: u32) -> impl Iterator<Item = &Label> {
    let up = std::iter::successors(Some(node), |&at| Some(tree.nodes()[at as usize].parent));
    up.take_while(|&at| at != 0).map(|at| tree.label(at))
}

#[test]
fn a_node_costs_what_the_stacks_that_begin_with_its_path_do() {
    for (seed, policy) in (0..SEEDS).zip(POLICIES.into_iter().cycle()) {
        let (_folder, mut file) = machine();
        let (stacks, mut tree) = (random_samples(&mut file, seed), Tree::new(Detail::Functions));
        let costs = look(&file, None, policy, |selected, _| {
            let ends = tree.add(selected);
            tree.total_costs(ends.into_iter().map(|(node, row)| (node, row.period)))
        });
        let (order, mut paths) = (tree.preorder(), Vec::new());
        assert_eq!((order.len(), costs[0]), (costs.len(), period_of(&stacks, |_| true)));
        for &(node, depth) in &order[1..] {
            let mut path: Vec<&str> = labels(&tree, node).map(|label| &*label.name).collect();
            assert_eq!((path.len(), path.pop()), (depth as usize, Some("app")));
            let expected = period_of(&stacks, |it| all_names(it, policy).ends_with(&path));
            assert_eq!(costs[node as usize], expected, "{seed} {path:?}");
            path.reverse();
            paths.push(path);
        }
        assert!(paths.is_sorted_by(|a, b| a < b), "{paths:?}");
    }
}

#[test]
fn thinning_keeps_every_functions_own_cost() {
    let own_costs = |tree: &Tree, leaves: &[Leaf]| {
        let mut costs = BTreeMap::<Label, u64>::new();
        for leaf in leaves {
            let charged = labels(tree, leaf.node).find(|label| label.has_own_cost()).unwrap();
            *costs.entry(charged.clone()).or_default() += leaf.cost;
        }
        costs
    };
    for seed in 0..SEEDS {
        let (_folder, mut file) = machine();
        let (stacks, mut tree) = (random_samples(&mut file, seed), Tree::new(Detail::Functions));
        let mut views = look(&file, None, FramePolicy::InlineAll, |selected, _| {
            let leaf = |(node, row): (u32, &crate::Row)| Leaf { node, thread: 0, cost: row.period };
            [tree.add(selected).into_iter().map(leaf).collect::<Vec<_>>()]
        });
        let (before, nodes) = (own_costs(&tree, &views[0]), tree.nodes().len());
        for (label, &cost) in &before {
            assert_eq!(
                cost,
                period_of(&stacks, |it| names(&it[0], FramePolicy::Real) == [&*label.name])
            );
        }
        tree.thin(&mut views, 1 + seed as usize);
        assert!(tree.nodes().len() < nodes);
        assert_eq!(own_costs(&tree, &views[0]), before);
    }
}

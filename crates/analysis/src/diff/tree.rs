//! The stacks of all the recordings in one tree.

use super::{Costs, Run};
use crate::Selected;
use crate::function::FramePolicy;
use crate::tree::{Detail, Tree};

/// Returns the old and the new cost of each node too, with what it calls.
pub fn tree(sides: &[Vec<Run>; 2], policy: FramePolicy) -> (Tree, Vec<[Costs; 2]>) {
    let (mut tree, mut ends) = (Tree::new(Detail::Names), Vec::new());
    for (side, runs) in sides.iter().enumerate() {
        for (index, run) in runs.iter().enumerate() {
            let (recording, Run { profile, selection, .. }) = (&run.recording(), run);
            let nodes = tree.add(&Selected { recording, profile, selection, policy }).into_iter();
            let costs = nodes.zip(run.costs()).map(|((node, _), (_, cost))| (node, cost));
            ends.push((side, index, costs.collect::<Vec<_>>()));
        }
    }
    let mut costs = vec![[Costs::default(), Costs::default()]; tree.nodes().len()];
    for (side, index, ends) in ends {
        for (costs, cost) in costs.iter_mut().zip(tree.total_costs(ends)) {
            costs[side].add(index, cost);
        }
    }
    (tree, costs)
}

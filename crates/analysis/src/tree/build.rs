//! Adds a profile's stacks to a tree, and sums their costs.

use std::ops::{AddAssign, Range};

use rustc_hash::FxHashMap;

use super::{Category, Label, Node, Trie};
use crate::selection::View;
use crate::{Container, LocationId, Numbering, Recording, Row, Selected};

/// What keeps stacks apart. Each level adds to the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    /// The names of threads and functions, which are the same in another run.
    Names,
    /// The pod and the container, as the first frames.
    Containers,
    /// Functions that only share a name.
    Functions,
}

/// Node 0 is the root. A parent comes before its children.
pub struct Tree {
    labels: Numbering<Label>,
    trie: Trie,
    detail: Detail,
}

impl Tree {
    pub fn new(detail: Detail) -> Self {
        let mut tree = Self { labels: Numbering::default(), trie: Trie::default(), detail };
        tree.named_child(Trie::NONE, "all", Category::Process);
        tree
    }

    pub fn labels(&self) -> &[Label] {
        &self.labels.values
    }

    pub fn label(&self, node: u32) -> &Label {
        &self.labels()[self.nodes()[node as usize].frame as usize]
    }

    /// Adds the stacks, under their thread's name. Returns each row with the node where it ends.
    pub fn add<'a>(&mut self, selected: &Selected<'a>) -> Vec<(u32, &'a Row)> {
        let recording = selected.recording;
        // By location: the label of its real function, and where `inlined` has those inside that.
        let mut labels_at: Vec<Option<(u32, Range<u32>)>> =
            vec![None; recording.ids.location_count()];
        let mut inlined = Vec::new();
        let mut thread_nodes = FxHashMap::default();
        let mut ends = Vec::new();
        for (row, stack) in selected.rows() {
            let mut node = match selected.selection.view {
                // Its stacks name their threads themselves.
                Some(View::CriticalPath) => 0,
                _ => *thread_nodes
                    .entry((row.thread, row.cgroup))
                    .or_insert_with(|| self.thread_node(recording, row)),
            };
            for &location in stack.iter().rev() {
                let (real, inner) = labels_at[location.index()].get_or_insert_with(|| {
                    let (labels, start) = (self.labels_at(selected, location), inlined.len());
                    inlined.extend_from_slice(&labels[1..]);
                    (labels[0], start as u32..inlined.len() as u32)
                });
                node = self.child(node, *real);
                node = inner.clone().fold(node, |node, at| self.child(node, inlined[at as usize]));
            }
            if let Some(category) = Category::of_wait(recording, row.event) {
                node = self.named_child(node, category.wait_frame(), category);
            }
            ends.push((node, row));
        }
        ends
    }

    /// By node: the cost of the stacks that end there.
    pub fn own_costs<T: AddAssign + Copy + Default>(
        &self,
        ends: impl IntoIterator<Item = (u32, T)>,
    ) -> Vec<T> {
        let mut costs = vec![T::default(); self.nodes().len()];
        ends.into_iter().for_each(|(node, cost)| costs[node as usize] += cost);
        costs
    }

    /// By node: the cost of the stacks that go through it.
    pub fn total_costs<T: AddAssign + Copy + Default>(
        &self,
        ends: impl IntoIterator<Item = (u32, T)>,
    ) -> Vec<T> {
        let mut costs = self.own_costs(ends);
        for (index, node) in self.nodes().iter().enumerate().skip(1).rev() {
            let cost = costs[index];
            costs[node.parent as usize] += cost;
        }
        costs
    }

    fn thread_node(&mut self, recording: &Recording, row: &Row) -> u32 {
        let mut names = Vec::new();
        if let Some(path) = recording.cgroup(row.cgroup).filter(|_| self.detail > Detail::Names) {
            let Container { id, pod_uid } = Container::of(path);
            names.extend(pod_uid.map(|uid| format!("[pod {uid}]")));
            names.extend(id.map(|id| format!("[container {id}]")));
        }
        names.push(recording.thread(row.thread).comm.to_string());
        names.iter().fold(0, |node, name| self.named_child(node, name, Category::Process))
    }

    /// The outermost comes first.
    fn labels_at(&mut self, selected: &Selected, location: LocationId) -> Vec<u32> {
        let labels = selected.frames(location).into_iter().rev().map(|(function, _)| {
            let (name, category) = (function.label(), function.kind.into());
            let function = (self.detail == Detail::Functions).then_some(function);
            self.labels.index_of(&Label { name, category, function })
        });
        labels.collect()
    }

    pub(super) fn named_child(&mut self, parent: u32, name: &str, category: Category) -> u32 {
        let label = self.labels.index_of(&Label { name: name.into(), category, function: None });
        self.child(parent, label)
    }

    #[inline]
    pub(super) fn child(&mut self, parent: u32, label: u32) -> u32 {
        self.trie.child(parent, label)
    }

    /// Each node's frame is an index into [`Tree::labels`].
    pub fn nodes(&self) -> &[Node] {
        &self.trie.nodes
    }

    /// Leaves only the root, and the labels.
    pub(super) fn take_nodes(&mut self) -> Vec<Node> {
        let nodes = std::mem::take(&mut self.trie).nodes;
        self.child(Trie::NONE, nodes[0].frame);
        nodes
    }

    /// Every node with its depth: a parent, then its children in the order of their names.
    pub fn preorder(&self) -> Vec<(u32, u32)> {
        let labels = self.labels();
        let mut by_name: Vec<usize> = (0..labels.len()).collect();
        by_name.sort_unstable_by_key(|&index| &labels[index]);
        let mut ranks = vec![0; labels.len()];
        by_name.iter().zip(0_u32..).for_each(|(&index, rank)| ranks[index] = rank);

        let children = || self.nodes().iter().zip(0..self.nodes().len() as u32).skip(1);
        let mut first_edge = vec![0_u32; self.nodes().len() + 1];
        children().for_each(|(node, _)| first_edge[node.parent as usize] += 1);
        (1..first_edge.len()).for_each(|node| first_edge[node] += first_edge[node - 1]);
        // Each node's part is filled from its end, which leaves `first_edge` at its start.
        let mut edges = vec![(0, 0); self.nodes().len() - 1];
        for (node, index) in children() {
            first_edge[node.parent as usize] -= 1;
            edges[first_edge[node.parent as usize] as usize] = (ranks[node.frame as usize], index);
        }

        let (mut order, mut pending) = (Vec::with_capacity(self.nodes().len()), vec![(0, 0)]);
        while let Some((node, depth)) = pending.pop() {
            order.push((node, depth));
            let [start, end] = [node, node + 1].map(|node| first_edge[node as usize] as usize);
            edges[start..end].sort_unstable();
            pending.extend(edges[start..end].iter().rev().map(|edge| (edge.1, depth + 1)));
        }
        order
    }
}

//! Stacks merged by function, from the root on: what a flame graph draws.

use std::ops::Range;
use std::sync::Arc;

use analysis::Selection;
use analysis::annotate::Subject;
use analysis::{CodeKind, Container, LocationId, Profile, Recording, Row};
use rustc_hash::FxHashMap;

use crate::function::{self, Kind};
use crate::trie::{Node, Trie};
use crate::{Options, about};
use analysis::Numbering;

/// What keeps stacks apart. Each level adds to the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    /// The names of threads and functions, which are the same in another run.
    Names,
    /// The pod and the container, as the first frames.
    Containers,
    /// The binary or the BPF program of each function.
    Modules,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Function {
    pub name: String,
    pub kind: Kind,
    pub module: Option<Arc<str>>,
    /// An index into [`Tree::programs`].
    pub program: Option<u32>,
}

impl Function {
    fn named(name: &str, kind: Kind) -> Self {
        Self { name: name.to_owned(), kind, module: None, program: None }
    }
}

/// Node 0 is the root. A parent comes before its children.
pub struct Tree {
    pub functions: Numbering<Function>,
    pub programs: Numbering<Subject>,
    trie: Trie,
    options: Options,
    detail: Detail,
}

impl Tree {
    pub fn new(options: Options, detail: Detail) -> Self {
        let (functions, programs, trie) = Default::default();
        let mut tree = Self { functions, programs, trie, options, detail };
        tree.named_child(Trie::NONE, "all", Kind::Process);
        tree
    }

    pub fn function(&self, node: u32) -> &Function {
        &self.functions.values[self.nodes()[node as usize].frame as usize]
    }

    /// Adds the table's stacks, under their thread's name. Returns each row with the node where
    /// it ends.
    pub fn add<'a>(
        &mut self,
        recording: &Recording,
        profile: &'a Profile,
        selection: &Selection,
    ) -> Vec<(u32, &'a Row)> {
        // By location: its real function, and where `inlined` has those inside that.
        let mut functions_at: Vec<Option<(u32, Range<u32>)>> =
            vec![None; recording.ids.location_count()];
        let mut inlined = Vec::new();
        let mut thread_nodes = FxHashMap::default();
        let mut ends = Vec::new();
        for row in profile.rows.iter().filter(|row| selection.has(row)) {
            let mut node = *thread_nodes
                .entry((row.thread, row.cgroup))
                .or_insert_with(|| self.thread_node(recording, row));
            for &location in profile.stack(row.stack).iter().rev() {
                let (real, inner) = functions_at[location.index()].get_or_insert_with(|| {
                    let (functions, start) =
                        (self.functions_at(recording, location), inlined.len());
                    inlined.extend_from_slice(&functions[1..]);
                    (functions[0], start as u32..inlined.len() as u32)
                });
                node = self.child(node, *real);
                node = inner.clone().fold(node, |node, at| self.child(node, inlined[at as usize]));
            }
            if let Some(kind) = Kind::of_wait(recording, row.event) {
                node = self.named_child(node, kind.wait_frame(), kind);
            }
            ends.push((node, row));
        }
        ends
    }

    fn thread_node(&mut self, recording: &Recording, row: &Row) -> u32 {
        let mut names = Vec::new();
        if self.detail >= Detail::Containers {
            let Container { id, pod_uid } = about::container(recording, row.cgroup);
            names.extend(pod_uid.map(|uid| format!("[pod {uid}]")));
            names.extend(id.map(|id| format!("[container {id}]")));
        }
        names.push(recording.thread(row.thread).comm.to_string());
        names.iter().fold(0, |node, name| self.named_child(node, name, Kind::Process))
    }

    fn functions_at(&mut self, recording: &Recording, location: LocationId) -> Vec<u32> {
        let (mut module, mut program) = (None, None);
        if self.detail >= Detail::Modules {
            let place = recording.location(location).module.clone();
            let subject =
                if place.kind == CodeKind::Bpf { Subject::at(recording, location) } else { None };
            program = subject.as_ref().map(|subject| self.programs.index_of(subject));
            module = Some(subject.map_or_else(|| place.name.clone(), |subject| subject.name));
        }
        let frames = function::frames(recording, location, self.options);
        let functions = frames.iter().rev().map(|frame| {
            let (name, kind) = (function::name(frame), Kind::of(frame));
            self.functions.index_of(&Function { name, kind, module: module.clone(), program })
        });
        functions.collect()
    }

    pub fn named_child(&mut self, parent: u32, name: &str, kind: Kind) -> u32 {
        let function = self.functions.index_of(&Function::named(name, kind));
        self.child(parent, function)
    }

    #[inline]
    pub fn child(&mut self, parent: u32, function: u32) -> u32 {
        self.trie.child(parent, function)
    }

    /// Each node's frame is an index into [`Tree::functions`].
    pub fn nodes(&self) -> &[Node] {
        &self.trie.nodes
    }

    /// Leaves only the root, and the functions.
    pub fn take_nodes(&mut self) -> Vec<Node> {
        let nodes = std::mem::take(&mut self.trie).nodes;
        self.child(Trie::NONE, nodes[0].frame);
        nodes
    }

    /// Every node with its depth: a parent, then its children in the order of their names.
    pub fn preorder(&self) -> Vec<(u32, u32)> {
        let functions = &self.functions.values;
        let mut by_name: Vec<usize> = (0..functions.len()).collect();
        by_name.sort_unstable_by_key(|&index| &functions[index]);
        let mut ranks = vec![0; functions.len()];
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

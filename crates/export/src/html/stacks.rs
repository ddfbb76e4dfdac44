//! The stacks of all views in one tree, and the rows that end in it.

use analysis::function::Function;
use analysis::slices::{Running, Slices, WaitGroup};
use analysis::text::printable;
use analysis::tree::{Category, Detail, Leaf, RARE, Tree};
use analysis::waits::Kind;
use analysis::{
    CodeKind, Notice, NoticeCode, Numbering, Recording, Selected, Selection, ThreadId, Total,
};
use serde_json::{Value, json};

use super::pack::Columns;
use super::parts::{Part, SitesOfLabels};
use super::sites::{Sites, kind};

/// A larger call tree could take a page past 10 MB.
const MOST_NODES: usize = 1_500_000;
/// What is kept of such a tree. The leaves of the other stacks come on top.
const NODES_KEPT: usize = 250_000;

pub struct Stacks {
    tree: Tree,
    threads: Numbering<ThreadId>,
    sites: Sites,
    parts: Vec<Part>,
}

impl Default for Stacks {
    fn default() -> Self {
        let (threads, sites, parts) = Default::default();
        Self { tree: Tree::new(Detail::Functions), threads, sites, parts }
    }
}

impl Stacks {
    /// The part with one event's rows, of the profile that was sliced or of the unsampled time.
    pub fn add_event(&mut self, whole: &Selected, event: usize) -> usize {
        if let Some(known) = self.parts.iter().position(|it| it.event == Some(event)) {
            return known;
        }
        let (name, total) = (String::new(), Total::default());
        let selection = &Selection { name, events: vec![event], total, is_time: false, view: None };
        let part = self.part(&Selected { selection, ..*whole });
        let is_sliced = event != usize::from(Running::UNSAMPLED);
        let rows = whole.profile.rows.iter().zip(0..).filter(|it| is_sliced && selection.has(it.0));
        self.parts.push(Part {
            event: Some(event),
            sliced_rows: rows.map(|it| it.1).collect(),
            ..part
        });
        self.parts.len() - 1
    }

    /// A part for rows that a view has made itself, and that have no times.
    pub fn add_view(&mut self, selected: &Selected) -> usize {
        let mut part = self.part(selected);
        for ((profile_row, _), row) in selected.rows().zip(0..) {
            let groups =
                selected.profile.waits.lengths(profile_row).into_iter().flat_map(|it| it.groups());
            part.waits.extend(groups.map(|(longest, count)| WaitGroup {
                row,
                slices: (0, 0),
                longest,
                count,
            }));
        }
        self.parts.push(part);
        self.parts.len() - 1
    }

    fn part(&mut self, selected: &Selected) -> Part {
        let mut part = Part::default();
        for (node, row) in self.tree.add(selected) {
            let thread = self.threads.index_of(&row.thread);
            part.leaves.push(Leaf { node, thread, cost: row.period });
            part.sites.push(self.sites.of(selected, row));
        }
        part
    }

    fn thin(&mut self, recording: &Recording) {
        let mut leaves: Vec<_> =
            self.parts.iter_mut().map(|it| std::mem::take(&mut it.leaves)).collect();
        self.tree.thin(&mut leaves, NODES_KEPT);
        self.parts.iter_mut().zip(leaves).for_each(|(part, leaves)| part.leaves = leaves);
        let text = format!(
            "the call tree is too large for a page, so the rarest callers are merged into {RARE}; \
             own costs are exact, but totals and searches miss those callers: export a part, \
             with --pid or --time"
        );
        recording.about.add_notice(Notice::warning(NoticeCode::PageThinned, text));
    }

    /// Returns what the numbers in the columns stand for. `subjects` numbers the listings.
    pub fn write(
        mut self,
        recording: &Recording,
        slices: &Slices,
        subjects: &mut Numbering<Function>,
        out: &mut Columns,
    ) -> Value {
        if self.tree.nodes().len() > MOST_NODES {
            self.thin(recording);
        }
        let (places, mut sites_of_labels) = (out.tree(&self.tree), SitesOfLabels::new());
        for part in &self.parts {
            part.write((&self.tree, &places), slices, &mut sites_of_labels, out);
        }
        let Running { of_threads, of_events, .. } = &slices.running;
        let pools = of_threads.values().chain(of_events.values());
        pools.clone().for_each(|pool| out.pool(pool));

        let lives: Vec<_> = of_threads.keys().copied().collect();
        let threads = self.threads.values.iter().map(|&id| recording.thread(id)).map(|it| {
            let pool = lives.binary_search(&it.life).ok();
            json!({"pid": it.pid as i32, "tid": it.tid as i32, "comm": printable(&it.comm), "pool": pool})
        });
        let parts = self.parts.iter().map(|&Part { event, .. }| {
            let pool = of_events.keys().position(|&it| Some(it) == event);
            json!({
                "isWait": event.and_then(|it| recording.events().get(it)).is_some_and(Kind::is_wait),
                "isUnsampled": event == Some(Running::UNSAMPLED.into()),
                "pool": pool.map(|it| lives.len() + it),
            })
        });
        let functions = self.tree.labels().iter().enumerate().map(|(index, label)| {
            let function = label.function.as_ref();
            // A marker, such as a thread on a critical path, is no code.
            let is_marker = function.is_some_and(|it| it.kind == CodeKind::Incomplete);
            let function = function.filter(|_| !is_marker);
            let named = function.filter(|it| it.symbol.is_some());
            json!({
                "name": printable(&label.name),
                "kind": kind(if is_marker { Category::Process } else { label.category }),
                "module": printable(function.map_or("", |it| &it.owner)),
                "listing": named.map(|it| subjects.index_of(&it.whole())),
                "hasOwnCost": label.has_own_cost(),
                "sites": sites_of_labels.get(index).map_or(&[][..], |it| &it.values),
            })
        });
        let functions = Value::from_iter(functions);
        json!({
            "functions": functions,
            "threads": Value::from_iter(threads),
            "sites": self.sites.describe(subjects),
            "parts": Value::from_iter(parts),
            "pools": Value::from_iter(pools.map(|it| json!({"time": it.time, "period": it.period}))),
        })
    }
}

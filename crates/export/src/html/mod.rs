//! One page that needs no network. Its code is in `assets/`.

mod pack;
mod programs;

use std::io::{self, Write};

use analysis::function::Function;
use analysis::text::printable;
use analysis::tree::{Detail, Leaf, RARE, Tree};
use analysis::waits::View;
use analysis::{CodeKind, Notice, NoticeCode, Numbering, Recording, Selected, ThreadId};
use serde_json::{Value, json};

use crate::about;

const PAGE: &str = include_str!("../../assets/page.html");
const STYLE: &str = include_str!("../../assets/page.css");
const SCRIPT: &str = concat!(
    include_str!("../../assets/data.js"),
    include_str!("../../assets/costs.js"),
    include_str!("../../assets/graph.js"),
    include_str!("../../assets/elements.js"),
    include_str!("../../assets/tables.js"),
    include_str!("../../assets/source.js"),
    include_str!("../../assets/main.js"),
);

/// A larger call tree could take a page past 10 MB.
const MOST_NODES: usize = 1_500_000;
/// What is kept of such a tree. The leaves of the other stacks come on top.
const NODES_KEPT: usize = 250_000;

pub struct Page {
    tree: Tree,
    threads: Numbering<ThreadId>,
    views: Vec<Value>,
    /// For each view.
    leaves: Vec<Vec<Leaf>>,
    /// Their main functions. A program's listing has its number in every view.
    programs: Numbering<Function>,
}

impl Default for Page {
    fn default() -> Self {
        let (threads, views, leaves, programs) = Default::default();
        Self { tree: Tree::new(Detail::Functions), threads, views, leaves, programs }
    }
}

impl Page {
    /// Adds a view that the page can switch to. It opens with the one that `is_first`.
    pub fn add(&mut self, selected: &Selected, is_first: bool) {
        let leaves = self.tree.add(selected).into_iter().map(|(node, row)| Leaf {
            node,
            thread: self.threads.index_of(&row.thread),
            cost: row.period,
        });
        self.leaves.push(leaves.collect());
        let has_bpf = self.tree.labels().iter().any(|label| label.category == CodeKind::Bpf.into());
        let (programs, listings) = programs::describe(selected, has_bpf, &mut self.programs);
        let selection = selected.selection;
        let label = match selection.view {
            Some(View::Cpu) => "CPU".into(),
            Some(View::OffCpu) => "Off-CPU".into(),
            Some(View::Wall) => "Wall".into(),
            None => printable(&selection.name),
        };
        self.views.push(json!({
            "label": label,
            "first": is_first,
            "measure": about::measure(selection),
            "nanoseconds": selection.is_time,
            "unfiltered": selection.total.period,
            "programs": programs,
            "listings": listings,
        }));
    }

    pub fn write(mut self, recording: &Recording, out: &mut impl Write) -> io::Result<()> {
        if self.tree.nodes().len() > MOST_NODES {
            self.tree.thin(&mut self.leaves, NODES_KEPT);
            let text = format!(
                "the call tree is too large for a page, so the rarest callers are merged into {RARE}; \
                 own costs are exact, but totals and searches miss those callers: export a part, \
                 with --pid or --time"
            );
            recording.about.add_notice(Notice::warning(NoticeCode::PageThinned, text));
        }
        let threads: Vec<_> = (self.threads.values.iter().map(|&id| recording.thread(id)))
            .map(|it| json!({"pid": it.pid as i32, "tid": it.tid as i32, "comm": printable(&it.comm)}))
            .collect();
        let functions = self.tree.labels().iter().map(|label| {
            let function = label.function.as_ref();
            let program = function.filter(|it| it.kind == CodeKind::Bpf).map(Function::whole);
            json!({
                "name": printable(&label.name),
                "kind": label.category.name().to_lowercase(),
                "module": printable(function.map_or("", |it| &it.owner)),
                "listing": program.map(|it| self.programs.index_of(&it)),
                "hasOwnCost": label.has_own_cost(),
            })
        });
        let notices: Vec<_> = (analysis::notices(recording).iter())
            .map(|notice| json!({"warning": notice.warning, "text": printable(&notice.text)}))
            .collect();
        let description = json!({
            "title": about::title(recording),
            "facts": about::facts(recording),
            "notices": notices,
            "functions": Value::from_iter(functions),
            "threads": threads,
            "views": self.views,
            "nodes": self.tree.nodes().len(),
        });
        let data = pack::pack(&description, &self.tree, self.leaves)?;
        let page = PAGE.replace("{{style}}", STYLE).replace("{{script}}", SCRIPT);
        out.write_all(page.replace("{{data}}", &data).as_bytes())
    }
}

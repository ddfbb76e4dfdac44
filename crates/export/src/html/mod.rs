//! One page that needs no network. Its code is in `assets/`.

mod pack;
mod programs;
mod thin;

use std::io::{self, Write};

use analysis::Selection;
use analysis::text::printable;
use analysis::waits::View;
use analysis::{Notice, NoticeCode, Profile, Recording, ThreadId};
use serde_json::{Value, json};

use crate::tree::{Detail, Tree};
use crate::{Options, about};
use analysis::Numbering;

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
    rows: Vec<Vec<pack::Row>>,
}

impl Page {
    pub fn new(options: Options) -> Self {
        let tree = Tree::new(options, Detail::Modules);
        Self { tree, threads: Numbering::default(), views: Vec::new(), rows: Vec::new() }
    }

    /// Adds a table that the page can switch to. It opens with the one that `is_first`.
    pub fn add(
        &mut self,
        recording: &Recording,
        profile: &Profile,
        selection: &Selection,
        is_first: bool,
    ) {
        let rows = self.tree.add(recording, profile, selection).into_iter().map(|(node, row)| {
            pack::Row { node, thread: self.threads.index_of(&row.thread), cost: row.period }
        });
        self.rows.push(rows.collect());
        let (programs, listings) =
            programs::describe(recording, profile, selection, &mut self.tree.programs);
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
            thin::thin(&mut self.tree, &mut self.rows, NODES_KEPT);
            let text = format!(
                "the call tree is too large for a page, so the rarest callers are merged into {}; \
                 own costs are exact, but totals and searches miss those callers: export a part, \
                 with --pid or --time",
                thin::RARE
            );
            recording.about.add_notice(Notice::warning(NoticeCode::PageThinned, text));
        }
        let threads: Vec<_> = (self.threads.values.iter().map(|&id| recording.thread(id)))
            .map(|it| json!({"pid": it.pid as i32, "tid": it.tid as i32, "comm": printable(&it.comm)}))
            .collect();
        let functions = self.tree.functions.values.iter().map(|function| {
            json!({
                "name": printable(&function.name),
                "kind": function.kind,
                "module": printable(function.module.as_deref().unwrap_or_default()),
                "listing": function.program,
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
        let data = pack::pack(&description, &self.tree, self.rows)?;
        let page = PAGE.replace("{{style}}", STYLE).replace("{{script}}", SCRIPT);
        out.write_all(page.replace("{{data}}", &data).as_bytes())
    }
}

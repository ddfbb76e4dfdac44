//! One page that needs no network. Its code is in `assets/`.

mod assets;
mod pack;
mod programs;
mod sites;
mod source;

mod parts;

use std::io::{self, Write};
use std::sync::Arc;

use analysis::function::{FramePolicy, Function};
use analysis::slices::{Running, Slices};
use analysis::split_event::cpu_events;
use analysis::table::Key;
use analysis::text::printable;
use analysis::tree::{Detail, Leaf, RARE, Tree};
use analysis::waits::{Kind, View};
use analysis::{
    Notice, NoticeCode, Numbering, Profile, Recording, Selected, Selection, ThreadId, Total,
};
use serde_json::{Value, json};

use self::pack::Columns;
use self::parts::{Part, SitesOfLabels};
use self::sites::{Sites, kind};
use self::source::Sources;
use crate::about;

/// A larger call tree could take a page past 10 MB.
const MOST_NODES: usize = 1_500_000;
/// What is kept of such a tree. The leaves of the other stacks come on top.
const NODES_KEPT: usize = 250_000;

pub struct Page<'a> {
    recording: &'a Recording<'a>,
    /// As it was recorded. The page's script turns periods into a view's running time.
    profile: &'a Profile,
    slices: &'a Slices,
    policy: FramePolicy,
    tree: Tree,
    threads: Numbering<ThreadId>,
    sites: Sites,
    sources: Sources,
    /// Each with its event.
    parts: Vec<(usize, Part)>,
    views: Vec<Value>,
}

impl<'a> Page<'a> {
    /// No view may have rescaled `profile`.
    pub fn new(
        recording: &'a Recording<'a>,
        (profile, slices): (&'a Profile, &'a Slices),
        policy: FramePolicy,
        with_source: bool,
    ) -> Self {
        let (threads, sites, parts, views) = Default::default();
        let sampled_events = profile.totals.iter().filter(|it| it.samples > 0).count();
        let sources = Sources::new(with_source, sampled_events);
        let tree = Tree::new(Detail::Functions);
        Self { recording, profile, slices, policy, tree, threads, sites, sources, parts, views }
    }

    /// Adds a view that the page can switch to. It opens with the one that `is_first`.
    pub fn add(&mut self, selected: &Selected, is_first: bool) {
        let (recording, selection) = (self.recording, selected.selection);
        let (cpu, all) = (cpu_events(recording.events()), recording.events());
        let is_wait = |event: &usize| Kind::is_wait(&all[*event]);
        // Without an event for the CPU, a view borrows another for its running time.
        let is_shown = |it: &&usize| selection.view.is_none() || is_wait(it) || cpu.contains(it);
        let mut parts: Vec<_> =
            selection.events.iter().filter(is_shown).map(|&event| self.part_of(event)).collect();
        let has_running = selection.view.is_some() && !selection.events.iter().all(is_wait);
        parts.extend(has_running.then(|| self.part_of(Running::UNSAMPLED.into())));

        let listings = self.sources.describe(selected);
        let subjects = &self.sources.subjects.values;
        let listed: Vec<_> = listings.iter().map(|it| (it.0, &subjects[it.0 as usize])).collect();
        let label = match selection.view {
            Some(View::Cpu) => "CPU".into(),
            Some(View::OffCpu) => "Off-CPU".into(),
            Some(View::Wall) => "Wall".into(),
            Some(View::CriticalPath) => "Critical path".into(),
            None => printable(&selection.name),
        };
        // What a period is worth in a thread that was not followed. `None` is the others' mean.
        let unfollowed = match selection.view {
            Some(View::Wall) if recording.has_switches() => Some(0),
            _ => cpu.first().is_some_and(|&event| all[event].attr.is_clock()).then_some(1),
        };
        self.views.push(json!({
            "name": printable(&selection.name),
            "label": label,
            "first": is_first,
            "measure": about::measure(selection),
            "nanoseconds": selection.is_time,
            "unfiltered": selection.total.period,
            "parts": parts,
            "running": has_running.then(|| json!({"unfollowed": unfollowed})),
            "programs": programs::describe(selected, &listed),
            "listings": Value::from_iter(listings.into_iter().map(|it| (it.0.to_string(), it.1))),
        }));
    }

    /// The source files that it holds lines of.
    pub fn source_files(&self) -> &[Arc<str>] {
        &self.sources.files.values
    }

    fn part_of(&mut self, event: usize) -> usize {
        if let Some(known) = self.parts.iter().position(|it| it.0 == event) {
            return known;
        }
        let is_sliced = event != usize::from(Running::UNSAMPLED);
        let profile = if is_sliced { self.profile } else { &self.slices.running.unsampled };
        let (name, total) = (String::new(), Total::default());
        let selection = &Selection { name, events: vec![event], total, is_time: false, view: None };
        let selected =
            &Selected { recording: self.recording, profile, selection, policy: self.policy };
        let mut part = Part::default();
        for (node, row) in self.tree.add(selected) {
            let thread = self.threads.index_of(&row.thread);
            part.leaves.push(Leaf { node, thread, cost: row.period });
            part.sites.push(self.sites.of(selected, row));
        }
        let rows = profile.rows.iter().zip(0..).filter(|(row, _)| is_sliced && selection.has(row));
        part.sliced_rows = rows.map(|(_, index)| index).collect();
        self.parts.push((event, part));
        self.parts.len() - 1
    }

    fn thin(&mut self) {
        let mut leaves: Vec<_> =
            self.parts.iter_mut().map(|it| std::mem::take(&mut it.1.leaves)).collect();
        self.tree.thin(&mut leaves, NODES_KEPT);
        self.parts.iter_mut().zip(leaves).for_each(|(part, leaves)| part.1.leaves = leaves);
        let text = format!(
            "the call tree is too large for a page, so the rarest callers are merged into {RARE}; \
             own costs are exact, but totals and searches miss those callers: export a part, \
             with --pid or --time"
        );
        self.recording.about.add_notice(Notice::warning(NoticeCode::PageThinned, text));
    }

    pub fn write(mut self, out: &mut impl Write) -> io::Result<()> {
        if self.tree.nodes().len() > MOST_NODES {
            self.thin();
        }
        let (recording, slices, running) = (self.recording, self.slices, &self.slices.running);
        let (mut columns, mut sites_of_labels) = (Columns::default(), SitesOfLabels::new());
        let places = columns.tree(&self.tree);
        for (_, part) in &self.parts {
            part.write((&self.tree, &places), slices, &mut sites_of_labels, &mut columns);
        }
        let pools = || running.of_threads.values().chain(running.of_events.values());
        pools().for_each(|pool| columns.pool(pool));

        let lives: Vec<_> = running.of_threads.keys().copied().collect();
        let threads = self.threads.values.iter().map(|&id| recording.thread(id)).map(|it| {
            let pool = lives.binary_search(&it.life).ok();
            json!({"pid": it.pid as i32, "tid": it.tid as i32, "comm": printable(&it.comm), "pool": pool})
        });
        let parts = self.parts.iter().map(|&(event, _)| {
            let pool = running.of_events.keys().position(|&it| it == event);
            json!({
                "isWait": recording.events().get(event).is_some_and(Kind::is_wait),
                "isUnsampled": event == usize::from(Running::UNSAMPLED),
                "pool": pool.map(|it| lives.len() + it),
            })
        });
        let subjects = &mut self.sources.subjects;
        let functions = self.tree.labels().iter().enumerate().map(|(index, label)| {
            let function = label.function.as_ref();
            let named = function.filter(|it| it.symbol.is_some());
            json!({
                "name": printable(&label.name),
                "kind": kind(label.category),
                "module": printable(function.map_or("", |it| &it.owner)),
                "listing": named.map(|it| subjects.index_of(&Function::whole(it))),
                "hasOwnCost": label.has_own_cost(),
                "sites": sites_of_labels.get(index).map_or(&[][..], |it| &it.values),
            })
        });
        let functions = Value::from_iter(functions);
        let notices: Vec<_> = (analysis::notices(recording).iter())
            .map(|notice| json!({"warning": notice.warning, "text": printable(&notice.text)}))
            .collect();
        let description = json!({
            "title": about::title(recording),
            "facts": about::facts(recording),
            "notices": notices,
            "functions": functions,
            "threads": Value::from_iter(threads),
            "sites": self.sites.describe(subjects),
            "hasSource": self.sources.has_text,
            "hasWakers": Key::Waker.check(recording).is_ok(),
            "views": self.views,
            "parts": Value::from_iter(parts),
            "pools": Value::from_iter(pools().map(|it| json!({"time": it.time, "period": it.period}))),
            "slices": {
                "start": slices.start.to_string(),
                "width": slices.width,
                "count": slices.count,
                "waitsHaveTimes": slices.waits_have_times,
            },
        });
        out.write_all(assets::page(&columns.pack(&description)?).as_bytes())
    }
}

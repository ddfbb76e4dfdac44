//! One page that needs no network. Its code is in `assets/`.

mod assets;
mod pack;
mod programs;
mod sites;
mod source;

mod parts;

mod stacks;

mod timeline;

use std::io::{self, Write};
use std::sync::Arc;

use analysis::function::FramePolicy;
use analysis::slices::{Running, Slices};
use analysis::split_event::cpu_events;
use analysis::table::Key;
use analysis::text::printable;
use analysis::waits::{Kind, View};
use analysis::{Profile, Recording, Selected};
use serde_json::{Value, json};

use self::pack::Columns;
use self::source::Sources;
use self::stacks::Stacks;
use self::timeline::Timeline;
use crate::about;

pub struct Page<'a> {
    recording: &'a Recording<'a>,
    /// As it was recorded. The page's script turns periods into a view's running time.
    profile: &'a Profile,
    slices: &'a Slices,
    policy: FramePolicy,
    stacks: Stacks,
    sources: Sources,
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
        let sampled_events = profile.totals.iter().filter(|it| it.samples > 0).count();
        let (sources, stacks) = (Sources::new(with_source, sampled_events), Stacks::default());
        Self { recording, profile, slices, policy, stacks, sources, views: Vec::new() }
    }

    /// Adds a view that the page can switch to. It opens with the one that `is_first`.
    pub fn add(&mut self, selected: &Selected, is_first: bool) {
        let selection = selected.selection;
        let is_of_spans =
            selection.view.is_some_and(|it| it.is_of_spans(self.recording, self.profile));
        let (parts, running) = match is_of_spans {
            true => (vec![self.stacks.add_view(selected)], None),
            false => self.shared_parts(selected),
        };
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
        self.views.push(json!({
            "name": printable(&selection.name),
            "label": label,
            "first": is_first,
            "measure": about::measure(selection),
            "nanoseconds": selection.is_time,
            "unfiltered": selection.total.period,
            "parts": parts,
            "hasTimes": !is_of_spans,
            "running": running,
            "programs": programs::describe(selected, &listed),
            "listings": Value::from_iter(listings.into_iter().map(|it| (it.0.to_string(), it.1))),
        }));
    }

    /// Those of the view's events, and how their periods become running time if they do.
    fn shared_parts(&mut self, selected: &Selected) -> (Vec<usize>, Option<Value>) {
        let Selected { recording, selection, .. } = *selected;
        let (cpu, all) = (cpu_events(recording.events()), recording.events());
        let is_wait = |event: &usize| Kind::is_wait(&all[*event]);
        // Without an event for the CPU, a view borrows another for its running time.
        let is_shown = |it: &&usize| selection.view.is_none() || is_wait(it) || cpu.contains(it);
        let recorded = &Selected { profile: self.profile, ..*selected };
        let events = selection.events.iter().filter(is_shown);
        let mut parts: Vec<_> = events.map(|&it| self.stacks.add_event(recorded, it)).collect();
        if selection.view.is_none() || selection.events.iter().all(is_wait) {
            return (parts, None);
        }
        let unsampled = &Selected { profile: &self.slices.running.unsampled, ..*selected };
        parts.push(self.stacks.add_event(unsampled, Running::UNSAMPLED.into()));
        // What a period is worth in a thread that was not followed. `None` is the others' mean.
        let unfollowed = match selection.view {
            Some(View::Wall) if recording.has_switches() => Some(0),
            _ => cpu.first().is_some_and(|&event| all[event].attr.is_clock()).then_some(1),
        };
        (parts, Some(json!({"unfollowed": unfollowed})))
    }

    /// The source files that it holds lines of.
    pub fn source_files(&self) -> &[Arc<str>] {
        &self.sources.files.values
    }

    pub fn write(self, out: &mut impl Write) -> io::Result<()> {
        let Self { recording, profile, slices, policy, mut stacks, mut sources, views } = self;
        let timeline = Timeline::new(recording, profile, slices, policy, &mut stacks);
        let mut columns = Columns::default();
        let mut description = stacks.write(recording, slices, &mut sources.subjects, &mut columns);
        timeline.iter().for_each(|timeline| timeline.write(&mut columns));

        let notices = analysis::Shown::everything(recording).notices(recording).into_iter();
        let notices = notices.map(|it| json!({"warning": it.warning, "text": printable(&it.text)}));
        let slices = json!({
            "start": slices.start.to_string(),
            "width": slices.width,
            "count": slices.count,
            "waitsHaveTimes": slices.waits_have_times,
        });
        for (key, value) in [
            ("title", about::title(recording).into()),
            ("facts", about::facts(recording).into()),
            ("notices", notices.collect()),
            ("hasSource", sources.has_text.into()),
            ("hasWakers", Key::Waker.check(recording).is_ok().into()),
            ("views", views.into()),
            ("slices", slices),
            ("timeline", timeline.map(|it| it.description).into()),
        ] {
            description[key] = value;
        }
        out.write_all(assets::page(&columns.pack(&description)?).as_bytes())
    }
}

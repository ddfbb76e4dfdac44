//! From a replay to the sections of a report.

use analysis::NoticeCode;
use analysis::waits::Kind;
use analysis::{Profile, Recording, Replay, split_event};
use anyhow::Result;

use super::keys::Key;
use super::layout::Layout;
use super::programs;
use super::section::Section;
use super::table::Table;
use crate::input;

/// A profile is summed and emptied at this many frames and rows, unless all of it is needed.
const PART_SIZE: usize = 200_000;

/// Reads the recording, and makes one section for the view, or for each event that has samples.
pub fn sections(
    layout: &Layout,
    view: &input::view::Args,
    replay: &mut Replay,
    profile: &mut Profile,
) -> Result<Vec<Section>> {
    view.prepare(profile);
    let mut tables = read(layout, view, replay, profile)?;
    let recording = &replay.recording();
    let mut sections = Vec::new();
    for shown in view.apply(recording, profile)? {
        let is_empty = shown.total.samples == 0 && shown.total.period == 0;
        // Programs that sampling cannot see are listed even if it saw nothing.
        if is_empty && shown.events.first() != Some(&0) {
            continue;
        }
        let table = std::mem::take(tables.of(recording, shown.events.first().map_or(0, |&at| at)));
        let mut section = section(table, layout, recording, profile, &shown);
        let notices =
            programs::complete(&mut section, &layout.keys, recording, profile, &shown.events);
        notices.into_iter().for_each(|notice| recording.about.add_notice(notice));
        sections.extend((!is_empty || !section.entries.is_empty()).then_some(section));
    }
    if sections.is_empty() {
        let text =
            "no sample is in the chosen view, time and CPUs; widen them, or record for longer";
        recording.about.add_notice(analysis::Notice::note(NoticeCode::NoSamples, text));
    } else if sections.iter().all(|section| section.entries.is_empty()) {
        let text = "no row passes the filters and --percent-limit";
        recording.about.add_notice(analysis::Notice::note(NoticeCode::NoRows, text));
    }
    Ok(sections)
}

/// Replays to the end. Returns a table for each event with what is summed already; the rest is
/// in the profile's rows.
fn read(
    layout: &Layout,
    view: &input::view::Args,
    replay: &mut Replay,
    profile: &mut Profile,
) -> Result<Tables> {
    let needs_stacks = layout.graph.is_some() || layout.keys.iter().any(|key| key.reads_stack());
    replay.set_leaves_only(!needs_stacks && !layout.children);
    // A cgroup's path may come after its first sample.
    let keeps_rows = needs_stacks
        || replay.recording().has_waits()
        || view.view(&replay.recording()).is_some()
        || layout.keys.contains(&Key::Cgroup);
    let mut tables = Tables { keeps_parts: view.keeps_parts(), ..Tables::default() };
    if !keeps_rows && !layout.children {
        return read_leaves(layout, tables, replay, profile);
    }
    input::run(replay, |replay| {
        let more = profile.add_step(replay);
        if !keeps_rows && profile.frame_count() + profile.rows.len() >= PART_SIZE {
            for rows in profile.rows.chunk_by(|a, b| a.event == b.event) {
                let table = tables.of(&replay.recording(), rows[0].event.into());
                table.add_rows(layout, &replay.recording(), profile, rows.iter());
            }
            profile.forget_rows();
        }
        more
    })?;
    Ok(tables)
}

/// The parts of a split event share the table of the first, unless they are kept.
#[derive(Default)]
struct Tables {
    by_event: Vec<Table>,
    first_parts: Vec<usize>,
    keeps_parts: bool,
}

impl Tables {
    #[inline]
    fn of(&mut self, recording: &Recording, event: usize) -> &mut Table {
        // A pipe may add events as it goes.
        if event >= self.by_event.len() {
            let known = recording.events().len().max(event + 1);
            self.by_event.extend((self.by_event.len()..known).map(Table::for_event));
            if !self.keeps_parts {
                self.first_parts = split_event::first_parts(recording.events());
            }
        }
        &mut self.by_event[self.first_parts.get(event).copied().unwrap_or(event)]
    }
}

/// Sums each sample straight into its table.
fn read_leaves(
    layout: &Layout,
    mut tables: Tables,
    replay: &mut Replay,
    profile: &mut Profile,
) -> Result<Tables> {
    input::run(replay, |replay| {
        replay.step(|recording, sample| {
            if let Some(row) = profile.count(recording, sample) {
                let table = tables.of(recording, sample.event);
                table.add_leaf(layout, recording, profile, &row, sample.leaf);
            }
        })
    })?;
    Ok(tables)
}

/// Adds the profile's rows to `table`, and finishes it.
pub fn section(
    mut table: Table,
    layout: &Layout,
    recording: &Recording,
    profile: &Profile,
    shown: &analysis::Selection,
) -> Section {
    let rows = || profile.rows.iter().filter(|row| shown.has(row));
    table.add_rows(layout, recording, profile, rows());
    let section = table.finish(layout, recording, profile, rows(), &shown.name, shown.total);
    let is_wait = |&event: &usize| Kind::is_wait(&recording.events()[event]);
    let is_time = shown.view.is_some() || shown.events.iter().any(is_wait);
    // A thread's totals cannot be divided by CPU.
    let threads = Some(profile.waits.threads.clone()).filter(|_| profile.filter.cpus.is_empty());
    Section { view: shown.view, is_time, threads: threads.unwrap_or_default(), ..section }
}

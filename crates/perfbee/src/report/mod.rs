//! `perfbee report`: samples summed by the chosen keys.

mod fields;

mod args;
pub mod header;
mod programs;
mod threads;

mod graph;

mod layout;

mod columns;
mod json;

mod browse;
mod text;

use std::io::{BufWriter, Write};
use std::process::ExitCode;
use std::time::Duration;

use analysis::table::{self, Summation, Table};
use analysis::{Notice, NoticeCode, Profile, Replay, Shown};
use anyhow::{Context, Result, bail};
pub use args::Args;
pub use header::write_header;
use layout::Layout;

use crate::{browser, input, output};

pub fn run(args: Args) -> Result<ExitCode> {
    let fields = args.fields()?;
    let keys = args.keys(&fields)?;
    let graph = graph::Style::parse(&args)?;
    if args.field_separator.as_deref().is_some_and(|separator| matches!(separator, "" | ".")) {
        bail!("-t needs a separator other than `.`, such as a comma");
    }
    if args.tui && browse::wants_text(&args) {
        bail!(
            "--tui cannot be used with --stdio, --json, -t, -q, -g, -G, -F, --hierarchy, --header or --stats"
        );
    }
    let browses = browser::is_wanted(args.tui, browse::wants_text(&args), args.input.path())?;
    let (mut replay, mut filter) = args.input.open()?;
    args.choose_parent(&keys, &mut filter)?;
    let mut out = BufWriter::with_capacity(64 << 10, output::stdout()?);
    let mut profile = Profile::new(filter);
    let written = if args.header_only {
        // What the recorder said at its start is among the first records.
        replay.set_leaves_only(true);
        replay.step_within(Duration::from_millis(500), |_, _| ());
        write_header(&mut out, &replay.recording())
    } else if args.stats {
        let samples = header::count_samples(&mut replay)?;
        let notices = analysis::notices(&replay.recording());
        input::tell(&Shown::default().among(&replay.recording(), &notices));
        match args.json {
            true => json::write_stats(&mut out, &replay.recording(), &samples, &notices),
            false => header::write_stats(&mut out, &replay.recording(), &samples),
        }
    } else {
        keys.iter().try_for_each(|key| key.check(&replay.recording()))?;
        let layout = Layout::new(args, (keys, fields), graph, &replay.recording())?;
        profile.keeps_cpus = layout.query.keys.contains(&table::Key::Cpu);
        profile.time_quantum = layout.time_quantum();
        layout.args.view.prepare(&mut profile);
        if browses {
            return browse::run(layout, replay, profile);
        }
        let tables = tables(&layout, &mut replay, &mut profile)?;
        let recording = &replay.recording();
        profile.filter.report_unmatched(recording);
        let notices = analysis::notices(recording);
        let shown = Shown::of_tables(recording, &profile, &layout.query, &tables);
        let told = shown.among(recording, &notices);
        input::tell(&told);
        // A thread's totals cannot be divided by CPU.
        let threads = if profile.filter.cpus.is_empty() { &profile.waits.threads[..] } else { &[] };
        let written = match layout.args.json {
            true => json::write(&mut out, &layout, recording, &tables, threads, &notices),
            false => text::write(&mut out, &layout, recording, &tables, threads, &told),
        };
        // Freeing them piece by piece would take a fifth of the time.
        std::mem::forget((tables, replay));
        written
    };
    written.and_then(|()| out.flush()).context("cannot write the report")?;
    Ok(ExitCode::SUCCESS)
}

/// Reads the recording, and makes one table for the view, or for each event that has samples.
fn tables(layout: &Layout, replay: &mut Replay, profile: &mut Profile) -> Result<Vec<Table>> {
    let Layout { args, query, .. } = layout;
    let has_view = args.view.view(&replay.recording()).is_some();
    let mut summation = Summation::of_replay(query, replay, has_view);
    input::run(replay, |replay| summation.add_step(replay, profile))?;
    let recording = &replay.recording();
    let mut selections = args.view.apply(recording, profile)?;
    // Programs that sampling cannot see are listed even if it saw nothing.
    selections.retain(|it| it.total != Default::default() || it.events.first() == Some(&0));
    let mut tables = summation.tables(recording, profile, selections);
    for table in &mut tables {
        let notices = table::add_whole_programs(table, &query.keys, recording, profile);
        notices.into_iter().for_each(|notice| recording.about.add_notice(notice));
    }
    for table in &mut tables {
        match args.hierarchy {
            true => table.nest(args.percent_limit.unwrap_or(0.0)),
            false => layout.fields.order(table, &query.keys),
        }
    }
    tables.retain(|it| it.selection.total != Default::default() || !it.entries.is_empty());
    if tables.is_empty() {
        let text =
            "no sample is in the chosen view, time and CPUs; widen them, or record for longer";
        recording.about.add_notice(Notice::note(NoticeCode::NoSamples, text));
    } else if tables.iter().all(|table| table.entries.is_empty()) {
        let text = "no row passes the filters and --percent-limit";
        recording.about.add_notice(Notice::note(NoticeCode::NoRows, text));
    }
    Ok(tables)
}

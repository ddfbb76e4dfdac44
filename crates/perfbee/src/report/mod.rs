//! `perfbee report`: samples summed by the chosen keys.

mod browse;
mod callers;
mod cell;
mod graph;
pub mod header;
mod json;
mod keys;
mod numbered;
pub mod programs;
mod table;
mod text;
mod wall;

use std::cell::RefCell;
use std::io::{BufWriter, Write};
use std::process::ExitCode;

use analysis::waits::{Kind, View};
use analysis::{Profile, Recording, Replay, slot};
use anyhow::{Context, Result, bail};
pub use header::write_header;
use keys::Key;
use perfdata::attr::field;
pub use table::percent;
use table::{Layout, Section, Table};

use crate::{browser, input, output};

const EXAMPLE: &str = "\
Example:
  perfbee report --stdio --no-children -g none
  perfbee report --sort srcline --no-children
  perfbee report --view off-cpu --no-children -g none --sort comm,reason,site
  perfbee report --sort prog --json";

/// A profile is summed and emptied at this many frames and rows, unless all of it is needed.
const PART_SIZE: usize = 200_000;

/// Show where a recording's samples fell
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
#[command(mut_arg("comms", |arg| arg.short('c')), mut_arg("dsos", |arg| arg.short('d')))]
#[command(mut_arg("symbols", |arg| arg.short('S')), mut_arg("vmlinux", |arg| arg.short('k')))]
pub struct Args {
    /// Print text, even on a terminal
    #[arg(long)]
    stdio: bool,
    /// Open the browser, or fail if there is no terminal
    #[arg(long)]
    tui: bool,
    /// Print one JSON object
    #[arg(long, conflicts_with_all = ["stdio", "field_separator", "header_only"])]
    json: bool,
    #[arg(short, long, value_name = "KEYS", help = keys::help())]
    sort: Vec<String>,
    /// Add a column with the number of samples
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Add a column with the sum of their periods
    #[arg(long)]
    show_total_period: bool,
    /// Put this between columns, and no padding
    #[arg(short = 't', long, value_name = "SEP", allow_hyphen_values = true)]
    field_separator: Option<String>,
    /// Charge callers for what they call too (the default, given call graphs)
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    /// Charge only the sampled code
    #[arg(long)]
    no_children: bool,
    /// How to print call graphs: graph|fractal|flat|folded|none, a threshold in percent, a number
    /// of paths, caller|callee, function|address|srcline, percent|period|count
    #[arg(short = 'g', long, value_name = "LIST", num_args = 0..=1, default_missing_value = "graph")]
    call_graph: Option<String>,
    /// Print call graphs from the caller down, as `-g caller` does
    #[arg(short = 'G', long)]
    inverted: bool,
    /// Leave out rows under this share
    #[arg(long, value_name = "PERCENT", value_parser = graph::parse_percent)]
    percent_limit: Option<f64>,
    /// Whether shares are of all samples, or of those that pass the filters
    #[arg(long, value_name = "OF", default_value = "absolute")]
    percentage: Percentage,
    /// Use at most this many frames of each stack
    #[arg(long, value_name = "N")]
    max_stack: Option<std::num::NonZeroUsize>,
    /// Show inlined functions as callers (the default)
    #[arg(long, overrides_with = "no_inline")]
    inline: bool,
    /// Show only real functions, which is faster
    #[arg(long)]
    no_inline: bool,
    /// Show source files with their folders
    #[arg(long)]
    full_source_path: bool,
    /// Accepted as in perf: each event of a group has its own table
    #[arg(long)]
    no_group: bool,
    /// Describe the recording and its machine first
    #[arg(long)]
    header: bool,
    /// Only describe the recording and its machine
    #[arg(long)]
    header_only: bool,
    /// Count the records of each kind
    #[arg(long)]
    stats: bool,
    /// Print only the rows
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    view: input::view::Args,
    #[command(flatten)]
    input: input::Args,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum Percentage {
    Absolute,
    Relative,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let keys = keys::parse(&args.sort)?;
    let graph = graph::Style::parse(&args)?;
    if args.field_separator.as_deref().is_some_and(|separator| matches!(separator, "" | ".")) {
        bail!("-t needs a separator other than `.`, such as a comma");
    }
    if args.tui && browse::wants_text(&args) {
        bail!("--tui cannot be used with --stdio, --json, -t, -q, -g, -G, --header or --stats");
    }
    let browses = browser::is_wanted(args.tui, browse::wants_text(&args), args.input.path())?;
    let (mut replay, filter) = args.input.open()?;
    let mut out = BufWriter::with_capacity(64 << 10, output::stdout()?);
    let mut profile = Profile::new(filter);
    let written = if args.header_only {
        write_header(&mut out, &replay.recording)
    } else if args.stats {
        let samples = header::count_samples(&mut replay)?;
        let notices = replay.recording.notices();
        input::tell(&notices);
        match args.json {
            true => json::write_stats(&mut out, &replay.recording, &samples, &notices),
            false => header::write_stats(&mut out, &replay.recording, &samples),
        }
    } else {
        keys.iter().try_for_each(|key| key.check(&replay.recording))?;
        let layout = lay_out(&args, keys, graph, &replay.recording);
        profile.keeps_cpus = layout.keys.contains(&Key::Cpu);
        if browses {
            return browse::run(args, layout, replay, profile);
        }
        let sections = sum(&layout, &args.view, &mut replay, &mut profile)?;
        let notices = replay.recording.notices();
        input::tell(&notices);
        let write = if args.json { json::write } else { text::write };
        let written = write(&mut out, &args, &layout, &replay.recording, &sections, &notices);
        // Freeing them piece by piece would take a fifth of the time.
        std::mem::forget((sections, replay));
        written
    };
    written.and_then(|()| out.flush()).context("cannot write the report")?;
    Ok(ExitCode::SUCCESS)
}

fn lay_out(args: &Args, mut keys: Vec<Key>, graph: Option<graph::Style>, of: &Recording) -> Layout {
    let has_default_keys = args.sort.last().is_none_or(|list| list.starts_with('+'));
    let mixes_states = matches!(args.view.view(of), Some(View::Wall | View::OffCpu));
    if has_default_keys && mixes_states && !keys.contains(&Key::State) {
        keys.insert(1, Key::State);
    }
    let has_stacks = of
        .events()
        .iter()
        .any(|event| event.attr.samples(field::CALLCHAIN) || Kind::is_wait(event));
    // A program's row holds its helpers already, and is no frame of a stack.
    let is_of_programs =
        keys.iter().any(|&key| programs::is_key(key)) && !keys.iter().any(|key| key.is_of_frame());
    let asks_for_graph = args.call_graph.is_some() || args.inverted;
    Layout {
        keys,
        children: has_stacks && !args.no_children && !is_of_programs,
        graph: graph.filter(|_| has_stacks && (asks_for_graph || !is_of_programs)),
        inline: !args.no_inline,
        full_paths: args.full_source_path,
        max_stack: args.max_stack.map_or(usize::MAX, usize::from),
        percent_limit: args.percent_limit.unwrap_or(0.0),
        relative: args.percentage == Percentage::Relative,
    }
}

/// Reads the recording, and makes one section for the view, or for each event that has samples.
fn sum(
    layout: &Layout,
    view: &input::view::Args,
    replay: &mut Replay,
    profile: &mut Profile,
) -> Result<Vec<Section>> {
    view.prepare(profile);
    let mut tables = read(layout, view, replay, profile)?;
    let recording = &mut replay.recording;
    let mut sections = Vec::new();
    for shown in view.apply(recording, profile)? {
        let is_empty = shown.total.samples == 0 && shown.total.period == 0;
        // Programs that sampling cannot see are listed even if it saw nothing.
        if is_empty && shown.events != [0] {
            continue;
        }
        let begun = shown.events.first().and_then(|&event| tables.get_mut(event));
        let table = begun.map(std::mem::take).unwrap_or_default();
        let mut section = section(table, layout, recording, profile, &shown);
        let notices =
            programs::complete(&mut section, &layout.keys, recording, profile, &shown.events);
        notices.into_iter().for_each(|notice| recording.add_notice(notice));
        sections.extend((!is_empty || !section.entries.is_empty()).then_some(section));
    }
    if sections.is_empty() {
        let text =
            "no sample is in the chosen view, time and CPUs; widen them, or record for longer";
        recording.add_notice(analysis::Notice::note("no-samples", text));
    } else if sections.iter().all(|section| section.entries.is_empty()) {
        let text = "no row passes the filters and --percent-limit";
        recording.add_notice(analysis::Notice::note("no-rows", text));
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
) -> Result<Vec<Table>> {
    let needs_stacks = layout.graph.is_some() || layout.keys.iter().any(|key| key.reads_stack());
    replay.set_leaves_only(!needs_stacks && !layout.children);
    let has_waits = replay.recording.events().iter().any(Kind::is_wait);
    // A cgroup's path may come after its first sample.
    let keeps_rows = needs_stacks
        || has_waits
        || view.view(&replay.recording).is_some()
        || layout.keys.contains(&Key::Cgroup);
    if !keeps_rows && !layout.children {
        return read_leaves(layout, replay, profile);
    }
    let mut tables: Vec<Table> = Vec::new();
    input::run(replay, |replay| {
        let more = replay.step_into(profile);
        if !keeps_rows && profile.frame_count() + profile.rows.len() >= PART_SIZE {
            for rows in profile.rows.chunk_by(|a, b| a.event == b.event) {
                let table = slot(&mut tables, rows[0].event.into());
                table.add_rows(layout, &mut replay.recording, profile, rows.iter());
            }
            profile.forget_rows();
        }
        more
    })?;
    Ok(tables)
}

/// Sums each sample straight into its table.
fn read_leaves(layout: &Layout, replay: &mut Replay, profile: &mut Profile) -> Result<Vec<Table>> {
    let tables = RefCell::new(Vec::<Table>::new());
    input::run(replay, |replay| {
        replay.step_expecting(
            |leaves| {
                if let Some(table) = tables.borrow().first() {
                    leaves.for_each(|leaf| table.expect_leaf(leaf));
                }
            },
            |recording, sample| {
                if let Some(row) = profile.count(recording, sample) {
                    let mut tables = tables.borrow_mut();
                    let table = slot(&mut tables, sample.event);
                    table.add_leaf(layout, recording, profile, &row, sample.leaf);
                }
            },
        )
    })?;
    Ok(tables.into_inner())
}

/// Adds the profile's rows to `table`, and finishes it.
fn section(
    mut table: Table,
    layout: &Layout,
    recording: &mut Recording,
    profile: &Profile,
    shown: &analysis::waits::Table,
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

//! `perfbee report`: samples summed by the chosen keys.

mod browse;
mod callers;
mod cell;
mod graph;
pub mod header;
mod json;
mod keys;
mod layout;
mod numbered;
mod places;
mod programs;
mod section;
mod sum;
mod table;
mod text;
mod wall;

use std::io::{BufWriter, Write};
use std::process::ExitCode;

use analysis::Profile;
use anyhow::{Context, Result, bail};
pub use header::write_header;
use keys::Key;
use layout::Layout;

use crate::values::list;
use crate::{browser, input, output};

const EXAMPLE: &str = "\
Example:
  perfbee report --stdio --no-children -g none
  perfbee report --sort srcline --no-children -g none
  perfbee report --view off-cpu --no-children -g none --sort comm,reason,site
  perfbee report --sort prog --json";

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
    #[arg(short, long, value_name = "KEYS", help = keys::help(), value_parser = list::joined)]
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
    #[arg(value_parser = list::joined)]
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
    /// Accepted as in perf: an event with no samples has no table
    #[arg(long)]
    skip_empty: bool,
    /// Accepted as in perf: the text has no colours
    #[arg(long, value_name = "WHEN", num_args = 0..=1, value_parser = ["never", "auto", "always"])]
    stdio_color: Option<Option<String>>,
    /// Accepted as in perf: every warning is shown anyway
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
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
        write_header(&mut out, &replay.recording())
    } else if args.stats {
        let samples = header::count_samples(&mut replay)?;
        let notices = analysis::notices(&replay.recording());
        input::tell(&notices);
        match args.json {
            true => json::write_stats(&mut out, &replay.recording(), &samples, &notices),
            false => header::write_stats(&mut out, &replay.recording(), &samples),
        }
    } else {
        keys.iter().try_for_each(|key| key.check(&replay.recording()))?;
        let layout = Layout::new(&args, keys, graph, &replay.recording());
        profile.keeps_cpus = layout.keys.contains(&Key::Cpu);
        if browses {
            return browse::run(args, layout, replay, profile);
        }
        let sections = sum::sections(&layout, &args.view, &mut replay, &mut profile)?;
        profile.filter.report_unmatched(&replay.recording());
        let notices = analysis::notices(&replay.recording());
        input::tell(&notices);
        let write = if args.json { json::write } else { text::write };
        let written = write(&mut out, &args, &layout, &replay.recording(), &sections, &notices);
        // Freeing them piece by piece would take a fifth of the time.
        std::mem::forget((sections, replay));
        written
    };
    written.and_then(|()| out.flush()).context("cannot write the report")?;
    Ok(ExitCode::SUCCESS)
}

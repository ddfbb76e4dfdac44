//! The flags of `report`.

use std::time::Duration;

use analysis::table::Key;
use analysis::{Filter, Parent};
use anyhow::{Context, Result, bail};

use super::fields::{self, Fields, key_names};
use crate::input;
use crate::values::{list, quantity};

const EXAMPLE: &str = "\
Example:
  perfbee report --stdio --no-children -g none
  perfbee report --sort srcline --no-children -g none
  perfbee report --view off-cpu --no-children -g none --sort comm,reason,site
  perfbee report --sort prog --json";

const PARENT_HELP: &str =
    "Add a column with the innermost caller that matches this regular expression";

/// Show where a recording's samples fell
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
#[command(mut_arg("comms", |arg| arg.short('c')), mut_arg("dsos", |arg| arg.short('d')))]
#[command(mut_arg("symbols", |arg| arg.short('S')), mut_arg("vmlinux", |arg| arg.short('k')))]
#[command(mut_arg("parent", |arg| arg.short('p').help(PARENT_HELP)))]
pub struct Args {
    /// Print text, even on a terminal
    #[arg(long)]
    pub(super) stdio: bool,
    /// Open the browser, or fail if there is no terminal
    #[arg(long)]
    pub(super) tui: bool,
    /// Print one JSON object
    #[arg(long, conflicts_with_all = ["stdio", "field_separator", "header_only"])]
    pub(super) json: bool,
    #[arg(short, long, value_name = "KEYS", help = sort_help(), value_parser = list::joined)]
    pub(super) sort: Vec<String>,
    /// The columns, which also order the rows: overhead, overhead_children, sample, period, or keys
    #[arg(short = 'F', long, value_name = "LIST", value_parser = list::joined)]
    pub(super) fields: Option<String>,
    /// Nest the rows by their keys
    #[arg(short = 'H', long, conflicts_with_all = ["fields", "children"])]
    pub(super) hierarchy: bool,
    /// The stretch of each row of `--sort time`: ms, or 50us, 2s
    #[arg(long, value_name = "TIME", value_parser = quantity::wait, default_value = "100ms")]
    pub(super) time_quantum: Duration,
    /// Leave out the samples that have no --parent
    #[arg(short = 'x', long)]
    exclude_other: bool,
    /// Add a column with the number of samples
    #[arg(short = 'n', long)]
    pub(super) show_nr_samples: bool,
    /// Add a column with the sum of their periods
    #[arg(long)]
    pub(super) show_total_period: bool,
    /// Put this between columns, and no padding
    #[arg(short = 't', long, value_name = "SEP", allow_hyphen_values = true)]
    pub(super) field_separator: Option<String>,
    /// Charge callers for what they call too (the default, given call graphs)
    #[arg(long, overrides_with = "no_children")]
    pub(super) children: bool,
    /// Charge only the sampled code
    #[arg(long)]
    pub(super) no_children: bool,
    /// How to print call graphs: graph|fractal|flat|folded|none, a threshold in percent, a number
    /// of paths, caller|callee, function|address|srcline, percent|period|count
    #[arg(short = 'g', long, value_name = "LIST", num_args = 0..=1, default_missing_value = "graph")]
    #[arg(value_parser = list::joined)]
    pub(super) call_graph: Option<String>,
    /// Print call graphs from the caller down, as `-g caller` does
    #[arg(short = 'G', long)]
    pub(super) inverted: bool,
    /// Leave out rows under this share
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    pub(super) percent_limit: Option<f64>,
    /// Whether shares are of all samples, or of those that pass the filters
    #[arg(long, value_name = "OF", default_value = "absolute")]
    pub(super) percentage: Percentage,
    /// Use at most this many frames of each stack
    #[arg(long, value_name = "N")]
    pub(super) max_stack: Option<std::num::NonZeroUsize>,
    /// Show inlined functions as callers (the default)
    #[arg(long, overrides_with = "no_inline")]
    pub(super) inline: bool,
    /// Show only real functions, which is faster
    #[arg(long)]
    pub(super) no_inline: bool,
    /// Show source files with their folders
    #[arg(long)]
    pub(super) full_source_path: bool,
    /// Accepted as in perf: each event of a group has its own table
    #[arg(long)]
    pub(super) no_group: bool,
    /// Accepted as in perf: an event with no samples has no table
    #[arg(long)]
    pub(super) skip_empty: bool,
    /// Accepted as in perf: the text has no colours
    #[arg(long, value_name = "WHEN", num_args = 0..=1, value_parser = ["never", "auto", "always"])]
    pub(super) stdio_color: Option<Option<String>>,
    /// Accepted as in perf: every warning is shown anyway
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub(super) verbose: u8,
    /// Describe the recording and its machine first
    #[arg(long)]
    pub(super) header: bool,
    /// Only describe the recording and its machine
    #[arg(long)]
    pub(super) header_only: bool,
    /// Count the records of each kind
    #[arg(long, conflicts_with_all = ["comms", "pid", "tid", "cpu", "dsos", "symbols", "time", "min_span", "span_id", "parent"])]
    pub(super) stats: bool,
    /// Print only the rows
    #[arg(short, long)]
    pub(super) quiet: bool,
    #[command(flatten)]
    pub(super) view: input::view::Args,
    #[command(flatten)]
    pub(super) input: input::Args,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
pub(super) enum Percentage {
    Absolute,
    Relative,
}

pub fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = quantity::percent(text);
    percent
        .filter(|percent| (0.0..=100.0).contains(percent))
        .ok_or("give a number from 0 to 100".into())
}

fn sort_help() -> String {
    format!("What makes a row: {} [default: comm,dso,symbol]", key_names())
}

impl Args {
    pub(super) fn fields(&self) -> Result<Fields> {
        self.fields.as_deref().map_or(Ok(Fields::default()), Fields::parse)
    }

    /// As in perf, a leading `+` adds to the default, and the last `--sort` counts. Without one, the
    /// keys of `-F` take the default's place.
    pub(super) fn keys(&self, fields: &Fields) -> Result<Vec<Key>> {
        let has_own_keys = fields.replace_figures() && fields.keys().next().is_some();
        let list = self.sort.last().map_or(if has_own_keys { "" } else { "+" }, String::as_str);
        let mut wanted: Vec<_> = fields.keys().collect();
        wanted.extend(
            [Key::Comm, Key::Dso, Key::Symbol].into_iter().filter(|_| list.starts_with('+')),
        );
        for word in
            fields::words(list).filter(|it| !matches!(*it, "overhead" | "overhead_children"))
        {
            let unknown = || format!("--sort has no key `{word}`; choose from {}", key_names());
            wanted.push(fields::key(word).with_context(unknown)?);
        }
        let mut keys = Vec::new();
        for key in wanted {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        if keys.is_empty() {
            bail!("--sort needs a key; choose from {}", key_names());
        }
        if self.input.filter.parent.is_some() && !keys.contains(&Key::Parent) {
            keys.push(Key::Parent);
        }
        Ok(keys)
    }

    /// As in perf, a report keeps the samples without a parent unless -x is given.
    pub(super) fn choose_parent(&self, keys: &[Key], filter: &mut Filter) -> Result<()> {
        match &mut filter.parent {
            Some(parent) => parent.excludes_others = self.exclude_other,
            None if keys.contains(&Key::Parent) => {
                filter.parent = Some(Parent::new(None, self.exclude_other)?);
            }
            None if self.exclude_other => bail!("-x needs a parent to keep; add -p PATTERN"),
            None => {}
        }
        Ok(())
    }
}

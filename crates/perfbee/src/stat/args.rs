//! The flags of `stat`.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use crate::record::{target, user};
use crate::steering;
use crate::values::{List, list, quantity};

const EXAMPLE: &str = "\
Examples:
  perfbee stat -- make
  perfbee stat -b xdp_filter -e cycles -- sleep 5
  perfbee stat --bpf-counters --for-each-cgroup '^system.slice/' -I 1000";

/// Count events for a command, tasks, CPUs, cgroups or BPF programs
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    #[command(flatten)]
    pub event_flags: crate::events::Flags,

    /// The events to count, such as cycles,sched:sched_switch
    #[arg(short, long, value_name = "EVENT,...", value_parser = list::events)]
    pub event: Vec<String>,

    /// Add cache events. Repeat for more
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub detailed: u8,

    /// Count only while these BPF programs run: ids, names, tags, pinned paths, or `all`
    #[arg(short, long, value_name = "PROG,...", value_parser = list::words_or_paths)]
    #[arg(conflicts_with_all = ["pid", "tid", "cpu", "cgroup", "for_each_cgroup", "bpf_counters"])]
    #[arg(conflicts_with_all = ["no_aggr", "per_thread", "no_inherit"])]
    pub bpf_prog: Vec<List<String>>,

    /// Share one counter a CPU with every other perfbee, so that none has to take turns
    #[arg(long)]
    pub bpf_counters: bool,

    /// Count every event in each of these cgroups: names or regular expressions
    #[arg(long, value_name = "NAME,...", conflicts_with_all = ["pid", "tid", "cgroup"])]
    #[arg(value_parser = list::names)]
    pub for_each_cgroup: Option<List<String>>,

    /// Show each CPU
    #[arg(short = 'A', long, conflicts_with_all = ["pid", "tid"])]
    pub no_aggr: bool,

    /// Show each thread
    #[arg(long, conflicts_with_all = ["no_aggr", "cpu", "cgroup", "for_each_cgroup"])]
    pub per_thread: bool,

    /// Leave out the target's descendants, and the threads that it starts later
    #[arg(short = 'i', long)]
    pub no_inherit: bool,

    /// Run the command this often, and show the mean and its standard error
    #[arg(short, long, value_name = "N", default_value_t = 1, hide_default_value = true)]
    #[arg(value_parser = value_parser!(u32).range(1..), requires = "command")]
    pub repeat: u32,

    /// Print the counts of each interval: ms, or 1s, 2m
    #[arg(short = 'I', long, value_name = "TIME", conflicts_with = "repeat", value_parser = time)]
    pub interval_print: Option<Duration>,

    /// Stop after this many intervals
    #[arg(long, value_name = "N", requires = "interval_print")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub interval_count: Option<u32>,

    /// Stop after this long: ms, or 1s, 2m
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub timeout: Option<Duration>,

    /// Print CSV, with this separator
    #[arg(short = 'x', long, value_name = "SEP", value_parser = separator)]
    pub field_separator: Option<String>,

    /// Print JSON, an object a line
    #[arg(short, long, visible_alias = "json", conflicts_with = "field_separator")]
    pub json_output: bool,

    /// Write to this file, not to standard error. `-` is standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Add to the file
    #[arg(long, requires = "output")]
    pub append: bool,

    /// Group digits in thousands (the default, except in the C locale)
    #[arg(short = 'B', long, overrides_with = "no_big_num")]
    pub big_num: bool,

    /// Do not group digits
    #[arg(long)]
    pub no_big_num: bool,

    /// Show libbpf's log
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub verbose: u8,

    #[command(flatten)]
    pub steering: steering::Args,

    #[command(flatten)]
    pub user: user::Args,

    #[command(flatten)]
    pub target: target::Args,
}

fn time(text: &str) -> Result<Duration, &'static str> {
    let time = quantity::duration(text, quantity::MILLISECOND);
    time.filter(|&time| time >= quantity::MILLISECOND)
        .ok_or("expected a time of 1 ms or more, such as 500 (ms), 1s or 2m")
}

fn separator(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("it is empty"),
        "\\t" => Ok("\t".to_owned()),
        _ => Ok(text.to_owned()),
    }
}

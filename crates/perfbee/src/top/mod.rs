//! `perfbee top`: a live view of functions, BPF programs and waits.

mod feed;
mod waits;

use std::io::{BufWriter, Write};
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use analysis::text::printable;
use analysis::{Ids, Notice, Recording};
use anyhow::{Context, Result};
use capture::target::Stdout;
use feed::Feed;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::browser::{self, Browser, Focus, Halt, Place, Snapshot, Tab, Terminal};
use crate::record::{bpf, sampling, target};
use crate::values::{List, list, quantity};
use crate::{input, output};

const EXAMPLE: &str = "\
Example:
  perfbee top
  perfbee top -p 1234 --tabs waits,functions
  perfbee top --stdio --tabs programs -d 10 --snapshots 6";

/// The longest that a key waits while samples are read.
const KEY_DELAY: Duration = Duration::from_millis(25);
const DEFAULT_ENTRIES: usize = 20;

/// Show live where the time goes: functions, BPF programs and waits
#[derive(clap::Args)]
#[command(after_help = EXAMPLE, args_override_self = true)]
#[command(mut_arg("vmlinux", |arg| arg.short('k')))]
#[command(mut_arg("stacks", |arg| arg.help("Accepted as in perf: stacks are always recorded")))]
pub struct Args {
    /// Seconds from one refresh to the next
    #[arg(short, long, value_name = "SECONDS", default_value = "2", value_parser = delay)]
    delay: Duration,
    /// The tabs to have, the first in front [default: all, or functions,programs as text]
    #[arg(long, value_name = "LIST", value_parser = list::of::<Tab>())]
    tabs: Vec<List<Tab>>,
    /// Print plain snapshots, even on a terminal
    #[arg(long)]
    stdio: bool,
    /// Open the browser, or fail if there is no terminal
    #[arg(long, conflicts_with_all = ["stdio", "entries", "snapshots"])]
    tui: bool,
    /// Print this many rows of each table [default: 20]
    #[arg(short = 'E', long, value_name = "N")]
    entries: Option<NonZeroUsize>,
    /// Print this many snapshots, and stop
    #[arg(long, value_name = "N")]
    snapshots: Option<NonZeroU64>,
    /// Accepted as in perf: each refresh always starts from zero
    #[arg(short, long)]
    zero: bool,
    /// Leave out the target's descendants, and the threads that it starts later
    #[arg(short = 'i', long)]
    no_inherit: bool,
    #[command(flatten)]
    sampling: sampling::Args,
    #[command(flatten)]
    bpf: bpf::CaptureArgs,
    #[command(flatten)]
    symbols: input::SymbolArgs,
    #[command(flatten)]
    target: target::Args,
}

fn delay(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(200)..=quantity::HOUR;
    let delay = quantity::duration(text, quantity::SECOND).filter(|delay| allowed.contains(delay));
    delay.ok_or("expected seconds, from 0.2 to 3600, or a time such as 500ms")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let wants_text = args.stdio || args.entries.is_some() || args.snapshots.is_some();
    let browses = browser::is_wanted(args.tui, wants_text, Path::new(""))?;
    let usual = if browses { &Tab::USUAL[..] } else { &[Tab::Functions, Tab::Programs] };
    let (chosen, mut tabs) = (args.tabs.concat(), Vec::new());
    for &tab in if chosen.is_empty() { usual } else { &chosen } {
        tabs.extend((!tabs.contains(&tab)).then_some(tab));
    }
    let stdout = if browses { Stdout::OffTerminal } else { Stdout::Inherit };
    let in_sight = if browses { &tabs[..1] } else { &tabs };
    let mut feed = Feed::start(&args, stdout, &tabs, in_sight.contains(&Tab::Programs))?;
    let shown =
        if browses { browse(&args, tabs, &mut feed) } else { print(&args, &tabs, &mut feed) };
    let status = feed.finish()?;
    shown.map(|()| status)
}

fn browse(args: &Args, tabs: Vec<Tab>, feed: &mut Feed) -> Result<()> {
    let title = format!("perfbee top  {}", describe(&args.target));
    let mut browser = Browser::new(title, feed.empty_snapshot(), tabs);
    // What the ids of the snapshot in sight stand for. The replay has gone on with others.
    let mut shown = Ids::default();
    let mut terminal = Terminal::open()?;
    let mut interval = args.delay.min(Duration::from_secs(1));
    loop {
        feed.want(browser.shows_run_times(), browser.shows_waits());
        let is_over = browser.halt == Some(Halt::Ended);
        if !is_over {
            feed.read(KEY_DELAY);
        }
        if !is_over && (feed.has_ended || feed.elapsed() >= interval) {
            let snapshot = feed.snapshot();
            let is_worth_showing = snapshot.has_samples() || !feed.has_ended;
            let is_shown = is_worth_showing && browser.offer(&feed.replay.recording(), snapshot);
            let past = feed.replay.take_ids(&shown);
            if is_shown {
                shown = past;
            }
            if feed.has_ended {
                browser.halt = Some(Halt::Ended);
            }
            (interval, terminal.is_dirty) = (args.delay, true);
        }
        let wait = if is_over { KEY_DELAY * 4 } else { Duration::ZERO };
        let recording = Recording { ids: &shown, ..feed.replay.recording() };
        if !terminal.turn(&mut browser, &recording, wait)? || feed.has_failed() {
            drop(terminal);
            browser::leave_warnings(&browser);
            return Ok(());
        }
    }
}

fn print(args: &Args, tabs: &[Tab], feed: &mut Feed) -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        if !capture::target::is_ignored(signal) {
            feed.stop_on(signal)?;
        }
    }
    feed.want(tabs.contains(&Tab::Programs), true);
    let mut out = BufWriter::new(output::stdout()?);
    let mut told = Vec::new();
    for number in 0..args.snapshots.map_or(u64::MAX, u64::from) {
        while !feed.has_ended && feed.elapsed() < args.delay {
            feed.read(args.delay.saturating_sub(feed.elapsed()));
        }
        let snapshot = feed.snapshot();
        if !feed.has_ended || snapshot.has_samples() || number == 0 && !feed.has_failed() {
            let written = write_snapshot(&mut out, args, tabs, feed, snapshot);
            let mut notices = written.context("cannot write the snapshot")?;
            notices.retain(|notice| !told.contains(&notice.code));
            input::tell(&notices);
            told.extend(notices.into_iter().map(|notice| notice.code));
        }
        if feed.has_ended {
            break;
        }
        feed.replay.forget_history();
    }
    Ok(())
}

/// Returns its notices. It repeats the warnings, since each snapshot may be read alone.
fn write_snapshot(
    out: &mut impl Write,
    args: &Args,
    tabs: &[Tab],
    feed: &mut Feed,
    mut snapshot: Snapshot,
) -> std::io::Result<Vec<Notice>> {
    let (recording, mut notices) = (&feed.replay.recording(), Vec::new());
    writeln!(out, "# perfbee top: {:.1} s", snapshot.seconds.unwrap_or_default())?;
    for &tab in tabs {
        for selection in 0..if tab == Tab::Waits { 1 } else { snapshot.selections.len() } {
            let focus = Focus { selection, waits: tab == Tab::Waits, zooms: Vec::new() };
            let (sheet, selection) = snapshot.look(recording, &focus, |scope| {
                (Place::Tab(tab).sheet(scope, false), scope.selection.clone())
            });
            let (samples, name) = (selection.total.samples, printable(&selection.name));
            writeln!(out, "\n# {}: {samples} samples of {name}", tab.title())?;
            sheet.write(out, args.entries.map_or(DEFAULT_ENTRIES, usize::from))?;
            notices.extend(sheet.notices);
        }
    }
    // It records too, and has no header for what the recorder says.
    let mut told = analysis::notices(recording);
    told.retain(analysis::is_for_header);
    told.extend(analysis::Shown::everything(recording).notices(recording));
    let notices = browser::merge_notices(told, notices);
    output::write_warnings(out, &notices)?;
    writeln!(out)?;
    out.flush().map(|()| notices)
}

fn describe(target: &target::Args) -> String {
    let ids =
        |ids: &[List<u32>]| ids.iter().flatten().map(u32::to_string).collect::<Vec<_>>().join(",");
    match (&target.cpu, target.command.first()) {
        _ if !target.pid.is_empty() => format!("pid {}", ids(&target.pid)),
        _ if !target.tid.is_empty() => format!("tid {}", ids(&target.tid)),
        _ if !target.cgroup.is_empty() => format!("cgroup {}", target.cgroup.concat().join(",")),
        (Some(cpus), _) => format!("CPU {cpus}"),
        (None, Some(command)) if !target.all_cpus => {
            Path::new(command).file_name().unwrap_or(command).to_string_lossy().into_owned()
        }
        (None, _) => "all CPUs".into(),
    }
}

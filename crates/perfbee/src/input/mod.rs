//! The flags that every command that reads a recording shares.

mod progress;
mod stdin;
pub mod view;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use analysis::{
    Filter, NameList, Notice, NoticeCode, Options, Profile, Recording, Replay, TimeRanges,
};
use anyhow::{Result, bail};
pub use progress::Progress;
use symbols::SearchOptions;

use crate::output;
use crate::values::{List, list, text};

/// Which recording to read, and how.
#[derive(clap::Args, Clone, Default)]
#[group(id = "reading")]
pub struct Args {
    /// The recording; `-` is standard input [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Accepted as in perf: perfbee reads a file whoever owns it
    #[arg(short, long)]
    force: bool,
    /// Accepted as in perf: perfbee never decodes hardware traces
    #[arg(long)]
    no_itrace: bool,
    #[command(flatten)]
    pub filter: FilterArgs,
    #[command(flatten)]
    pub symbols: SymbolArgs,
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// Only threads with these names
    #[arg(long, value_name = "LIST", value_parser = list::names)]
    comms: Vec<List<String>>,
    /// Only these processes
    #[arg(long, value_name = "LIST", value_parser = list::ids)]
    pid: Vec<List<u32>>,
    /// Only these threads
    #[arg(long, value_name = "LIST", value_parser = list::ids)]
    tid: Vec<List<u32>>,
    /// Only samples on these CPUs, such as 0,2-3
    #[arg(short = 'C', long, value_name = "LIST", value_parser = list::cpus)]
    cpu: Option<String>,
    /// Only samples in these binaries
    #[arg(long, value_name = "LIST", value_parser = list::names)]
    dsos: Vec<List<String>>,
    /// Only samples in these functions
    #[arg(long, value_name = "LIST", value_parser = list::names)]
    symbols: Vec<List<String>>,
    /// Only this time: START,STOP in seconds, or 10%-25%
    #[arg(long, value_name = "SPAN")]
    time: Option<String>,
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Symbols")]
pub struct SymbolArgs {
    /// Look for binaries under this folder
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// Kernel symbols, as a copy of /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    /// The kernel's image, for its symbols, lines and code
    #[arg(long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
    /// The object that a BPF program was loaded from, for its inlined functions
    #[arg(long, value_name = "FILE")]
    bpf_object: Vec<PathBuf>,
    /// Demangle C++ and Rust names (the default)
    #[arg(long, overrides_with = "no_demangle")]
    demangle: bool,
    /// Show C++ and Rust names as they are in the binary
    #[arg(long)]
    no_demangle: bool,
    /// Show Python's own C functions among those of the program that it runs
    #[arg(long)]
    show_interpreter: bool,
}

impl SymbolArgs {
    pub fn options(&self) -> Options {
        let Self { symfs, kallsyms, vmlinux, bpf_object, no_demangle, .. } = self.clone();
        let search = SearchOptions { symfs, kallsyms, vmlinux, no_demangle };
        Options { search, bpf_objects: bpf_object, shows_interpreter: self.show_interpreter }
    }
}

impl FilterArgs {
    pub fn filter(&self, recording: &Recording) -> Result<Filter> {
        let cpus =
            self.cpu.as_deref().map(capture::sys::cpus::parse).transpose()?.unwrap_or_default();
        let has_cpu = |event: &analysis::Event| event.attr.samples(perfdata::attr::field::CPU);
        if !cpus.is_empty() && !recording.events().iter().any(has_cpu) {
            bail!("--cpu needs samples that name their CPU; record with --sample-cpu or -a");
        }
        if recording.has_waits() && self.time.as_ref().is_some_and(|time| time.contains('%')) {
            bail!(
                "--time with % would miss waits that began before the first sample; give seconds, as `script` shows them"
            );
        }
        let span = recording.about.header.features.sample_time;
        let names = |lists: &[List<String>]| NameList::new(lists.concat());
        let ids = |lists: &[List<u32>]| {
            NameList::new(lists.iter().flatten().map(u32::to_string).collect())
        };
        let times = self.time.as_ref().map(|time| TimeRanges::parse(text::trim(time), span));
        Ok(Filter {
            comms: names(&self.comms),
            pids: ids(&self.pid),
            tids: ids(&self.tid),
            cpus,
            dsos: names(&self.dsos),
            symbols: names(&self.symbols),
            times: times.transpose()?.unwrap_or_default(),
            ..Filter::default()
        })
    }
}

impl Args {
    pub fn path(&self) -> &Path {
        self.input.as_deref().unwrap_or_else(|| stdin::default_path())
    }

    pub fn open(&self) -> Result<(Replay, Filter)> {
        open(self.path(), &self.filter, &self.symbols)
    }
}

pub fn open(path: &Path, filter: &FilterArgs, symbols: &SymbolArgs) -> Result<(Replay, Filter)> {
    if path == Path::new("-") && std::io::stdin().is_terminal() {
        bail!(
            "standard input is a terminal; pipe `perfbee record -o -` into it, or name a file with -i"
        );
    }
    let replay = Replay::open(path, &symbols.options())?;
    let filter = filter.filter(&replay.recording())?;
    Ok((replay, filter))
}

/// Adds all of a replay to `profile`.
pub fn profile(mut replay: Replay, mut profile: Profile) -> Result<(Replay, Profile)> {
    run(&mut replay, |replay| profile.add_step(replay))?;
    require_match(&mut profile.filter, &replay.recording())?;
    Ok((replay, profile))
}

/// Warns of the names that no sample had, and fails if that leaves nothing to show.
pub fn require_match(filter: &mut Filter, recording: &Recording) -> Result<()> {
    filter.report_unmatched(recording);
    if filter.matched_nothing() {
        let causes = filter.unmatched().collect::<Vec<_>>().join(", and ");
        bail!("nothing passes the filters: {causes}; `perfbee report` shows what there is");
    }
    Ok(())
}

/// Calls `step` until it returns false, with a progress bar if that takes long. Fails if damage
/// left no sample.
pub fn run(replay: &mut Replay, mut step: impl FnMut(&mut Replay) -> bool) -> Result<()> {
    let mut progress = Progress::new();
    while step(replay) {
        progress.show(replay.progress());
    }
    refuse_if_damaged(&replay.recording())
}

/// An error if the recording gave no sample because it is damaged or cut.
pub fn refuse_if_damaged(recording: &Recording) -> Result<()> {
    const FATAL: [NoticeCode; 4] = [
        NoticeCode::Damaged,
        NoticeCode::Truncated,
        NoticeCode::Unclosed,
        NoticeCode::DamagedRecords,
    ];
    if recording.about.has_samples() {
        return Ok(());
    }
    match analysis::notices(recording).iter().find(|notice| FATAL.contains(&notice.code)) {
        Some(notice) => {
            let cause = notice.text.split("; ").next().unwrap_or_default();
            bail!("no sample can be read: {cause}; copy it again, or make a new one")
        }
        None => Ok(()),
    }
}

/// Prints notices on standard error.
pub fn tell(notices: &[Notice]) {
    for notice in notices {
        if notice.warning { output::warn(&notice.text) } else { output::note(&notice.text) }
    }
}

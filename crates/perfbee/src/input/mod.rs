//! The flags that every command that reads a recording shares.

mod filter;
mod progress;
mod stdin;
pub mod view;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use analysis::{Filter, Notice, NoticeCode, Options, Profile, Recording, Replay};
use anyhow::{Result, bail};
pub use filter::FilterArgs;
pub use progress::Progress;
use symbols::SearchOptions;

use crate::output;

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
        Options {
            search,
            bpf_objects: bpf_object,
            shows_interpreter: self.show_interpreter,
            needs_callers: false,
        }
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
    let options = Options { needs_callers: filter.parent.is_some(), ..symbols.options() };
    let mut replay = Replay::open(path, &options)?;
    if !filter.needs_survey(&replay.recording()) {
        let filter = filter.filter(&replay.recording(), None)?;
        return Ok((replay, filter));
    }
    if replay.progress().1.is_none() {
        bail!(
            "--min-span, --span-id, and --time with % of waits read a recording twice; save the \
             pipe to a file, and name that with -i"
        );
    }
    replay.keep_schedule();
    replay.set_leaves_only(true);
    run(&mut replay, |replay| replay.step(|_, _| ()))?;
    let filter = filter.filter(&replay.recording(), Some(replay.recording().about))?;
    drop(replay);
    Ok((Replay::open(path, &options)?, filter))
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

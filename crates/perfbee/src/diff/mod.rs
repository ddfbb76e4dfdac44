//! `perfbee diff`.

mod counts;

mod gate;
mod json;
mod run;
mod text;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use analysis::diff::{Change, Diff, Measure};
use analysis::function::FramePolicy;
use anyhow::{Result, bail, ensure};

use crate::destination::Destination;
use crate::export::selection;
use crate::values::quantity;
use crate::{input, output};

const EXAMPLE: &str = "\
Examples:
  perfbee diff before.data after.data
  perfbee diff before.data after.data --fail-above 5 --output change.svg
  perfbee diff --old old.1 old.2 old.3 --new new.1 new.2 new.3 --fail-above 10";

/// Tells a regression from a failure to compare (1) and from a bad command line (2).
pub const REGRESSED: u8 = 3;

/// Show what changed between old and new recordings, by function and by source line
#[derive(clap::Args)]
// In `perf diff`, -C means threads and not CPUs.
#[command(
    after_help = EXAMPLE,
    mut_arg("cpu", |flag| flag.short(None)),
    mut_arg("comms", |flag| flag.short('C')),
    mut_arg("dsos", |flag| flag.short('d')),
    mut_arg("symbols", |flag| flag.short('S')),
)]
pub struct Args {
    /// The recording from before the change
    #[arg(requires = "new", default_value = "perf.data.old")]
    old: PathBuf,
    /// The recording from after it
    #[arg(default_value = "perf.data")]
    new: PathBuf,
    /// Several recordings from before the change, whose spread tells the noise
    #[arg(long = "old", value_name = "FILE", num_args = 1.., requires = "new_files")]
    #[arg(conflicts_with_all = ["old", "new"])]
    old_files: Vec<PathBuf>,
    /// Several recordings from after it
    #[arg(long = "new", value_name = "FILE", num_args = 1.., requires = "old_files")]
    #[arg(conflicts_with_all = ["old", "new"])]
    new_files: Vec<PathBuf>,
    /// What to write [default: by the output's extension, else text]
    #[arg(long)]
    format: Option<Format>,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Where to write
    #[arg(long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// Compare whole costs instead of shares, for runs that did the same work
    #[arg(long)]
    absolute: bool,
    /// Compare costs, and exit with 3 if any grew beyond noise, by more than this percentage of
    /// the old total or of a BPF program's time per run
    #[arg(long, value_name = "PERCENT", value_parser = percentage, allow_negative_numbers = true)]
    fail_above: Option<f64>,
    /// In text, leave out rows within noise that cost less than this
    #[arg(long, value_name = "PERCENT", value_parser = percentage, default_value = "1")]
    percent_limit: f64,
    /// Charge real functions, and not those that were inlined into BPF programs
    #[arg(long)]
    no_inline: bool,
    /// Accepted as in perf: perfbee reads a file whoever owns it
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    selection: selection::Args,
    #[command(flatten)]
    filter: input::FilterArgs,
    #[command(flatten)]
    symbols: input::SymbolArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// A differential flame graph
    Svg,
}

pub fn percentage(text: &str) -> Result<f64, &'static str> {
    quantity::percent(text).ok_or("give a percentage of 0 or more")
}

impl Args {
    /// The old recordings, and the new ones.
    fn paths(&self) -> [Vec<&Path>; 2] {
        [(&self.old, &self.old_files), (&self.new, &self.new_files)].map(|(one, several)| {
            let paths = if several.is_empty() { std::slice::from_ref(one) } else { several };
            paths.iter().map(PathBuf::as_path).collect()
        })
    }

    fn measure(&self) -> Measure {
        match self.fail_above {
            _ if self.absolute => Measure::Totals,
            Some(_) => Measure::Costs,
            None => Measure::Shares,
        }
    }

    fn format(&self) -> Result<Format> {
        let extension = self.output.extension().and_then(|extension| extension.to_str());
        Ok(match (self.format, extension) {
            (Some(format), _) => format,
            _ if self.json => Format::Json,
            (None, Some("json")) => Format::Json,
            (None, Some("svg")) => Format::Svg,
            (None, Some("html")) => {
                bail!("the differential flame graph is SVG: name the output .svg")
            }
            _ => Format::Text,
        })
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let format = args.format()?;
    let paths = args.paths();
    let all_paths = paths.concat();
    let destination = Destination::new(&args.output, &all_paths)?;
    paths.iter().try_for_each(|side| check_files(side))?;
    let (mut sides, mut differences) = ([Vec::new(), Vec::new()], Vec::new());
    for (side, paths) in paths.iter().enumerate() {
        for &path in paths {
            let run = run::read(path, &args)?;
            if let Some(first) = sides[0].first() {
                let mut found = run::check_comparable([(all_paths[0], first), (path, &run)])?;
                found.retain(|notice| !differences.contains(notice));
                differences.extend(found);
            }
            sides[side].push(run);
        }
    }
    let mut diff = Diff::new(
        &mut sides,
        args.measure(),
        FramePolicy::default().with_flags(false, args.no_inline),
    );
    diff.notices.extend(differences);
    let runs = || all_paths.iter().copied().zip(sides.iter().flatten());
    let mut told = [diff.notices.clone(), run::notices(runs(), run::told)].concat();
    diff.notices.extend(match format {
        Format::Json => run::notices(runs(), |run| analysis::notices(&run.recording())),
        Format::Text | Format::Svg => run::notices(runs(), run::told),
    });
    if args.fail_above.is_some() {
        gate::check_counted(&diff)?;
    }
    let whole = counts::Whole::of(&diff, sides[0].len());
    let gate = args.fail_above.and_then(|limit| gate::judge(&diff, limit, whole));
    diff.notices.extend(gate.clone());
    told.extend(gate.clone());
    diff.notices.sort_by_key(|notice| !notice.warning);
    told.sort_by_key(|notice| !notice.warning);

    let written = destination.write(|out| match format {
        Format::Text => {
            // A terminal shows them after the tables.
            if !destination.is_terminal() {
                output::write_warnings(out, &diff.notices)?;
            }
            text::write(&diff, &args, &sides, out)
        }
        Format::Json => json::write(&diff, &args, &sides[1][0].selection, out),
        Format::Svg => {
            let title = paths.each_ref().map(|side| names(side)).join(" → ");
            export::svg::write_difference(&sides, &diff, &title, out)
        }
    });
    input::tell(&told);
    if gate.is_some_and(|notice| notice.code == analysis::NoticeCode::DiffRegression) {
        // A reader that closes the pipe early must not hide a regression.
        if let Err(error) = written {
            output::fail(&error);
        }
        return Ok(ExitCode::from(REGRESSED));
    }
    written.map(|()| ExitCode::SUCCESS)
}

fn check_files(side: &[&Path]) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    for &path in side {
        ensure!(
            path == Path::new("-") || path.try_exists().unwrap_or(true),
            "cannot read {}: there is no such file; name two recordings, the old one first, or \
             several after --old and --new",
            path.display()
        );
        ensure!(
            seen.insert(path.canonicalize().unwrap_or_else(|_| path.into())),
            "{} is named twice on one side, which would hide the noise; name each recording once",
            path.display()
        );
    }
    Ok(())
}

fn names(paths: &[&Path]) -> String {
    paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

fn verdict(change: &Change) -> &'static str {
    match change.delta > 0.0 {
        _ if change.is_noise() => "noise",
        true => "grew",
        false => "shrank",
    }
}

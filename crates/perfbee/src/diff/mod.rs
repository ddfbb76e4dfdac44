//! `perfbee diff`.

mod json;
mod run;
mod text;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use analysis::Notice;
use analysis::diff::{Change, Diff};
use anyhow::{Result, bail, ensure};

use self::run::Run;
use crate::export::destination::Destination;
use crate::export::selection;
use crate::{input, output};

const EXAMPLE: &str = "\
Examples:
  perfbee diff before.data after.data
  perfbee diff before.data after.data --fail-above 5 --output change.svg";

/// Tells a regression from a failure to compare (1) and from a bad command line (2).
const REGRESSED: u8 = 3;
/// The code of the notice that comes with it.
const REGRESSION: &str = "diff-regression";

/// Show what changed between two recordings, by function and by source line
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
    /// What to write [default: by the output's extension, else text]
    #[arg(long)]
    format: Option<Format>,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Where to write
    #[arg(long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// Compare costs instead of shares, for two runs that did the same work
    #[arg(long)]
    absolute: bool,
    /// Exit with 3 if anything grew beyond noise, by more than this percentage of the profile
    #[arg(long, value_name = "PERCENT", value_parser = percentage, allow_negative_numbers = true)]
    fail_above: Option<f64>,
    /// In text, leave out rows within noise that cost less than this
    #[arg(long, value_name = "PERCENT", value_parser = percentage, default_value = "1")]
    percent_limit: f64,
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

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or("give a percentage of 0 or more")
}

impl Args {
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
    let destination = Destination::new(&args.output, &[&args.old, &args.new])?;
    for path in [&args.old, &args.new] {
        ensure!(
            path == Path::new("-") || path.try_exists().unwrap_or(true),
            "cannot read {}: there is no such file; name two recordings, the old one first",
            path.display()
        );
    }
    let (mut old, mut new) = (Run::read(&args.old, &args)?, Run::read(&args.new, &args)?);
    let differences = old.check_comparable(&new)?;
    let mut diff = Diff::new(old.tally(), new.tally(), args.absolute);
    diff.notices.extend(differences.into_iter().chain(old.notices(&mut new)));
    let gate = args.fail_above.and_then(|limit| gate(&diff, limit));
    diff.notices.extend(gate.clone());
    diff.notices.sort_by_key(|notice| !notice.warning);

    let written = destination.write(|out| match format {
        Format::Text => {
            // A terminal shows them after the tables.
            if !destination.is_terminal() {
                output::write_warnings(out, &diff.notices)?;
            }
            text::write(&diff, &args, [&old.table, &new.table], out)
        }
        Format::Json => json::write(&diff, &args, &new.table, out),
        Format::Svg => {
            let title = format!("{} → {}", args.old.display(), args.new.display());
            export::svg::write_difference(
                [old.side(), new.side()],
                diff.judge,
                &title,
                &diff.notices,
                out,
            )
        }
    });
    input::tell(&diff.notices);
    if gate.is_some_and(|notice| notice.code == REGRESSION) {
        // A reader that closes the pipe early must not hide a regression.
        if let Err(error) = written {
            output::fail(&error);
        }
        return Ok(ExitCode::from(REGRESSED));
    }
    written.map(|()| ExitCode::SUCCESS)
}

/// The largest growth above the limit. One beyond noise comes before one that may be chance.
fn gate(diff: &Diff, limit: f64) -> Option<Notice> {
    let above = changes(diff).filter(|(_, change)| change.delta > limit);
    let (name, change) = above.max_by(|(_, a), (_, b)| {
        b.is_noise().cmp(&a.is_noise()).then(a.delta.total_cmp(&b.delta))
    })?;
    let text =
        format!("{name} grew by {:.2}% of the profile, above the limit of {limit}%", change.delta);
    Some(match change.is_noise() {
        false => Notice::warning(REGRESSION, text),
        true => Notice::warning(
            "diff-inconclusive",
            format!("{text} but within the noise of ±{:.2}; more samples may tell", change.noise),
        ),
    })
}

/// What the gate looks at. Lines come last, so that they win a tie: they say the most.
fn changes(diff: &Diff) -> impl Iterator<Item = (String, Change)> {
    let total = ("the total".to_owned(), diff.judge.change(diff.totals[0], diff.totals[1]));
    let programs = diff.programs.iter().map(|entry| (entry.what.to_string(), entry.change));
    let functions = diff.functions.iter().map(|entry| (entry.what.symbol.clone(), entry.change));
    let lines = diff.lines.iter().filter(|entry| !entry.what.is_guess);
    let lines = lines.map(|entry| (text::place(&entry.what), entry.change));
    [total].into_iter().chain(programs).chain(functions).chain(lines)
}

fn verdict(change: &Change) -> &'static str {
    match change.delta > 0.0 {
        _ if change.is_noise() => "noise",
        true => "grew",
        false => "shrank",
    }
}

//! `perfbee export`.

mod format;
mod gzip;
mod page;
pub mod selection;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use analysis::path::Lanes;
use analysis::slices::Slicer;
use analysis::timeline::Timeline;
use analysis::{Profile, Selected, Shown};
use anyhow::{Result, bail};
use export::html::Page;

use self::format::{FORMATS, Format, Writer};
use self::gzip::gzip;
use crate::destination::Destination;
use crate::{input, output};

const EXAMPLE: &str = "\
Examples:
  perfbee export -o profile.html
  perfbee export --view off-cpu --comms nginx -o waits.svg
  perfbee export --format pprof -i perf.data -o profile.pb.gz";

/// Write a recording as a flame graph, or for another tool
#[derive(clap::Args)]
#[command(
    after_help = EXAMPLE,
    mut_arg("comms", |flag| flag.short('c')),
    mut_arg("dsos", |flag| flag.short('d')),
    mut_arg("symbols", |flag| flag.short('S')),
    mut_arg("vmlinux", |flag| flag.short('k')),
)]
pub struct Args {
    /// What to write [default: by the output's extension, else html]
    #[arg(long)]
    format: Option<Format>,
    /// Where to write; `-` is standard output [default: perf.html and so on; for folded, -]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Read debug information, for the inlined functions and lines of native code
    #[arg(long, overrides_with = "no_inline")]
    inline: bool,
    /// Show only real functions [default: inlined ones of BPF programs; for pprof, all]
    #[arg(long)]
    no_inline: bool,
    /// Leave the text of source files out of the page
    #[arg(long)]
    no_source: bool,
    /// For pprof: merge threads and addresses, and fit the default limits of Pyroscope
    #[arg(long)]
    compact: bool,
    #[command(flatten)]
    choice: selection::Args,
    #[command(flatten)]
    input: input::Args,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let format = match (args.format, &args.output) {
        (Some(format), _) => format,
        (None, Some(path)) => Format::of(path)?,
        (None, None) => FORMATS[0],
    };
    let path = args.output.as_deref().unwrap_or(Path::new(format.default_output));
    let destination = Destination::new(path, &[args.input.path()])?;
    let policy = format.policy.with_flags(args.inline, args.no_inline);
    let Some(writer) = (if args.compact { format.compact } else { Some(format.writer) }) else {
        let names = format::names(|it| it.compact.is_some());
        bail!("--compact is only for {names}; add --format {names}");
    };
    if format.is_binary && destination.is_terminal() {
        bail!("{} is binary, and standard output is a terminal; name a file with -o", format.name);
    }

    let (mut replay, filter) = args.input.open()?;
    let (mut profile, mut timeline) = (Profile::new(filter), Timeline::default());
    let (mut slicer, mut source_note) = (Slicer::default(), None);
    args.choice.views.prepare(&mut profile);
    if matches!(writer, Writer::Tree(_)) {
        replay.merge_unmapped();
    }
    if matches!(writer, Writer::Lanes(_) | Writer::Page) {
        profile.keep_moments();
    }
    if matches!(writer, Writer::Page) {
        replay.keep_schedule();
    }
    input::run(&mut replay, |replay| match writer {
        Writer::Timeline(_) => timeline.add_step(&mut profile, replay),
        Writer::Page => replay.step(|recording, it| slicer.add(&mut profile, recording, it)),
        Writer::Tree(_) | Writer::Stacks(_) | Writer::Coverage | Writer::Lanes(_) => {
            profile.add_step(replay)
        }
    })?;
    let recording = &replay.recording();
    input::require_match(&mut profile.filter, recording)?;
    let mut shown = None;
    match writer {
        Writer::Page => {
            let slices = slicer.finish(recording, &profile);
            let mut page = Page::new(recording, (&profile, &slices), policy, !args.no_source);
            page::add_views(&mut page, &args.choice, recording, &profile, policy)?;
            source_note = page::source_note(&page);
            destination.write(|out| page.write(out))
        }
        Writer::Tree(write) | Writer::Stacks(write) => {
            let selection = &args.choice.apply(recording, &mut profile)?;
            let selected = &Selected { recording, profile: &profile, selection, policy };
            shown = Some(Shown::of_stacks(selected));
            destination.write(|out| write(selected, out))
        }
        Writer::Coverage => {
            let files = analysis::coverage::gather(recording, &profile)?;
            destination.write(|out| export::lcov::write(&files, out))
        }
        Writer::Lanes(write) => {
            let lanes = Lanes::new(recording, &profile)?;
            destination.write(|out| write(&lanes, &profile, out))
        }
        Writer::Timeline(write) => {
            let selection = &args.choice.apply(recording, &mut profile)?;
            let selected = &Selected { recording, profile: &profile, selection, policy };
            shown = Some(Shown::of_stacks(selected));
            destination.write(|out| match path.extension().is_some_and(|it| it == "gz") {
                true => gzip(out, |out| write(selected, timeline, out)),
                false => write(selected, timeline, out),
            })
        }
    }?;
    input::tell(
        &shown.unwrap_or_else(|| Shown::of_profile(recording, &profile)).notices(recording),
    );
    match (args.output.is_none() && path != Path::new("-"), source_note) {
        (true, Some(note)) => {
            output::status(format_args!("wrote {}, which {note}", path.display()))
        }
        (true, None) => output::status(format_args!("wrote {}", path.display())),
        (false, Some(note)) => output::status(format_args!("the page {note}")),
        (false, None) => {}
    }
    Ok(ExitCode::SUCCESS)
}

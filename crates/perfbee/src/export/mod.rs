//! `perfbee export`.

mod format;
mod gzip;
pub mod selection;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use analysis::function::FramePolicy;
use analysis::timeline::Timeline;
use analysis::waits::View;
use analysis::{Profile, Recording, Selected};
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
    args.choice.views.prepare(&mut profile);
    if matches!(writer, Writer::Tree(_)) {
        replay.merge_unmapped();
    }
    input::run(&mut replay, |replay| match writer {
        Writer::Timeline(_) => timeline.add_step(&mut profile, replay),
        Writer::Tree(_) | Writer::Stacks(_) | Writer::Page => profile.add_step(replay),
    })?;
    let recording = &replay.recording();
    input::require_match(&mut profile.filter, recording)?;
    match writer {
        Writer::Page => {
            let page = page(&args.choice, recording, &profile, policy)?;
            destination.write(|out| page.write(recording, out))
        }
        Writer::Tree(write) | Writer::Stacks(write) => {
            let selection = &args.choice.apply(recording, &mut profile)?;
            destination.write(|out| {
                write(&Selected { recording, profile: &profile, selection, policy }, out)
            })
        }
        Writer::Timeline(write) => {
            let selection = &args.choice.apply(recording, &mut profile)?;
            let selected = &Selected { recording, profile: &profile, selection, policy };
            destination.write(|out| match path.extension().is_some_and(|it| it == "gz") {
                true => gzip(out, |out| write(selected, timeline, out)),
                false => write(selected, timeline, out),
            })
        }
    }?;
    input::tell(&analysis::notices(recording));
    if args.output.is_none() && path != Path::new("-") {
        output::note(format_args!("wrote {}", path.display()));
    }
    Ok(ExitCode::SUCCESS)
}

/// A page holds every view and every event, and opens with the one that was asked for.
fn page(
    choice: &selection::Args,
    recording: &Recording,
    profile: &Profile,
    policy: FramePolicy,
) -> Result<Page> {
    let first_view = choice.view(recording);
    let first_event =
        first_view.is_none().then(|| choice.event_selection(recording, profile)).transpose()?;
    let (mut page, mut events) = (Page::default(), choice.sampled_events(recording, profile));
    for view in [View::Cpu, View::OffCpu, View::Wall] {
        let is_first = first_view == Some(view);
        if !is_first && !recording.has_waits() {
            continue;
        }
        // A view rescales the profile's rows.
        let mut profile = profile.clone();
        let selection = match view.apply(recording, &mut profile) {
            Ok(selection) => selection,
            Err(error) if is_first => return Err(error.into()),
            Err(_) => continue,
        };
        if is_first {
            selection::require_cost(&profile, &selection)?;
        }
        page.add(
            &Selected { recording, profile: &profile, selection: &selection, policy },
            is_first,
        );
        events.retain(|event| first_view.is_none() || !selection.events.contains(&event.events[0]));
    }
    for selection in &events {
        page.add(
            &Selected { recording, profile, selection, policy },
            first_event.as_ref() == Some(selection),
        );
    }
    Ok(page)
}

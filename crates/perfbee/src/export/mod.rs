//! `perfbee export`.

mod gzip;
pub mod selection;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use analysis::waits::View;
use analysis::{Profile, Recording};
use anyhow::{Context, Result, bail};
use export::Options;
use export::firefox::Timeline;
use export::html::Page;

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
    /// Read no debug information (the default, except for pprof)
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

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One page with a flame graph and the source of BPF programs (.html)
    Html,
    /// One line for each stack (.folded, .collapsed, .txt)
    Folded,
    /// A flame graph as a picture (.svg)
    Svg,
    /// For `go tool pprof`, Parca and Pyroscope (.pb.gz, .pprof)
    Pprof,
    /// For the Firefox Profiler and `samply load` (.json, .json.gz)
    Firefox,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        const ENDINGS: [(&[&str], Format); 5] = [
            (&[".html", ".htm"], Format::Html),
            (&[".folded", ".collapsed", ".txt"], Format::Folded),
            (&[".svg"], Format::Svg),
            (&[".pb.gz", ".pprof", ".pprof.gz"], Format::Pprof),
            (&[".json", ".json.gz"], Format::Firefox),
        ];
        let name = path.to_string_lossy().to_lowercase();
        let found =
            ENDINGS.iter().find(|(endings, _)| endings.iter().any(|end| name.ends_with(end)));
        found.map(|&(_, format)| format).with_context(|| {
            format!(
                "the name {} says no format: add --format html, folded, svg, pprof or firefox",
                path.display()
            )
        })
    }

    fn default_output(self) -> &'static Path {
        Path::new(match self {
            Self::Html => "perf.html",
            Self::Folded => "-",
            Self::Svg => "perf.svg",
            Self::Pprof => "perf.pb.gz",
            Self::Firefox => "perf.json.gz",
        })
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let format = match (args.format, &args.output) {
        (Some(format), _) => format,
        (None, Some(path)) => Format::of(path)?,
        (None, None) => Format::Html,
    };
    let path = args.output.as_deref().unwrap_or(format.default_output());
    let destination = Destination::new(path, &[args.input.path()])?;
    let options = Options { inline: args.inline || (format == Format::Pprof && !args.no_inline) };
    if args.compact && format != Format::Pprof {
        bail!("--compact is only for pprof; add --format pprof");
    }
    if format == Format::Pprof && destination.is_terminal() {
        bail!("pprof is binary, and standard output is a terminal; name a file with -o");
    }

    let (mut replay, filter) = args.input.open()?;
    let (mut profile, mut timeline) = (Profile::new(filter), Timeline::default());
    args.choice.views.prepare(&mut profile);
    if matches!(format, Format::Folded | Format::Svg) {
        replay.merge_unmapped();
    }
    input::run(&mut replay, |replay| match format {
        Format::Firefox => replay.step(|recording, sample| {
            if let Some(row) = profile.add(recording, sample) {
                timeline.add(recording, sample, &row);
            }
        }),
        _ => profile.add_step(replay),
    })?;
    let recording = &replay.recording();
    input::require_match(&mut profile.filter, recording)?;
    let mut selection = || args.choice.apply(recording, &mut profile);
    match format {
        Format::Html => {
            let page = page(&args.choice, recording, &profile, options)?;
            destination.write(|out| page.write(recording, out))
        }
        Format::Folded => {
            let selection = selection()?;
            destination
                .write(|out| export::folded::write(recording, &profile, &selection, options, out))
        }
        Format::Svg => {
            let selection = selection()?;
            destination
                .write(|out| export::svg::write(recording, &profile, &selection, options, out))
        }
        Format::Pprof => {
            let selection = selection()?;
            let write =
                if args.compact { export::pprof::write_compact } else { export::pprof::write };
            destination.write(|out| write(recording, &profile, &selection, None, options, out))
        }
        Format::Firefox => {
            let selection = selection()?;
            destination.write(|out| {
                if path.extension().is_some_and(|extension| extension == "gz") {
                    gzip(out, |out| timeline.write(recording, &profile, &selection, options, out))
                } else {
                    timeline.write(recording, &profile, &selection, options, out)
                }
            })
        }
    }?;
    input::tell(&analysis::notices(recording));
    if args.output.is_none() && format != Format::Folded {
        output::note(format_args!("wrote {}", path.display()));
    }
    Ok(ExitCode::SUCCESS)
}

/// A page holds every view and every event, and opens with the one that was asked for.
fn page(
    choice: &selection::Args,
    recording: &Recording,
    profile: &Profile,
    options: Options,
) -> Result<Page> {
    let first_view = choice.view(recording);
    let first_event =
        first_view.is_none().then(|| choice.event_selection(recording, profile)).transpose()?;
    let (mut page, mut events) = (Page::new(options), choice.sampled_events(recording, profile));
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
        page.add(recording, &profile, &selection, is_first);
        events.retain(|event| first_view.is_none() || !selection.events.contains(&event.events[0]));
    }
    for selection in &events {
        page.add(recording, profile, selection, first_event.as_ref() == Some(selection));
    }
    Ok(page)
}

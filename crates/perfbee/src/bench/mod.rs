//! `perfbee bench`.

mod dump;
mod outcome;

mod json;
mod profile;
mod subjects;
mod text;

mod count;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use analysis::{Notice, NoticeCode};
use anyhow::{Result, ensure};
use capture::bench::{Bench, Socket, Tally};
use outcome::Outcome;
use profile::Recordings;
use serde_json::Value;

use crate::values::quantity;
use crate::{diff, input, object_flags, output};

const EXAMPLE: &str = "\
Examples:
  perfbee bench filter.bpf.o --pcap traffic.pcap
  perfbee bench filter.bpf.o --pcap traffic.pcap --set port=53 --maps rules.json -o perf.data
  perfbee bench old.bpf.o new.bpf.o --pcap traffic.pcap --fail-above 5";

/// Time an XDP, tc or socket-filter program on captured packets, or compare two
#[derive(clap::Args)]
#[command(after_help = EXAMPLE, args_override_self = true)]
pub struct Args {
    /// The BPF object file, or an old one and a new one
    #[arg(value_name = "OBJECT", required = true)]
    objects: Vec<PathBuf>,
    /// The packets, as pcap or pcapng; `-` is standard input
    #[arg(long, value_name = "FILE")]
    pcap: PathBuf,
    #[command(flatten)]
    object: object_flags::Args,
    /// Fill maps from what `bpftool map dump` wrote
    #[arg(long, value_name = "[NAME=]FILE")]
    maps: Vec<PathBuf>,
    /// The header that a socket filter's packets start with [default: ethernet]
    #[arg(long, value_name = "HEADER")]
    socket: Option<Header>,
    /// How long to measure, at the least
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration)]
    duration: Duration,
    /// Count the instructions and lines of one pass exactly, and measure no time
    #[arg(long, conflicts_with = "duration")]
    count: bool,
    /// Exit with 3 if the new object is slower by more than this percentage, beyond noise
    #[arg(long, value_name = "PERCENT", value_parser = diff::percentage, allow_negative_numbers = true)]
    fail_above: Option<f64>,
    /// Keep the recording of the program's samples. That of an old object becomes FILE.old
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Header {
    Ethernet,
    Ip,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let time = quantity::duration(text, quantity::SECOND).filter(|&time| time <= quantity::HOUR);
    time.ok_or("expected a time of up to an hour, such as 5 (seconds) or 200ms")
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(args.objects.len() <= 2, "name one object, or an old one and a new one");
    ensure!(
        args.fail_above.is_none() || args.objects.len() == 2,
        "--fail-above compares two objects; name the old one, and then the new one"
    );
    let inputs = args.objects.iter().chain([&args.pcap]).chain(&args.maps);
    let inputs: Vec<&Path> = inputs.map(PathBuf::as_path).collect();
    let destination =
        args.output.as_deref().map(|it| profile::destination(it, &inputs)).transpose()?;
    let subjects = subjects::open(&args.objects, &args.object, &args.maps)?;
    let socket = args.socket.map(|header| match header {
        Header::Ethernet => Socket::Ethernet,
        Header::Ip => Socket::Ip,
    });
    let mut bench = Bench::new(subjects, &args.pcap, socket)?;
    if args.count {
        let (mut counted, recordings) = count::run(bench, &args.pcap)?;
        destination.iter().try_for_each(|destination| recordings.save(destination))?;
        args.fail_above.into_iter().for_each(|limit| counted.judge(limit));
        let document = args.json.then(|| counted.document());
        return finish(&counted.notices, document, |out| counted.write(out));
    }

    let is_clear = |tallies: &[&Tally]| match (args.fail_above, outcome::change(tallies)) {
        (Some(limit), Some(change)) => !change.contains(limit),
        _ => true,
    };
    let differences = bench.measure(args.duration, is_clear)?;
    let mut outcome = Outcome::new(&bench, &args.pcap, differences);
    let wants_samples = !args.duration.is_zero() || destination.is_some();
    let recordings = wants_samples.then(|| Recordings::take(&mut bench, args.duration));
    drop(bench);
    match (recordings, &destination) {
        (None, _) => {}
        (Some(Ok(recordings)), _) => {
            recordings.add_lines(&mut outcome)?;
            destination.iter().try_for_each(|destination| recordings.save(destination))?;
        }
        (Some(Err(error)), None) => outcome.lacks_lines(error),
        (Some(Err(error)), Some(_)) => return Err(error),
    }
    if let Some(limit) = args.fail_above {
        outcome.judge(limit);
    }
    outcome.notices.sort_by_key(|notice| !notice.warning);
    let document = args.json.then(|| json::document(&outcome));
    finish(&outcome.notices, document, |out| text::write(&outcome, out))
}

/// Prints the document if there is one, and else the tables.
fn finish(
    notices: &[Notice],
    document: Option<Value>,
    tables: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<ExitCode> {
    let written = print(notices, document, tables);
    input::tell(notices);
    if notices.iter().any(|notice| notice.code == NoticeCode::DiffRegression) {
        // A reader that closes the pipe early must not hide a regression.
        if let Err(error) = written {
            output::fail(&error);
        }
        return Ok(ExitCode::from(diff::REGRESSED));
    }
    written.map(|()| ExitCode::SUCCESS)
}

fn print(
    notices: &[Notice],
    document: Option<Value>,
    tables: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let mut out = std::io::BufWriter::new(output::stdout()?);
    if let Some(document) = document {
        output::write_json(&mut out, &document)?;
        writeln!(out)?;
    } else {
        // A terminal shows them after the tables.
        if !output::stdout_may_be_seen() {
            output::write_warnings(&mut out, notices)?;
        }
        tables(&mut out)?;
    }
    Ok(out.flush()?)
}

//! `perfbee verify`.

mod budget;
mod measure;

mod results;

mod command;
mod json;
mod objects;
mod text;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use budget::Budget;
use capture::target::Stdout;
use capture::verifier_log::SIZES;
use measure::Plan;
use results::Results;

use crate::destination::{Destination, shown};
use crate::values::quantity;
use crate::{exact_file, input, object_flags, output};

const EXAMPLE: &str = "\
Examples:
  perfbee verify filter.bpf.o
  perfbee verify --budget 50% -o v.data -- ./my-loader
  perfbee report -i v.data --stdio --no-children -g none --sort srcline";

/// As in `diff`, it tells a verdict from a failure to verify (1) and from a bad command line (2).
const REJECTED: u8 = 3;

/// Show which source lines use up the verifier's million instructions, or why it rejects a program
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// BPF object files, each of whose programs is loaded by itself
    #[arg(value_name = "OBJECT", required_unless_present = "command")]
    objects: Vec<PathBuf>,
    /// A command, whose loads are verified as it makes them
    #[arg(last = true, conflicts_with_all = ["objects", "programs", "settings"])]
    command: Vec<OsString>,
    #[command(flatten)]
    object: object_flags::Args,
    /// Exit with 3 if a program walks more than N instructions, or N% of the limit
    #[arg(long, value_name = "N", value_parser = Budget::parse)]
    budget: Option<Budget>,
    /// Keep a recording for report, annotate, diff and export. An earlier file becomes FILE.old
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print one JSON object. A command's output then goes to standard error
    #[arg(long)]
    json: bool,
    /// How many lines each list has. With 0 and no -o, it needs no log and is many times faster
    #[arg(long, value_name = "N", default_value = "10")]
    lines: usize,
    /// The object that a command loads, for its inlined functions
    #[arg(long, value_name = "FILE")]
    bpf_object: Vec<PathBuf>,
    /// The most log to read of one program, which is also the most that kernels write
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = log_size)]
    log_size: usize,
    /// Print libbpf's log
    #[arg(short, long)]
    verbose: bool,
}

fn log_size(text: &str) -> Result<usize, &'static str> {
    let size = quantity::bytes(text, 1).filter(|size| (1 << 10..=1 << 30).contains(size));
    Ok(size.ok_or("expected a size from 1K to 1G")?.min(*SIZES.end()))
}

pub fn run(args: Args) -> Result<ExitCode> {
    capture::sys::set_verbose(args.verbose);
    let destination = args.output.as_deref().map(|path| destination(path, &args)).transpose()?;
    let records_to_stdout = destination.as_ref().is_some_and(Destination::is_stdout);
    symbols::bpf::BpfImages::new(&args.bpf_object)?;

    let plan =
        Plan { log_size: args.log_size, wants_lines: args.lines > 0 || destination.is_some() };
    let (mut results, mut status) = (Results::new(args.budget), ExitCode::SUCCESS);
    if args.command.is_empty() {
        let files = args.object.open(&args.objects)?;
        objects::verify(&files, args.object.choose(&files)?, plan, &mut results)?;
        if !results.unverified.is_empty() {
            status = ExitCode::FAILURE;
        }
    } else {
        let stdout =
            if args.json || records_to_stdout { Stdout::ToStderr } else { Stdout::Inherit };
        status = command::verify(&args.command, stdout, plan, &mut results)?.into();
    }
    results.complete(&[&args.objects[..], &args.bpf_object].concat());

    let tables = Path::new(if records_to_stdout { "/dev/stderr" } else { "-" });
    let printed = Destination::new(tables, &[])?.write(|out| {
        match args.json {
            true => json::write(&results, args.lines, out),
            false => text::write(&results, args.lines, out),
        }?;
        out.flush()
    });
    input::tell(&results.notices);
    let saved = destination.zip(args.output).map(|(destination, path)| {
        exact_file::save(&results.recording, None, &destination, &path)
            .map(|_| output::status(format!("wrote the recording to {}", shown(&path))))
    });
    // A reader that closes the pipe early must not hide a verdict.
    let failures = [Some(printed), saved].into_iter().flatten().filter_map(Result::err);
    let failures: Vec<_> = failures.map(|error| output::fail(&error)).collect();
    let mut verified = results.verified.iter();
    Ok(match verified.any(|it| it.measured.rejection.is_some() || it.is_over_budget()) {
        true => REJECTED.into(),
        false if failures.contains(&ExitCode::FAILURE) => ExitCode::FAILURE,
        false => status,
    })
}

fn destination(path: &Path, args: &Args) -> Result<Destination> {
    let is_output = |object: &PathBuf| {
        object.canonicalize().is_ok_and(|object| path.canonicalize().is_ok_and(|it| it == object))
    };
    ensure!(
        !args.objects.iter().chain(&args.bpf_object).any(is_output),
        "cannot write {}: it is an object being read",
        shown(path)
    );
    let destination = Destination::of_recording(path)?;
    exact_file::check(&destination).map(|()| destination)
}

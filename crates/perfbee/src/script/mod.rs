//! `perfbee script`: every sample, in perf's layout or as JSON.

mod fields;
mod frames;
mod json;
mod text;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use analysis::{Filter, Notice, NoticeCode, Recording, Sample, Samples, Shown};
use anyhow::{Context, Result, bail};
use fields::Choice;

use crate::input;
use crate::values::{list, quantity};

const EXAMPLE: &str = "\
Example:
  perfbee script -F comm,time,ip,sym,srcline
  perfbee script --json | jq -r '.stack[0].symbol'";

const CANNOT_WRITE: &str = "cannot write the output";

/// Print every sample of a recording
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
#[command(mut_arg("comms", |arg| arg.short('c')), mut_arg("dsos", |arg| arg.short('d')))]
#[command(mut_arg("symbols", |arg| arg.short('S')), mut_arg("vmlinux", |arg| arg.short('k')))]
pub struct Args {
    /// The fields to print: comm, pid, tid, cpu, time, event, period, trace, addr, weight, cgroup,
    /// ip, sym, symoff, dso, srcline. +FIELD and -FIELD change the default
    #[arg(short = 'F', long, value_name = "LIST", allow_hyphen_values = true, value_parser = list::joined)]
    fields: Vec<String>,
    /// Print the sampled address without its callers
    #[arg(short = 'G', long)]
    hide_call_graph: bool,
    /// Print at most this many frames of each stack
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,
    /// Only waits at least this long: ms, or 50us, 2s
    #[arg(long, value_name = "TIME", value_parser = quantity::wait)]
    min_wait: Option<Duration>,
    /// Print times from the first sample that is printed
    #[arg(long, conflicts_with = "json")]
    reltime: bool,
    /// Print times with nanoseconds
    #[arg(long)]
    ns: bool,
    /// Print inlined functions as frames (the default)
    #[arg(long, overrides_with = "no_inline")]
    inline: bool,
    /// Print only real functions, which is faster
    #[arg(long)]
    no_inline: bool,
    /// Print source files with their folders
    #[arg(long)]
    full_source_path: bool,
    /// Print the recording's header first
    #[arg(long, conflicts_with = "json")]
    header: bool,
    /// Print only the recording's header
    #[arg(long, conflicts_with = "json")]
    header_only: bool,
    /// Accepted as in perf: every warning is shown anyway
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// Print one JSON object a sample, with every field
    #[arg(long, conflicts_with_all = ["fields", "ns"])]
    json: bool,
    #[command(flatten)]
    input: input::Args,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let choice = Choice::parse(&args.fields)?;
    let (mut replay, mut filter) = args.input.open()?;
    choice.check(replay.recording().events())?;
    if args.min_wait.is_some() && !replay.recording().has_waits() {
        bail!("--min-wait needs waits; record with --off-cpu");
    }
    replay.set_leaves_only(args.hide_call_graph);
    replay.merge_unmapped();

    let mut stdout = crate::output::stdout()?;
    if args.header || args.header_only {
        let mut header = Vec::new();
        crate::report::write_header(&mut header, &replay.recording())?;
        stdout.write_all(&header).context(CANNOT_WRITE)?;
    }
    if args.header_only {
        return Ok(ExitCode::SUCCESS);
    }
    let mut progress = (!crate::output::stdout_may_be_seen()).then(input::Progress::new);
    let mut last_line = args.json.then(json::LastLine::default);
    let is_live_json = args.json && replay.progress().1.is_none();
    let timeout = if is_live_json { json::LONGEST_HOLD } else { Duration::MAX };
    let (mut workers, mut written, mut more, mut has_printed) =
        (Vec::<Worker>::new(), Ok(()), true, false);
    while more {
        let mut write = |text: Vec<u8>| {
            has_printed |= !text.is_empty();
            if written.is_ok() && !text.is_empty() {
                written = match &mut last_line {
                    Some(last_line) => last_line.write(&text, &mut stdout),
                    None => stdout.write_all(&text),
                };
            }
        };
        let new = || Worker::new(&args, &choice, &filter);
        if args.reltime {
            // Only a worker that sees every sample knows which is the first.
            workers.resize_with(1, new);
            let mut text = Vec::new();
            more = replay.step(|recording, it| workers[0].print_one(recording, it, &mut text));
            write(text);
        } else {
            let workers = (&mut workers, new);
            more = replay.step_in_parallel(timeout, workers, Worker::print, |_, text| write(text));
        }
        std::mem::replace(&mut written, Ok(())).context(CANNOT_WRITE)?;
        if let Some(last_line) = last_line.as_mut().filter(|_| is_live_json && more) {
            last_line.release_if_idle(&mut stdout).context(CANNOT_WRITE)?;
        }
        progress.iter_mut().for_each(|progress| progress.show(replay.progress()));
    }
    drop(progress);

    let recording = replay.recording();
    input::refuse_if_damaged(&recording)?;
    workers.iter().for_each(|worker| filter.add_met(&worker.filter));
    filter.report_unmatched(&recording);
    if !has_printed && (!filter.is_empty() || args.min_wait.is_some()) {
        recording
            .about
            .add_notice(Notice::note(NoticeCode::NoRows, "no sample passes the filters"));
    }
    let notices = analysis::notices(&recording);
    if let Some(last_line) = &mut last_line {
        last_line.release(&notices, &mut stdout).context(CANNOT_WRITE)?;
    }
    input::tell(&Shown::everything(&recording).among(&recording, &notices));
    Ok(ExitCode::SUCCESS)
}

/// Turns samples into text, on one thread.
#[repr(align(128))]
struct Worker {
    printer: Printer,
    filter: Filter,
    min_wait: Option<u64>,
    /// The next part is likely to take as much room.
    last_len: usize,
}

enum Printer {
    Text(Box<text::Printer>),
    Json(json::Printer),
}

impl Worker {
    fn new(args: &Args, choice: &Choice, filter: &Filter) -> Self {
        let printer = match args.json {
            true => Printer::Json(json::Printer::new(args)),
            false => Printer::Text(Box::new(text::Printer::new(args, choice.clone()))),
        };
        let min_wait = args.min_wait.map(|wait| wait.as_nanos() as u64);
        Self { printer, filter: filter.clone(), min_wait, last_len: 0 }
    }

    fn print(&mut self, recording: &Recording, samples: Samples<'_>) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.last_len + self.last_len / 4);
        samples.for_each(|sample| self.print_one(recording, sample, &mut out));
        self.last_len = out.len();
        out
    }

    #[inline]
    fn print_one(&mut self, recording: &Recording, sample: &Sample<'_>, out: &mut Vec<u8>) {
        if self.min_wait.is_none_or(|least| sample.wait.is_some_and(|it| it.length >= least))
            && self.filter.covers(sample)
            && self.filter.is_in_spans(recording, sample)
            && self.filter.matches(recording, sample, || recording.locations_of(sample))
        {
            match &mut self.printer {
                Printer::Text(printer) => printer.print(recording, sample, out),
                Printer::Json(printer) => printer.print(recording, sample, out),
            }
        }
    }
}

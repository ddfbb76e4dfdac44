//! `perfbee script`: every sample, in perf's layout or as JSON.

mod fields;
mod frames;
mod json;
mod text;

use std::cell::RefCell;
use std::io::Write;
use std::process::ExitCode;

use analysis::{LocationId, Notice, Recording, Sample};
use anyhow::{Context, Result};
use fields::Choice;

use crate::input;
use crate::values::list;

const EXAMPLE: &str = "\
Example:
  perfbee script -F comm,time,ip,sym,srcline
  perfbee script --json | jq -r '.stack[0].symbol'";

/// Output is written in pieces of about this size.
const WRITE_BYTES: usize = 64 << 10;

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

enum Printer {
    Text(Box<text::Printer>),
    Json(json::Printer),
}

pub fn run(args: Args) -> Result<ExitCode> {
    let choice = Choice::parse(&args.fields)?;
    let (mut replay, mut filter) = args.input.open()?;
    choice.check(replay.recording.events())?;
    replay.set_leaves_only(args.hide_call_graph);
    replay.merge_unmapped();
    let printer = RefCell::new(if args.json {
        Printer::Json(json::Printer::new(&args))
    } else {
        Printer::Text(Box::new(text::Printer::new(&args, choice)))
    });

    let mut stdout = crate::output::stdout()?;
    let mut out = Vec::with_capacity(2 * WRITE_BYTES);
    if args.header || args.header_only {
        crate::report::write_header(&mut out, &replay.recording)?;
    }
    if args.header_only {
        stdout.write_all(&out).context("cannot write the output")?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut progress = (!crate::output::stdout_may_be_seen()).then(input::Progress::new);
    let (mut written, mut more, mut has_printed) = (Ok(()), true, false);
    let is_live_json = args.json && replay.progress().1.is_none();
    while more {
        let expect = |leaves: &mut dyn Iterator<Item = LocationId>| {
            if let Printer::Text(printer) = &*printer.borrow() {
                printer.frames.expect(leaves);
            }
        };
        let print = |recording: &mut Recording, sample: &Sample<'_>| {
            if written.is_err() || !filter.covers(sample) || !filter.matches(recording, sample) {
                return;
            }
            has_printed = true;
            match &mut *printer.borrow_mut() {
                Printer::Text(printer) => printer.print(recording, sample, &mut out),
                Printer::Json(printer) => printer.print(recording, sample, &mut out),
            }
            if out.len() >= WRITE_BYTES {
                written = stdout.write_all(&out);
                out.clear();
            }
        };
        more = match is_live_json {
            true => replay.step_within(json::LONGEST_HOLD, print),
            false => replay.step_expecting(expect, print),
        };
        if let (true, Printer::Json(printer)) = (is_live_json && more, &mut *printer.borrow_mut()) {
            printer.release_if_idle(&mut out);
        }
        // Written after each batch too, so that a live pipe is not held up.
        std::mem::replace(&mut written, Ok(()))
            .and_then(|()| stdout.write_all(&out))
            .context("cannot write the output")?;
        out.clear();
        progress.iter_mut().for_each(|progress| progress.show(replay.progress()));
    }
    drop(progress);
    input::refuse_if_damaged(&mut replay.recording)?;
    filter.report_unmatched(&mut replay.recording);
    if !has_printed && !filter.is_empty() {
        replay.recording.add_notice(Notice::note("no-rows", "no sample passes the filters"));
    }
    let notices = replay.recording.notices();
    if let Printer::Json(mut printer) = printer.into_inner() {
        printer.release(&notices, &mut out);
        stdout.write_all(&out).context("cannot write the output")?;
    }
    input::tell(&notices);
    Ok(ExitCode::SUCCESS)
}

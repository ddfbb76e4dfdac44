//! `perfbee latency`: how long spans took and why, or else the longest waits.

mod text;

mod spans;
mod waits;

use std::io::{BufWriter, Write};
use std::process::ExitCode;
use std::time::Duration;

use analysis::path::{Latency, Paths};
use analysis::waits::Longest;
use analysis::{NoticeSubject, Profile, Shown};
use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::values::quantity;
use crate::{input, output};

const EXAMPLE: &str = "\
Example:
  perfbee latency
  perfbee latency --min-span 20ms --json";

/// Show how long spans took and what made the slow ones slow, or else the longest waits
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
#[command(mut_arg("comms", |arg| arg.short('c')), mut_arg("vmlinux", |arg| arg.short('k')))]
pub struct Args {
    /// List so many of the slowest
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    slowest: usize,
    /// List waits at least this long, and no spans: ms, or 50us, 2s
    #[arg(long, value_name = "TIME", value_parser = quantity::wait)]
    min_wait: Option<Duration>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: input::Args,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    // Spans are chosen at the end, so the recording is read once and may be a pipe.
    let spans = args.input.filter.take_spans();
    let (mut replay, filter) = args.input.open()?;
    if !replay.recording().has_waits() {
        bail!(
            "this recording has neither spans nor waits; record with --span, or with --off-cpu --wakers"
        );
    }
    let (mut profile, mut longest) = (Profile::new(filter), Longest::new(args.slowest));
    profile.keep_moments();
    let min_wait = args.min_wait.map(|wait| wait.as_nanos() as u64);
    profile.waits.min_wait = min_wait.unwrap_or(0);
    input::run(&mut replay, |replay| longest.add_step(&mut profile, replay))?;
    let recording = &replay.recording();
    input::require_match(&mut profile.filter, recording)?;
    let schedule = &recording.about.schedule;
    spans.check_ids(schedule)?;

    let lists_waits = schedule.span_names().is_empty() || min_wait.is_some();
    let (mut latencies, mut waits) = (Vec::new(), Vec::new());
    if lists_waits {
        let has_spans = !schedule.span_names().is_empty();
        ensure!(
            !has_spans || !spans.is_given(),
            "--min-wait lists waits, and chooses no spans; leave one out"
        );
        waits = longest.into_waits();
        waits.retain(|wait| wait.length >= spans.min_length.unwrap_or(0));
    } else {
        let kept = schedule.start.as_ref().map_or(0, |start| start.min_span);
        ensure!(
            profile.filter.is_empty() || spans.has_only_from(kept),
            "spans under {0} were only counted, so no filter can choose among them; add --min-span {kept}ns",
            export::duration(kept)
        );
        profile.filter.spans = spans;
        latencies = Latency::all(&Paths::new(recording, &profile)?, &mut profile, args.slowest);
        profile.filter.report_gaps(recording);
    }
    let waits: Vec<_> = waits.iter().map(|wait| wait.describe(recording, &profile)).collect();
    let notices = analysis::notices(recording);
    let mut told = Shown::everything(recording).among(recording, &notices);
    // A waker's process is not the view's.
    told.retain(|it| {
        it.warning || matches!(it.subject, NoticeSubject::Recording | NoticeSubject::Binaries(_))
    });
    input::tell(&told);

    let mut out = BufWriter::new(output::stdout()?);
    let written = if args.json {
        let report = json!({
            "count": latencies.iter().fold(0, |sum, it| it.count.saturating_add(sum)),
            "spans": Vec::from_iter(latencies.iter().map(|it| spans::as_json(recording, it))),
            "waits": Vec::from_iter(waits.iter().map(waits::as_json)),
            "lost": recording.about.lost(),
            "notices": notices,
        });
        output::write_json(&mut out, &report).and_then(|()| writeln!(out))
    } else {
        output::write_warnings(&mut out, &told).and_then(|()| match lists_waits {
            true => waits::write(&mut out, &waits),
            false => spans::write(&mut out, recording, &latencies),
        })
    };
    written.and_then(|()| out.flush()).context("cannot write the report")?;
    Ok(ExitCode::SUCCESS)
}

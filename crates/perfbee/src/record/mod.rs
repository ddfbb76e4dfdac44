//! `perfbee record`.

pub mod bpf;
mod count;
pub mod live;
pub mod off_cpu;
mod overwrite;
pub mod sampling;
mod spans;
mod switching;
pub mod target;
pub mod user;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use capture::record::{
    Control, Error, Gate, Options, Output, Recorder, Summary, Switch, default_cache,
};
use capture::target::{Stdout, Target, exit_code};
use perfdata::extension::Notice;
use rustix::time::ClockId;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR2, SIGXFSZ};

use crate::destination::{Destination, Pending, shown};
use crate::{exact_file, output, steering};

const EXAMPLE: &str = "\
Examples:
  perfbee record -g -- ./load-and-run-my-xdp
  perfbee record -a -g -- sleep 10
  perfbee record -g -p 1234
  perfbee record --bpf-count -- ./my-tests";

/// Sample a command, running tasks or the whole machine into perf.data
#[derive(clap::Args)]
#[command(after_help = EXAMPLE, args_override_self = true)]
pub struct Args {
    #[command(flatten)]
    sampling: sampling::Args,

    /// The file to write, or `-` for standard output. An earlier file becomes FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,

    /// Compress with zstd, at a level from 1 to 22
    #[arg(short = 'z', long, value_name = "LEVEL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "1", value_parser = clap::value_parser!(u32).range(0..=22))]
    compression_level: Option<u32>,

    /// The clock of the timestamps: monotonic, monotonic_raw, realtime, boottime or tai
    #[arg(short = 'k', long, value_name = "CLOCK", default_value = "monotonic", value_parser = clock)]
    clockid: i32,

    /// Leave out the target's descendants, and the threads that it starts later
    #[arg(short = 'i', long)]
    no_inherit: bool,

    /// Record the cgroup of each sample
    #[arg(long)]
    all_cgroups: bool,

    /// Keep only the last SIZE of records, in memory; SIGUSR2 writes them to FILE.TIMESTAMP
    /// [default SIZE: 32M]
    #[arg(long, value_name = "SIZE", require_equals = true, value_parser = overwrite::size)]
    overwrite: Option<Option<usize>>,

    /// Record the CPU of each sample, which is always done
    #[arg(long)]
    sample_cpu: bool,

    /// Keep no copies of binaries in the build-id cache
    #[arg(short = 'N', long)]
    no_buildid_cache: bool,

    /// Print nothing but errors. Warnings stay in the recording
    #[arg(short, long, conflicts_with = "verbose")]
    quiet: bool,

    /// Print the events as opened, and libbpf's log
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,

    #[command(flatten)]
    bpf: bpf::Args,

    #[command(flatten)]
    counting: count::Args,

    #[command(flatten)]
    off_cpu: off_cpu::Args,

    #[command(flatten)]
    switching: switching::Args,

    #[command(flatten)]
    steering: steering::Args,

    #[command(flatten)]
    user: user::Args,

    #[command(flatten)]
    target: target::Args,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    capture::sys::set_verbose(args.verbose > 0);
    if args.counting.bpf_count {
        return run_counted(&args);
    }
    args.check_stretches()?;
    let channel = args.steering.open()?;
    let options = args.options()?;
    // Before the names are looked up, since one from the v1 tree would only be called missing.
    if !args.target.cgroup.is_empty()
        && let Some(cause) = capture::record::legacy_controller()
    {
        anyhow::bail!("-G: {cause}");
    }
    let destination = Destination::of_recording(&args.output)?;
    let stdout = if destination.is_stdout() { Stdout::ToStderr } else { Stdout::Inherit };
    let scope = args.user.scope(args.target.scope()?);
    let mut target = Target::new(scope, &args.target.command, stdout)?;
    let switch = args.switching.switch_output;
    // Opening a FIFO waits for its reader, and Ctrl-C must end that.
    let (output, pending, saver) = match (args.overwrite, switch) {
        (Some(size), _) => {
            let (output, saver) =
                overwrite::start(&args.output, size, &options, args.quiet, switch.is_some())?;
            (output, None, Some(saver))
        }
        (None, Some(switch)) => {
            let place = (&destination, &*args.output);
            let (output, pending) = args.switching.start(switch, place, args.quiet)?;
            (output, Some(pending), None)
        }
        (None, None) => open(&destination).map(|(output, pending)| (output, pending, None))?,
    };
    let control = catch_signals()?;
    let sources = [args.bpf.source(&options)?, args.off_cpu.source(&options, target.scope())?];
    let sources = sources.into_iter().flatten().collect();

    let started = Recorder::start(options, &mut target, sources, output);
    let recorder = started.map_err(|error| args.explain(error, ""))?;
    args.steering.delay.iter().try_for_each(|delay| delay.follow(&control))?;
    pending.map(Pending::commit).transpose()?;
    channel.map(|channel| channel.serve(&control, recorder.event_names())).transpose()?;
    if args.verbose > 0 {
        recorder.describe().iter().for_each(output::note);
    }
    if saver.is_some() && !args.quiet {
        output::note(format!("`kill -USR2 {}` saves the latest samples", std::process::id()));
    }
    let ran = recorder.run(&mut target, &control, |notices| args.tell(notices));
    let mut summary =
        ran.map_err(|error| args.explain(error, "; stopped recording, and kept what was written"))?;
    if let Some(saver) = saver {
        args.tell(&summary.notices);
        summary = saver.finish()?;
    }
    let status = target.finish().filter(|_| !control.is_stopped());
    args.tell(&summary.notices);
    if !args.quiet && switch.is_none() {
        tell_written(&summary, &args.output);
    }
    Ok(status.map_or(ExitCode::SUCCESS, |status| exit_code(status).into()))
}

fn run_counted(args: &Args) -> anyhow::Result<ExitCode> {
    let destination = Destination::of_recording(&args.output)?;
    exact_file::check(&destination)?;
    let stdout = if destination.is_stdout() { Stdout::ToStderr } else { Stdout::Inherit };
    let (counts, status) = count::run(&args.target.command, stdout, catch_signals)?;
    args.tell(&counts.notices);
    let compression = args.compression_level.filter(|&level| level > 0);
    exact_file::save(&counts.recording, compression, &destination, &args.output)?;
    if !args.quiet {
        output::status(count::written(&counts, &args.output));
    }
    Ok(status.map_or(ExitCode::SUCCESS, |status| exit_code(status).into()))
}

impl Args {
    fn options(&self) -> anyhow::Result<Options> {
        Ok(Options {
            clockid: self.clockid,
            inherit: self.target.inherits(self.no_inherit),
            all_cgroups: self.all_cgroups,
            compression: self.compression_level.filter(|&level| level > 0),
            cache: default_cache().filter(|_| !self.no_buildid_cache),
            min_span: self.off_cpu.min_span.unwrap_or_default(),
            live: self.overwrite.is_some() || self.switching.switch_output.is_some(),
            user: self.user.uid,
            gate: self.steering.is_used().then(|| Gate {
                starts_off: self.steering.starts_off(),
                opens_once: self.off_cpu.has_timeline(),
            }),
            ..self.sampling.options(self.user.scope(self.target.scope()?).as_ref())?
        })
    }

    /// Refuses what would be wrong for a recording that is not one stretch of time in one file.
    fn check_stretches(&self) -> anyhow::Result<()> {
        let stretches = self.steering.delay.as_ref().map_or(1, steering::Delay::stretches);
        let (has_timeline, overwrites) = (self.off_cpu.has_timeline(), self.overwrite.is_some());
        anyhow::bail!(match self.switching.switch_output {
            _ if self.bpf.bpf_stats && self.steering.is_used() => {
                "--bpf-stats cannot leave out the runs while events are off; `perfbee stat -b` \
                 takes -D and --control"
            }
            _ if has_timeline && stretches > 1 => {
                "--timeline and --span are of one stretch of time; give -D one range"
            }
            Some(_) if has_timeline && !overwrites => {
                "--switch-output would cut --timeline and --span in pieces; use --min-span or \
                 --overwrite for a long recording"
            }
            Some(Switch::Bytes(_) | Switch::Every(_)) if overwrites => {
                "with --overwrite, --switch-output takes only `signal`"
            }
            _ => return Ok(()),
        })
    }

    fn explain(&self, error: Error, outcome: &str) -> anyhow::Error {
        match error {
            // As text, since a closed pipe cuts a recording short and must not pass for success.
            Error::Write(cause) => {
                anyhow::anyhow!("cannot write {}: {cause}{outcome}", shown(&self.output))
            }
            other => other.into(),
        }
    }

    fn tell(&self, notices: &[Notice]) {
        for notice in notices.iter().filter(|it| !self.quiet && !it.is_only_for_json()) {
            if notice.warning { output::warn(&notice.text) } else { output::note(&notice.text) }
        }
    }
}

fn tell_written(summary: &Summary, path: &Path) {
    let (samples, megabytes) = (summary.samples, summary.bytes as f64 / 1e6);
    output::status(format!("wrote {samples} samples to {} ({megabytes:.3} MB)", shown(path)));
}

/// An earlier file is not touched until sampling has begun.
fn open(destination: &Destination) -> anyhow::Result<(Output, Option<Pending<'_>>)> {
    if destination.is_terminal() {
        anyhow::bail!("a recording is binary: pipe it to a command, or use -o FILE");
    }
    if !destination.is_file() {
        return Ok((Output::Pipe(Box::new(destination.open_in_place(false)?)), None));
    }
    let (file, pending) = destination.start_recording()?;
    Ok((Output::File(file), Some(pending)))
}

/// Called after the command is forked, which keeps the signal handling that it was given.
pub fn catch_signals() -> std::io::Result<Control> {
    let control = Control::new()?;
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        if signal != SIGHUP || !capture::target::is_ignored(SIGHUP) {
            signal_hook::flag::register(signal, control.stop.clone())?;
            signal_hook::low_level::pipe::register(signal, control.waker()?)?;
        }
    }
    signal_hook::flag::register(SIGUSR2, control.snapshot.clone())?;
    signal_hook::low_level::pipe::register(SIGUSR2, control.waker()?)?;
    // A limit on the file's size then fails the write, as a full disk does.
    signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    Ok(control)
}

fn clock(text: &str) -> Result<i32, &'static str> {
    const TAI: i32 = 11;
    let name = text.to_ascii_lowercase();
    match name.strip_prefix("clock_").unwrap_or(&name) {
        "monotonic" | "mono" | "1" => Ok(ClockId::Monotonic as i32),
        "monotonic_raw" | "raw" | "4" => Ok(ClockId::MonotonicRaw as i32),
        "realtime" | "real" | "0" => Ok(ClockId::Realtime as i32),
        "boottime" | "boot" | "7" => Ok(ClockId::Boottime as i32),
        "tai" | "11" => Ok(TAI),
        _ => Err("expected monotonic, monotonic_raw, realtime, boottime or tai"),
    }
}

//! The recorder behind `top`, and its samples cut into intervals.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use analysis::Selection;
use analysis::{Notice, Profile, Replay};
use anyhow::Result;
use capture::source::{CallGraph, Options, Source};
use capture::target::{Stdout, exit_code};
use perfdata::Reader;
use perfdata::attr::{kind, software};

use super::Args;
use super::waits::{self, WaitsOnDemand};
use crate::browser::{Snapshot, Tab};
use crate::record::live::{self, Live};

/// Samples reach the view two rounds late.
const ROUND: Duration = Duration::from_millis(100);

pub struct Feed {
    pub replay: Replay,
    pub has_ended: bool,
    live: Live,
    profile: Profile,
    began: Instant,
    stats: Arc<AtomicBool>,
    /// What was last asked of `stats`, which a refusal turns off.
    wants_stats: bool,
    waits: Arc<AtomicBool>,
}

impl Feed {
    pub fn start(args: &Args, stdout: Stdout, tabs: &[Tab], wants_stats: bool) -> Result<Self> {
        let options = args.sampling.options(args.target.scope()?.as_ref())?;
        let mut options = Options { round: ROUND, live: true, ..options };
        // Only stacks tell which program a helper is working for.
        if options.call_graph == CallGraph::None {
            options.call_graph = CallGraph::Whole;
        }
        options.inherit = args.target.inherits(args.no_inherit);
        let target = args.target.open(stdout)?;
        let programs = args.bpf.source(false, &options)?;
        let (stats, waits) = (programs.stats_switch(), Arc::new(AtomicBool::new(false)));
        stats.store(wants_stats, Ordering::Relaxed);
        let mut sources: Vec<Box<dyn Source>> = vec![Box::new(programs)];
        let mut refusal: Option<Notice> = None;
        match tabs.contains(&Tab::Waits).then(|| WaitsOnDemand::new(&options, waits.clone())) {
            Some(Ok(source)) => sources.push(Box::new(source)),
            Some(Err(error)) => refusal = Some(waits::unavailable(&error)),
            None => {}
        }

        let (live, pipe) = live::start(options, target, sources)?;
        let opened = Reader::pipe(pipe).map_err(anyhow::Error::from);
        let opened = opened.and_then(|reader| Ok(Replay::new(reader, &args.symbols.options())?));
        let replay = match opened {
            Ok(replay) => replay,
            Err(error) => return Err(first_cause(live, error)),
        };
        refusal.into_iter().for_each(|notice| replay.recording().about.add_notice(notice));
        let (profile, began) = (Profile::default(), Instant::now());
        Ok(Self { replay, has_ended: false, live, profile, began, stats, wants_stats, waits })
    }

    /// Statistics are on only while wanted. Waits are recorded from when they first are.
    pub fn want(&mut self, stats: bool, waits: bool) {
        if std::mem::replace(&mut self.wants_stats, stats) != stats {
            self.stats.store(stats, Ordering::Relaxed);
        }
        self.waits.fetch_or(waits, Ordering::Relaxed);
    }

    /// Ends the recording on a signal. What has been sampled until then can still be read.
    pub fn stop_on(&self, signal: i32) -> std::io::Result<()> {
        let control = self.live.control();
        signal_hook::flag::register(signal, control.stop.clone())?;
        signal_hook::low_level::pipe::register(signal, control.waker()?).map(drop)
    }

    /// Adds to the present interval what comes within `wait`.
    pub fn read(&mut self, wait: Duration) {
        let profile = &mut self.profile;
        self.has_ended =
            !self.replay.step_within(wait, |recording, sample| _ = profile.add(recording, sample));
        // On a large machine, the recorder takes a while to list what exists.
        if self.replay.recording().about.started.is_none() {
            self.began = Instant::now();
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// The recorder ended before its target did. [`Feed::finish`] tells why.
    pub fn has_failed(&self) -> bool {
        self.has_ended && self.replay.recording().about.stopped.is_none()
    }

    /// Ends the present interval. The replay's history must be dropped before the next one.
    pub fn snapshot(&mut self) -> Snapshot {
        let seconds = std::mem::replace(&mut self.began, Instant::now()).elapsed().as_secs_f64();
        let profile = std::mem::take(&mut self.profile);
        self.snapshot_of(profile, seconds)
    }

    pub fn empty_snapshot(&mut self) -> Snapshot {
        self.snapshot_of(Profile::default(), 0.0)
    }

    fn snapshot_of(&mut self, profile: Profile, seconds: f64) -> Snapshot {
        let recording = &self.replay.recording();
        profile.filter.report_gaps(recording);
        let mut selections = Selection::for_each_event(recording, &profile);
        // The first is the user's own. Those that are made up have a tab of their own, or no samples.
        let is_made_up = |event: usize| {
            let attr = &recording.events()[event].attr;
            event > 0 && attr.kind == kind::SOFTWARE && attr.config >= software::DUMMY
        };
        selections.retain(|selection| !is_made_up(selection.events[0]));
        Snapshot::new(recording, profile, selections, Some(seconds))
    }

    /// Stops the recorder. The exit code is the command's, if that ended by itself.
    pub fn finish(mut self) -> Result<ExitCode> {
        let control = self.live.control();
        let was_stopped = control.is_stopped();
        control.request_stop();
        while !self.has_ended && self.replay.step(|_, _| {}) {}
        let (_, status) = self.live.finish()?;
        Ok(status.filter(|_| !was_stopped).map_or(ExitCode::SUCCESS, |it| exit_code(it).into()))
    }
}

/// A recorder that could not start explains an empty pipe. One that lost its reader does not.
fn first_cause(live: Live, error: anyhow::Error) -> anyhow::Error {
    match live.finish() {
        Err(cause) if !error.is::<analysis::Error>() => cause,
        _ => error,
    }
}

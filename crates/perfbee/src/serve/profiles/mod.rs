//! Profiles on request. Each request is a window of time in one shared capture.
//!
//! The edges of a window go to the recorder ([`edges`]), which stamps them into the stream of
//! samples. They come out of it in time order on the thread that replays it ([`windows`]).

mod edges;
mod shared;
mod windows;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use analysis::function::FramePolicy;
use capture::record::{CallGraph, Options, Rate};
use capture::sys::cgroup::Hierarchy;
use hyper::StatusCode;
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, spawn_local};

use self::shared::Capture;
use super::exposition::Exposition;
use super::response::Refusal;
use super::subject::Subject;
use super::warnings::Warnings;
use crate::input;
use crate::record::{bpf, sampling};

const MOST_WINDOWS: usize = 16;
/// Seconds' worth of samples at a low rate. The usual size adds up on a machine with many CPUs.
const LIGHT_RING_BYTES: usize = 256 << 10;
/// A capture keeps the symbols of every binary that it has seen, so an old one takes no new windows.
const OLDEST_CAPTURE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[group(id = "profile_flags")]
#[command(next_help_heading = "Profiles")]
pub struct Args {
    /// Samples a second on each CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 99)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=10_000))]
    freq: u64,

    /// How to get stacks: `whole`, `fp`, or `dwarf[,SIZE]` to copy SIZE bytes of user stack
    #[arg(long, value_name = "MODE", default_value = "whole", value_parser = sampling::call_graph)]
    call_graph: CallGraph,

    /// Each CPU's buffer, in pages or with a suffix K, M or G
    #[arg(short, long, value_name = "SIZE", value_parser = sampling::ring_bytes)]
    mmap_pages: Option<usize>,

    /// Read debug information, for the lines and inlined functions of native code. It takes memory
    #[arg(long)]
    inline: bool,

    #[command(flatten)]
    bpf: bpf::CaptureArgs,

    #[command(flatten)]
    symbols: input::SymbolArgs,
}

pub struct Settings {
    recording: Options,
    bpf: bpf::CaptureArgs,
    reading: Reading,
    linger: Duration,
}

#[derive(Clone)]
struct Reading {
    symbols: analysis::Options,
    policy: FramePolicy,
}

impl Settings {
    pub fn new(args: &Args, inherit: bool, linger: Duration) -> anyhow::Result<Self> {
        let is_light = args.freq <= 250 && !matches!(args.call_graph, CallGraph::Dwarf { .. });
        let recording = Options {
            // pprof wants time, which cycles only estimate. It takes no hardware counter either.
            events: capture::event::parse("cpu-clock")?,
            rate: Rate::Frequency(args.freq),
            call_graph: args.call_graph,
            ring_bytes: args.mmap_pages.or(is_light.then_some(LIGHT_RING_BYTES)),
            all_cgroups: Hierarchy::find().is_ok(),
            inherit,
            live: true,
            ..Options::default()
        };
        let policy = FramePolicy::default().with_flags(args.inline, false);
        let reading = Reading { symbols: args.symbols.options(), policy };
        Ok(Self { recording, bpf: args.bpf.clone(), reading, linger })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Cpu,
    Wall,
}

#[derive(Clone, Copy)]
pub enum Detail {
    /// Merged by line, and within the default limits of the stores that scrape it.
    Compact,
    /// Each thread and address.
    Full,
}

/// What all captures have done, for `/metrics`.
#[derive(Default)]
struct CaptureCounts {
    started: AtomicU64,
    running: AtomicU64,
    samples: AtomicU64,
    lost: AtomicU64,
    warnings: Arc<Warnings>,
}

/// Takes a profile of no length, so that what cannot work fails at the start.
pub async fn check(settings: &Settings, subject: &mut Subject) -> anyhow::Result<()> {
    let capture = Capture::start(settings, subject.target_now()?, Arc::default())?;
    capture.window(None, Duration::ZERO, Detail::Compact, None).await.map(drop)
}

pub struct Profiler {
    settings: Settings,
    subject: RefCell<Subject>,
    /// It runs for as long as a request or `lingering` holds it.
    current: RefCell<Weak<Capture>>,
    lingering: Cell<Option<JoinHandle<()>>>,
    permits: Arc<Semaphore>,
    counts: Arc<CaptureCounts>,
    cpu_profiles: Cell<u64>,
    wall_profiles: Cell<u64>,
}

impl Profiler {
    pub fn new(settings: Settings, subject: Subject, warnings: Arc<Warnings>) -> Self {
        Self {
            settings,
            subject: RefCell::new(subject),
            current: RefCell::default(),
            lingering: Cell::default(),
            permits: Arc::new(Semaphore::new(MOST_WINDOWS)),
            counts: Arc::new(CaptureCounts { warnings, ..CaptureCounts::default() }),
            cpu_profiles: Cell::default(),
            wall_profiles: Cell::default(),
        }
    }

    pub async fn profile(
        &self,
        kind: Kind,
        length: Duration,
        detail: Detail,
    ) -> Result<Vec<u8>, Refusal> {
        let permit = self.permits.clone().try_acquire_owned().map_err(|_| {
            let reason = format!("the limit is {MOST_WINDOWS} profiles at once");
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, reason)
        })?;
        let profile = async {
            let capture = self.capture()?;
            let waits_of = (kind == Kind::Wall).then(|| self.subject.borrow_mut().scope_now());
            let profile =
                capture.window(waits_of.transpose()?, length, detail, Some(permit)).await?;
            self.linger(capture);
            anyhow::Ok(profile)
        };
        let profile = profile.await.map_err(|error| {
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, format!("cannot profile: {error:#}"))
        })?;
        let answered = if kind == Kind::Wall { &self.wall_profiles } else { &self.cpu_profiles };
        answered.update(|count| count + 1);
        Ok(profile)
    }

    fn capture(&self) -> anyhow::Result<Rc<Capture>> {
        let current = self.current.borrow().upgrade();
        if let Some(capture) = current.filter(|it| it.is_running() && it.age() < OLDEST_CAPTURE) {
            return Ok(capture);
        }
        self.lingering.take().inspect(JoinHandle::abort);
        let target = self.subject.borrow_mut().target_now()?;
        let capture = Rc::new(Capture::start(&self.settings, target, self.counts.clone())?);
        self.current.replace(Rc::downgrade(&capture));
        Ok(capture)
    }

    /// Keeps the capture running, so that a scraper's next request finds its symbols loaded.
    fn linger(&self, capture: Rc<Capture>) {
        if self.current.borrow().as_ptr() == Rc::as_ptr(&capture) {
            let linger = self.settings.linger;
            let task = spawn_local(async move {
                tokio::time::sleep(linger).await;
                drop(capture);
            });
            self.lingering.replace(Some(task)).inspect(JoinHandle::abort);
        }
    }

    pub fn expose(&self, out: &mut Exposition) {
        let read = |count: &AtomicU64| count.load(Ordering::Relaxed);
        out.counter("perfbee_profiles_total", "Profiles answered.");
        out.value(&[("kind", "cpu")], self.cpu_profiles.get());
        out.value(&[("kind", "wall")], self.wall_profiles.get());
        out.gauge("perfbee_profiles_in_progress", "Profiles that are being taken.")
            .value(&[], MOST_WINDOWS - self.permits.available_permits());
        out.counter("perfbee_captures_started_total", "Captures started for profiles.")
            .value(&[], read(&self.counts.started));
        out.gauge("perfbee_captures_running", "Captures that are sampling.")
            .value(&[], read(&self.counts.running));
        out.counter("perfbee_capture_samples_total", "Samples taken by captures.")
            .value(&[], read(&self.counts.samples));
        out.counter("perfbee_capture_lost_records_total", "Records lost to a full buffer.")
            .value(&[], read(&self.counts.lost));
    }
}

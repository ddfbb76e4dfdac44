//! The figures of `/metrics`, gathered on a thread of their own.

mod cgroups;
mod events;
mod process;
mod programs;
mod series;
mod waits;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use analysis::{Notice, NoticeCode};
use anyhow::ensure;
use capture::counters::{Counters, TEND_EVERY};
use capture::target::Scope;
use hyper::StatusCode;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd};
use tokio::sync::oneshot;

use self::events::Events;
use self::programs::Programs;
use self::series::Limits;
use self::waits::Waits;
use super::exposition::Exposition;
use super::response::Refusal;
use super::warnings::Warnings;
use crate::values::{List, list};

/// Figures vanish with their program or cgroup, so they are read between scrapes too.
const POLL_EVERY: Duration = Duration::from_secs(1);
/// Reading the waits visits every task, and the kernel keeps them until then.
const POLL_WAITS_EVERY: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[group(id = "metric_flags")]
#[command(next_help_heading = "Metrics")]
pub struct Args {
    /// What to gather. One that is named must work [default: all that work]
    #[arg(long, value_name = "LIST", value_parser = list::of::<Collector>())]
    metrics: Vec<List<Collector>>,

    /// Events to count in each cgroup [default: task-clock,context-switches,page-faults]
    #[arg(short, long, value_name = "EVENT,...", value_parser = list::events)]
    event: Vec<String>,

    /// Only these BPF programs, by name, id, or the start of a name and `*`
    #[arg(short, long, value_name = "PROGRAM,...", value_parser = list::words)]
    bpf_prog: Vec<List<String>>,

    /// How many levels of cgroups below the root, or below those of -G, get series
    #[arg(long, value_name = "LEVELS", default_value_t = 2)]
    cgroup_depth: u8,

    /// The most programs, and the most cgroups, that get series of their own
    #[arg(long, value_name = "N", default_value_t = 500)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    max_series: u16,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Eq)]
enum Collector {
    /// Runs and CPU time of each BPF program
    Programs,
    /// Events in each cgroup
    Events,
    /// Blocked time and run-queue latency of each cgroup
    Waits,
    /// Only perfbee's own figures
    None,
}

pub struct Metrics {
    scrapes: Sender<oneshot::Sender<Exposition>>,
    /// Wakes the thread for a scrape.
    wake_fd: Arc<OwnedFd>,
    thread: JoinHandle<()>,
}

impl Metrics {
    pub fn start(
        args: &Args,
        scope: &Scope,
        inherit: bool,
        linger: Duration,
        warnings: &Arc<Warnings>,
    ) -> anyhow::Result<Self> {
        let (limits, depth) =
            (Limits { most: args.max_series.into(), linger }, args.cgroup_depth.into());
        let mut health = Health { up: Vec::new(), warnings: warnings.clone() };
        let wake_fd = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let gatherer = Gatherer {
            wake_fd: wake_fd.clone(),
            programs: health.start("programs", args.need(Collector::Programs)?, || {
                Programs::start(&args.bpf_prog.concat(), limits)
            })?,
            events: health.start("events", args.need(Collector::Events)?, || {
                Events::start(&args.event, scope, inherit, depth, limits)
            })?,
            waits: health.start("waits", args.need(Collector::Waits)?, || {
                Waits::start(scope, inherit, depth, limits)
            })?,
            health,
            started: SystemTime::now(),
        };
        let (scrapes, requests) = mpsc::channel();
        let thread = std::thread::Builder::new().name("perfbee-metrics".into());
        Ok(Self { scrapes, wake_fd, thread: thread.spawn(move || gatherer.run(&requests))? })
    }

    pub fn check_health(&self) -> Result<(), Refusal> {
        if self.thread.is_finished() { Err(failed()) } else { Ok(()) }
    }

    pub async fn scrape(&self) -> Result<Exposition, Refusal> {
        let (reply, answer) = oneshot::channel();
        let _ = self.scrapes.send(reply);
        let _ = rustix::io::write(&self.wake_fd, &1u64.to_ne_bytes());
        answer.await.map_err(|_| failed())
    }
}

fn failed() -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the thread that gathers metrics has failed")
}

enum Need {
    Off,
    IfItWorks,
    Required,
}

impl Args {
    fn need(&self, collector: Collector) -> anyhow::Result<Need> {
        let flag = match collector {
            Collector::Programs if !self.bpf_prog.is_empty() => Some(("-b", "programs")),
            Collector::Events if !self.event.is_empty() => Some(("-e", "events")),
            _ => None,
        };
        let is_named = self.metrics.concat().contains(&collector);
        if let Some((flag, name)) = flag {
            ensure!(is_named || self.metrics.is_empty(), "{flag} needs `{name}` among --metrics");
        }
        Ok(match (is_named || flag.is_some(), self.metrics.is_empty()) {
            (true, _) => Need::Required,
            (false, true) => Need::IfItWorks,
            (false, false) => Need::Off,
        })
    }
}

/// Whether each collector that is not off worked the last time.
struct Health {
    up: Vec<(&'static str, bool)>,
    warnings: Arc<Warnings>,
}

impl Health {
    fn start<T>(
        &mut self,
        name: &'static str,
        need: Need,
        start: impl FnOnce() -> anyhow::Result<T>,
    ) -> anyhow::Result<Option<T>> {
        if matches!(need, Need::Off) {
            return Ok(None);
        }
        let outcome = start();
        self.up.push((name, outcome.is_ok()));
        match (outcome, need) {
            (Ok(collector), _) => Ok(Some(collector)),
            (Err(error), Need::Required) => Err(error.context(format!("cannot gather {name}"))),
            (Err(error), _) => {
                self.report(name, Err(error));
                Ok(None)
            }
        }
    }

    fn report(&mut self, name: &'static str, outcome: anyhow::Result<Vec<Notice>>) {
        self.up.iter_mut().filter(|up| up.0 == name).for_each(|up| up.1 = outcome.is_ok());
        let failure =
            |error| vec![Notice::warning(NoticeCode::Failed, format!("not gathered: {error:#}"))];
        self.warnings.count(name, &outcome.unwrap_or_else(failure));
    }
}

struct Gatherer {
    wake_fd: Arc<OwnedFd>,
    programs: Option<Programs>,
    events: Option<Events>,
    waits: Option<Waits>,
    health: Health,
    started: SystemTime,
}

impl Gatherer {
    fn run(mut self, scrapes: &Receiver<oneshot::Sender<Exposition>>) {
        let (mut polled, mut polled_waits) = (Instant::now(), Instant::now());
        loop {
            self.sleep();
            // Scrapes that came together share one reading.
            let replies: Vec<_> = scrapes.try_iter().collect();
            if let Some(Err(error)) = self.events.as_mut().map(|events| events.counters.tend()) {
                self.health.report("events", Err(error.into()));
            }
            let Self { programs, events, waits, health, .. } = &mut self;
            if !replies.is_empty() || polled.elapsed() >= POLL_EVERY {
                polled = Instant::now();
                programs.iter_mut().for_each(|programs| health.report("programs", programs.poll()));
                events.iter_mut().for_each(|events| health.report("events", events.poll()));
            }
            if !replies.is_empty() || polled_waits.elapsed() >= POLL_WAITS_EVERY {
                polled_waits = Instant::now();
                waits.iter_mut().for_each(|waits| health.report("waits", waits.poll()));
            }
            if !replies.is_empty() {
                let out = self.expose();
                replies.into_iter().for_each(|reply| drop(reply.send(out.clone())));
            }
        }
    }

    fn sleep(&self) {
        let mut fds = vec![self.wake_fd.as_fd()];
        fds.extend(self.events.iter().flat_map(|events| events.counters.wake_fds()));
        let mut polled: Vec<_> = fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        let pause = if self.events.is_some() { TEND_EVERY } else { POLL_EVERY };
        let _ = rustix::event::poll(&mut polled, Timespec::try_from(pause).ok().as_ref());
        let _ = rustix::io::read(&self.wake_fd, &mut [0; 8]);
    }

    fn expose(&self) -> Exposition {
        let mut out = Exposition::default();
        self.programs.iter().for_each(|programs| programs.expose(&mut out));
        self.events.iter().for_each(|events| events.expose(&mut out));
        self.waits.iter().for_each(|waits| waits.expose(&mut out));
        out.gauge("perfbee_collector_up", "1 if a collector's figures are up to date, else 0.");
        for &(name, is_up) in &self.health.up {
            out.value(&[("collector", name)], u8::from(is_up));
        }
        process::expose(&mut out, self.started);
        out
    }
}

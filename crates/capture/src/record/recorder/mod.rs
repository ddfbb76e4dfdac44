//! The loop that drains the kernel's rings and the sources, round after round.

mod orders;

use std::io;
use std::time::{Duration, Instant};

use perfdata::SampleId;
use perfdata::attr::flag;
use perfdata::extension::{MachineRecord, Notice, NoticeCode};
use rustc_hash::FxHashSet;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::binaries::Binaries;
use super::cgroups::Cgroups;
use super::events::Events;
use super::inspect::Inspector;
use super::kernel::Kernel;
use super::listing::list_existing;
use super::output::{Output, OutputWriter};
use super::overlap::Overlap;
use super::pipeline::Pipeline;
use super::plan::recorded_id;
use super::sieve::Sieve;
use super::summary::{SampleStats, Summary};
use super::user::UserThreads;
use super::{Control, Error, header, notices};
use crate::event;
use crate::source::{Activity, Options, Source};
use crate::sys::{Capabilities, clock, procfs, settings};
use crate::target::{self, Scope, Target};

/// Rounds begin this short, and again after each new binary, which may be deleted soon after it ran.
const SHORTEST_ROUND: Duration = Duration::from_millis(10);
const HOTPLUG_CHECK: Duration = Duration::from_millis(500);

pub struct Recorder {
    options: Options,
    events: Events,
    sources: Vec<Box<dyn Source>>,
    pipeline: Pipeline,
    /// CPUs that had records in the last round.
    busy: FxHashSet<u32>,
    /// `None` while events are on.
    off: Option<Off>,
}

#[derive(Clone, Copy)]
struct Off {
    /// `None` if they have not been on for this file.
    since: Option<u64>,
    were_on: bool,
}

impl Recorder {
    /// Opens the events, writes what exists already, and starts sampling and the target's command.
    pub fn start(
        options: Options,
        target: &mut Target,
        sources: Vec<Box<dyn Source>>,
        output: Output,
    ) -> Result<Self, Error> {
        let scope = target.scope().clone();
        if !matches!(scope, Scope::Command { .. }) && !procfs::proc_is_ours() {
            return Err(target::Error::ForeignProc.into());
        }
        let sees_kernel = |spec: &event::Spec| !spec.attr.has(flag::EXCLUDE_KERNEL);
        let kernel = Kernel::new(
            Capabilities::current().perfmon
                && (options.events.is_empty() || options.events.iter().any(sees_kernel)),
        );
        let cgroups = options.all_cgroups.then(Cgroups::new).transpose()?;
        let user = options.user.map(|user| UserThreads::follow(user, options.clockid)).transpose();
        let user = user.map_err(|cause| Error::Refused(format!("cannot use -u: {cause}")))?;
        let mut events = Events::open(&options, &scope)?;
        let made_up: Vec<_> = sources.iter().flat_map(|source| source.events()).collect();
        let opened = [events.plan.opened_events(), made_up.clone()].concat();
        let recorded = [events.plan.recorded_events(), made_up].concat();
        let mut features = header::features(&options, &events.plan)?;
        features.build_ids = kernel.build_ids.clone();
        let writer = OutputWriter::open(output, recorded.clone(), events.plan.tracking, &features);
        let writer = writer.map_err(Error::Write)?;
        let inspector = Inspector {
            kernel,
            binaries: Binaries::new(&options),
            cgroups,
            overlap: events.may_overlap.then(Overlap::default),
            siblings: events.siblings.take(),
            activity: (!scope.is_whole_machine()).then(Activity::default),
            follows_family: options.inherit && !matches!(scope, Scope::Machine { .. }),
            hides_outsiders: !settings::in_first_pid_namespace(),
            only_within: options.only_within.clone(),
            user,
            events: opened,
            stats: SampleStats::default(),
            garbled: false,
        };
        let min_span = options.min_span.as_nanos() as u64;
        let sieve =
            (min_span > 0).then(|| Sieve::new(min_span, recorded.clone(), events.plan.tracking));
        let mut pipeline = Pipeline::new(&events, recorded, inspector, features, writer);
        pipeline.sieve = sieve;
        pipeline.sink.interpreters =
            events.copier.as_mut().and_then(|it| it.hooks.interpreters.take());
        let off = options.starts_off().then_some(Off { since: None, were_on: false });
        let busy = FxHashSet::default();
        let mut recorder = Self { options, events, sources, pipeline, busy, off };
        recorder.begin(&scope)?;
        target.start()?;
        Ok(recorder)
    }

    fn begin(&mut self, scope: &Scope) -> Result<(), Error> {
        let session = header::session();
        let planned = std::mem::take(&mut self.events.plan.notices);
        let user_only = planned.iter().any(|notice| notice.code == NoticeCode::UserOnly);
        for notice in planned.into_iter().chain(notices::privilege(session.privilege, user_only)) {
            self.pipeline.notify(notice);
        }
        self.pipeline.say(MachineRecord::Session(session));
        for source in &mut self.sources {
            source.start(scope, &mut self.pipeline.sink).map_err(Error::Source)?;
        }
        // Tracking starts first, so that nothing changes unseen between the listing and the samples.
        let samples_at_once = !self.events.plan.tracks_apart;
        if samples_at_once {
            self.start_sampling()?;
        }
        self.events.enable(true)?;
        list_existing(scope, self.options.inherit, &mut self.events, &mut self.pipeline)?;
        if !samples_at_once && self.off.is_none() {
            self.start_sampling()?;
        }
        // Only what was listed: the rest waits for a round.
        self.write(0, false)?;
        self.checkpoint()
    }

    fn start_sampling(&mut self) -> io::Result<()> {
        self.pipeline.say(MachineRecord::Started { time: self.now() });
        self.events.enable(false)
    }

    pub fn event_names(&self) -> Vec<String> {
        self.pipeline.inspector.events.iter().map(|event| event.name.clone()).collect()
    }

    /// One line for each event, for `-v`.
    pub fn describe(&self) -> Vec<String> {
        let events = self.pipeline.inspector.events.iter();
        let mut lines: Vec<_> = events.map(|e| format!("{}: {:x?}", e.name, e.attr)).collect();
        let (rings, descriptors) = (self.events.rings.len(), self.events.index_of.len());
        let size = self.events.ring_bytes >> 10;
        lines.push(format!("{descriptors} descriptors write to {rings} rings of {size} KiB"));
        let copies = self.events.copier.as_ref().map(|copier| copier.ring_bytes >> 10);
        lines.extend(copies.map(|size| format!("BPF copies stacks to rings of {size} KiB")));
        lines
    }

    /// Records until the target ends or `control` says so. After an error, what was written opens.
    /// `tell` gets the notices as they come, which are all in the recording too.
    pub fn run(
        mut self,
        target: &mut Target,
        control: &Control,
        tell: impl FnMut(&[Notice]),
    ) -> Result<Summary, Error> {
        let stopped = self.sample(target, control, tell).and_then(|()| self.stop());
        let sifted = self.pipeline.sift(u64::MAX).map_err(Error::Write);
        let stopped = stopped.inspect_err(|_| drop(self.checkpoint()))?;
        sifted?;
        self.pipeline.update_features();
        let Pipeline { writer, features, inspector, mut told, sieve, .. } = self.pipeline;
        let bytes = writer.finish(&features, stopped).map_err(Error::Write)?;
        let samples =
            inspector.stats.samples.saturating_sub(sieve.map_or(0, |it| it.dropped_samples));
        Ok(Summary { samples, bytes, notices: told.take_new() })
    }

    fn sample(
        &mut self,
        target: &mut Target,
        control: &Control,
        mut tell: impl FnMut(&[Notice]),
    ) -> Result<(), Error> {
        let mut pause = SHORTEST_ROUND;
        let mut hotplug_checked = Instant::now();
        loop {
            tell(&self.pipeline.told.take_new());
            let longest = pause.min(self.options.round).min(self.time_left_in_file());
            self.sleep(longest.min(target.longest_sleep()), target, control);
            if control.is_stopped() || target.has_ended() {
                return Ok(());
            }
            self.steered_round(control)?;
            let saw_new = std::mem::take(&mut self.pipeline.inspector.binaries.saw_new);
            pause = if saw_new { SHORTEST_ROUND } else { (pause * 2).min(self.options.round) };
            if hotplug_checked.elapsed() >= HOTPLUG_CHECK {
                hotplug_checked = Instant::now();
                self.follow_hotplug();
            }
        }
    }

    fn follow_hotplug(&mut self) {
        let notices = self.events.follow_hotplug(&self.busy);
        notices.into_iter().for_each(|notice| self.pipeline.notify(notice));
    }

    fn now(&self) -> u64 {
        clock::now(self.options.clockid)
    }

    fn sleep(&self, longest: Duration, target: &Target, control: &Control) {
        let mut fds = vec![control.wake_fd()];
        fds.extend(target.wake_fds());
        fds.extend(self.events.rings.iter().map(|ring| ring.wake_fd()));
        fds.extend(self.events.copier.iter().flat_map(|copier| copier.wake_fds()));
        fds.extend(self.pipeline.sink.interpreters.iter().map(|it| it.wake_fd()));
        fds.extend(self.sources.iter().flat_map(|source| source.wake_fds()));
        let mut polled: Vec<_> = fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        // Whatever ends the sleep, a signal included, the same things are looked at next.
        let _ = rustix::event::poll(&mut polled, Timespec::try_from(longest).ok().as_ref());
        if !polled[0].revents().is_empty() {
            control.clear_wakeups();
        }
    }

    fn round(&mut self, wait_for_names: bool) -> Result<(), Error> {
        let lag = self.events.copier.as_ref().map_or(0, |copier| copier.lag());
        let began = self.now().saturating_sub(lag);
        self.drain()?;
        // The mark lets a reader resolve older samples, so it waits until they have their names.
        let named = self.write(began, wait_for_names)?;
        self.pipeline.inspector.binaries.end_round(began);
        self.pipeline.sift(began).map_err(Error::Write)?;
        if self.pipeline.marks_owed == 0 && !self.options.live {
            return Ok(());
        }
        if named {
            self.pipeline.marks_owed = self.pipeline.marks_owed.saturating_sub(1);
            self.pipeline.finish_round(self.now()).map_err(Error::Write)?;
        }
        self.checkpoint()
    }

    fn drain(&mut self) -> Result<(), Error> {
        self.busy.clear();
        self.pipeline.drain(&mut self.events, |cpu| _ = self.busy.insert(cpu));
        self.events.copier.iter_mut().for_each(|copier| copier.drain());
        let mut sources = self.sources.iter_mut();
        sources.try_for_each(|source| source.drain(&mut self.pipeline.sink)).map_err(Error::Source)
    }

    fn write(&mut self, horizon: u64, wait_for_names: bool) -> Result<bool, Error> {
        let copier = self.events.copier.as_mut();
        self.pipeline
            .write(&mut self.sources, copier, horizon, wait_for_names)
            .map_err(Error::Write)
    }

    fn checkpoint(&mut self) -> Result<(), Error> {
        self.pipeline.writer.checkpoint().map_err(Error::Write)
    }

    /// Returns the time at which sampling ended.
    fn stop(&mut self) -> Result<u64, Error> {
        self.busy.clear();
        self.follow_hotplug();
        self.events.disable();
        let time = self.now();
        let stopped = self.close_stretch(time);
        self.drain()?;
        for source in &mut self.sources {
            let Pipeline { sink, features, .. } = &mut self.pipeline;
            source.finish(sink, features).map_err(Error::Source)?;
        }
        self.count_last_losses(time);
        self.write(u64::MAX, true)?;
        self.checkpoint()?;

        self.pipeline.finish_names();
        // Readers count these from the records, so they are only told here.
        let skipped = self.pipeline.stacks.as_ref().map_or(0, |stacks| stacks.skipped);
        let copy_ring = self.events.copier.as_ref().map_or(0, |copier| copier.ring_bytes);
        notices::losses(self.pipeline.inspector.stats, self.events.ring_bytes)
            .chain(notices::skipped_stacks(skipped, self.pipeline.inspector.stats, copy_ring))
            .for_each(|notice| self.pipeline.told.add(notice));
        self.pipeline.say(MachineRecord::Stopped { time: stopped });
        self.write(u64::MAX, true)?;
        self.pipeline.finish_round(self.now()).map_err(Error::Write)?;
        Ok(stopped)
    }

    fn count_last_losses(&mut self, time: u64) {
        for ring in &mut self.events.rings {
            let at = SampleId { time, cpu: ring.cpu, ..SampleId::default() };
            match ring.unreported_losses(self.options.clockid) {
                Ok(0) => {}
                Ok(count) => self.pipeline.take(|inspector, out| {
                    inspector.stats.lost += count;
                    out.lost(recorded_id(0), count, at);
                }),
                Err(_) => self.pipeline.notify(Notice::warning(
                    NoticeCode::LostAtEnd,
                    "a buffer was full at the end, so the last samples may be lost; raise -m",
                )),
            }
        }
    }
}

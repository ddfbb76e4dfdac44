//! The loop that moves records from the kernel and the sources to the output.

use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use perfdata::attr::flag;
use perfdata::extension::{MachineRecord, Notice, NoticeCode, NoticeSubject};
use perfdata::{Extension, Features, RecordBuf, SampleId};
use rustc_hash::FxHashSet;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::binaries::Binaries;
use super::cgroups::Cgroups;
use super::events::Events;
use super::inspect::Inspector;
use super::kernel::Kernel;
use super::output::{Output, OutputWriter};
use super::overlap::Overlap;
use super::plan::recorded_id;
use super::runtime_code::RuntimeCode;
use super::summary::{SampleStats, Summary};
use super::{Control, Error, existing, header, notices};
use crate::event;
use crate::source::{Activity, Options, Sink, Source};
use crate::sys::{Capabilities, clock, procfs, settings};
use crate::target::{self, Scope, Target};

/// Rounds begin this short, and again after each new binary, which may be deleted soon after it ran.
const SHORTEST_ROUND: Duration = Duration::from_millis(10);
const HOTPLUG_CHECK: Duration = Duration::from_millis(500);
const WRITE_AT_BYTES: usize = 1 << 20;
const MOST_NOTICES: usize = 256;

pub struct Recorder {
    options: Options,
    events: Events,
    sources: Vec<Box<dyn Source>>,
    sink: Sink,
    inspector: Inspector,
    runtime_code: RuntimeCode,
    features: Features,
    writer: OutputWriter,
    /// Names and notices, which are written ahead of the records that need them.
    names: RecordBuf,
    records: RecordBuf,
    ring_copy: Vec<u8>,
    /// CPUs that had records in the last round.
    busy: FxHashSet<u32>,
    /// Round marks that are still to be written before a reader lets go of the last records.
    marks_owed: u8,
    notices: Vec<Notice>,
    notices_taken: usize,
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
        let mut events = Events::open(&options, &scope)?;
        let mut all = events.plan.events();
        all.extend(sources.iter().flat_map(|source| source.events()));
        let tracking = all[events.plan.tracking].attr;
        let empty = RecordBuf::new(&all[events.plan.tracking]);
        let mut features = header::features(&options, &events.plan)?;
        features.build_ids = kernel.build_ids.clone();
        let writer = OutputWriter::open(output, all.clone(), events.plan.tracking, &features);
        let mut recorder = Self {
            writer: writer.map_err(Error::Write)?,
            inspector: Inspector {
                kernel,
                binaries: Binaries::new(&options),
                cgroups,
                overlap: events.may_overlap.then(Overlap::default),
                siblings: events.siblings.take(),
                activity: (!scope.is_whole_machine()).then(Activity::default),
                follows_family: options.inherit && !matches!(scope, Scope::Machine { .. }),
                hides_outsiders: !settings::in_first_pid_namespace(),
                events: all,
                stats: SampleStats::default(),
                garbled: false,
            },
            runtime_code: RuntimeCode::new(options.clockid, tracking),
            sink: Sink {
                records: empty.clone(),
                kernel_addresses: Vec::new(),
                other_processes: Vec::new(),
            },
            names: empty.clone(),
            records: empty,
            ring_copy: Vec::new(),
            busy: FxHashSet::default(),
            marks_owed: 0,
            notices: Vec::new(),
            notices_taken: 0,
            options,
            events,
            sources,
            features,
        };
        recorder.begin(&scope)?;
        target.start()?;
        Ok(recorder)
    }

    fn begin(&mut self, scope: &Scope) -> Result<(), Error> {
        let session = header::session();
        let planned = std::mem::take(&mut self.events.plan.notices);
        let user_only = planned.iter().any(|notice| notice.code == NoticeCode::UserOnly);
        for notice in planned.into_iter().chain(notices::privilege(session.privilege, user_only)) {
            self.notify(notice);
        }
        self.names.extension(&Extension::Machine(MachineRecord::Session(session)));
        for source in &mut self.sources {
            source.start(scope, &mut self.sink).map_err(Error::Source)?;
        }
        // Tracking starts first, so that nothing changes unseen between the listing and the samples.
        let samples_at_once = !self.events.plan.tracks_apart;
        if samples_at_once {
            self.start_sampling()?;
        }
        self.events.enable(true)?;
        self.list_existing(scope)?;
        if !samples_at_once {
            self.start_sampling()?;
        }
        self.write(false)?;
        self.writer.checkpoint().map_err(Error::Write)
    }

    fn start_sampling(&mut self) -> io::Result<()> {
        let time = self.now();
        self.names.extension(&Extension::Machine(MachineRecord::Started { time }));
        self.events.enable(false)
    }

    fn list_existing(&mut self, scope: &Scope) -> Result<(), Error> {
        if let Some(cgroups) = &mut self.inspector.cgroups {
            cgroups.name_all(&mut self.names);
        }
        let mut pids = match scope {
            Scope::Command { pid } => {
                // The first samples are taken in `exec`, before it has given the task its name.
                existing::name_task(*pid, *pid, b"perfbee-exec", &mut self.records);
                return Ok(());
            }
            // More may have inherited the events since the attach.
            Scope::Processes(_) if self.options.inherit => {
                target::with_descendants(&self.events.attached)?
            }
            Scope::Processes(pids) => pids.clone(),
            Scope::Threads(tids) => {
                tids.iter().filter_map(|&tid| procfs::process_of(tid)).collect()
            }
            Scope::Machine { .. } => {
                self.name_pid_zero();
                procfs::processes()?
            }
        };
        pids.sort_unstable();
        pids.dedup();
        let mut unreadable = Vec::new();
        for pid in pids {
            let readable = existing::process(pid, &mut self.inspector.binaries, &mut self.records);
            unreadable.extend((!readable).then_some(pid));
            let threads = procfs::threads_of(pid).unwrap_or_default();
            for some in threads.chunks(256) {
                let others = some.iter().filter(|&&tid| tid != pid);
                others.for_each(|&tid| existing::task(pid, tid, &mut self.records));
                self.drain_rings()?;
            }
        }
        if !unreadable.is_empty() {
            let cause = match rustix::process::geteuid().is_root() {
                true => "a security module, or the lack of CAP_SYS_PTRACE, hides their mappings",
                false => "reading another user's mappings needs CAP_SYS_PTRACE; run as root",
            };
            let text = format!("the code of {} processes has no names: {cause}", unreadable.len());
            let notice = Notice::warning(NoticeCode::MappingsUnreadable, text);
            self.notify(notice.about(NoticeSubject::Processes(unreadable)));
        }
        Ok(())
    }

    fn name_pid_zero(&mut self) {
        if !self.inspector.hides_outsiders {
            return existing::name_task(0, 0, b"swapper", &mut self.records);
        }
        existing::name_task(0, 0, b"[outside]", &mut self.records);
        let text = "idle time and every task outside this pid namespace appear as one task, \
                    `[outside]`; record in the host's pid namespace to tell them apart";
        self.notify(Notice::warning(NoticeCode::PidNamespace, text));
    }

    /// One line for each event, for `-v`.
    pub fn describe(&self) -> Vec<String> {
        let events = self.inspector.events.iter();
        let mut lines: Vec<_> = events.map(|e| format!("{}: {:x?}", e.name, e.attr)).collect();
        let (rings, descriptors) = (self.events.rings.len(), self.events.index_of.len());
        let size = self.events.ring_bytes >> 10;
        lines.push(format!("{descriptors} descriptors write to {rings} rings of {size} KiB"));
        lines
    }

    /// What the user should know, since the last call.
    fn take_notices(&mut self) -> Vec<Notice> {
        let from = std::mem::replace(&mut self.notices_taken, self.notices.len());
        self.notices[from..].to_vec()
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
        let stopped = stopped.inspect_err(|_| drop(self.writer.checkpoint()))?;
        self.update_features();
        let notices = self.take_notices();
        let bytes = self.writer.finish(&self.features, stopped).map_err(Error::Write)?;
        Ok(Summary { samples: self.inspector.stats.samples, bytes, notices })
    }

    fn update_features(&mut self) {
        self.features.sample_time = self.inspector.stats.span;
        self.features.build_ids = self.inspector.kernel.build_ids.clone();
        self.features.build_ids.extend(self.inspector.binaries.build_ids());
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
            tell(&self.take_notices());
            self.sleep(pause.min(self.options.round).min(target.longest_sleep()), target, control);
            if control.is_stopped() || target.has_ended() {
                return Ok(());
            }
            let wants_snapshot = control.snapshot.swap(false, Ordering::SeqCst);
            self.round(wants_snapshot)?;
            if wants_snapshot {
                self.update_features();
                let taken = self.writer.offer_snapshot(&self.features, self.now());
                control.snapshot.fetch_or(!taken, Ordering::SeqCst);
            }
            let saw_new = std::mem::take(&mut self.inspector.binaries.saw_new);
            pause = if saw_new { SHORTEST_ROUND } else { (pause * 2).min(self.options.round) };
            if hotplug_checked.elapsed() >= HOTPLUG_CHECK {
                hotplug_checked = Instant::now();
                self.follow_hotplug();
            }
        }
    }

    fn follow_hotplug(&mut self) {
        self.events.follow_hotplug(&self.busy).into_iter().for_each(|notice| self.notify(notice));
    }

    fn now(&self) -> u64 {
        clock::now(self.options.clockid)
    }

    fn sleep(&self, longest: Duration, target: &Target, control: &Control) {
        let mut fds = vec![control.wake_fd()];
        fds.extend(target.wake_fds());
        fds.extend(self.events.rings.iter().map(|ring| ring.wake_fd()));
        fds.extend(self.sources.iter().flat_map(|source| source.wake_fds()));
        let mut polled: Vec<_> = fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        // Whatever ends the sleep, a signal included, the same things are looked at next.
        let _ = rustix::event::poll(&mut polled, Timespec::try_from(longest).ok().as_ref());
        if !polled[0].revents().is_empty() {
            control.clear_wakeups();
        }
    }

    fn round(&mut self, wait_for_names: bool) -> Result<(), Error> {
        let began = self.now();
        self.busy.clear();
        self.drain_rings()?;
        self.drain_sources()?;
        // The mark lets a reader resolve older samples, so it waits until they have their names.
        let named = self.write(wait_for_names)?;
        self.inspector.binaries.end_round(began);
        if self.marks_owed == 0 && !self.options.live {
            return Ok(());
        }
        if named {
            self.marks_owed = self.marks_owed.saturating_sub(1);
            self.writer.finish_round(self.now()).map_err(Error::Write)?;
        }
        self.writer.checkpoint().map_err(Error::Write)
    }

    fn drain_rings(&mut self) -> Result<(), Error> {
        for index in 0..self.events.rings.len() {
            let ring = &mut self.events.rings[index];
            self.ring_copy.clear();
            if ring.drain(&mut self.ring_copy) {
                self.busy.insert(ring.cpu);
                let index_of = &self.events.index_of;
                self.inspector.ring_records(&mut self.ring_copy, index_of, &mut self.records);
            }
            if self.records.as_bytes().len() >= WRITE_AT_BYTES {
                self.write(false)?;
            }
        }
        Ok(())
    }

    fn drain_sources(&mut self) -> Result<(), Error> {
        let mut sources = self.sources.iter_mut();
        sources.try_for_each(|source| source.drain(&mut self.sink)).map_err(Error::Source)
    }

    /// Writes all that has been gathered. Returns whether everything in it has its name by now.
    fn write(&mut self, wait_for_names: bool) -> Result<bool, Error> {
        if self.inspector.garbled {
            self.notify(notices::garbled());
        }
        self.inspector.source_records(self.sink.records.as_bytes());
        let activity = self.inspector.activity.as_mut().map(std::mem::take).unwrap_or_default();
        for source in &mut self.sources {
            source.follow_up(&activity, &mut self.sink, &mut self.features);
        }
        for pid in self.sink.other_processes.drain(..) {
            existing::process(pid, &mut self.inspector.binaries, &mut self.names);
        }
        self.runtime_code.observe(self.names.as_bytes());
        self.runtime_code.observe(self.records.as_bytes());
        self.runtime_code.supply(&mut self.inspector.binaries, &mut self.records);
        self.sink.kernel_addresses.drain(..).for_each(|at| self.inspector.kernel.need(at));
        for notice in Notice::all_in(self.sink.records.as_bytes()) {
            self.remember(notice);
        }
        let cgroups = self.inspector.cgroups.as_mut();
        let named = cgroups.is_none_or(|cgroups| cgroups.supply(&mut self.names, wait_for_names))
            & self.inspector.binaries.supply(&mut self.names, wait_for_names)
            & self.inspector.kernel.supply(&mut self.names, wait_for_names);
        std::mem::take(&mut self.inspector.kernel.notices).into_iter().for_each(|n| self.notify(n));

        for part in [&mut self.names, &mut self.sink.records, &mut self.records] {
            if !part.is_empty() {
                self.writer.write(part.as_bytes()).map_err(Error::Write)?;
                self.marks_owed = 2;
                part.clear();
            }
        }
        Ok(named)
    }

    /// Returns the time at which sampling ended.
    fn stop(&mut self) -> Result<u64, Error> {
        self.busy.clear();
        self.follow_hotplug();
        self.events.disable();
        let time = self.now();
        self.drain_rings()?;
        self.drain_sources()?;
        for source in &mut self.sources {
            source.finish(&mut self.sink, &mut self.features).map_err(Error::Source)?;
        }
        self.count_last_losses(time);
        self.write(true)?;
        self.writer.checkpoint().map_err(Error::Write)?;

        self.runtime_code.finish(&mut self.inspector.binaries);
        let cgroups = self.inspector.cgroups.as_ref().and_then(Cgroups::notice);
        for notice in [cgroups, self.inspector.binaries.finish()].into_iter().flatten() {
            self.notify(notice);
        }
        // Readers count these from the records, so they are only told here.
        notices::losses(self.inspector.stats, self.events.ring_bytes)
            .for_each(|n| self.remember(n));
        self.names.extension(&Extension::Machine(MachineRecord::Stopped { time }));
        self.write(true)?;
        self.writer.finish_round(self.now()).map_err(Error::Write)?;
        Ok(time)
    }

    fn count_last_losses(&mut self, time: u64) {
        for index in 0..self.events.rings.len() {
            let ring = &mut self.events.rings[index];
            let at = SampleId { time, cpu: ring.cpu, ..SampleId::default() };
            match ring.unreported_losses(self.options.clockid) {
                Ok(0) => {}
                Ok(count) => {
                    self.inspector.stats.lost += count;
                    self.records.lost(recorded_id(0), count, at);
                }
                Err(_) => self.notify(Notice::warning(
                    NoticeCode::LostAtEnd,
                    "a buffer was full at the end, so the last samples may be lost; raise -m",
                )),
            }
        }
    }

    /// Stores a notice in the recording, once.
    fn notify(&mut self, notice: Notice) {
        if !self.notices.contains(&notice) {
            self.names.extension(&Extension::Notice(notice.clone()));
            self.remember(notice);
        }
    }

    fn remember(&mut self, notice: Notice) {
        if self.notices.len() < MOST_NOTICES && !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }
}

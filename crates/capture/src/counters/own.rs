//! Counters of our own: one for each event on each thread, or on each CPU and cgroup.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use perfdata::Attr;
use perfdata::attr::{flag, kind, software};
use perfdata::extension::{Notice, NoticeCode};
use rustix::fs::{AtFlags, statat};

use super::hotplug::{self, Hotplug};
use super::reading::{Aggregator, Idle};
use super::{Counters, Error, Notices, Place, Reading, Request, Split, counting};
use crate::event::{self, Cores, Share, Spec};
use crate::probe_event::ProbeEvent;
use crate::sys::cgroup::Hierarchy;
use crate::sys::perf_event::is_unsupported;
use crate::sys::{Cause, Count, PerfEvent, Watch, limits, procfs};
use crate::target::{self, InDoubt, Scope, Unopened};

pub struct Own {
    request: Request,
    counters: Vec<Counter>,
    /// For each event.
    probes: Vec<Option<ProbeEvent>>,
    /// The name and the open folder of each cgroup.
    cgroups: Vec<(String, File)>,
    hotplug: Option<Hotplug>,
    notices: Notices,
}

struct Counter {
    event: usize,
    place: Place,
    /// None if the machine lacks the event, and several for a thread on a hybrid CPU.
    open: Vec<PerfEvent>,
    /// Where its probe counts for it.
    slot: u32,
    leads: bool,
    last: Count,
}

impl Own {
    pub fn open(request: &Request) -> Result<Self, Error> {
        let on_cpus =
            matches!(request.scope, Scope::Machine { .. }) && request.split != Split::ByThread;
        let probe =
            |spec| ProbeEvent::attach(spec, !on_cpus, 0).map_err(|it| Error::event(spec, it));
        let mut own = Self {
            probes: request.specs.iter().map(probe).collect::<Result<_, _>>()?,
            request: request.clone(),
            counters: Vec::new(),
            cgroups: Vec::new(),
            hotplug: None,
            notices: Notices::default(),
        };
        match &request.scope {
            Scope::Command { pid } => own.open_threads(&[*pid])?,
            Scope::Threads(tids) => own.open_threads(tids)?,
            Scope::Processes(pids) => own.open_processes(pids)?,
            Scope::Machine { .. } if request.split == Split::ByThread => {
                own.open_threads(&threads_of(&procfs::processes()?))?;
            }
            Scope::Machine { .. } => own.open_machine()?,
        }
        if own.counters.is_empty() && own.hotplug.is_none() {
            return Err(Cause::without_fix("the target has exited").into());
        }
        Ok(own)
    }

    fn open_processes(&mut self, pids: &[u32]) -> Result<(), Error> {
        let (inherit, mut count) = (self.request.inherit, 0);
        let attached = target::attach(
            pids,
            inherit,
            InDoubt::Leave,
            Error::Refused,
            |tids, is_descendant| {
                count += tids.len() * self.request.specs.len() * Cores::of_machine().most_shares();
                limits::allow_events(count);
                if is_descendant && is_forbidden(tids) {
                    return Err(Unopened::Forbidden);
                }
                self.open_threads(tids).map_err(Unopened::Failed)?;
                Ok(std::mem::take(&mut self.counters))
            },
        )?;
        attached.notice().into_iter().for_each(|notice| self.notices.give(notice));
        if attached.may_miss {
            let text = "threads or processes kept starting during the attach, and some may not be \
                        counted; --bpf-counters misses none";
            self.notices.warn(NoticeCode::ThreadsMissed, text);
        }
        self.counters = attached.events;
        Ok(())
    }

    fn open_threads(&mut self, tids: &[u32]) -> Result<(), Error> {
        let events: Vec<usize> = (0..self.request.specs.len()).collect();
        let has_groups = self.request.specs.iter().any(|spec| spec.joins_group);
        for &tid in tids {
            let thread = (self.request.split == Split::ByThread)
                .then(|| (tid, procfs::printable_comm(tid).unwrap_or_default()));
            let place = Place { thread, ..Place::default() };
            let (watch, first) = (Watch::Thread { tid, cpu: None }, self.counters.len());
            match self.open_events(&events, watch, &place) {
                // A thread that forks may swap its counters for its child's copies. The kernel then
                // refuses the rest of a group that was begun, but takes a new one.
                Err(_) if has_groups => {
                    self.counters.truncate(first);
                    self.open_events(&events, watch, &place)?;
                }
                opened => opened?,
            }
        }
        Ok(())
    }

    fn open_machine(&mut self) -> Result<(), Error> {
        if self.request.wants_cgroups() {
            for cgroup in Hierarchy::find()?.walk() {
                if self.request.wants_any_in(Some(&cgroup.name)) {
                    match File::open(&cgroup.path) {
                        Ok(folder) => self.cgroups.push((cgroup.name, folder)),
                        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                        Err(error) => {
                            return Err(Error::opening(&self.request.specs[0], &error, None));
                        }
                    }
                }
            }
        }
        let hotplug = Hotplug::watch()?;
        hotplug.online().iter().try_for_each(|&cpu| self.open_cpu(cpu, true))?;
        self.hotplug = Some(hotplug);
        Ok(())
    }

    /// The kernel moves a package's events when their CPU leaves, so they are opened only once.
    fn open_cpu(&mut self, cpu: u32, with_uncore: bool) -> Result<(), Error> {
        if !self.request.wants_cpu(cpu) {
            return Ok(());
        }
        let mut cgroups = std::mem::take(&mut self.cgroups);
        // A removed cgroup's folder is empty, and the kernel refuses to count in it.
        cgroups.retain(|(_, folder)| statat(folder, "cgroup.procs", AtFlags::empty()).is_ok());
        let in_cgroups = cgroups
            .iter()
            .map(|(name, folder)| (Some(&**name), Watch::Cgroup { folder: folder.as_fd(), cpu }));
        for (name, watch) in in_cgroups.chain([(None, Watch::Cpu(cpu))]) {
            let wanted = |&event: &usize| {
                let spec = &self.request.specs[event];
                self.request.wants(event, name) && (with_uncore || !spec.uncore)
            };
            let events: Vec<usize> = (0..self.request.specs.len()).filter(wanted).collect();
            self.open_events(&events, watch, &self.request.place(cpu, name))?;
        }
        self.cgroups = cgroups;
        Ok(())
    }

    fn open_events(&mut self, events: &[usize], watch: Watch, place: &Place) -> Result<(), Error> {
        let (tid, cpu) = match watch {
            Watch::Thread { tid, .. } => (Some(tid), None),
            Watch::Cpu(cpu) | Watch::Cgroup { cpu, .. } => (None, Some(cpu)),
        };
        let mut leader = None;
        for &event in events {
            let spec = &self.request.specs[event];
            leader = leader.filter(|_| spec.joins_group);
            if spec.uncore && !matches!(watch, Watch::Cpu(_)) {
                let cause = Cause::new("it counts a package, never a task", "use -a");
                return Err(Error::event(spec, cause));
            }
            if cpu.is_some_and(|cpu| !spec.opens_on(cpu)) {
                continue;
            }
            let mut opened = self.open_one(event, watch, leader);
            let is_denied = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
            if tid.is_some() && !spec.levels_chosen && opened.as_ref().is_err_and(is_denied) {
                self.restrict_to_user(event);
                opened = self.open_one(event, watch, leader);
            }
            let (open, slot) = match opened {
                Ok(open) => open,
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(()),
                Err(error) if is_unsupported(&error) => {
                    self.check_is_lacking(event, watch, leader)?;
                    (Vec::new(), 0)
                }
                Err(error) => return Err(Error::opening(&self.request.specs[event], &error, tid)),
            };
            let leads = !open.is_empty() && leader.is_none();
            if leads {
                leader = Some(self.counters.len());
            }
            let (place, last) = (place.clone(), Count::default());
            self.counters.push(Counter { event, place, open, slot, leads, last });
        }
        Ok(())
    }

    fn open_one(
        &self,
        event: usize,
        watch: Watch,
        leader: Option<usize>,
    ) -> io::Result<(Vec<PerfEvent>, u32)> {
        let mut attr = counting(&self.request.specs[event]);
        let is_command = matches!(self.request.scope, Scope::Command { .. });
        attr.set(flag::DISABLED, leader.is_none());
        attr.set(flag::ENABLE_ON_EXEC, leader.is_none() && is_command);
        // With every thread of the machine listed, a child would be counted under its parent's name.
        let inherit = self.request.inherit && !matches!(self.request.scope, Scope::Machine { .. });
        attr.set(flag::INHERIT, inherit);
        let leader = |share: usize| self.counters[leader?].open.get(share);
        if let Some(probe) = &self.probes[event] {
            return probe.open(&attr, watch, leader(0)).map(|gate| (vec![gate.event], gate.slot));
        }
        let open = match watch {
            Watch::Thread { tid, .. } => {
                let shares = Cores::of_machine().on_thread(attr, self.group_of(event));
                let open = |(index, Share { attr, cpu })| {
                    PerfEvent::open(&attr, Watch::Thread { tid, cpu }, leader(index))
                };
                shares.into_iter().enumerate().map(open).collect::<io::Result<_>>()?
            }
            Watch::Cpu(cpu) | Watch::Cgroup { cpu, .. } => {
                vec![PerfEvent::open(&event::for_cpu(attr, cpu), watch, leader(0))?]
            }
        };
        open.iter().try_for_each(|it| self.request.specs[event].set_filter(it))?;
        Ok((open, 0))
    }

    fn group_of(&self, event: usize) -> &[Spec] {
        let specs = &self.request.specs;
        let first = specs[..=event].iter().rposition(|spec| !spec.joins_group).unwrap_or(0);
        specs[first..].chunk_by(|_, next| next.joins_group).next().unwrap_or_default()
    }

    fn restrict_to_user(&mut self, event: usize) {
        self.request.specs[event].restrict_to_user();
        let text = "only user code is counted, so events of the kernel such as context switches \
                    read 0; run as root, or run `sysctl kernel.perf_event_paranoid=1`";
        self.notices.warn(NoticeCode::UserOnly, text);
    }

    /// The kernel gives the same errors for an event that it lacks, for a group that is too large,
    /// and for a cgroup that it cannot count.
    fn check_is_lacking(
        &self,
        event: usize,
        watch: Watch,
        leader: Option<usize>,
    ) -> Result<(), Error> {
        let cause = match watch {
            _ if leader.is_some() && self.open_one(event, watch, None).is_ok() => {
                Cause::new("its group does not fit the hardware", "make the group smaller")
            }
            Watch::Cgroup { cpu, .. } if self.open_one(event, Watch::Cpu(cpu), None).is_ok() => {
                let detail = "the perf_event controller does not reach its cgroup";
                Cause::new(detail, "add --bpf-counters")
            }
            _ => return Ok(()),
        };
        Err(Error::event(&self.request.specs[event], cause))
    }

    fn enable_from(&self, first: usize) -> io::Result<()> {
        let leaders = self.counters[first..].iter().filter(|counter| counter.leads);
        leaders.flat_map(|counter| &counter.open).try_for_each(PerfEvent::enable)
    }

    /// The frozen counters stay, since they hold counts that have not been taken.
    fn follow_hotplug(&mut self, certain: bool) -> Result<(), Error> {
        let Some(hotplug) = &mut self.hotplug else { return Ok(()) };
        for cpu in hotplug.returned(certain)? {
            let cores = Cores::read();
            self.request.specs.iter_mut().for_each(|spec| cores.update_cpus(spec));
            let first = self.counters.len();
            self.open_cpu(cpu, false)?;
            self.enable_from(first)?;
            if self.counters.len() > first {
                self.notices.give(hotplug::notice(cpu));
            }
        }
        Ok(())
    }
}

impl Counters for Own {
    fn events(&self) -> &[Spec] {
        &self.request.specs
    }

    fn start(&mut self) -> Result<(), Error> {
        if !matches!(self.request.scope, Scope::Command { .. }) {
            self.enable_from(0)?;
            if matches!(self.request.scope, Scope::Processes(_)) {
                // A fork at that very moment can copy a counter as it was, and be passed over.
                self.enable_from(0)?;
            }
            // Enabling many takes a while, and a cgroup's counter may begin with a stale time.
            self.take()?;
        }
        Ok(())
    }

    fn wake_fds(&self) -> Vec<BorrowedFd<'_>> {
        self.hotplug.iter().filter_map(Hotplug::wake_fd).collect()
    }

    fn tend(&mut self) -> Result<(), Error> {
        self.follow_hotplug(false)
    }

    fn take(&mut self) -> Result<Vec<Reading>, Error> {
        let mut aggregator = Aggregator::default();
        for Counter { event, place, open, slot, last, .. } in &mut self.counters {
            let shares = open.iter().map(PerfEvent::read).collect::<io::Result<Vec<_>>>()?;
            let mut now = shares.into_iter().reduce(Count::with_share);
            if let (Some(now), Some(probe)) = (&mut now, &self.probes[*event]) {
                now.value = probe.count(*slot)?;
                // A task's gate stays open while its group waits for the hardware.
                now.running = if self.hotplug.is_none() { now.enabled } else { now.running };
            }
            if now.is_some_and(|now| now.enabled < last.enabled) {
                let name = &self.request.specs[*event].name;
                self.notices
                    .warn(NoticeCode::CounterLost, format!("{name} lost its hardware counter"));
            }
            let since = now.map(|now| now.since(std::mem::replace(last, now)));
            aggregator.add(place.clone(), *event, since);
        }
        self.follow_hotplug(true)?;
        Ok(aggregator.finish(Idle::NotCounted))
    }

    fn notices(&mut self) -> Vec<Notice> {
        self.notices.untold()
    }
}

fn threads_of(pids: &[u32]) -> Vec<u32> {
    let mut threads: Vec<u32> =
        pids.iter().flat_map(|&pid| procfs::threads_of(pid).unwrap_or_default()).collect();
    threads.sort_unstable();
    threads
}

/// Whether the kernel refuses us even the least event on one of these threads.
fn is_forbidden(tids: &[u32]) -> bool {
    let flags = flag::DISABLED | flag::EXCLUDE_KERNEL;
    let attr = Attr { kind: kind::SOFTWARE, config: software::DUMMY, flags, ..Attr::default() };
    tids.iter().any(|&tid| {
        let opened = PerfEvent::open(&attr, Watch::Thread { tid, cpu: None }, None);
        opened.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    })
}

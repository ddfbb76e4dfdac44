//! The open events of a recording, and the rings that they write to.

use std::fs::File;
use std::io::{self, ErrorKind::PermissionDenied};
use std::os::fd::AsFd;
use std::path::PathBuf;

use perfdata::attr::{field, flag};
use perfdata::extension::{Notice, NoticeCode};
use rustc_hash::{FxHashMap, FxHashSet};

use super::plan::Plan;
use super::siblings::{self, Siblings};
use super::stacks::Copier;
use super::{Error, copying, rings};
use crate::event::{self, Cores};
use crate::probe_event::ProbeEvent;
use crate::source::{CallGraph, Options};
use crate::sys::explain::{file_limit, has_pmu, perf_open_failure};
use crate::sys::hotplug::Heartbeat;
use crate::sys::{Cause, PerfEvent, Ring, Watch, cpus, limits, procfs};
use crate::target::{self, InDoubt, Scope, Unopened};

/// A thread is missed only if this many generations of threads each start during one pass.
const ATTACH_PASSES: usize = 8;

struct Descriptor {
    event: PerfEvent,
    /// Its index in the plan.
    index: usize,
    cpu: u32,
}

pub struct Events {
    pub plan: Plan,
    pub rings: Vec<Ring>,
    pub ring_bytes: usize,
    pub copier: Option<Copier>,
    /// The index in the plan of each id that the kernel gave.
    pub index_of: FxHashMap<u64, usize>,
    /// A thread that started during the attach may have inherited events besides its own.
    pub may_overlap: bool,
    /// With `-p`, the processes that were attached to.
    pub attached: Vec<u32>,
    /// With `-t`, which events are there only for the mappings of the other threads.
    pub siblings: Option<Siblings>,
    descriptors: Vec<Descriptor>,
    /// For each event.
    probes: Vec<Option<ProbeEvent>>,
    /// For each event, the cgroups that it is opened on. With none, it sees every task.
    cgroups: Vec<Vec<File>>,
    heartbeats: FxHashMap<u32, Heartbeat>,
    /// Offline CPUs on which a task's events could not be opened ahead.
    unready: FxHashSet<u32>,
    /// For each event, whether the kernel has taken its attributes, which fixes them.
    settled: Vec<bool>,
    /// The events that sample have been turned off, or were never on.
    is_off: bool,
    scope: Scope,
    clockid: i32,
}

impl Events {
    /// Opens the events that were asked for, or else cycles, or else cpu-clock.
    pub fn open(options: &Options, scope: &Scope) -> Result<Self, Error> {
        let open = |specs| Self::open_plan(Plan::new(specs, options, scope)?, options, scope);
        if !options.events.is_empty() {
            return open(options.events.clone());
        }
        let mut cycles = event::parse("cycles")?;
        // A precise sample's address need not belong with the registers that unwinding starts from.
        if !matches!(options.call_graph, CallGraph::Whole | CallGraph::Dwarf { .. }) {
            for spec in &mut cycles {
                spec.most_precise = true;
                spec.attr.set_precise(3);
            }
        }
        let why = match has_pmu().then(|| open(cycles)) {
            None => "this machine has no hardware counters".to_owned(),
            Some(Err(Error::Open { cause, .. })) => cause.detail,
            Some(Ok(Self { copier: Some(copier), .. })) if copier.hooks.misses_counters => {
                copying::missed_counters().detail
            }
            Some(opened) => return opened,
        };
        let mut events = open(event::parse("cpu-clock")?)?;
        let text = format!("sampling cpu-clock in place of cycles: {why}");
        events.plan.notices.insert(0, Notice::note(NoticeCode::CpuClock, text));
        Ok(events)
    }

    fn open_plan(mut plan: Plan, options: &Options, scope: &Scope) -> Result<Self, Error> {
        let online = cpus::online()?;
        let (cpus, cgroups) = match scope {
            Scope::Machine { cgroups, .. } => (online.clone(), &cgroups[..]),
            // A task's events outlast hotplug, so they are ready on the CPUs that may return.
            _ => (cpus::present().unwrap_or_else(|_| online.clone()), &[][..]),
        };
        // Before the programs that copy stacks, which must run first.
        let probe = |spec: &event::Spec| {
            let follows_tasks = !matches!(scope, Scope::Machine { .. });
            ProbeEvent::attach(spec, follows_tasks, spec.attr.sample_period)
                .map_err(|cause| Error::Open { event: spec.name.clone(), cause })
        };
        let probes = plan.specs.iter().map(probe).collect::<Result<_, _>>()?;
        let copier = plan.unwinds.then(|| copying::start(&mut plan, options, scope, online.len()));
        let holds_stacks = plan.specs.iter().any(|spec| spec.attr.samples(field::STACK_USER));
        let task = (!matches!(scope, Scope::Machine { .. })).then(std::process::id);
        let explain = |error: &io::Error| perf_open_failure(error, &plan.specs[0].attr, task);
        let (rings, ring_bytes) =
            rings::map_all(&cpus, &online, options, holds_stacks, explain).map_err(Error::Rings)?;
        if plan.unwinds {
            copying::fit_fixed(&mut plan, ring_bytes);
        }
        let offline = cpus.iter().copied().filter(|cpu| !online.contains(cpu));
        let mut events = Self {
            rings,
            ring_bytes,
            copier: copier.flatten(),
            index_of: FxHashMap::default(),
            may_overlap: false,
            attached: Vec::new(),
            siblings: None,
            descriptors: Vec::new(),
            probes,
            cgroups: open_cgroups(cgroups, &plan)?,
            heartbeats: FxHashMap::default(),
            unready: offline.filter(|&cpu| plan.lacks_cpu(cpu)).collect(),
            settled: vec![false; plan.specs.len()],
            is_off: options.starts_off(),
            scope: scope.clone(),
            clockid: options.clockid,
            plan,
        };
        match scope {
            Scope::Machine { .. } => cpus.iter().try_for_each(|&cpu| events.open_cpu(cpu))?,
            Scope::Command { pid } => events.open_named(&[*pid], &online)?,
            Scope::Threads(tids) => events.open_named(tids, &online)?,
            Scope::Processes(pids) => events.open_processes(pids, options.inherit, &online)?,
        }
        if let Some(spec) = events.plan.unopened(&events.settled) {
            return Err(Error::Open {
                event: spec.name.clone(),
                cause: Cause::without_fix("the target has exited, or its CPUs lack the event"),
            });
        }
        if let Scope::Threads(tids) = scope
            && let Err(cause) = events.open_siblings(Siblings::of(tids), &online)
        {
            events.plan.notices.push(siblings::unwatched(&cause));
        }
        Ok(events)
    }

    /// Opens them all or none, since a part would only use up the descriptors. Their records pass
    /// for the tracking event's, whose attributes must be settled.
    fn open_siblings(&mut self, mut siblings: Siblings, online: &[u32]) -> Result<(), Cause> {
        let index = self.plan.tracking;
        let attr = siblings::attr(&self.plan.specs[index].attr);
        let (mut attached, mut opened) = (FxHashSet::default(), Vec::new());
        for _ in 0..ATTACH_PASSES {
            let new = new_threads(&siblings.pids, &mut attached);
            if new.is_empty() {
                break;
            }
            let wanted = opened.len() + new.len() * self.rings.len();
            if wanted > siblings::MOST_EVENTS {
                return Err(Cause::new("the process has too many threads to watch", "use -a"));
            }
            if !limits::allow_events(self.descriptors.len() + wanted) {
                return Err(file_limit());
            }
            for tid in new {
                for &Ring { cpu, ref owner, .. } in &self.rings {
                    let open = || -> io::Result<_> {
                        let watch = Watch::Thread { tid, cpu: Some(cpu) };
                        let event = PerfEvent::open(&attr, watch, None)?;
                        event.set_output(owner)?;
                        Ok((event.id()?, Descriptor { event, index, cpu }))
                    };
                    match open() {
                        Ok(one) => opened.push(one),
                        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                        Err(_) if !online.contains(&cpu) => _ = self.unready.insert(cpu),
                        Err(error) => return Err(perf_open_failure(&error, &attr, Some(tid))),
                    }
                }
            }
        }
        for (id, descriptor) in opened {
            siblings.ids.insert(id);
            self.index_of.insert(id, index);
            self.descriptors.push(descriptor);
        }
        self.siblings = Some(siblings);
        Ok(())
    }

    fn open_processes(&mut self, pids: &[u32], inherit: bool, online: &[u32]) -> Result<(), Error> {
        let attached = target::attach(
            pids,
            inherit,
            InDoubt::Overlap,
            Error::Rings,
            |tids, is_descendant| {
                let opened = self.open_threads(tids, online);
                let descriptors = std::mem::take(&mut self.descriptors);
                match opened {
                    Ok(()) => Ok(descriptors),
                    Err((_, _, error)) if is_descendant && error.kind() == PermissionDenied => {
                        Err(Unopened::Forbidden)
                    }
                    Err((tid, index, error)) => {
                        Err(Unopened::Failed(self.failure(index, &error, Some(tid))))
                    }
                }
            },
        )?;
        self.plan.notices.extend(attached.notice());
        if attached.may_miss {
            let text = "threads or processes kept starting during the attach, and some may have \
                        no samples; -a and -G miss none";
            self.plan.notices.push(Notice::warning(NoticeCode::ThreadsMissed, text));
        }
        (self.descriptors, self.attached) = (attached.events, attached.pids);
        self.may_overlap = attached.may_overlap;
        Ok(())
    }

    fn open_named(&mut self, tids: &[u32], online: &[u32]) -> Result<(), Error> {
        let opened = self.open_threads(tids, online);
        opened.map_err(|(tid, index, error)| self.failure(index, &error, Some(tid)))
    }

    /// An error comes with its thread, and the index of its event.
    fn open_threads(
        &mut self,
        tids: &[u32],
        online: &[u32],
    ) -> Result<(), (u32, usize, io::Error)> {
        let wanted = tids.len() * self.rings.len() * self.plan.specs.len();
        limits::allow_events(self.index_of.len() + wanted);
        for &tid in tids {
            for ring in 0..self.rings.len() {
                match self.open_on_thread(ring, tid) {
                    Err((_, error)) if error.raw_os_error() == Some(libc::ESRCH) => break,
                    Err(_) if !online.contains(&self.rings[ring].cpu) => {
                        self.unready.insert(self.rings[ring].cpu);
                    }
                    Err((index, error)) => return Err((tid, index, error)),
                    Ok(()) => {}
                }
            }
        }
        Ok(())
    }

    /// A thread that forks may swap its events for its child's copies. The kernel then refuses the
    /// rest of a group that was begun, but takes a new one.
    fn open_on_thread(&mut self, ring: usize, tid: u32) -> Result<(), (usize, io::Error)> {
        let first = self.descriptors.len();
        self.open_all(ring, Some(tid)).or_else(|(index, error)| {
            if !self.plan.specs[index].joins_group || error.raw_os_error() != Some(libc::EINVAL) {
                return Err((index, error));
            }
            self.descriptors.truncate(first);
            self.open_all(ring, Some(tid))
        })
    }

    fn open_cpu(&mut self, cpu: u32) -> Result<(), Error> {
        let ring = match self.rings.iter().position(|ring| ring.cpu == cpu) {
            Some(ring) => ring,
            None => {
                let owner = Ring::open_owner(cpu, self.ring_bytes, self.clockid)?;
                self.rings.push(Ring::map(owner, cpu, self.ring_bytes)?);
                self.rings.len() - 1
            }
        };
        let heartbeat = Heartbeat::open(cpu, self.clockid);
        let heartbeat = heartbeat.map_err(|error| self.failure(0, &error, None))?;
        self.open_all(ring, None).map_err(|(index, error)| self.failure(index, &error, None))?;
        self.heartbeats.insert(cpu, heartbeat);
        Ok(())
    }

    /// Opens every event for one CPU, on a thread or on the whole of it.
    fn open_all(&mut self, ring: usize, tid: Option<u32>) -> Result<(), (usize, io::Error)> {
        let cpu = self.rings[ring].cpu;
        let sampled = self.samples_cpu(cpu);
        let mut leader = None;
        for index in 0..self.plan.specs.len() {
            let spec = &self.plan.specs[index];
            leader = leader.filter(|_| spec.joins_group);
            let only_tracks = self.plan.tracks_apart && index == self.plan.tracking;
            if !spec.opens_on(cpu) || !(sampled || only_tracks) {
                continue;
            }
            for cgroup in 0..self.cgroups[index].len().max(1) {
                self.open_one(index, ring, tid, cgroup, leader).map_err(|error| (index, error))?;
            }
            leader = leader.or(Some(self.descriptors.len() - 1));
        }
        Ok(())
    }

    fn open_one(
        &mut self,
        index: usize,
        ring: usize,
        tid: Option<u32>,
        cgroup: usize,
        leader: Option<usize>,
    ) -> io::Result<()> {
        let cpu = self.rings[ring].cpu;
        let watch = match (tid, self.cgroups[index].get(cgroup)) {
            (Some(tid), _) => Watch::Thread { tid, cpu: Some(cpu) },
            (None, Some(folder)) => Watch::Cgroup { folder: folder.as_fd(), cpu },
            (None, None) => Watch::Cpu(cpu),
        };
        let leader = leader.map(|leader| &self.descriptors[leader].event);
        let event = loop {
            let attr = &self.plan.specs[index].attr;
            let opened = match &self.probes[index] {
                Some(probe) => probe.open(attr, watch, leader).map(|gate| gate.event),
                None => PerfEvent::open(attr, watch, leader),
            };
            match opened {
                Err(error) if !self.settled[index] && self.plan.weaken(index, &error, tid) => {}
                opened => break opened?,
            }
        };
        self.settled[index] = true;
        self.plan.specs[index].set_filter(&event)?;
        if let Some(probe) = self.probes[index].as_ref().filter(|_| tid.is_some())
            && let Some(output) = probe.open_output(&self.plan.specs[index].attr, cpu)?
        {
            output.set_output(&self.rings[ring].owner)?;
            self.index_of.insert(output.id()?, index);
        }
        self.copier.iter().try_for_each(|copier| copier.hooks.opened(index, &event))?;
        event.set_output(&self.rings[ring].owner)?;
        self.index_of.insert(event.id()?, index);
        self.descriptors.push(Descriptor { event, index, cpu });
        Ok(())
    }

    fn samples_cpu(&self, cpu: u32) -> bool {
        !matches!(&self.scope, Scope::Machine { cpus: Some(cpus), .. } if !cpus.contains(&cpu))
    }

    fn failure(&self, index: usize, error: &io::Error, tid: Option<u32>) -> Error {
        let spec = &self.plan.specs[index];
        let on_cgroup = !self.cgroups[index].is_empty();
        let cause = super::cgroups::invisible()
            .filter(|_| {
                on_cgroup && matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EBADF))
            })
            .unwrap_or_else(|| perf_open_failure(error, &spec.attr, tid));
        Error::Open { event: spec.name.clone(), cause }
    }

    /// Starts the events that wait for no `exec`: the one that tracks tasks, or all the others.
    pub fn enable(&mut self, tracking: bool) -> io::Result<()> {
        if !tracking {
            self.copier.iter_mut().for_each(Copier::discard);
        }
        let chosen = self.descriptors.iter().filter(|descriptor| {
            let attr = &self.plan.specs[descriptor.index].attr;
            (descriptor.index == self.plan.tracking) == tracking
                && attr.has(flag::DISABLED)
                && !attr.has(flag::ENABLE_ON_EXEC)
        });
        // A fork at that very moment can copy an event as it was, and be passed over.
        let passes = if matches!(self.scope, Scope::Processes(_)) { 2 } else { 1 };
        let mut repeated = std::iter::repeat_n(chosen, passes).flatten();
        repeated.try_for_each(|descriptor| descriptor.event.enable())
    }

    /// Turns the events that sample on or off, in every task that has inherited them too.
    pub fn turn(&mut self, on: bool) -> io::Result<()> {
        self.is_off = !on;
        let leaders = self.descriptors.iter().filter(|it| self.leads_samples(it));
        // Twice, for the same reason as in `enable`.
        let mut events = leaders.clone().chain(leaders).map(|it| &it.event);
        events.try_for_each(|event| if on { event.enable() } else { event.disable() })
    }

    fn leads_samples(&self, descriptor: &Descriptor) -> bool {
        descriptor.index != self.plan.tracking && !self.plan.specs[descriptor.index].joins_group
    }

    pub fn disable(&self) {
        for descriptor in &self.descriptors {
            // An event that cannot be stopped writes nothing that is read.
            let _ = descriptor.event.disable();
        }
    }

    /// Opens the events again on CPUs that came online. `busy` CPUs are known to be alive, and are
    /// spared the interrupt that reading an event costs.
    pub fn follow_hotplug(&mut self, busy: &FxHashSet<u32>) -> Vec<Notice> {
        let mut notices = Vec::new();
        self.copier.iter_mut().for_each(Copier::repair);
        self.heartbeats.retain(|cpu, heartbeat| busy.contains(cpu) || heartbeat.is_alive());
        for cpu in cpus::online().unwrap_or_default() {
            let text = if !matches!(self.scope, Scope::Machine { .. }) {
                if self.rings.iter().any(|ring| ring.cpu == cpu) && !self.unready.contains(&cpu) {
                    continue;
                }
                format!("CPU {cpu} came online after the start, and is not sampled; record again")
            } else if self.heartbeats.contains_key(&cpu) {
                continue;
            } else {
                match self.reopen(cpu) {
                    Ok(()) if !self.samples_cpu(cpu) => continue,
                    Ok(()) => format!(
                        "CPU {cpu} came online during the recording; up to its first second \
                         has no samples"
                    ),
                    Err(error) => format!("CPU {cpu} came online, but has no samples: {error}"),
                }
            };
            notices.push(Notice::warning(NoticeCode::CpuHotplug, text));
        }
        notices
    }

    fn reopen(&mut self, cpu: u32) -> Result<(), Error> {
        self.descriptors.retain(|descriptor| descriptor.cpu != cpu);
        let cores = Cores::read();
        self.plan.specs.iter_mut().for_each(|spec| cores.update_cpus(spec));
        let first = self.descriptors.len();
        self.open_cpu(cpu)?;
        let new = self.descriptors[first..].iter();
        let mut due = new.filter(|it| !(self.is_off && self.leads_samples(it)));
        Ok(due.try_for_each(|descriptor| descriptor.event.enable())?)
    }
}

/// The threads of these processes that were not `known` yet, and now are.
fn new_threads(pids: &[u32], known: &mut FxHashSet<u32>) -> Vec<u32> {
    let threads = pids.iter().flat_map(|&pid| procfs::threads_of(pid).unwrap_or_default());
    threads.filter(|&tid| known.insert(tid)).collect()
}

/// As in perf, the first cgroup goes with the first event and so on, and a lone cgroup with all.
/// A lone event goes with every cgroup. The parts of a split event count as one.
fn open_cgroups(folders: &[PathBuf], plan: &Plan) -> Result<Vec<Vec<File>>, Error> {
    let parts = plan.specs.len() - usize::from(plan.tracks_apart);
    let sampled = event::count_as_typed(&plan.specs[..parts]);
    let nested = |(index, outer): (usize, &PathBuf)| {
        folders.iter().enumerate().any(|(other, inner)| other != index && inner.starts_with(outer))
    };
    if sampled == 1 && folders.iter().enumerate().any(nested) {
        let problem = "one cgroup of -G holds another, whose samples would count twice";
        return Err(Error::Refused(problem.to_owned()));
    }
    if sampled > 1 && folders.len() > sampled {
        return Err(Error::Refused("-G names more cgroups than -e names events".to_owned()));
    }
    let open = |index: usize| {
        let chosen = match index {
            _ if index >= parts => &[],
            _ if sampled == 1 || folders.len() == 1 => folders,
            _ => folders.get(plan.specs[index].position).map_or(&[][..], std::slice::from_ref),
        };
        chosen.iter().filter(|folder| !folder.as_os_str().is_empty()).map(File::open).collect()
    };
    Ok((0..plan.specs.len()).map(open).collect::<io::Result<_>>()?)
}

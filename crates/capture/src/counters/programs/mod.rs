//! Counting only while BPF programs run: with fentry and fexit probes where they attach, else with
//! the kernel's run-time statistics and by sampling.

mod chains;
mod group;
mod probes;
mod sampling;
mod select;

use std::os::fd::{AsFd, BorrowedFd};

use chains::Chains;
use group::{Copy, Figure, Group};
use libbpf_rs::libbpf_sys::BPF_PROG_TYPE_TRACING;
use perfdata::attr::{kind, software};
use perfdata::extension::{Notice, NoticeCode};
use probes::{Empty, ProbeSet};
use sampling::Sampler;
pub use select::Selection;

use super::event_array::{self, MAX_EVENTS, open_if_present};
use super::hotplug::{self, Hotplug};
use super::{Counters, Error, Method, Notices, Place, Reading, Value, counting};
use crate::event::Spec;
use crate::sys::bpf::Object;
use crate::sys::programs::{Loaded, Program, Runs, StatsGuard};
use crate::sys::{Cause, cpus};

pub struct Programs {
    /// `bpf-runs`, `bpf-time`, then those that were asked for.
    events: Vec<Spec>,
    /// The indexes of the events that the machine has.
    supported: Vec<usize>,
    groups: Vec<Group>,
    chains: Chains,
    probe_set: Option<ProbeSet>,
    /// With what they add to a run's time.
    statistics: Option<(StatsGuard, Option<f64>)>,
    /// Its first event is a clock, and the supported ones follow.
    sampler: Option<Sampler>,
    hotplug: Hotplug,
    /// The highest program id so far, if later programs are counted too.
    newest: Option<u32>,
    notices: Notices,
}

impl Programs {
    pub const RUNS: usize = 0;
    pub const TIME: usize = 1;

    pub fn open(selection: &Selection, specs: &[Spec]) -> Result<Self, Error> {
        event_array::check(specs)?;
        let loaded = selection.find()?;
        let hotplug = Hotplug::watch()?;
        let row = |name, unit: &str| Spec {
            unit: unit.into(),
            ..Spec::new(name, kind::SOFTWARE, software::DUMMY)
        };
        let events = [&[row("bpf-runs", ""), row("bpf-time", "ns")], specs].concat();
        let mut programs = Self {
            supported: supported(&events, hotplug.online())?,
            events,
            groups: Vec::new(),
            chains: Chains::default(),
            probe_set: None,
            statistics: None,
            sampler: None,
            hotplug,
            newest: (*selection == Selection::All).then(|| loaded.last().map_or(0, |last| last.id)),
            notices: Notices::default(),
        };
        loaded.into_iter().for_each(|program| programs.add(program));
        programs.chains.refresh();
        programs.choose_methods()?;
        Ok(programs)
    }

    fn add(&mut self, program: Loaded) {
        let is_late = self.statistics.is_some();
        // A copy that comes late has neither probes nor samples, so it cannot join those that do.
        let takes_it = |group: &&mut Group| {
            select::are_copies(group.program(), &program)
                && !(is_late && group.copies[0].held.is_some())
        };
        let found = self.groups.iter_mut().find(takes_it);
        let copy = Copy::new(program, None);
        match found {
            Some(group) => group.copies.push(copy),
            None => {
                self.groups.push(Group { copies: vec![copy], probes: Vec::new(), sampled: None })
            }
        }
    }

    fn choose_methods(&mut self) -> Result<(), Error> {
        // Probing every program of a machine is worth it only for events that nothing else counts.
        let wants_probes = self.newest.is_none() || !self.supported.is_empty();
        for group in &mut self.groups {
            if wants_probes || group.hides_runs(&self.chains) {
                for copy in &mut group.copies {
                    let held = Program::by_id(copy.loaded.id);
                    copy.held = if self.newest.is_some() { held.ok() } else { Some(held?) };
                }
                group.copies.retain(|copy| copy.held.is_some());
            }
        }
        self.groups.retain(|group| !group.copies.is_empty());

        // Without kernel BTF, or under lockdown, there are still the statistics.
        let empty = Empty::load();
        // They make the probes dearer, so they must be on before the probes' cost is measured.
        let is_unprobed = |group: &Group| obstacle(group, &self.chains).is_some();
        let guard =
            (self.newest.is_some() || self.groups.iter().any(is_unprobed)).then(StatsGuard::enable);
        if wants_probes {
            self.attach_probes(&empty);
        }
        if guard.is_some() || self.groups.iter().any(|group| group.probes.is_empty()) {
            let guard = guard.unwrap_or_else(StatsGuard::enable)?;
            let cost = empty.ok().map(|empty| empty.cost_of_statistics()).transpose()?.flatten();
            self.statistics = Some((guard, cost));
            let text = "bpf-time from the kernel's statistics includes any time for which a run \
                        slept or was interrupted";
            self.notices.give(Notice::note(NoticeCode::Statistics, text));
        }
        self.start_sampling()
    }

    fn attach_probes(&mut self, empty: &Result<Empty, Cause>) {
        let attrs = self.supported.iter().map(|&event| counting(&self.events[event])).collect();
        let empty = empty.as_ref().map_err(Clone::clone);
        let mut probe_set = match empty
            .and_then(|empty| ProbeSet::new(empty, attrs, self.hotplug.online()))
        {
            Ok(probe_set) => probe_set,
            Err(error) => return self.notices.give(fallback("any program", &error.to_string())),
        };
        for group in &mut self.groups {
            let probes = match obstacle(group, &self.chains) {
                Some(why) => Err(why.to_owned()),
                None => (group.copies.iter())
                    .flat_map(|copy| {
                        Some(probe_set.attach(copy.held.as_ref()?.as_fd(), &copy.loaded.name))
                    })
                    .collect::<Result<_, _>>()
                    .map_err(|error| match group.program().kind {
                        BPF_PROG_TYPE_TRACING => "this kernel traces no tracing program".to_owned(),
                        _ if group.any(|program| self.chains.is_replaced(program)) => {
                            "a freplace program has taken its place".to_owned()
                        }
                        _ => error.to_string(),
                    }),
            };
            match probes {
                Ok(probes) => group.probes = probes,
                Err(why) => self.notices.give(group.about(fallback(&group.name(), &why))),
            }
        }
        self.probe_set =
            self.groups.iter().any(|group| !group.probes.is_empty()).then_some(probe_set);
    }

    fn start_sampling(&mut self) -> Result<(), Error> {
        let clock = hotplug::clock();
        let specs =
            [&clock].into_iter().chain(self.supported.iter().map(|&event| &self.events[event]));
        let mut sampler = Sampler::new(specs.map(counting));
        for group in self.groups.iter_mut().filter(|group| group.probes.is_empty()) {
            if self.supported.is_empty() && !group.hides_runs(&self.chains) {
                continue;
            }
            let key = group.program().id;
            let mut is_visible = true;
            for program in group.copies.iter().flat_map(|copy| &copy.held) {
                is_visible &= sampler.add(program.as_fd(), key)?;
            }
            group.sampled = is_visible.then_some(key);
            if !is_visible {
                let text = "some programs cannot be sampled, since their addresses are hidden or the \
                            JIT is off; see kernel.kptr_restrict and net.core.bpf_jit_enable";
                self.notices.warn(NoticeCode::NotSampled, text);
            }
        }
        if self.groups.iter().any(|group| group.sampled.is_some()) {
            match self.hotplug.online().iter().try_for_each(|&cpu| sampler.open_cpu(cpu)) {
                Ok(()) => self.sampler = Some(sampler),
                Err(error) => {
                    self.groups.iter_mut().for_each(|group| group.sampled = None);
                    self.notices.warn(
                        NoticeCode::NotSampled,
                        Error::opening(&clock, &error, None).to_string(),
                    );
                }
            }
        }
        Ok(())
    }

    fn follow_hotplug(&mut self, certain: bool) -> Result<(), Error> {
        for cpu in self.hotplug.returned(certain)? {
            self.probe_set.iter().try_for_each(|probe_set| probe_set.open_cpu(cpu))?;
            if let Some(sampler) = &mut self.sampler {
                sampler.open_cpu(cpu)?;
                self.notices.give(hotplug::notice(cpu));
            }
        }
        Ok(())
    }

    fn follow_programs(&mut self) -> Result<(), Error> {
        let mut missed_some = false;
        if let Some(newest) = self.newest {
            let later: Vec<u32> =
                Object::Program.ids()?.into_iter().filter(|&id| id > newest).collect();
            self.newest = later.last().copied().or(self.newest);
            missed_some = later.last().is_some_and(|last| (last - newest) as usize > later.len());
            for id in later {
                let is_ours = self
                    .probe_set
                    .as_ref()
                    .is_some_and(|probe_set| probe_set.own_programs.contains(&id));
                if !is_ours
                    && let Ok(loaded) = Program::by_id(id).and_then(|program| program.describe())
                {
                    self.add(Loaded { runs: Runs::default(), ..loaded });
                }
            }
        }
        for group in self.groups.iter_mut().filter(|group| group.probes.is_empty()) {
            for copy in &mut group.copies {
                copy.read_statistics()?;
                missed_some |= copy.unloaded;
            }
        }
        if missed_some {
            let text = "programs were unloaded meanwhile, and up to a quarter of a second of their \
                        runs is missing; name a program to count it to its end";
            self.notices.warn(NoticeCode::ProgramsUnloaded, text);
        }
        Ok(())
    }
}

impl Counters for Programs {
    fn events(&self) -> &[Spec] {
        &self.events
    }

    fn start(&mut self) -> Result<(), Error> {
        // Our own loading has used up ids, which would pass for programs that came and went.
        let marker = self.newest.and_then(|_| Empty::load().ok()?.id().ok());
        // What happened before the start is nothing to tell of.
        let notices = std::mem::take(&mut self.notices);
        self.take()?;
        self.notices = notices;
        self.newest = self.newest.max(marker);
        Ok(())
    }

    fn wake_fds(&self) -> Vec<BorrowedFd<'_>> {
        self.sampler.iter().flat_map(Sampler::wake_fds).chain(self.hotplug.wake_fd()).collect()
    }

    fn tend(&mut self) -> Result<(), Error> {
        self.sampler.iter_mut().for_each(Sampler::drain);
        self.follow_hotplug(false)?;
        if self.newest.is_some() { self.follow_programs() } else { Ok(()) }
    }

    fn take(&mut self) -> Result<Vec<Reading>, Error> {
        self.follow_programs()?;
        let (estimates, lost_any) = self.sampler.as_mut().map(Sampler::take).unwrap_or_default();
        if lost_any {
            self.notices
                .warn(NoticeCode::LostSamples, "samples were lost, so the estimates are low");
        }
        self.chains.refresh();
        let mut readings = Vec::new();
        for group in &mut self.groups {
            let mut figures = match &self.probe_set {
                Some(probe_set) if !group.probes.is_empty() => {
                    group.probed(&probe_set.costs, &mut self.notices)?
                }
                _ => {
                    let (key, cost) = (group.sampled, self.statistics.as_ref().and_then(|on| on.1));
                    let estimate = |index| estimates.get(&(key?, index)).copied();
                    let events = (1..=self.supported.len()).map(estimate);
                    group.unprobed(&self.chains, cost, estimate(0), events, &mut self.notices)
                }
            };
            if group.hides_runs(&self.chains)
                && !group.probes.is_empty()
                && figures[Self::RUNS].value == Value::Counted(0.0)
            {
                figures.fill(Figure::new(Method::Probes, Value::NotCounted));
            }
            group.explain(&self.chains, &mut self.notices);
            let unsupported = Figure::new(figures[Self::RUNS].basis.method, Value::Unsupported);
            let mut by_event = vec![unsupported; self.events.len()];
            let events = [Self::RUNS, Self::TIME].iter().chain(&self.supported);
            events.zip(figures).for_each(|(&event, figure)| by_event[event] = figure);
            let place = Place { program: Some(group.subject()), ..Place::default() };
            let time = by_event[Self::TIME].value.number().unwrap_or(0.0);
            readings.extend(by_event.into_iter().enumerate().map(|(event, figure)| Reading {
                event,
                place: place.clone(),
                value: figure.value,
                running: figure.value.number().map_or(0, |_| (time * figure.coverage) as u64),
                coverage: figure.coverage,
                last: false,
                basis: Some(figure.basis),
            }));
            group.copies.retain(|copy| !copy.unloaded);
        }
        self.groups.retain(|group| !group.copies.is_empty());
        self.follow_hotplug(true)?;
        Ok(readings)
    }

    fn notices(&mut self) -> Vec<Notice> {
        self.notices.untold()
    }
}

/// Whether probes attach to a program on this machine.
pub(super) fn try_probes() -> Result<(), Error> {
    ProbeSet::new(&Empty::load()?, Vec::new(), &cpus::online()?)?;
    Ok(())
}

fn supported(events: &[Spec], cpus: &[u32]) -> Result<Vec<usize>, Error> {
    let mut supported = Vec::new();
    for (index, spec) in events.iter().enumerate().skip(Programs::TIME + 1) {
        let Some(&cpu) = cpus.iter().find(|&&cpu| spec.opens_on(cpu)) else { continue };
        let opened = open_if_present(&counting(spec), cpu);
        supported
            .extend(opened.map_err(|error| Error::opening(spec, &error, None))?.map(|_| index));
    }
    if supported.len() > MAX_EVENTS {
        return Err(
            Cause::new(format!("-b counts at most {MAX_EVENTS} events"), "choose fewer").into()
        );
    }
    Ok(supported)
}

/// Why probes would not attach to the group, or would miss its runs.
fn obstacle(group: &Group, chains: &Chains) -> Option<&'static str> {
    if group.any(|program| chains.is_tail_called(program)) {
        Some("a tail call jumps past the probes")
    } else if group.any(|program| program.btf_id == 0) {
        Some("it has no BTF, which `clang -g` adds")
    } else {
        None
    }
}

fn fallback(what: &str, why: &str) -> Notice {
    let text = format!(
        "fentry cannot count {what} ({why}), so runs and time are from the kernel's statistics \
         where it keeps them, and the rest is estimated by sampling"
    );
    Notice::note(NoticeCode::NoFentry, text)
}

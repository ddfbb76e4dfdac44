//! Counts or samples a probe for any target.
//!
//! An event of the uprobe or kprobe PMU cannot be inherited: the kernel would read its path again in
//! the process that forks, check that one's capabilities, and fail the fork. So each site is probed
//! once, for all, by `bpf/probe_event.bpf.c`. What is opened on the target is a *gate*: a software
//! event that never fires, but is inherited, enabled and scheduled like any other. The program takes
//! a hit only through an open gate.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Mutex;

use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Link, MapCore, MapFlags};
use perfdata::Attr;
use perfdata::attr::flag;
use rustc_hash::FxHashMap;

use crate::event::{Sites, Spec};
use crate::sys::{Cause, PerfEvent, Watch, cpus, kprobe, load, uprobe};

crate::sys::include_skeleton!(skeleton, "probe_event");

const SLOT_BITS: u32 = 20;
const GATES_OF_A_CPU: u32 = 512;
const GATES_OF_TASKS: u32 = 1 << 18;

pub struct ProbeEvent {
    _links: Vec<Link>,
    _kprobes: Vec<PerfEvent>,
    token: u64,
    period: u64,
    state: Mutex<State>,
}

struct State {
    skeleton: skeleton::ProbeEventSkel<'static>,
    task_slots: u32,
    /// How many gates each CPU has.
    columns: FxHashMap<u32, u32>,
}

pub struct Gate {
    pub event: PerfEvent,
    /// For [`ProbeEvent::count`].
    pub slot: u32,
}

impl ProbeEvent {
    /// `None` if `spec` is no probe. With a `period` of 0, hits are only counted.
    pub fn attach(spec: &Spec, follows_tasks: bool, period: u64) -> Result<Option<Self>, Cause> {
        let Some(probe) = &spec.probe else { return Ok(None) };
        load::prepare()?;
        let (token, is_kernel) = (
            RandomState::new().hash_one(0) >> SLOT_BITS | 1,
            matches!(*probe.sites, Sites::Kernel(_)),
        );
        let has_reentries = probe.sites.in_files().iter().any(|it| it.has_reentries());
        // The skeleton borrows a place for one pointer.
        let mut open = skeleton::ProbeEventSkelBuilder::default()
            .open(Box::leak(Box::new(MaybeUninit::uninit())))?;
        if let Some(constants) = open.maps.rodata_data.as_deref_mut() {
            (constants.token, constants.period) = (token, period);
            (constants.follows_tasks, constants.has_reentries) = (follows_tasks, has_reentries);
        }
        let gates = cpus::number_limit()? * GATES_OF_A_CPU;
        open.maps.gates.set_max_entries(gates)?;
        open.maps.counts.set_max_entries(gates.max(GATES_OF_TASKS))?;
        let programs = &mut open.progs;
        programs.perfbee_kernel.set_autoload(is_kernel);
        for (program, is_wanted) in [
            (&mut programs.perfbee_entry, !is_kernel),
            (&mut programs.perfbee_loop, has_reentries),
            (&mut programs.perfbee_part, has_reentries),
            (&mut programs.perfbee_exit, has_reentries),
        ] {
            program.set_autoload(is_wanted);
            uprobe::prepare(program);
        }
        let skeleton = open.load()?;

        let (programs, mut links, mut kprobes) = (&skeleton.progs, Vec::new(), Vec::new());
        for sites in probe.sites.in_files() {
            // An entry may be one of the others too, and must then run first.
            for (program, places) in [
                (&programs.perfbee_exit, &sites.exits),
                (&programs.perfbee_loop, &sites.loops),
                (&programs.perfbee_part, &sites.calls_of_parts),
                (&programs.perfbee_entry, &sites.entries),
            ] {
                links.extend(uprobe::attach(program, &sites.file, places, None)?);
            }
        }
        if let Sites::Kernel(functions) = &*probe.sites
            && !spec.attr.has(flag::EXCLUDE_KERNEL)
        {
            kprobes = kprobe::attach(programs.perfbee_kernel.as_fd(), functions)?;
        }
        let state = Mutex::new(State { skeleton, task_slots: 0, columns: FxHashMap::default() });
        Ok(Some(Self { _links: links, _kprobes: kprobes, token, period, state }))
    }

    /// Opens a gate, in place of [`PerfEvent::open`]. One on a CPU or a cgroup has the samples too.
    pub fn open(&self, attr: &Attr, watch: Watch, leader: Option<&PerfEvent>) -> io::Result<Gate> {
        let (Watch::Cpu(cpu) | Watch::Cgroup { cpu, .. }) = watch else {
            let slot = if self.period == 0 { self.state()?.next_task_slot()? } else { 0 };
            let attr = Attr { config1: self.token << SLOT_BITS | u64::from(slot), ..*attr };
            return Ok(Gate { event: PerfEvent::open(&attr, watch, leader)?, slot });
        };
        let event = PerfEvent::open(attr, watch, leader)?;
        let slot = self.state()?.add(cpu, &event)?;
        if self.period > 1 {
            // It runs just when the gate does, and tells so without making a sample.
            let Attr { kind, config, clockid, flags, .. } = *attr;
            let flags = flags & flag::USE_CLOCKID;
            let silent = Attr { kind, config, clockid, flags, ..Attr::default() };
            let silent = PerfEvent::open(&silent, watch, leader.or(Some(&event)))?;
            self.state()?.add(cpu, &silent)?;
        }
        Ok(Gate { event, slot })
    }

    /// The event that has the samples of all tasks' gates on this CPU, unless it was opened before.
    pub fn open_output(&self, attr: &Attr, cpu: u32) -> io::Result<Option<PerfEvent>> {
        let mut state = self.state()?;
        if state.columns.contains_key(&cpu) {
            return Ok(None);
        }
        let mut attr = *attr;
        attr.set(flag::INHERIT | flag::DISABLED | flag::ENABLE_ON_EXEC, false);
        let output = PerfEvent::open(&attr, Watch::Cpu(cpu), None)?;
        state.add(cpu, &output)?;
        Ok(Some(output))
    }

    /// The hits so far through a gate, and through those that inherited it.
    pub fn count(&self, slot: u32) -> io::Result<u64> {
        let value = self.state()?.skeleton.maps.counts.lookup(&slot.to_ne_bytes(), MapFlags::ANY);
        let value = value.map_err(io::Error::other)?.unwrap_or_default();
        Ok(value.first_chunk().map_or(0, |bytes| u64::from_ne_bytes(*bytes)))
    }

    fn state(&self) -> io::Result<std::sync::MutexGuard<'_, State>> {
        self.state.lock().map_err(|_| io::Error::other("the probe's state is lost"))
    }
}

impl State {
    fn next_task_slot(&mut self) -> io::Result<u32> {
        if self.task_slots == GATES_OF_TASKS {
            let text = format!("a probe follows at most {GATES_OF_TASKS} running threads; use -a");
            return Err(io::Error::other(text));
        }
        self.task_slots += 1;
        Ok(self.task_slots - 1)
    }

    /// The map keeps the event open from then on.
    fn add(&mut self, cpu: u32, event: &PerfEvent) -> io::Result<u32> {
        let used = self.columns.entry(cpu).or_default();
        if *used == GATES_OF_A_CPU {
            let text = format!("a probe follows at most {GATES_OF_A_CPU} cgroups; name fewer");
            return Err(io::Error::other(text));
        }
        let slot = cpu * GATES_OF_A_CPU + *used;
        let (key, descriptor) = (slot.to_ne_bytes(), event.as_fd().as_raw_fd().to_ne_bytes());
        let maps = &mut self.skeleton.maps;
        maps.gates.update(&key, &descriptor, MapFlags::ANY).map_err(io::Error::other)?;
        *used += 1;
        if let Some(globals) = maps.bss_data.as_deref_mut() {
            globals.columns = globals.columns.max(*used);
        }
        Ok(slot)
    }
}

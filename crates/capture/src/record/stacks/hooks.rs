//! Loads `stacks.bpf.c`, and attaches the program that copies stacks for each kind of event.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;

use libbpf_rs::Link;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use perfdata::Attr;
use perfdata::attr::{flag, kind, software};

use super::skeleton::types::{piece_header, piece_kind};
use super::skeleton::{StacksSkel, StacksSkelBuilder};
use crate::event::{Sites, Spec};
use crate::interpreter::Interpreters;
use crate::source::user_stack::{LAST, PieceHeader};
use crate::sys::{Cause, PerfEvent, Watch, kprobe, load, uprobe};

const _: () = assert!(size_of::<piece_header>() == size_of::<PieceHeader>());
const _: () = assert!(piece_kind::PIECE_LAST.0 == LAST);

/// Where the program runs that copies the stacks of an event's samples.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    Timer,
    Pmu,
    Tracepoint,
    Syscall,
    Probe,
    /// On the event itself.
    Event,
}

impl Hook {
    /// A precise sample has the registers of an earlier moment than its interrupt.
    fn of(spec: &Spec) -> Option<Self> {
        let is_syscall = spec.tracepoint.as_ref().is_some_and(|it| it.system == "syscalls");
        match spec.attr.kind {
            _ if spec.probe.is_some() => Some(Self::Probe),
            _ if spec.attr.is_clock() => Some(Self::Timer),
            kind::SOFTWARE if spec.attr.config == software::BPF_OUTPUT => None,
            kind::SOFTWARE | kind::BREAKPOINT => Some(Self::Event),
            kind::TRACEPOINT if is_syscall => Some(Self::Syscall),
            kind::TRACEPOINT => Some(Self::Tracepoint),
            _ if spec.attr.precise() > 0 => None,
            kind::HARDWARE | kind::CACHE | kind::RAW => Some(Self::Pmu),
            _ => spec.core_pmu.map(|_| Self::Pmu),
        }
    }
}

pub struct Hooks {
    pub skeleton: StacksSkel<'static>,
    /// For each event. Those with none get perf's copy of a fixed size.
    pub of_events: Vec<Option<Hook>>,
    /// Until the recorder takes them.
    pub interpreters: Option<Interpreters>,
    /// The hook for counters was tried, and does not run here.
    pub misses_counters: bool,
    links: Vec<Link>,
    /// Each holds a program on its system call or kernel function, for every event there.
    holders: Vec<PerfEvent>,
}

impl Hooks {
    /// Marks the clocks and tracepoints among `specs` as ours.
    pub fn attach(specs: &mut [Spec], follows_tasks: bool) -> Result<Self, Cause> {
        load::prepare()?;
        let wanted: Vec<_> = specs.iter().map(Hook::of).collect();
        let token = RandomState::new().hash_one(0) | 1;
        // The skeleton borrows a place for one pointer.
        let mut open =
            StacksSkelBuilder::default().open(Box::leak(Box::new(MaybeUninit::uninit())))?;
        if let Some(constants) = open.maps.rodata_data.as_deref_mut() {
            constants.token = token;
            constants.follows_tasks = follows_tasks;
            constants.task_stack_bytes = rustix::param::page_size().max(16_384) as u64;
        }
        let is_wanted = |hook| wanted.contains(&Some(hook));
        open.progs.perfbee_timer.set_autoload(is_wanted(Hook::Timer));
        open.progs.perfbee_pmu.set_autoload(is_wanted(Hook::Pmu));
        open.progs.perfbee_trace.set_autoload(is_wanted(Hook::Tracepoint));
        open.progs.perfbee_syscall.set_autoload(is_wanted(Hook::Syscall));
        open.progs.perfbee_event.set_autoload(is_wanted(Hook::Event));
        let sites = || specs.iter().filter_map(|spec| Some(&*spec.probe.as_ref()?.sites));
        open.progs.perfbee_kprobe.set_autoload(sites().any(|it| matches!(it, Sites::Kernel(_))));
        open.progs.perfbee_uprobe.set_autoload(sites().any(|it| matches!(it, Sites::Files(_))));
        uprobe::prepare(&mut open.progs.perfbee_uprobe);
        let interpreters = Interpreters::new()?;
        interpreters.lend_maps(open.open_object_mut())?;
        let skeleton = open.load()?;

        let mut links = Vec::new();
        if is_wanted(Hook::Timer) {
            links.push(skeleton.progs.perfbee_timer.attach()?);
        }
        if is_wanted(Hook::Pmu) {
            links.push(skeleton.progs.perfbee_pmu.attach()?);
        }
        let interpreters = Some(interpreters);
        let mut hooks = Self {
            skeleton,
            of_events: Vec::new(),
            interpreters,
            misses_counters: false,
            links,
            holders: Vec::new(),
        };
        for (spec, hook) in specs.iter_mut().zip(wanted) {
            let hook = hook.filter(|&hook| hooks.attach_one(spec, hook, token).is_some());
            hooks.of_events.push(hook);
        }
        Ok(hooks)
    }

    /// A probe that tracefs holds passes for a tracepoint, but has none to attach to.
    fn attach_one(&mut self, spec: &mut Spec, hook: Hook, token: u64) -> Option<()> {
        let programs = &self.skeleton.progs;
        if matches!(hook, Hook::Timer | Hook::Tracepoint | Hook::Syscall | Hook::Probe) {
            spec.attr.config2 = token;
        }
        match hook {
            Hook::Tracepoint => {
                let name = spec.tracepoint.as_ref()?.name()?;
                self.links.push(programs.perfbee_trace.attach_raw_tracepoint(name).ok()?);
            }
            Hook::Syscall => {
                let Attr { kind, config, .. } = spec.attr;
                let attr = Attr { kind, config, flags: flag::DISABLED, ..Attr::default() };
                let holder =
                    PerfEvent::open(&attr, Watch::Thread { tid: 0, cpu: None }, None).ok()?;
                holder.set_program(programs.perfbee_syscall.as_fd()).ok()?;
                self.holders.push(holder);
            }
            Hook::Probe => {
                let sites = &*spec.probe.as_ref()?.sites;
                if let Sites::Kernel(functions) = sites {
                    self.holders
                        .extend(kprobe::attach(programs.perfbee_kprobe.as_fd(), functions).ok()?);
                }
                for it in sites.in_files() {
                    self.links.extend(
                        uprobe::attach(&programs.perfbee_uprobe, &it.file, &it.entries, None)
                            .ok()?,
                    );
                }
            }
            Hook::Timer | Hook::Pmu | Hook::Event => {}
        }
        Some(())
    }

    pub fn give_up_counters(&mut self) {
        self.misses_counters = true;
        self.of_events.iter_mut().for_each(|hook| _ = hook.take_if(|it| *it == Hook::Pmu));
    }

    /// Whether the samples of the event with this index may be thinned out.
    pub fn may_thin(&self, index: usize) -> bool {
        matches!(self.of_events[index], Some(Hook::Timer | Hook::Pmu))
    }

    /// Takes each descriptor of the event with this index, as it is opened.
    pub fn opened(&self, index: usize, event: &PerfEvent) -> io::Result<()> {
        match self.of_events.get(index) {
            Some(Some(Hook::Event)) => event.set_program(self.skeleton.progs.perfbee_event.as_fd()),
            _ => Ok(()),
        }
    }
}

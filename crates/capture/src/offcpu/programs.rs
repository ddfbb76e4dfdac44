//! Loading and driving `offcpu.bpf.c`.

use std::mem::MaybeUninit;
use std::ptr;

use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{Link, MapCore, MapFlags};

use super::messages::{OpenWaitStack, RUNNING, StackMessage, Thread, Totals};
use super::skeleton::types::{bss, losses, pass as Pass};
use super::skeleton::{OffcpuSkel, OffcpuSkelBuilder};
use super::{Method, Settings, causes, gap, irq_work, tasks};
use crate::interpreter::Interpreters;
use crate::source::{CallGraph, Options, Sink};
use crate::sys::memory::Mapping;
use crate::sys::ringbuf::RingBuf;
use crate::sys::{Cause, Plain, btf, cpus, load, usercopy};
use crate::target::Scope;

const MS: u64 = 1_000_000;
const PAGE: u32 = 4096;
const FRAME_BYTES: u32 = 127 * 8;

pub struct Programs {
    skeleton: OffcpuSkel<'static>,
    pub ring: RingBuf,
    /// Only with a timeline, as are the `cause_hooks`.
    pub timeline_ring: Option<RingBuf>,
    cause_hooks: Vec<Link>,
    method: Method,
    /// Whether the programs may read user memory.
    pub copies: bool,
    irq_events: Vec<Mapping>,
    failed_interrupts: u64,
    taken: losses,
}

/// How much of the user stack a sample may hold.
pub fn stack_limit(call_graph: CallGraph) -> u32 {
    match call_graph {
        CallGraph::Dwarf { stack_bytes } => stack_bytes,
        _ => PAGE,
    }
}

impl Programs {
    pub fn load(
        settings: &Settings,
        options: &Options,
        interpreters: Option<&Interpreters>,
    ) -> Result<Self, Cause> {
        let Options { call_graph, inherit, .. } = *options;
        load::prepare()?;
        let method = settings.method.unwrap_or_else(Method::best);
        if method == Method::Tracepoint && Method::best() != method {
            let fix = "--off-cpu-capture auto";
            return Err(Cause::new("this kernel has no sched_exit_tp tracepoint", fix));
        }
        let cpus = cpus::number_limit()?;
        let dwarf = matches!(call_graph, CallGraph::Dwarf { .. });
        let whole = call_graph == CallGraph::Whole;
        let copies = usercopy::check().is_ok();
        let stack_limit = if copies { stack_limit(call_graph) } else { 0 };
        // With an interrupt in place of the third hook, the one on wake-ups can be afforded.
        let infers_wakeups = method == Method::Tracepoint
            && btf::has_field("task_struct", "sched_info")
            && btf::has_field("cfs_rq", "rq");
        let ring_megabytes =
            (cpus / 2).next_power_of_two().clamp(16, 32) << u32::from(dwarf || whole);
        let ring_bytes = ring_megabytes << 20;
        let timeline_bytes = match settings.timeline {
            true => cpus.next_power_of_two().clamp(16, 128) << 20,
            false => rustix::param::page_size() as u32,
        };

        // The skeleton borrows a place for one pointer.
        let mut open =
            OffcpuSkelBuilder::default().open(Box::leak(Box::new(MaybeUninit::uninit())))?;
        if let Some(constants) = open.maps.rodata_data.as_deref_mut() {
            constants.threshold = settings.threshold.as_nanos() as u64;
            constants.narrowest_spacing = constants.threshold / 10;
            // A timeline has the time of every wait, so short ones need only enough stacks to tell
            // where they are. Each costs a waker's too.
            if settings.timeline {
                constants.narrowest_spacing =
                    constants.threshold.min(constants.narrowest_spacing.max(MS));
                constants.window *= 4;
            }
            constants.wakers = settings.wakers;
            constants.timeline = settings.timeline;
            constants.timeline_bytes = timeline_bytes.into();
            constants.inherit = inherit;
            constants.by_interrupt = method == Method::Interrupt;
            constants.frame_pointers = !dwarf || !copies;
            constants.whole_stacks = whole;
            constants.infers_wakeups = infers_wakeups;
            constants.stack_limit = stack_limit;
            constants.ring_bytes = ring_bytes.into();
            constants.task_stack_bytes = rustix::param::page_size().max(16_384) as u64;
        }
        let draft_bytes = size_of::<StackMessage>() as u32 + 2 * FRAME_BYTES + stack_limit + PAGE;
        open.maps.drafts.set_value_size(draft_bytes)?;
        open.maps.drafts.set_max_entries(2 * cpus)?;
        open.maps.irq_events.set_max_entries(cpus)?;
        open.maps.ring.set_max_entries(ring_bytes)?;
        open.maps.timeline_ring.set_max_entries(timeline_bytes)?;
        if !settings.timeline {
            open.maps.carriers.set_max_entries(1)?;
        }
        causes::set_autoload(&mut open.progs, settings.timeline);
        open.maps.threads.set_max_entries(tasks::table_size())?;
        open.maps.targets.set_max_entries(tasks::table_size())?;
        open.progs.perfbee_resume.set_autoload(method == Method::Tracepoint);
        open.progs.perfbee_irq.set_autoload(method == Method::Interrupt);
        open.progs.perfbee_waking.set_autoload(settings.wakers);
        open.progs.perfbee_migrate.set_autoload(infers_wakeups);
        open.progs.perfbee_wakeup.set_autoattach(!infers_wakeups);
        interpreters.map_or(Ok(()), |it| it.lend_maps(open.open_object_mut()))?;
        let skeleton = open.load()?;

        let ring = RingBuf::new(&skeleton.maps.ring)?;
        let timeline_ring = settings.timeline.then(|| RingBuf::new(&skeleton.maps.timeline_ring));
        let irq_events = Vec::new();
        Ok(Self {
            skeleton,
            ring,
            timeline_ring: timeline_ring.transpose()?,
            cause_hooks: Vec::new(),
            method,
            copies,
            irq_events,
            failed_interrupts: 0,
            taken: losses::default(),
        })
    }

    pub fn attach(&mut self) -> Result<(), Cause> {
        if self.method == Method::Interrupt {
            self.irq_events = irq_work::open_events(&self.skeleton.maps.irq_events)?;
        }
        if self.timeline_ring.is_some() {
            self.cause_hooks = causes::attach(&self.skeleton.progs)?;
        }
        Ok(self.skeleton.attach()?)
    }

    pub fn detach(&mut self) {
        self.skeleton.links = Default::default();
        self.cause_hooks.clear();
    }

    /// Starts to follow the threads of `scope`.
    pub fn follow(&mut self, scope: &Scope, options: &Options) -> Result<(), Cause> {
        let (follow, ids) = tasks::targets_of_user(scope, options.user)?;
        self.skeleton.maps.bss_data.iter_mut().for_each(|globals| globals.follow = follow);
        self.attach()?;
        self.set_pass(Pass::PASS_ADOPT);
        let has_family = options.inherit && matches!(scope, Scope::Processes(_));
        let iterator = self.skeleton.links.perfbee_tasks.as_ref();
        tasks::adopt(&self.skeleton.maps.targets, iterator, &ids, has_family)?;
        self.set_pass(Pass::PASS_TOTALS);
        self.tend()
    }

    fn set_pass(&mut self, pass: Pass) {
        self.skeleton.maps.bss_data.iter_mut().for_each(|globals| globals.pass = pass);
    }

    fn visit_tasks(&mut self, pass: Pass) -> Result<Vec<u8>, Cause> {
        self.set_pass(pass);
        tasks::visit(self.skeleton.links.perfbee_tasks.as_ref())
    }

    pub fn threads(&mut self) -> Result<Vec<Totals>, Cause> {
        let output = self.visit_tasks(Pass::PASS_TOTALS)?;
        let mut rest = output.as_slice();
        Ok(std::iter::from_fn(|| Totals::take(&mut rest)).collect())
    }

    /// Only a thread that is waiting has a stack.
    pub fn threads_with_stacks(&mut self) -> Result<Vec<(Totals, Option<OpenWaitStack>)>, Cause> {
        let output = self.visit_tasks(Pass::PASS_STACKS)?;
        let mut rest = output.as_slice();
        let threads = std::iter::from_fn(|| {
            let totals = Totals::take(&mut rest)?;
            let is_waiting = totals.thread.state as usize != RUNNING;
            Some((totals, if is_waiting { OpenWaitStack::take(&mut rest) } else { None }))
        });
        Ok(threads.collect())
    }

    pub fn thread(&self, task: u64) -> Option<Thread> {
        let value =
            self.skeleton.maps.threads.lookup(&task.to_ne_bytes(), MapFlags::ANY).ok()??;
        Thread::take(&mut value.as_slice())
    }

    /// Gives the programs what they have found themselves to lack.
    pub fn tend(&mut self) -> Result<(), Cause> {
        let OffcpuSkel { maps, progs, links, .. } = &mut self.skeleton;
        // SAFETY: it is a reference, read as volatile because the kernel writes there too.
        let is_asked = |globals: &bss| unsafe { ptr::read_volatile(&globals.needs_wakeups) };
        if links.perfbee_wakeup.is_none() && maps.bss_data.as_deref().is_some_and(is_asked) {
            links.perfbee_wakeup = Some(progs.perfbee_wakeup.attach()?);
        }
        // A CPU that has come online since the start has no working event.
        let failed = self.losses().failed_interrupts;
        if std::mem::replace(&mut self.failed_interrupts, failed) != failed {
            self.irq_events = irq_work::open_events(&self.skeleton.maps.irq_events)?;
        }
        Ok(())
    }

    /// The table of followed threads and the timeline's ring, which the programs of spans share.
    pub fn shared_maps(&self) -> (&impl MapCore, &impl MapCore) {
        (&self.skeleton.maps.threads, &self.skeleton.maps.timeline_ring)
    }

    /// Writes the stretch of the timeline that was missed since the last call, if there is one.
    pub fn take_gap(&mut self, sink: &mut Sink) -> bool {
        let globals = self.skeleton.maps.bss_data.as_deref_mut();
        globals.is_some_and(|it| gap::take(&mut it.gap.since, &mut it.gap.until, sink))
    }

    pub fn losses(&self) -> losses {
        let globals = self.skeleton.maps.bss_data.as_deref();
        // SAFETY: it is a reference, read as volatile because the kernel writes there too.
        globals.map(|globals| unsafe { ptr::read_volatile(&globals.losses) }).unwrap_or_default()
    }

    /// The lost wakers and departures since the last call.
    pub fn take_losses(&mut self) -> losses {
        let now = self.losses();
        let before = std::mem::replace(&mut self.taken, now);
        losses {
            wakers: now.wakers - before.wakers,
            departures: now.departures - before.departures,
            departed_time: [0, 1]
                .map(|state| now.departed_time[state] - before.departed_time[state]),
            ..now
        }
    }
}

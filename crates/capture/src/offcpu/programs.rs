//! Loading and driving `offcpu.bpf.c`.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::{io, ptr};

use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{MapCore, MapFlags, RingBuffer, RingBufferBuilder};
use rustix::event::{Timespec, epoll};

use super::doorbells::{self, Doorbell};
use super::messages::{ParkedStack, RUNNING, StackMessage, Thread, Totals};
use super::skeleton::types::{losses, pass as Pass};
use super::skeleton::{OffcpuSkel, OffcpuSkelBuilder};
use super::{Method, Settings, tasks};
use crate::bpf::{Error, load, sys};
use crate::plain::Plain;
use crate::record::{CallGraph, Options};
use crate::target::Scope;

const PAGE: u32 = 4096;
const FRAME_BYTES: u32 = 127 * 8;

pub struct Programs {
    skeleton: OffcpuSkel<'static>,
    ring: RingBuffer<'static>,
    /// Messages from the ring, each after its length.
    inbox: Arc<Mutex<Vec<u8>>>,
    /// The ring itself is readable whenever it holds anything. This is only after a wake-up.
    filling: OwnedFd,
    method: Method,
    doorbells: Vec<Doorbell>,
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
    pub fn load(settings: &Settings, options: &Options) -> Result<Self, Error> {
        let Options { call_graph, inherit, .. } = *options;
        load::prepare()?;
        let method = settings.method.unwrap_or_else(Method::best);
        if method == Method::Tracepoint && Method::best() != method {
            let fix = Some("--off-cpu-capture auto");
            return Err(Error::new("this kernel has no sched_exit_tp tracepoint", fix));
        }
        let cpus = crate::cpus::number_limit()?;
        let dwarf = matches!(call_graph, CallGraph::Dwarf { .. });
        let stack_limit = stack_limit(call_graph);
        let ring_megabytes = (cpus / 2).next_power_of_two().clamp(16, 32) << u32::from(dwarf);
        let ring_bytes = ring_megabytes << 20;

        // The skeleton borrows a place for one pointer.
        let mut open =
            OffcpuSkelBuilder::default().open(Box::leak(Box::new(MaybeUninit::uninit())))?;
        if let Some(constants) = open.maps.rodata_data.as_deref_mut() {
            constants.threshold = settings.threshold.as_nanos() as u64;
            constants.wakers = settings.wakers;
            constants.inherit = inherit;
            constants.by_interrupt = method == Method::Interrupt;
            constants.frame_pointers = !dwarf;
            constants.stack_limit = stack_limit;
            constants.ring_bytes = ring_bytes.into();
            constants.kernel_stack_bytes = rustix::param::page_size().max(16_384) as u64;
        }
        let draft_bytes = size_of::<StackMessage>() as u32 + 2 * FRAME_BYTES + stack_limit + PAGE;
        open.maps.drafts.set_value_size(draft_bytes)?;
        open.maps.drafts.set_max_entries(2 * cpus)?;
        open.maps.doorbells.set_max_entries(cpus)?;
        open.maps.ring.set_max_entries(ring_bytes)?;
        open.maps.threads.set_max_entries(tasks::table_size())?;
        open.maps.targets.set_max_entries(tasks::table_size())?;
        open.progs.perfbee_resume.set_autoload(method == Method::Tracepoint);
        open.progs.perfbee_irq.set_autoload(method == Method::Interrupt);
        open.progs.perfbee_waking.set_autoload(settings.wakers);
        let skeleton = open.load()?;

        let inbox = Arc::new(Mutex::new(Vec::new()));
        let filled = Arc::clone(&inbox);
        let mut ring = RingBufferBuilder::new();
        ring.add(&skeleton.maps.ring, move |message: &[u8]| {
            let mut inbox = filled.lock().unwrap_or_else(PoisonError::into_inner);
            inbox.extend_from_slice(&message.len().to_ne_bytes());
            inbox.extend_from_slice(message);
            // One ringful holds all that was there at the start. Writers could keep us for ever.
            -i32::from(inbox.len() > ring_bytes as usize)
        })?;
        let ring = ring.build()?;
        let filling = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(io::Error::from)?;
        sys::wake_on(filling.as_fd(), &skeleton.maps.ring)?;
        let doorbells = Vec::new();
        Ok(Self {
            skeleton,
            ring,
            inbox,
            filling,
            method,
            doorbells,
            failed_interrupts: 0,
            taken: losses::default(),
        })
    }

    pub fn attach(&mut self) -> Result<(), Error> {
        if self.method == Method::Interrupt {
            self.doorbells = doorbells::install(&self.skeleton.maps.doorbells)?;
        }
        Ok(self.skeleton.attach()?)
    }

    pub fn detach(&mut self) {
        self.skeleton.links = Default::default();
    }

    /// Starts to follow the threads of `scope`.
    pub fn follow(&mut self, scope: &Scope, inherit: bool) -> Result<(), Error> {
        let (follow, ids) = tasks::targets(scope)?;
        self.skeleton.maps.bss_data.iter_mut().for_each(|globals| globals.follow = follow);
        self.attach()?;
        self.set_pass(Pass::PASS_ADOPT);
        let has_family = inherit && matches!(scope, Scope::Processes(_));
        let iterator = self.skeleton.links.perfbee_tasks.as_ref();
        tasks::adopt(&self.skeleton.maps.targets, iterator, &ids, has_family)?;
        self.set_pass(Pass::PASS_TOTALS);
        Ok(())
    }

    fn set_pass(&mut self, pass: Pass) {
        self.skeleton.maps.bss_data.iter_mut().for_each(|globals| globals.pass = pass);
    }

    fn visit_tasks(&mut self, pass: Pass) -> Result<Vec<u8>, Error> {
        self.set_pass(pass);
        tasks::visit(self.skeleton.links.perfbee_tasks.as_ref())
    }

    pub fn threads(&mut self) -> Result<Vec<Totals>, Error> {
        let output = self.visit_tasks(Pass::PASS_TOTALS)?;
        let mut rest = output.as_slice();
        Ok(std::iter::from_fn(|| Totals::take(&mut rest)).collect())
    }

    /// Only a thread that is waiting has a stack.
    pub fn threads_with_stacks(&mut self) -> Result<Vec<(Totals, Option<ParkedStack>)>, Error> {
        let output = self.visit_tasks(Pass::PASS_STACKS)?;
        let mut rest = output.as_slice();
        let threads = std::iter::from_fn(|| {
            let totals = Totals::take(&mut rest)?;
            let is_waiting = totals.thread.state as usize != RUNNING;
            Some((totals, if is_waiting { ParkedStack::take(&mut rest) } else { None }))
        });
        Ok(threads.collect())
    }

    pub fn thread(&self, task: u64) -> Option<Thread> {
        let value =
            self.skeleton.maps.threads.lookup(&task.to_ne_bytes(), MapFlags::ANY).ok()??;
        Thread::take(&mut value.as_slice())
    }

    pub fn receive(&mut self, mut each: impl FnMut(&[u8])) {
        let mut events = [MaybeUninit::uninit()];
        let _ = epoll::wait(&self.filling, &mut events, Some(&Timespec::default()));
        self.ring.consume_raw();
        let mut inbox = self.inbox.lock().unwrap_or_else(PoisonError::into_inner);
        let mut rest = inbox.as_slice();
        while let Some((len, after)) = rest.split_first_chunk() {
            let message;
            (message, rest) = after.split_at(usize::from_ne_bytes(*len));
            each(message);
        }
        inbox.clear();
    }

    /// A CPU that has come online since the start has no working doorbell.
    pub fn repair_doorbells(&mut self) -> Result<(), Error> {
        let failed = self.losses().failed_interrupts;
        if std::mem::replace(&mut self.failed_interrupts, failed) != failed {
            self.doorbells = doorbells::install(&self.skeleton.maps.doorbells)?;
        }
        Ok(())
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

    pub fn wake_fd(&self) -> BorrowedFd<'_> {
        self.filling.as_fd()
    }
}

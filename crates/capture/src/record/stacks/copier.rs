//! The rings through which copies of stacks come, apart from the samples so that they crowd none out.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::LazyLock;

use libbpf_rs::{MapCore, MapFlags};
use perfdata::attr::{field, kind, software};
use perfdata::{Attr, Sample};
use rustc_hash::FxHashMap;

use super::hooks::{Hook, Hooks};
use super::pieces::{Claim, LONGEST_LAG_NS, Pieces, Side};
use super::probe;
use crate::event::Spec;
use crate::source::user_stack::StackCopy;
use crate::sys::perf_event::join_recording;
use crate::sys::{Cause, PerfEvent, Ring, Watch, btf, cpus, explain, usercopy};

const SMALLEST_RING: usize = 64 << 10;
/// Samples are thinned out until a ring lasts this long, which a recorder may have to wait for a CPU.
const RING_LASTS_NS: u64 = 100_000_000;
/// A sample is stamped before its event's program runs. That came with this field, in Linux 6.3.
static STAMPS_FIRST: LazyLock<bool> =
    LazyLock::new(|| btf::has_field("perf_sample_data", "dyn_size"));

#[derive(Default)]
struct Cpu {
    /// With the bpf-output event that writes to it, which dies when the CPU goes offline.
    ring: Option<(Ring, PerfEvent)>,
    pieces: Pieces,
    /// Since the last repair.
    has_missed: bool,
    has_received: bool,
}

pub struct Copier {
    pub hooks: Hooks,
    pub ring_bytes: usize,
    output: Attr,
    cpus: FxHashMap<u32, Cpu>,
}

impl Copier {
    /// Takes smaller rings if these do not fit.
    pub fn start(
        specs: &mut [Spec],
        follows_tasks: bool,
        ring_bytes: usize,
        clockid: i32,
    ) -> Result<Self, Cause> {
        let mut output = Attr {
            kind: kind::SOFTWARE,
            config: software::BPF_OUTPUT,
            sample_type: field::RAW,
            sample_period: 1,
            ..Attr::default()
        };
        join_recording(&mut output, clockid);
        usercopy::check()?;
        let hooks = Hooks::attach(specs, follows_tasks)?;
        let ring_bytes = ring_bytes.max(SMALLEST_RING);
        let mut copier = Self { hooks, ring_bytes, output, cpus: FxHashMap::default() };
        let online = cpus::online()?;
        while let Err(error) = online.iter().try_for_each(|&cpu| copier.open(cpu)) {
            if copier.ring_bytes == SMALLEST_RING {
                return Err(explain::perf_open_failure(&error, &output, None));
            }
            copier.cpus.clear();
            copier.ring_bytes /= 2;
        }
        if let Some(globals) = copier.hooks.skeleton.maps.bss_data.as_deref_mut() {
            globals.ns_for_a_kilobyte = RING_LASTS_NS / (copier.ring_bytes as u64 >> 10);
        }
        if copier.hooks.of_events.contains(&Some(Hook::Pmu)) && copier.misses_counters() {
            copier.hooks.give_up_counters();
        }
        Ok(copier)
    }

    /// Whether a sample of a counter is seen to get no copy. A hypervisor may deliver counters'
    /// interrupts in a way of its own, as Xen does.
    fn misses_counters(&mut self) -> bool {
        let samples = probe::sample_ourselves(self.output.clockid, side(Hook::Pmu));
        let Some(samples) = samples.filter(|all| !all.is_empty()) else { return false };
        self.drain();
        let has_copy = |(cpu, claim): &(u32, Claim)| {
            self.cpus.get_mut(cpu).is_some_and(|it| it.pieces.claim(*claim).is_some())
        };
        !samples.iter().any(has_copy)
    }

    fn open(&mut self, cpu: u32) -> io::Result<()> {
        let output = match PerfEvent::open(&self.output, Watch::Cpu(cpu), None) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return Ok(()),
            opened => opened?,
        };
        let slot = &mut self.cpus.entry(cpu).or_default().ring;
        let ring = match slot.take() {
            Some((ring, _)) => ring,
            None => {
                let owner = Ring::open_owner(cpu, self.ring_bytes, self.output.clockid)?;
                Ring::map(owner, cpu, self.ring_bytes)?
            }
        };
        output.set_output(&ring.owner)?;
        let descriptor = output.as_fd().as_raw_fd().to_ne_bytes();
        *slot = Some((ring, output));
        let rings = &self.hooks.skeleton.maps.rings;
        rings.update(&cpu.to_ne_bytes(), &descriptor, MapFlags::ANY).map_err(io::Error::other)
    }

    /// Opens the event again on each CPU that has samples and no copies: it has come online.
    pub fn repair(&mut self) {
        let silent = self.cpus.iter_mut().filter_map(|(&number, cpu)| {
            let has_missed = std::mem::take(&mut cpu.has_missed);
            (!std::mem::take(&mut cpu.has_received) && has_missed).then_some(number)
        });
        for cpu in silent.collect::<Vec<_>>() {
            // Its samples say that they lack their copies.
            let _ = self.open(cpu);
        }
    }

    pub fn wake_fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cpus.values().filter_map(|cpu| Some(cpu.ring.as_ref()?.0.wake_fd()))
    }

    /// Call it after the samples have been drained.
    pub fn drain(&mut self) {
        for cpu in self.cpus.values_mut() {
            let Some((ring, _)) = &mut cpu.ring else { continue };
            cpu.pieces.add(&self.output, |records| cpu.has_received |= ring.drain(records));
        }
    }

    /// A tracepoint's program copies from when it is attached, before any sample is taken.
    pub fn discard(&mut self) {
        self.drain();
        self.cpus.values_mut().for_each(|cpu| cpu.pieces = Pieces::default());
    }

    /// For how long after a sample its copy may still be on its way.
    pub fn lag(&self) -> u64 {
        let follows = self.hooks.of_events.iter().flatten().any(|&it| side(it) == Side::SoonAfter);
        if follows { LONGEST_LAG_NS } else { 0 }
    }

    /// The copy for a sample of the event with this index, and with these user registers.
    pub fn claim(
        &mut self,
        event: usize,
        sample: &Sample<'_>,
        (ip, sp): (u64, u64),
    ) -> Option<StackCopy<'_>> {
        let side = side((*self.hooks.of_events.get(event)?)?);
        let claim = Claim { event, side, time: sample.time, tid: sample.tid, ip, sp };
        let cpu = self.cpus.entry(sample.cpu).or_default();
        let copy = cpu.pieces.claim(claim);
        cpu.has_missed |= copy.is_none();
        copy
    }

    pub fn forget_until(&mut self, time: u64) {
        self.cpus.values_mut().for_each(|cpu| cpu.pieces.forget_until(time));
    }
}

fn side(hook: Hook) -> Side {
    match hook {
        Hook::Pmu if cfg!(target_arch = "x86_64") => Side::SoonAfter,
        Hook::Timer | Hook::Pmu | Hook::Tracepoint | Hook::Syscall | Hook::Probe => Side::Before,
        Hook::Event if *STAMPS_FIRST => Side::After,
        Hook::Event => Side::Before,
    }
}

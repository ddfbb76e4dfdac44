//! Reading counters on entry to a program and on exit from it, with `bpf/runs.bpf.c`.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapCore, MapFlags, MapHandle};
use perfdata::Attr;
use skeleton::{RunsSkel, RunsSkelBuilder, types};

use crate::counters::event_array::EventArray;
use crate::sys::programs::Runs;
use crate::sys::{Cause, Plain, bpf, load};

crate::sys::include_skeleton!(skeleton, "runs");

/// A run during which one of these fires is not measured.
const DISTURBANCES: [&str; 3] = ["sched_switch", "softirq_entry", "irq_handler_entry"];
/// Interrupts only add, so the cheapest of several short batches is the cost.
const BATCHES: usize = 8;
const RUNS_A_BATCH: i32 = 128;

// SAFETY: it holds only integers.
unsafe impl Plain for types::sums {}

/// What the probes of all programs share.
pub struct ProbeSet {
    events: EventArray,
    frame: MapHandle,
    attrs: Vec<Attr>,
    links: Vec<OwnedFd>,
    copies: u32,
    /// What the probes add to a run's time, then to each event.
    pub costs: Vec<Option<f64>>,
    /// The ids of the programs that we loaded.
    pub own_programs: Vec<u32>,
}

/// The two probes on one program.
pub struct Probe {
    sums: MapHandle,
    entry: OwnedFd,
    _links: [OwnedFd; 2],
    last: Totals,
}

#[derive(Clone, Default)]
pub struct Totals {
    pub runs: u64,
    /// The time, then each event.
    pub sums: Vec<Sum>,
}

#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub value: u64,
    /// The runs that were measured.
    pub runs: u64,
}

/// A program that does nothing, so that measuring it gives the cost of measuring.
pub struct Empty(OwnedFd);

impl Empty {
    pub fn load() -> Result<Self, Cause> {
        load::prepare()?;
        let mut place = MaybeUninit::uninit();
        let mut open = RunsSkelBuilder::default().open(&mut place)?;
        open.open_object_mut().progs_mut().for_each(|mut program| program.set_autoload(false));
        open.progs.perfbee_empty.set_autoload(true);
        Ok(Self(open.load()?.progs.perfbee_empty.as_fd().try_clone_to_owned()?))
    }

    pub fn id(&self) -> io::Result<u32> {
        Ok(bpf::program_info(self.0.as_fd())?.id)
    }

    fn run_batch(&self) -> io::Result<()> {
        let batch =
            bpf::TestRun { packet: Some(&[0; 64]), repeat: RUNS_A_BATCH, ..Default::default() };
        match batch.run(&self.0) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
            _ => Ok(()),
        }
    }

    /// What the kernel's statistics, which must be on, add to a run's time.
    pub fn cost_of_statistics(&self) -> io::Result<Option<f64>> {
        let read =
            || bpf::program_info(self.0.as_fd()).map(|info| (info.run_time_ns, info.run_cnt));
        let mut cost = None;
        for _ in 0..BATCHES {
            let before = read()?;
            self.run_batch()?;
            let (time, runs) = read()?;
            keep_cheapest(&mut cost, Sum { value: time - before.0, runs: runs - before.1 });
        }
        Ok(cost)
    }
}

fn keep_cheapest(cost: &mut Option<f64>, batch: Sum) {
    if batch.runs > 0 {
        *cost = Some(cost.unwrap_or(f64::MAX).min(batch.value as f64 / batch.runs as f64));
    }
}

impl ProbeSet {
    /// Fails where fentry cannot attach to any program.
    pub fn new(empty: &Empty, attrs: Vec<Attr>, cpus: &[u32]) -> Result<Self, Cause> {
        let mut place = MaybeUninit::uninit();
        let mut open = RunsSkelBuilder::default().open(&mut place)?;
        open.open_object_mut().progs_mut().for_each(|mut program| program.set_autoload(false));
        open.progs.perfbee_disturb.set_autoload(true);
        open.maps.perfbee_events.set_max_entries(EventArray::size()?)?;
        let skeleton = open.load()?;
        let disturb = &skeleton.progs.perfbee_disturb;
        let map = MapHandle::try_from(&skeleton.maps.perfbee_events)?;
        let mut probe_set = Self {
            events: EventArray { map, reads_times: EventArray::kernel_reads_times() },
            frame: MapHandle::try_from(&skeleton.maps.perfbee_frame)?,
            costs: vec![None; 1 + attrs.len()],
            attrs,
            links: Vec::new(),
            copies: 0,
            own_programs: vec![bpf::program_info(disturb.as_fd())?.id],
        };
        let probe = probe_set.attach(empty.0.as_fd(), "perfbee_empty");
        let mut probe = probe.map_err(|error| load::fentry_allowed().err().unwrap_or(error))?;
        cpus.iter().try_for_each(|&cpu| probe_set.open_cpu(cpu))?;
        for tracepoint in DISTURBANCES {
            probe_set
                .links
                .push(disturb.attach_raw_tracepoint(tracepoint)?.as_fd().try_clone_to_owned()?);
        }
        for _ in 0..BATCHES {
            empty.run_batch()?;
            probe_set
                .costs
                .iter_mut()
                .zip(probe.take()?.sums)
                .for_each(|(cost, sum)| keep_cheapest(cost, sum));
        }
        Ok(probe_set)
    }

    /// For a CPU that has no counters yet, or frozen ones.
    pub fn open_cpu(&self, cpu: u32) -> io::Result<()> {
        for (slot, attr) in self.attrs.iter().enumerate() {
            // A run that spans the change then fails to read, and does not mix two counters.
            self.events.remove(cpu, slot);
            self.events.install(cpu, slot, *attr)?;
        }
        Ok(())
    }

    /// `function` is the name of the program's main function.
    pub fn attach(&mut self, program: BorrowedFd<'_>, function: &str) -> Result<Probe, Cause> {
        self.copies += 1;
        let mut place = MaybeUninit::uninit();
        let mut open = RunsSkelBuilder::default().open(&mut place)?;
        if let Some(constants) = open.maps.rodata_data.as_deref_mut() {
            constants.reads_times = self.events.reads_times;
            constants.event_count = self.attrs.len() as u32;
            constants.copy = self.copies;
        }
        open.maps.perfbee_events.reuse_fd(self.events.map.as_fd())?;
        open.maps.perfbee_frame.reuse_fd(self.frame.as_fd())?;
        open.progs.perfbee_disturb.set_autoload(false);
        open.progs.perfbee_empty.set_autoload(false);
        for probe in [&mut open.progs.perfbee_enter, &mut open.progs.perfbee_leave] {
            probe.set_attach_target(program.as_raw_fd(), Some(function.to_owned()))?;
        }
        let RunsSkel { maps, progs, .. } = &open.load()?;
        let mut link = |probe: &libbpf_rs::ProgramMut| -> Result<OwnedFd, Cause> {
            self.own_programs.push(bpf::program_info(probe.as_fd())?.id);
            Ok(probe.attach_trace()?.as_fd().try_clone_to_owned()?)
        };
        Ok(Probe {
            _links: [link(&progs.perfbee_leave)?, link(&progs.perfbee_enter)?],
            sums: MapHandle::try_from(&maps.perfbee_sums)?,
            entry: progs.perfbee_enter.as_fd().try_clone_to_owned()?,
            last: Totals { runs: 0, sums: vec![Sum::default(); 1 + self.attrs.len()] },
        })
    }
}

impl Probe {
    /// What was counted since the last call.
    pub fn take(&mut self) -> Result<Totals, Cause> {
        // The kernel skips a probe that is running on this CPU already, and counts that.
        let Runs { recursion_misses, .. } = Runs::of(&bpf::program_info(self.entry.as_fd())?);
        let mut now =
            Totals { runs: recursion_misses, sums: vec![Sum::default(); self.last.sums.len()] };
        for value in self.sums.lookup_percpu(&[0; 4], MapFlags::ANY)?.unwrap_or_default() {
            let cpu = types::sums::take(&mut &value[..]).unwrap_or_default();
            let sums = [cpu.time].into_iter().chain(cpu.events);
            let sums = sums.map(|sum| Sum { value: sum.value, runs: sum.runs }).collect();
            now.add(&Totals { runs: cpu.runs, sums });
        }
        let before = std::mem::replace(&mut self.last, now.clone());
        now.runs -= before.runs;
        for (sum, before) in now.sums.iter_mut().zip(before.sums) {
            *sum =
                Sum { value: sum.value.wrapping_sub(before.value), runs: sum.runs - before.runs };
        }
        Ok(now)
    }
}

impl Totals {
    fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        for (sum, other) in self.sums.iter_mut().zip(&other.sums) {
            *sum = Sum { value: sum.value.wrapping_add(other.value), runs: sum.runs + other.runs };
        }
    }
}

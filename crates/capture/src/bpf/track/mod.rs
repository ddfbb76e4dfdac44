//! Tracking programs: the kernel's load records say when, and a fetch by id or a copy made inside
//! the kernel says what.

mod copier;
mod coverage;
mod fetch;
mod info;
mod inputs;
mod names;
mod on_demand;
mod recent;
mod reconcile;
mod sideband;
mod store;
mod timeline;
mod translate;

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

pub use copier::{Copier, Hooks};
pub use coverage::Coverage;
pub use fetch::{Failure, read as read_program};
pub use inputs::{Inputs, Mode};
use perfdata::extension::{BpfFunction, BpfLoader, BpfProgram, BpfRecord};
use perfdata::record::{BpfEvent, Ksymbol};
use perfdata::{Record, RecordBuf, SampleId, text};
use rustc_hash::FxHashMap;

use self::info::ProgramInfo;
use self::on_demand::OnDemandHook;
use self::store::Store;
use self::timeline::{PROGRAM_PREFIX, Symbol, Timeline};
use super::loaders::Loaders;
use super::selection::Changes;
use crate::source::Sink;
use crate::sys::clock::now;
use crate::sys::{bpf, procfs, settings};

pub struct Tracker {
    clockid: i32,
    inputs: Inputs,
    timeline: Timeline,
    store: Store,
    /// The addresses that each task has registered for the program whose load record comes next,
    /// each with the CPU that it did so on.
    unassigned: FxHashMap<(u32, u32), Vec<(u64, u32)>>,
    /// Everything up to this time has been read.
    read_until: u64,
    /// Records after this time may be missing, and the timeline is yet to be repaired.
    unrepaired: Option<u64>,
    repair: Option<reconcile::Repair>,
    /// The id and the loader's pid of each program since the last `update`.
    loads: Vec<(u32, u32)>,
    loaders: Loaders,
    /// The programs that the target has loaded since the last `hand_over`.
    of_target: Vec<u32>,
    /// `/proc` numbers processes as the records do.
    proc_is_ours: bool,
    coverage: Coverage,
}

impl Tracker {
    /// Describes what is loaded already, as of time 0.
    /// With `repeats`, a BTF is handed over again if it gets a program after its last has gone.
    pub fn start(
        inputs: Inputs,
        clockid: i32,
        repeats: bool,
        loaders: Loaders,
        records: RecordBuf,
    ) -> Self {
        let mut tracker = Self {
            clockid,
            inputs,
            timeline: Timeline::new(records),
            store: Store::new(repeats),
            unassigned: FxHashMap::default(),
            read_until: 0,
            unrepaired: None,
            repair: None,
            loads: Vec::new(),
            loaders,
            of_target: Vec::new(),
            proc_is_ours: procfs::proc_is_ours(),
            coverage: Coverage { hardened: settings::is_jit_hardened(), ..Coverage::default() },
        };
        tracker.reconcile(None);
        tracker
    }

    /// Wakes when there is something to read.
    pub fn epoll(&self) -> Arc<OwnedFd> {
        Arc::clone(&self.inputs.epoll)
    }

    /// Handles everything stamped until now. Returns the id and the loader of each new program.
    pub fn update(&mut self) -> Vec<(u32, u32)> {
        self.read(None);
        if let Some(since) = self.unrepaired.take() {
            self.coverage.has_gaps = true;
            self.reconcile(Some(since));
        }
        std::mem::take(&mut self.loads)
    }

    /// Watches the CPUs that are `new`, or `online` and not yet watched.
    pub fn follow_cpus(&mut self, new: &[u32], online: Option<&[u32]>) {
        self.inputs.sideband.forget(|cpu| online.is_some_and(|online| !online.contains(&cpu)));
        let unwatched =
            online.into_iter().flatten().filter(|&&cpu| !self.inputs.sideband.watches(cpu));
        let cpus: Vec<u32> = unwatched.chain(new).copied().collect();
        if cpus.is_empty() || self.coverage.unwatched.is_some() {
            return;
        }
        for cpu in cpus {
            if let Err(error) = self.inputs.sideband.watch(cpu, self.inputs.epoll.as_fd()) {
                self.coverage.unwatched = Some(error);
            }
        }
        // The CPU ran for a moment before its event did.
        if self.reconcile(Some(self.read_until)) {
            self.coverage.has_gaps = true;
        }
    }

    /// Records from `gap` are known to be incomplete.
    fn read(&mut self, gap: Option<Range<u64>>) {
        let now = now(self.clockid);
        let reading = self.inputs.sideband.read(now);
        self.take_copies();
        self.unrepaired = self.unrepaired.or(reading.full_since);
        let mut unsure = gap.unwrap_or(now..now);
        if let Some(full_since) = self.unrepaired {
            unsure = unsure.start.min(full_since)..u64::MAX;
        }
        for notification in &reading.notifications {
            let when = notification.at;
            match Record::parse(notification.raw()) {
                Ok(Record::Ksymbol(symbol)) => self.symbol_changed(&symbol, when, &unsure),
                Ok(Record::BpfEvent(event)) if event.unload => {
                    self.timeline.program_event(&event, when);
                    self.store.unloaded(event.id);
                    if let Some(repair) = &mut self.repair {
                        repair.ended_programs.insert(event.id);
                    }
                }
                Ok(Record::BpfEvent(event)) => self.program_loaded(&event, when, &unsure),
                Ok(Record::Lost { count, .. }) => self.coverage.lost_records += count,
                _ => {}
            }
        }
        self.read_until = now;
    }

    fn take_copies(&mut self) {
        for info in self.inputs.copier.iter_mut().flat_map(Copier::take) {
            self.store.save(info);
        }
    }

    fn symbol_changed(&mut self, symbol: &Ksymbol<'_>, when: SampleId, unsure: &Range<u64>) {
        let Ksymbol { address, len, kind, unregister, name } = *symbol;
        // An interpreted program has the interpreter's address, and no length.
        if len == 0 {
            self.coverage.interpreted |= !unregister;
            return;
        }
        if unregister {
            let mut unsure = unsure;
            if let Some(repair) = &mut self.repair {
                repair.ended_addresses.insert(address);
                // A program that was still loaded after the gap has not been replaced in it.
                let outlived = self.timeline.program_at(address).is_some_and(|id| repair.has(id));
                if outlived && self.unrepaired.is_none() {
                    unsure = &(0..0);
                }
            }
            self.coverage.has_gaps |= self.timeline.unregister(address, when, unsure);
            return;
        }
        // The kernel gives no name to the program of a user without CAP_BPF.
        let name = if name.is_empty() { b"bpf_prog_unnamed" } else { name };
        let mut symbol = Symbol { address, len, kind, name: name.to_vec(), ..Symbol::default() };
        if name.starts_with(PROGRAM_PREFIX) {
            self.unassigned.entry(task(when)).or_default().push((address, when.cpu));
        } else if kind == Ksymbol::BPF {
            (symbol.len, symbol.guessed) = (len.min(self.room_at(address)), true);
        }
        self.timeline.register(symbol, when, unsure.start);
    }

    /// How long a trampoline can be. Its record always says a page, but since Linux 6.8 it is
    /// packed among programs.
    fn room_at(&self, address: u64) -> u32 {
        const SMALLEST: u32 = 64;
        if self.coverage.addresses_hidden || self.coverage.older_unnamed {
            // Its neighbours may be programs of which nothing is known.
            return SMALLEST;
        }
        let listed = self.repair.as_ref().and_then(|repair| repair.listed_after(address));
        let next = listed.into_iter().chain(self.timeline.next_after(address)).min();
        next.and_then(|next| (next - address).try_into().ok()).unwrap_or(u32::MAX)
    }

    fn program_loaded(&mut self, event: &BpfEvent, when: SampleId, unsure: &Range<u64>) {
        let id = event.id;
        if !self.store.has(id)
            && let Some(info) = self.fetch(id)
        {
            self.store.save(info);
        }
        let mut outline = BpfProgram { id, tag: event.tag, ..BpfProgram::default() };
        for (address, cpu) in self.unassigned.remove(&task(when)).unwrap_or_default() {
            // The other CPU's ring may have dropped the record that this one was waiting for.
            if cpu != when.cpu && unsure.contains(&when.time) {
                continue;
            }
            let Some(symbol) = self.timeline.assign(address, id) else { continue };
            if outline.functions.is_empty() {
                let name = symbol.name.splitn(4, |&byte| byte == b'_').nth(3).unwrap_or_default();
                outline.name = text::from_bytes(name).into_owned();
            }
            let (len, tag) = (symbol.len, event.tag);
            outline.functions.push(BpfFunction { address, len, tag, ..BpfFunction::default() });
        }
        // A program can be listed a moment before its record is written.
        let was_listed = self.timeline.is_loaded(id);
        self.timeline.program_event(event, when);
        // libbpf probes the kernel with programs that never run, for the other sources too.
        if when.pid == std::process::id() && !self.store.has(id) {
            return;
        }
        self.coverage.programs += u64::from(!was_listed);
        self.store.expect(outline);
        self.loads.push((id, when.pid));
        if when.pid != std::process::id() {
            self.inputs.on_demand.iter_mut().for_each(OnDemandHook::saw_load);
            if self.loaders.has_load(when) {
                // libbpf probes the kernel first, so this is in time for its real programs.
                self.want_copies();
                self.of_target.push(id);
            }
        }
        let comm = self
            .proc_is_ours
            .then(|| procfs::printable_comm(when.pid))
            .flatten()
            .unwrap_or_default();
        let loader = BpfLoader { program: id, pid: when.pid, comm, inferred: false };
        self.store.output.push(BpfRecord::Loader(loader));
    }

    /// Has the kernel copy the next programs, if it does not already.
    pub fn want_copies(&mut self) {
        self.inputs.on_demand.iter_mut().for_each(OnDemandHook::attach);
    }

    fn fetch(&mut self, id: u32) -> Option<ProgramInfo> {
        if !bpf::may_open_by_id() {
            return None;
        }
        match fetch::program(id, |btf| self.store.needs_btf(btf)) {
            Ok(info) => return Some(info),
            Err(Failure::Gone) => {}
            Err(Failure::Hidden) => self.coverage.addresses_hidden = true,
            Err(Failure::Refused(error)) => self.coverage.refusal = Some(error.into()),
        }
        None
    }

    /// Moves the kernel's records to `sink`, and returns what describes their programs.
    pub fn hand_over(&mut self, sink: &mut Sink) -> Changes {
        self.inputs.on_demand.iter_mut().for_each(OnDemandHook::detach_if_idle);
        sink.records.append(self.timeline.records.as_bytes());
        self.timeline.records.clear();
        Changes {
            records: self.store.take(),
            events: std::mem::take(&mut self.timeline.events),
            of_target: std::mem::take(&mut self.of_target),
        }
    }

    pub fn coverage(&self) -> Coverage {
        Coverage {
            hooks: self.inputs.copier.as_ref().map(|copier| copier.hooks).unwrap_or_default(),
            is_on_demand: self.inputs.on_demand.is_some(),
            missed: self.store.missed,
            lines_dropped: self.store.lines_dropped,
            overflows: self.inputs.copier.as_ref().map_or(0, Copier::overflows),
            ..self.coverage.clone()
        }
    }
}

/// Every task outside our pid namespace has the id 0, so the CPU has to tell those apart.
fn task(when: SampleId) -> (u32, u32) {
    (when.tid, if when.tid == 0 { when.cpu } else { 0 })
}
